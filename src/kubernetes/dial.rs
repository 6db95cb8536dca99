//! A new connection to the API server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// Before the next address is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

pub async fn dial(url: Uri) -> io::Result<TokioIo<TcpStream>> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let usual_port = if url.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    let addresses = lookup_host((host, url.port_u16().unwrap_or(usual_port))).await?;
    let stream = first_to_answer(addresses).await?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

/// hyper tries the addresses of one family in turn, and a dead one uses up a request's time.
async fn first_to_answer(mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("its name has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}
