//! Spreads TCP and UDP flows over back ends by rewriting their addresses.
//!
//!     middlebox [--raw INTERFACE] ADDRESS:PORT BACK_END:PORT...
//!
//! It uses the native API, or with `--raw` a packet socket, which also runs on Linux.

mod raw;

use arrakis_examples::balancer::{self, Balancer};
use dataplane_lib::*;
use std::convert::Infallible;
use std::net::SocketAddrV4;
use std::process::ExitCode;

type Outcome = Result<Infallible, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: middlebox [--raw INTERFACE] ADDRESS:PORT BACK_END:PORT...";

fn main() -> ExitCode {
    let Err(error) = run(&std::env::args().skip(1).collect::<Vec<_>>());
    eprintln!("middlebox: {error}");
    ExitCode::FAILURE
}

fn run(arguments: &[String]) -> Outcome {
    let (interface, ends) = match arguments {
        [flag, interface, ends @ ..] if flag == "--raw" => (Some(interface), ends),
        ends => (None, ends),
    };
    let parse =
        |end: &String| end.parse().map_err(|_| format!("`{end}` is no IPv4 address and port"));
    let ends: Vec<SocketAddrV4> = ends.iter().map(parse).collect::<Result<_, _>>()?;
    let (&front, backends) = ends.split_first().filter(|_| ends.len() > 1).ok_or(USAGE)?;
    let start = |mac| {
        println!("balancing {front} over {} back ends", backends.len());
        Balancer::new(mac, front, backends)
    };
    match interface {
        Some(interface) => raw::serve(interface, start),
        None => serve(start),
    }
}

fn serve(start: impl FnOnce([u8; 6]) -> Balancer) -> Outcome {
    let mut vnic = create_vnic()?;
    let (mac, queue) = (vnic.mac(), vnic.queue(0)?);
    for protocol in [Flags::TCP, Flags::UDP] {
        assign_filter(
            &queue,
            &create_filter(Flags::RECEIVE | Flags::TRANSMIT | protocol, &[], &[])?,
        )?;
    }
    let (doorbell, mut balancer) = (create_doorbell(&queue), start(mac));
    loop {
        doorbell.wait(None);
        let forwarded = receive_packets(&queue).filter_map(|mut packet| {
            // Some cards sum what leaves afresh, which would hide damage.
            let is_sound = packet.checksums_verified() || balancer::has_no_checksum(&packet);
            packet.keep_checksums();
            (is_sound && balancer.forward(&mut packet)).then_some([packet])
        });
        send_packets(&queue, forwarded);
    }
}
