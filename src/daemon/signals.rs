//! Signals as something to await.

use std::io;
use std::os::raw::c_int;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Reload,
    Stop,
}

pub struct Signals {
    reload: UnixStream,
    stop: UnixStream,
}

impl Signals {
    /// Takes over SIGHUP, SIGTERM and SIGINT. Call it inside the runtime.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            reload: pipe(&[SIGHUP])?,
            stop: pipe(&[SIGTERM, SIGINT])?,
        })
    }

    /// Cancel-safe. A burst of one signal counts once, and a stop overtakes a reload.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            () = drain(&mut self.stop) => Signal::Stop,
            () = drain(&mut self.reload) => Signal::Reload,
        }
    }
}

/// A socket that gets one byte for each of these signals.
fn pipe(signals: &[c_int]) -> io::Result<UnixStream> {
    let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
    for signal in signals {
        signal_hook::low_level::pipe::register(*signal, writer.try_clone()?)?;
    }
    reader.set_nonblocking(true)?;
    UnixStream::from_std(reader)
}

async fn drain(pipe: &mut UnixStream) {
    // The handlers hold the other end for the life of the process, so this only ends with data.
    let _ = pipe.read(&mut [0; 256]).await;
}
