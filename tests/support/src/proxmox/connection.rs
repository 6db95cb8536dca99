//! One client connection: TLS, keep-alive, the log, and faults around the true answer.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustls::{ServerConnection, StreamOwned};
use serde_json::Value;

use super::endpoint::{Backend, Front, Rotation};
use super::fault::{Effect, Latch};
use super::http::{Reply, Request};
use super::{Logged, Profile, api, locked};

const IDLE_LIMIT: Duration = Duration::from_secs(5);
const REQUEST_LIMIT: usize = 100;
const POLL: Duration = Duration::from_millis(10);

enum Answer {
    Reply(Reply),
    /// Bytes that are no whole reply, and end the connection.
    Broken(Vec<u8>),
}

/// Serves until either side ends the connection, which is all that `None` means in this file.
pub(super) fn serve(front: &Front, socket: &TcpStream, connection: usize) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut backend = front.first_backend()?;
    let mut tls = ServerConnection::new(front.certificates.config(&backend.shown_as)).ok()?;
    tls.set_buffer_limit(None);
    let mut stream = StreamOwned::new(tls, socket);
    for served in 1..=REQUEST_LIMIT {
        socket.set_read_timeout(Some(IDLE_LIMIT)).ok()?;
        let Some(request) = Request::read(&mut stream) else {
            break;
        };
        if front.rotation == Rotation::PerRequest {
            backend = front.next_backend()?;
        }
        backend.is_alive().then_some(())?;
        let logged = Logged {
            method: request.method.clone(),
            path: request.short_target().into(),
            endpoint: front.name.clone(),
            host: backend.host.clone(),
            connection,
            time: Instant::now(),
        };
        let (bytes, close) = match answer(front, &backend, socket, &request, &logged)? {
            Answer::Broken(bytes) => (bytes, true),
            Answer::Reply(reply) => {
                let asked = request
                    .headers
                    .get("connection")
                    .is_some_and(|c| c == "close");
                let close = asked || reply.status >= 400 || served == REQUEST_LIMIT;
                (reply.to_bytes(close), close)
            }
        };
        stream
            .write_all(&bytes)
            .and_then(|()| stream.flush())
            .ok()?;
        if close {
            break;
        }
    }
    let profile = locked(&backend.cluster.state).host(&backend.host).profile;
    if profile > Profile::Pve7 && !stream.conn.is_handshaking() {
        stream.conn.send_close_notify();
        stream.flush().ok()?;
    }
    Some(())
}

/// The request stops counting as in flight before its reply is written, so that a client's next
/// request can never overlap with it.
fn answer(
    front: &Front,
    backend: &Backend,
    socket: &TcpStream,
    request: &Request,
    logged: &Logged,
) -> Option<Answer> {
    let cluster = &*backend.cluster;
    let target = request.node().unwrap_or_else(|| backend.host.clone());
    let _flights = (
        front.in_flight.enter(&front.name),
        cluster.in_flight.enter(&target),
    );
    // Faults are chosen first, so a test that sees the request in the log can safely change them.
    let struck = [&front.faults, &cluster.faults]
        .map(|faults| (faults, faults.healings(), faults.strike(&logged.path)));
    front.log.record(logged.clone());
    cluster.log().record(logged.clone());

    for (faults, healings, effects) in &struck {
        for effect in effects {
            match effect {
                Effect::Reply(reply) => return Some(Answer::Reply(reply.clone())),
                Effect::Raw(bytes) => return Some(Answer::Broken(bytes.to_vec())),
                Effect::Hang => {
                    wait_until(socket, || faults.healings() != *healings)?;
                    return None;
                }
                Effect::Delay(delay) => sleep(socket, *delay)?,
                Effect::Hold(latch) => wait_at(latch, socket, logged)?,
                Effect::Run(action) => action(cluster),
                Effect::CutShort | Effect::HoldReply(_) | Effect::Rewrite(_) => {}
            }
        }
    }
    let mut reply = api::answer(&mut locked(&cluster.state), &backend.host, request);
    sleep(socket, reply.delay)?;
    for effect in struck.iter().flat_map(|(_, _, effects)| effects) {
        match effect {
            Effect::HoldReply(latch) => wait_at(latch, socket, logged)?,
            Effect::Rewrite(edit) if reply.status == 200 => {
                let mut body: Value = serde_json::from_slice(&reply.body).expect("our own JSON");
                edit(&mut body["data"]);
                reply = Reply::data(body["data"].take());
            }
            Effect::CutShort => {
                let mut bytes = reply.to_bytes(false);
                bytes.truncate(bytes.len() - reply.body.len().div_ceil(2));
                return Some(Answer::Broken(bytes));
            }
            _ => {}
        }
    }
    Some(Answer::Reply(reply))
}

fn wait_at(latch: &Latch, socket: &TcpStream, logged: &Logged) -> Option<()> {
    latch.arrivals.record(logged.clone());
    wait_until(socket, || latch.open.load(SeqCst))
}

fn sleep(socket: &TcpStream, time: Duration) -> Option<()> {
    let end = Instant::now() + time;
    let left = || end.saturating_duration_since(Instant::now());
    // A socket's time-out is coarse, so the last stretch is slept.
    wait_until(socket, || left() <= 2 * POLL)?;
    std::thread::sleep(left());
    Some(())
}

/// A client that awaits its reply sends nothing, so anything readable means that it has left.
fn wait_until(socket: &TcpStream, done: impl Fn() -> bool) -> Option<()> {
    while !done() {
        socket.set_read_timeout(Some(POLL)).ok()?;
        let silence = socket.peek(&mut [0]).err()?.kind();
        matches!(silence, ErrorKind::WouldBlock | ErrorKind::Interrupted).then_some(())?;
    }
    Some(())
}
