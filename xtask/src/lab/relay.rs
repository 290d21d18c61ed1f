//! Makes a server on this machine seem far away, with no help from the kernel.
//!
//! It adds delay only: bandwidth is unlimited and nothing is lost.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::ports::{self, LOOPBACK};

/// Returns a loopback address that leads to `server` with the given round-trip time.
pub fn start(server: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = ports::listen(LOOPBACK)?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(&client, server, round_trip));
        }
    });
    Ok(address)
}

fn relay(client: &TcpStream, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    // The kernel completed the TCP handshake at once, where a real one takes a round trip.
    thread::sleep(round_trip);
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| carry(client, &server, round_trip / 2));
        carry(&server, client, round_trip / 2);
    });
    Ok(())
}

/// Reads on while earlier chunks wait, so that their delays overlap as they do on a wire.
fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    let (wire, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, chunk) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&chunk).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });

        let mut buffer = vec![0; 256 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let chunk = (Instant::now() + delay, buffer[..length].to_vec());
            if wire.send(chunk).is_err() {
                break;
            }
        }
        drop(wire);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(100);

    fn far_echo() -> TcpStream {
        let listener = ports::listen(LOOPBACK).unwrap();
        let far = start(listener.local_addr().unwrap(), ROUND_TRIP).unwrap();
        thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            io::copy(&mut &stream, &mut &stream)
        });
        TcpStream::connect(far).unwrap()
    }

    #[test]
    fn the_handshake_and_each_exchange_cost_a_round_trip() {
        let start = Instant::now();
        let mut stream = far_echo();
        for round_trips in [2, 3] {
            stream.write_all(b"x").unwrap();
            stream.read_exact(&mut [0]).unwrap();
            assert!(start.elapsed() >= ROUND_TRIP * round_trips);
        }
    }

    #[test]
    fn chunks_in_flight_arrive_in_order_and_share_their_delay() {
        let mut stream = far_echo();
        stream.set_nodelay(true).unwrap();
        let sent: Vec<u8> = (0..200).collect();
        let start = Instant::now();
        for byte in &sent {
            stream.write_all(&[*byte]).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        stream.shutdown(Shutdown::Write).unwrap();

        let mut received = Vec::new();
        stream.read_to_end(&mut received).unwrap();
        assert_eq!(received, sent);
        assert!(start.elapsed() < ROUND_TRIP * 30);
    }
}
