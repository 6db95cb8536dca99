//! `--metrics-address`: the probes and the metrics, one request to a connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::monitor::Monitor;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 8192;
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

async fn exchange(mut stream: TcpStream, monitor: Arc<Monitor>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &monitor))));
    let mut server = http1::Builder::new();
    server
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES);
    // hyper has answered a bad request itself.
    let _ = server
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    // Closing with input unread resets the connection, which can cost the client its response.
    let mut unread = stream.take(MAX_REQUEST_BYTES as u64);
    let _ = tokio::io::copy(&mut unread, &mut tokio::io::sink()).await;
}

fn respond<B>(request: &Request<B>, monitor: &Monitor) -> Response<String> {
    let (status, body) = match *request.method() {
        Method::GET | Method::HEAD => route(request.uri().path(), monitor, Instant::now()),
        _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
        (ALLOW, "GET, HEAD"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn route(path: &str, monitor: &Monitor, now: Instant) -> (StatusCode, String) {
    let probe = |problem: Option<String>| match problem {
        None => (StatusCode::OK, "ok\n".into()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
    };
    match path {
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
