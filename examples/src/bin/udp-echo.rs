//! A UDP echo server with no network stack. Each packet is turned round in the buffer where the card
//! put it, which leaves its checksums right.

use arrakis_examples::Station;
use dataplane_lib::*;
use std::net::IpAddr;
use std::process::ExitCode;

const PORT: u16 = 7;

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("udp-echo: {error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Error> {
    let mut vnic = create_vnic()?;
    let IpAddr::V4(address) = vnic.address() else { return Err(Error::NoAddress) };
    let (station, queue) = (Station { mac: vnic.mac(), address }, vnic.queue(0)?);

    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP;
    let enforcer = assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(PORT)])?)?;
    println!("echoing at {address}:{PORT}; the filter's enforcer is {enforcer:?}");

    let doorbell = create_doorbell(&queue);
    loop {
        doorbell.wait(None);
        let replies = receive_packets(&queue).filter_map(|mut packet| {
            let verified = packet.checksums_verified();
            packet.keep_checksums();
            station.turn_round(&mut packet, verified).map(|_| [packet])
        });
        send_packets(&queue, replies);
    }
}
