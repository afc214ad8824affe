//! Endless loads, for the isolation benchmark, which counts their work from outside.

use anyhow::{Context, Result, bail};
use caladan_log::Device;
use dataplane_lib::*;
use std::iter::repeat_n;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

const PAYLOAD: u16 = 1024;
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

/// Sends `burst` datagrams to each echo server in one go, awaits the replies, and starts again. Each server
/// is its IP address, a slash, and the IP address whose MAC address it has.
pub fn ask(burst: usize, servers: &[String]) -> Result<()> {
    let mut vnic = create_vnic()?;
    let (queue, IpAddr::V4(own)) = (vnic.queue(0)?, vnic.address()) else { bail!("it needs IPv4") };
    assign_filter(
        &queue,
        &create_filter(Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP, &[], &[])?,
    )?;
    let headers = |server: &String| {
        let (ip, namesake) = server.split_once('/').context("a server has no slash")?;
        let (ip, namesake) =
            (ip.parse::<Ipv4Addr>()?.octets(), namesake.parse::<Ipv4Addr>()?.octets());
        let ethernet = [&[0x02, 0x41][..], &namesake, &vnic.mac(), &[8, 0]].concat();
        let [total, datagram, from] = [PAYLOAD + 28, PAYLOAD + 8, 40_000].map(u16::to_be_bytes);
        let start = [&[0x45, 0][..], &total, &[0, 0, 0, 0, 64, 17, 0, 0]].concat();
        Ok([&ethernet[..], &start, &own.octets(), &ip, &from, &[0, 7], &datagram, &[0, 0]].concat())
    };
    let requests = servers.iter().map(headers).collect::<Result<Vec<_>>>()?;
    loop {
        let packets =
            requests.iter().flat_map(|headers| repeat_n(headers, burst)).filter_map(|headers| {
                let mut packet =
                    allocate_packet(&queue, headers.len() + usize::from(PAYLOAD)).ok()?;
                packet[..headers.len()].copy_from_slice(headers);
                Some([packet])
            });
        let mut awaited = send_packets(&queue, packets);
        // A server that is still starting loses some.
        while awaited > 0 && create_doorbell(&queue).wait(Some(Duration::from_millis(100))) {
            awaited = awaited.saturating_sub(receive_packets(&queue).count());
        }
    }
}
