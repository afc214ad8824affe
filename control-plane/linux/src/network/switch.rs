//! The machine's switch. Each port has a pair of rings to every other, which the two ends drive alone, and a
//! pair to the wire, which is relayed here.
//!
//! A port is one application's for good, so its memory never holds another's frames.

use super::checksums;
use super::wire::{Capture, Medium};
use crate::memory::{Mapped, Memory, Piece};
use arrakis_abi::linux::{self, LINK_LEN, MAX_PORTS};
use arrakis_abi::{Handle, PAGE_SIZE};
use arrakis_policy::plane::{App, Line};
use arrakis_queue::link::MAX_FRAME;
use arrakis_queue::ring::packets::{Consumer, Producer};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use zerocopy::IntoBytes;

/// The most frames taken from one port before the next gets a turn.
const BURST: usize = 64;

pub struct Switch {
    pub(super) ports: Vec<Port>,
    pub wire: Medium,
    capture: Option<Capture>,
}

pub(super) struct Port {
    pub app: App,
    pub mac: [u8; 6],
    pub memory: Memory,
    outgoing: Consumer,
    incoming: Producer,
    pub is_lent: bool,
    /// Its filters that receive.
    pub listening: Vec<Handle>,
}

impl Switch {
    pub fn new(
        holders: &[(App, [u8; 6])],
        wire: Medium,
        capture: Option<File>,
    ) -> io::Result<Self> {
        let count = holders.len();
        let ring = |_| Piece::new("arrakis-link", LINK_LEN as u64);
        // By sender and then by receiver. What a port sends to itself goes to the wire.
        let rings = (0..count * count).map(ring).collect::<io::Result<Vec<_>>>()?;
        let mut macs = [[0; 6]; MAX_PORTS];
        macs.iter_mut().zip(holders).for_each(|(slot, &(_, mac))| *slot = mac);
        let port = |(own, &(app, mac)): (usize, &(App, [u8; 6]))| {
            let (directory, from_wire) =
                (Piece::new("arrakis-switch", PAGE_SIZE as u64)?, ring(0)?);
            directory.file.write_all_at(
                linux::Switch { own: own as u8, ports: count as u8, macs }.as_bytes(),
                0,
            )?;
            let links = (0..count).flat_map(|other| {
                [
                    &rings[own * count + other],
                    if other == own { &from_wire } else { &rings[other * count + own] },
                ]
            });
            Ok(Port {
                app,
                mac,
                memory: Memory([&directory].into_iter().chain(links).cloned().collect()),
                outgoing: Consumer::new(Mapped::for_good(&rings[own * count + own])?),
                incoming: Producer::new(Mapped::for_good(&from_wire)?),
                is_lent: false,
                listening: Vec::new(),
            })
        };
        let ports = holders.iter().enumerate().map(port).collect::<io::Result<_>>()?;
        Ok(Self { ports, wire, capture: capture.map(Capture::new).transpose()? })
    }

    pub fn lent(&self) -> usize {
        self.ports.iter().filter(|port| port.is_lent).count()
    }

    /// Asks every port to knock, and says whether there is nothing to relay until one does.
    pub fn rest(&mut self) -> bool {
        !self.wire.has_room()
            || self.ports.iter().all(|port| {
                port.outgoing.arm(true);
                !port.outgoing.has_frames()
            })
    }

    /// The interrupt that an application's knock asks for. A knock for the wire has done its work by arriving.
    pub fn knock(&self, app: App, from: u64, to: u64) -> Option<(App, Line)> {
        self.ports.get(from as usize).filter(|port| port.app == app && from != to)?;
        self.ports.get(to as usize).filter(|port| port.is_lent).map(|port| (port.app, to as Line))
    }

    /// Moves a burst each way, and returns the interrupts to raise.
    pub fn relay(&mut self, is_wire_ready: bool) -> Vec<(App, Line)> {
        let Self { ports, wire, capture } = self;
        // A capture that cannot be written ends there.
        let mut record =
            |frame: &[u8]| _ = capture.take_if(|capture| capture.record(frame).is_err());
        if is_wire_ready {
            wire.receive(|frame| {
                record(frame);
                deliver(ports, frame);
            });
        }
        let mut buffer = [0; MAX_FRAME];
        for place in 0..ports.len() {
            for _ in 0..BURST {
                let port = &mut ports[place];
                if !wire.has_room() || !port.outgoing.look() {
                    break;
                }
                port.outgoing.arm(false);
                let Some(Ok((len, _))) = port.outgoing.pop(&mut buffer) else { continue };
                let frame = &mut buffer[..len];
                checksums::fill(frame);
                if frame[..6] == port.mac {
                    deliver(&mut ports[place..=place], frame);
                } else {
                    record(frame);
                    wire.send(frame);
                }
            }
            ports[place].outgoing.release();
        }
        wire.flush();
        let woken = (0..)
            .zip(ports)
            .filter_map(|(line, port)| port.incoming.publish().then_some((port.app, line)));
        woken.collect()
    }
}

/// A port with no room loses its own frames, and holds up nobody else's.
fn deliver(ports: &mut [Port], frame: &[u8]) {
    let Some(&[ref to @ .., _, _, _, _, _, _, _, _]) = frame.first_chunk::<14>() else { return };
    let mut verdict = None;
    for port in ports
        .iter_mut()
        .filter(|port| !port.listening.is_empty() && (to[0] & 1 != 0 || port.mac == *to))
    {
        port.incoming.push(frame, *verdict.get_or_insert_with(|| checksums::verify(frame)));
    }
}
