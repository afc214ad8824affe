//! A key-value cache on the burst API, with no network stack. Each reply is written over its request.
//!
//! It speaks the `get`, `set` and `delete` of memcached's UDP protocol, for one key and one datagram.

mod cache;

use arrakis_examples::{HEADERS, Reply, Station, set_lengths};
use cache::Cache;
use dataplane_lib::*;
use std::net::IpAddr;
use std::process::ExitCode;

const PORT: u16 = 11211;
/// memcached's own header: a request's number, and that it is the first datagram of one.
const FRAMING: usize = 8;
const WHOLE: [u8; 4] = [0, 0, 0, 1];

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("udp-cache: {error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Error> {
    let mut vnic = create_vnic()?;
    let IpAddr::V4(address) = vnic.address() else { return Err(Error::NoAddress) };
    let (station, queue) = (Station { mac: vnic.mac(), address }, vnic.queue(0)?);
    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP;
    assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(PORT)])?)?;
    println!("caching at {address}:{PORT}");

    let (doorbell, mut cache) = (create_doorbell(&queue), Cache::default());
    loop {
        doorbell.wait(None);
        let replies = receive_packets(&queue).filter_map(|mut packet| {
            let verified = packet.checksums_verified();
            if let Reply::Datagram(len) = station.turn_round(&mut packet, verified)? {
                let (framing, request) = packet[HEADERS..][..len].split_at_checked(FRAMING)?;
                let reply =
                    if framing[2..6] == WHOLE { cache.answer(request) } else { cache::TOO_LARGE };
                packet.set_len(HEADERS + FRAMING + reply.len()).ok()?;
                packet[HEADERS + FRAMING..].copy_from_slice(reply);
                packet[HEADERS + 2..][..4].copy_from_slice(&WHOLE);
                set_lengths(&mut packet);
            }
            Some([packet])
        });
        send_packets(&queue, replies);
    }
}
