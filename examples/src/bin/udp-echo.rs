//! A UDP echo server with no network stack. Each packet is turned round in the buffer where the card
//! put it, and the card computes the checksums.

use dataplane_lib::*;
use std::net::IpAddr;
use std::process::ExitCode;

const PORT: u16 = 7;

const IPV4: [u8; 2] = [0x08, 0x00];
/// The type of an ARP frame, and the start of a request about IPv4 on Ethernet.
const ARP_REQUEST: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1];
const ARP_REPLY: u8 = 2;

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("udp-echo: {error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Error> {
    let mut vnic = create_vnic()?;
    let IpAddr::V4(address) = vnic.address() else { return Err(Error::NoAddress) };
    let (mac, queue) = (vnic.mac(), vnic.queue(0)?);

    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP;
    let enforcer = assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(PORT)])?)?;
    println!("echoing at {address}:{PORT}; the filter's enforcer is {enforcer:?}");

    let doorbell = create_doorbell(&queue);
    loop {
        doorbell.wait(None);
        let replies = receive_packets(&queue).filter_map(|mut packet| {
            let verified = packet.checksums_verified();
            turn_round(&mut packet, verified, mac, address.octets()).map(|()| [packet])
        });
        send_packets(&queue, replies);
    }
}

/// Rewrites a request into its reply. The filter has let in only ARP, and UDP for our port.
fn turn_round(frame: &mut [u8], verified: bool, mac: [u8; 6], address: [u8; 4]) -> Option<()> {
    let len = frame.len();
    let headers = frame.first_chunk_mut::<42>()?;
    if headers[12..22] == ARP_REQUEST && headers[38..42] == address {
        headers[21] = ARP_REPLY;
        headers.copy_within(22..32, 32);
        headers[22..28].copy_from_slice(&mac);
        headers[28..32].copy_from_slice(&address);
    } else if headers[12..14] == IPV4 && is_plain_datagram(headers, len, verified) {
        swap(&mut headers[26..34]); // The addresses.
        swap(&mut headers[34..38]); // The ports.
        headers[22] = 64; // The time to live.
    } else {
        return None;
    }
    headers.copy_within(6..12, 0);
    headers[6..12].copy_from_slice(&mac);
    Some(())
}

/// Whether a datagram is intact and whole, has no IP options, and is not from another echo server.
fn is_plain_datagram(headers: &[u8; 42], len: usize, verified: bool) -> bool {
    let field = |at: usize| u16::from_be_bytes([headers[at], headers[at + 1]]);
    let (fragment, source_port, checksum) = (field(20) & 0x3fff, field(34), field(40));
    let whole = fragment == 0 && (42..=len).contains(&(14 + usize::from(field(16))));
    headers[14] == 0x45 && whole && source_port != PORT && (verified || checksum == 0)
}

fn swap(pair: &mut [u8]) {
    let (first, second) = pair.split_at_mut(pair.len() / 2);
    first.swap_with_slice(second);
}
