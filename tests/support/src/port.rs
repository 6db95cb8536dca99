//! Loopback ports for servers that cannot be handed a bound socket.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ephemeral range, so that the kernel never gives one to somebody else.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A TCP port that stays ours, whether or not anything listens on it.
pub struct Port {
    pub number: u16,
    /// Test processes agree that whoever holds the UDP port owns its TCP twin.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self {
                number,
                _claim: claim,
            })
        };
        (0..1000)
            .find_map(|_| claim(fastrand::u16(CANDIDATES)))
            .expect("a free loopback port")
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
