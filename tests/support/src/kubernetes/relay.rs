//! The HTTP side of the proxy: one client connection, request by request.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};

use http::StatusCode;
use serde_json::{Value, json};

use super::api::json_or_text;
use super::proxy::{Shared, Verdict};
use super::{Api, Request};

const FORWARDED: [&str; 4] = ["accept", "authorization", "content-type", "user-agent"];

type Fallible<T> = Result<T, Box<dyn Error>>;

/// What an open watch does next.
pub(super) enum Feed {
    Line(String),
    End,
    Silence,
    Expire,
}

pub(super) fn serve(client: &TcpStream, api: &Api, shared: &Shared) -> Fallible<()> {
    client.set_nodelay(true)?;
    let mut reader = BufReader::new(client);
    loop {
        let upstream = read_request(&mut reader, &api.url)?;
        let request = Request {
            method: upstream.method().to_string(),
            path: upstream.uri().path().to_owned(),
            query: upstream.uri().query().unwrap_or_default().to_owned(),
            body: json_or_text(upstream.body()),
            status: None,
        };
        let (number, verdict) = shared.admit(&request);
        match verdict {
            Verdict::HangUp => return Ok(()),
            Verdict::Refuse(status) => {
                shared.answered(number, status);
                respond(client, status, failure(status).to_string().as_bytes())?;
            }
            Verdict::Forward => {
                let response = match request.method.as_str() {
                    "GET" => api.agent.run(upstream.map(drop))?,
                    _ => api.agent.run(upstream)?,
                };
                let status = response.status().as_u16();
                let mut body = response.into_body().into_reader();
                if request.is_watch() && status == 200 {
                    let (feed, fed) = mpsc::channel();
                    shared.watch_opened(feed.clone());
                    shared.answered(number, status);
                    std::thread::spawn(move || pump(body, &feed));
                    stream(client, fed)?;
                } else {
                    let mut bytes = Vec::new();
                    body.read_to_end(&mut bytes)?;
                    shared.answered(number, status);
                    respond(client, status, &bytes)?;
                }
            }
        }
    }
}

/// Reads a request, and readdresses it to `server`.
fn read_request(reader: &mut impl BufRead, server: &str) -> Fallible<http::Request<Vec<u8>>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Err("the client hung up".into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head)?;
    let mut request = http::Request::builder()
        .method(parsed.method.ok_or("no method")?)
        .uri(format!("{server}{}", parsed.path.ok_or("no path")?));
    let mut body = Vec::new();
    for header in parsed.headers {
        let name = header.name.to_lowercase();
        if name == "content-length" {
            body.resize(str::from_utf8(header.value)?.parse()?, 0);
        } else if FORWARDED.contains(&name.as_str()) {
            request = request.header(name, header.value);
        }
    }
    reader.read_exact(&mut body)?;
    Ok(request.body(body)?)
}

fn head(status: u16, framing: &str) -> String {
    let retry = if status == 429 {
        "Retry-After: 1\r\n"
    } else {
        ""
    };
    let phrase = phrase(status);
    format!(
        "HTTP/1.1 {status} {phrase}\r\nContent-Type: application/json\r\n{retry}{framing}\r\n\r\n"
    )
}

fn respond(mut client: &TcpStream, status: u16, body: &[u8]) -> io::Result<()> {
    let head = head(status, &format!("Content-Length: {}", body.len()));
    client.write_all(&[head.as_bytes(), body].concat())
}

fn pump(watch: impl Read, feed: &Sender<Feed>) {
    for line in BufReader::new(watch).lines().map_while(Result::ok) {
        if feed.send(Feed::Line(line)).is_err() {
            return;
        }
    }
    let _ = feed.send(Feed::End);
}

fn stream(mut client: &TcpStream, fed: Receiver<Feed>) -> io::Result<()> {
    let chunk = |line: &str| format!("{:x}\r\n{line}\n\r\n", line.len() + 1);
    client.write_all(head(200, "Transfer-Encoding: chunked").as_bytes())?;
    for feed in fed {
        match feed {
            Feed::Line(line) => client.write_all(chunk(&line).as_bytes())?,
            Feed::End => break,
            Feed::Silence => return io::copy(&mut client, &mut io::sink()).map(drop),
            Feed::Expire => {
                let error = json!({"type": "ERROR", "object": failure(410)});
                client.write_all(chunk(&error.to_string()).as_bytes())?;
                break;
            }
        }
    }
    client.write_all(b"0\r\n\r\n")
}

/// A `Status`, as the API server words its refusals.
fn failure(status: u16) -> Value {
    let reason = match status {
        // Only the API server itself can say that an object is not found.
        404 => String::new(),
        410 => "Expired".to_owned(),
        500 => "InternalError".to_owned(),
        _ => phrase(status).replace(' ', ""),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": status,
        "reason": reason,
        "message": "injected by the test's proxy",
    })
}

fn phrase(status: u16) -> &'static str {
    let known = StatusCode::from_u16(status)
        .ok()
        .and_then(|code| code.canonical_reason());
    known.unwrap_or("Unknown")
}
