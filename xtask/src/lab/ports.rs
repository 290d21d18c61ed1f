//! Hands out ports, each only once.
//!
//! The kernel offers a port again until the program that was promised it has started, which in a
//! lab of twenty API servers happens often enough to matter.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Mutex, PoisonError};

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

static PROMISED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

pub fn listen(ip: IpAddr) -> io::Result<TcpListener> {
    let mut promised = PROMISED.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let listener = TcpListener::bind((ip, 0))?;
        if promised.insert(listener.local_addr()?.port()) {
            return Ok(listener);
        }
    }
}

/// An address that was free a moment ago, for a program that can't be handed a listening socket.
pub fn free_address(ip: IpAddr) -> io::Result<SocketAddr> {
    listen(ip)?.local_addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_is_handed_out_twice() {
        let addresses: BTreeSet<_> = (0..500).map(|_| free_address(LOOPBACK).unwrap()).collect();
        assert_eq!(addresses.len(), 500);
    }
}
