//! `--metrics-address`: the probes and the metrics, one request to a connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::monitor::Monitor;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Binds now and serves in the background. Call it inside the runtime.
pub fn serve(address: &str, monitor: Arc<Monitor>) -> io::Result<()> {
    let listener =
        std::net::TcpListener::bind(address).map_err(|error| explain(address, &error))?;
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(TcpListener::from_std(listener)?, monitor));
    Ok(())
}

fn explain(address: &str, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => {
            "give each instance its own port; `ss -ltnp` shows who has this one"
        }
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "give HOST:PORT with an address of this host, such as 127.0.0.1:10258",
    };
    let message = format!("cannot listen on --metrics-address {address:?}: {error}; {remedy}");
    io::Error::new(error.kind(), message)
}

async fn accept(listener: TcpListener, monitor: Arc<Monitor>) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        // The oldest makes room. If newcomers had to wait, idle clients could lock a scraper out.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let exchange = exchange(stream, Arc::clone(&monitor));
        let exchange = tokio::time::timeout(CONNECTION_DEADLINE, exchange);
        open.push_back(tokio::spawn(exchange));
        // The controller shares this thread.
        tokio::task::yield_now().await;
    }
}

async fn exchange(mut stream: TcpStream, monitor: Arc<Monitor>) -> io::Result<()> {
    let mut request = Vec::new();
    let response = loop {
        let room = MAX_REQUEST_BYTES.saturating_sub(request.len());
        request.reserve(512);
        if (&mut stream)
            .take(room as u64)
            .read_buf(&mut request)
            .await?
            == 0
        {
            return Ok(());
        }
        if let Some(response) = respond(&request, &monitor) {
            break response;
        }
    };
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with input unread resets the connection, which can cost the client its response.
    let mut unread = stream.take(MAX_REQUEST_BYTES as u64);
    tokio::io::copy(&mut unread, &mut tokio::io::sink()).await?;
    Ok(())
}

/// `None` while the request's head is incomplete.
fn respond(bytes: &[u8], monitor: &Monitor) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let (status, body) = match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => match request.method {
            Some("GET" | "HEAD") => {
                route(request.path.unwrap_or_default(), monitor, Instant::now())
            }
            _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        },
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, String::new())
        }
        Err(_) => (StatusCode::BAD_REQUEST, "this port is plain HTTP\n".into()),
    };
    let length = body.len();
    let body = if request.method == Some("HEAD") {
        ""
    } else {
        &body
    };
    Some(format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {length}\r\n\
         Allow: GET, HEAD\r\n\
         Connection: close\r\n\r\n{body}"
    ))
}

fn route(target: &str, monitor: &Monitor, now: Instant) -> (StatusCode, String) {
    let probe = |problem: Option<String>| match problem {
        None => (StatusCode::OK, "ok\n".into()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
    };
    match target.split_once('?').map_or(target, |(path, _)| path) {
        "/metrics" => (StatusCode::OK, monitor.metrics()),
        "/healthz" | "/livez" => {
            let stuck = monitor.stuck(now);
            probe(stuck.map(|name| format!("{name} is stuck")))
        }
        "/readyz" => probe(monitor.not_ready().map(String::from)),
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics, /healthz, /livez or /readyz\n".into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::STUCK_AFTER;

    #[test]
    fn one_stuck_loop_fails_the_liveness_probes() {
        let monitor = Arc::new(Monitor::default());
        let before = Instant::now();
        let _pulse = monitor.pulse("controller");
        for path in ["/healthz", "/livez"] {
            assert_eq!(route(path, &monitor, before).0, StatusCode::OK);
            assert_eq!(
                route(path, &monitor, Instant::now() + STUCK_AFTER),
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "controller is stuck\n".into()
                )
            );
        }
    }
}
