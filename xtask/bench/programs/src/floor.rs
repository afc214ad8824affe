//! The floors: servers inside the driver, which poll its queues with no clock, no filter and no accounts.

use crate::echo::{self, spin};
use anyhow::{Context, Result, bail};
use arrakis_drivers::hal::Clock;
use arrakis_examples::{Station, balancer::Balancer};
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::nic::{Frame, Nic};
use caladan_log::{Device, blocking};
use dataplane_lib::Volume;
use rustix::time::{ClockId, clock_gettime};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

/// As many as `receive_packets` takes.
const BURST: usize = 32;
/// Some milliseconds, after which the turn has passed to another server.
const LOOKS_BEFORE_SLEEP: u32 = 1 << 16;

/// The length of a segment's Ethernet, IP and TCP headers.
const HEADERS: usize = 54;
const TCP: u8 = 6;
const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
const PSH: u8 = 8;
const ACK: u8 = 16;
/// The option that allows segments of 1,460 bytes.
const FULL_SEGMENTS: [u8; 4] = [2, 4, 0x05, 0xb4];

pub fn run(kind: &str, ends: &[String]) -> Result<()> {
    let ends = ends.iter().map(|end| end.parse()).collect::<Result<Vec<SocketAddrV4>, _>>()?;
    let (&front, backends) = ends.split_first().context("the floor needs an address")?;
    let (nic, station) = open(*front.ip())?;
    match kind {
        "echo" => serve(nic, LOOKS_BEFORE_SLEEP, true, |frame, verified| {
            echo::answer(station, frame, verified)
        }),
        "streams" | "sleeping" => {
            let looks = if kind == "sleeping" { 1 } else { LOOKS_BEFORE_SLEEP };
            serve(nic, looks, false, |frame, _| answer_segment(station, frame).is_some())
        }
        "durable" => serve_durably(nic, station, crate::open_vsa()?),
        "middlebox" => {
            let mut balancer = Balancer::new(station.mac, front, backends);
            serve(nic, LOOKS_BEFORE_SLEEP, true, |frame, _| balancer.forward(frame))
        }
        _ => bail!("there is no floor `{kind}`"),
    }
}

#[derive(Default)]
struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }
}

fn open(address: Ipv4Addr) -> Result<(Nic, Station)> {
    let nic =
        Nic::open(address.into(), &mut PlainMapper, &Monotonic).context("there is no VNIC")?;
    let station = Station { mac: nic.mac(), address };
    Ok((nic, station))
}

#[inline]
fn await_frames(nic: &mut Nic, looks: u32) -> Result<()> {
    if !(0..looks).any(|_| nic.has_frames()) {
        nic.arm();
        if !nic.has_frames() {
            arrakis_queue::host::wait(&[nic.doorbell()], None, None)?;
        }
        nic.disarm();
    }
    Ok(())
}

/// `answer` rewrites a frame in its own buffer, and says whether to send it.
#[inline]
fn serve(
    mut nic: Nic,
    looks: u32,
    keeps_checksums: bool,
    mut answer: impl FnMut(&mut Frame, bool) -> bool,
) -> Result<()> {
    loop {
        await_frames(&mut nic, looks)?;
        for _ in 0..BURST {
            let Some((mut frame, checksums)) = nic.receive() else { break };
            let verified = checksums == Checksums::Good;
            match answer(&mut frame, verified) {
                true if verified && keeps_checksums => _ = nic.send_summed(frame),
                true => _ = nic.send_one(frame),
                false => nic.recycle(frame),
            }
        }
        nic.flush();
    }
}

/// For a server that stores its requests: one raw write and flush for all that have come.
fn serve_durably(mut nic: Nic, station: Station, mut disk: Volume) -> Result<()> {
    // A sector that has been written before is the quickest to write.
    let (bytes, mut offset, mut replies) = (vec![1; disk.size() as usize], 0, Vec::new());
    blocking::write(&mut disk, 0, &bytes)?;
    loop {
        await_frames(&mut nic, LOOKS_BEFORE_SLEEP)?;
        let mut len = 0;
        while let Some((mut frame, _)) = nic.receive() {
            match answer_segment(station, &mut frame) {
                Some(request) => {
                    len += request;
                    replies.push(frame);
                }
                None => nic.recycle(frame),
            }
        }
        if len > 0 {
            let len = len.next_multiple_of(disk.sector_size());
            offset = if offset + 2 * len > bytes.len() { 0 } else { offset + len };
            blocking::write(&mut disk, offset as u64, &bytes[..len])?;
            blocking::flush(&mut disk)?;
        }
        replies.drain(..).for_each(|frame| _ = nic.send_one(frame));
        nic.flush();
    }
}

/// TCP with no state: a request is one segment, whose acknowledgement says where the reply begins. Its first
/// bytes say how many zeros to reply with, and after how many nanoseconds. Returns the request's length.
#[inline]
fn answer_segment(station: Station, frame: &mut Frame) -> Option<usize> {
    if frame.get(12..15)? != [0x08, 0x00, 0x45] {
        return station.turn_round(frame, false).map(|_arp| 0);
    }
    let mut headers = *frame.first_chunk::<HEADERS>().filter(|headers| headers[23] == TCP)?;
    let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|index| headers[at + index]));
    let (seq, ack, flags) = (word(38), word(42), headers[47]);
    let request =
        frame.get(34 + 4 * usize::from(headers[46] >> 4)..14 + (word(16) >> 16) as usize)?;
    let taken = request.len();
    let (flags, options, len) = match (flags & (FIN | SYN | RST), request) {
        (SYN, _) => (SYN | ACK, &FULL_SEGMENTS[..], 0),
        (FIN, _) => (RST, &[][..], 0),
        (0, &[high, low, a, b, c, d, ..]) => {
            spin(Duration::from_nanos(u32::from_be_bytes([a, b, c, d]).into()));
            (PSH | ACK, &[][..], usize::from(u16::from_be_bytes([high, low])))
        }
        _ => return None,
    };
    let len = (HEADERS + options.len() + len).min(MAX_FRAME);
    for pair in [0..12, 26..34, 34..38] {
        let (first, second) = headers[pair.clone()].split_at_mut(pair.len() / 2);
        first.swap_with_slice(second);
    }
    headers[16..18].copy_from_slice(&(len as u16 - 14).to_be_bytes());
    headers[38..42].copy_from_slice(&ack.to_be_bytes());
    let acknowledged = seq.wrapping_add(taken as u32 + u32::from(flags & SYN != 0));
    headers[42..46].copy_from_slice(&acknowledged.to_be_bytes());
    headers[46..50].copy_from_slice(&[(5 + options.len() as u8 / 4) << 4, flags, 0xff, 0xff]);
    frame.set_len(len);
    frame[..HEADERS].copy_from_slice(&headers);
    frame[HEADERS..].fill(0);
    frame[HEADERS..][..options.len()].copy_from_slice(options);
    Some(taken)
}
