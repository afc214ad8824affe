//! Endless loads, for the isolation benchmark, which counts their work from outside.

use anyhow::Result;
use caladan_log::Device;
use std::net::UdpSocket;
use std::time::Duration;

const READS_IN_FLIGHT: u64 = 16;

pub fn read(mut device: impl Device) -> Result<()> {
    let offset = |size: u64| fastrand::u64(..size / 4096) * 4096;
    let mut in_flight = 0;
    loop {
        while in_flight < READS_IN_FLIGHT && device.read(0, offset(device.size()), 4096).is_ok() {
            in_flight += 1;
        }
        device.wait();
        while let Some(completion) = device.poll() {
            completion.result?;
            in_flight -= 1;
        }
    }
}

/// Sends `burst` datagrams to each echo server, awaits the replies, and starts again.
pub fn ask(burst: usize, servers: &[String]) -> Result<()> {
    let connect = |server: &String| {
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        socket.connect((server.as_str(), 7))?;
        socket.set_read_timeout(Some(Duration::from_millis(20)))?;
        Ok(socket)
    };
    let sockets = servers.iter().map(connect).collect::<Result<Vec<_>>>()?;
    let mut datagram = [0; 1024];
    loop {
        // A server that is still starting loses some.
        for socket in &sockets {
            (0..burst).for_each(|_| _ = socket.send(&datagram));
        }
        for socket in &sockets {
            _ = (0..burst).try_for_each(|_| socket.recv(&mut datagram).map(drop));
        }
    }
}
