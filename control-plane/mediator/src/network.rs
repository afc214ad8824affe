//! Mediated VNICs: a switch between their rings and the mediator's own VNIC.
//!
//! They all have that VNIC's MAC address, so any card can serve any number of them, and the switch tells
//! them apart by IP address.

use crate::board::Board;
use crate::edge::{Control, Wire};
use crate::rota::{Lane, Rota, Round, Served, entry};
use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use arrakis_abi::filter::ether_type::{ARP, IPV4, IPV6};
use arrakis_abi::mediator::{Reach, Slot, TRANSMIT_RING, Vic};
use arrakis_abi::rules::{Direction, Rules};
use arrakis_abi::{Error, Handle};
use arrakis_queue::link::Checksums;
use arrakis_queue::ring::packets::{Consumer, Producer};
use core::net::IpAddr;

/// The most frames taken from the wire in one step.
const BURST: usize = 32;
/// A card raises no interrupt when it has room again.
const RETRY: u64 = 100_000;

pub struct Network<W> {
    pub wire: W,
    pub rota: Rota<Consumer>,
    ports: Ports,
    /// The senders whose rings have room to give back.
    senders: Vec<Slot>,
}

struct Port {
    rules: Rules,
    receive: Producer,
    memory: Handle,
}

#[derive(Default)]
struct Ports {
    by_slot: Vec<Option<Box<Port>>>,
    by_address: BTreeMap<IpAddr, Slot>,
    /// Those that have frames to be shown.
    receivers: Vec<Slot>,
}

impl Lane for Consumer {
    const QUANTUM: i64 = 16 << 10;
    const OVERHEAD: i64 = 448;

    #[inline]
    fn look(&mut self) -> bool {
        self.look()
    }

    fn arm(&self, wants_knock: bool) {
        self.arm(wants_knock);
    }

    fn hold_until(&self, time: u64) {
        self.hold_until(time);
    }
}

impl<W: Wire> Network<W> {
    pub fn new(wire: W) -> Self {
        Self { wire, rota: Rota::new(), ports: Ports::default(), senders: Vec::new() }
    }

    pub fn update(
        &mut self,
        control: &mut impl Control,
        slot: Slot,
        vic: &Vic,
        now: u64,
    ) -> Result<(), Error> {
        let Reach::Network { address, filters } = &vic.reach else { return Ok(()) };
        if let Some((memory, len)) = vic.memory {
            self.close(slot);
            let rings = control.map(memory, len)?;
            let receive = Producer::new(rings.part(TRANSMIT_RING, rings.size() - TRANSMIT_RING));
            let rules = Rules::new(*address, self.wire.mac(), control.grant(vic.app)?);
            let port = Port { rules, receive, memory };
            *entry(&mut self.ports.by_slot, slot) = Some(Box::new(port));
            self.ports.by_address.extend(address.ips().map(|ip| (ip, slot)));
            self.rota.open(slot, vic.app, Consumer::new(rings.part(0, TRANSMIT_RING)));
            // An earlier mediator may have died just before it rang.
            control.ring(memory);
        }
        if let Some(port) = entry(&mut self.ports.by_slot, slot) {
            port.rules.clear();
            filters.iter().for_each(|filter| port.rules.add(filter.clone()));
        }
        self.rota.update(slot, vic, now);
        Ok(())
    }

    pub fn close(&mut self, slot: Slot) {
        if self.rota.close(slot).is_some() {
            self.ports.by_slot[usize::from(slot)] = None;
            self.ports.by_address.retain(|_, &mut other| other != slot);
        }
    }

    #[inline]
    pub fn step(&mut self, control: &mut impl Control, board: &Board, now: u64) -> Round {
        let has_received = self.receive();
        let Self { wire, rota, ports, senders } = self;
        let mac = wire.mac();
        let mut round = rota.round(now, control, board, |slot, ring| {
            let Some(mut frame) = wire.blank() else { return Served::Full };
            let Some(popped) = ring.pop(&mut frame) else {
                wire.recycle(frame);
                return Served::Nothing;
            };
            if senders.last() != Some(&slot) {
                senders.push(slot);
            }
            // From here on the frame is a copy, which its sender cannot change.
            let len = popped.map_or(0, |(len, _)| len);
            let port = ports.by_slot[usize::from(slot)].as_ref().expect("it is open");
            let bytes = &frame[..len];
            if !(is_ip_or_arp(bytes) && port.rules.allow(Direction::Transmit, bytes)) {
                board.refuse(slot);
                wire.recycle(frame);
            } else if bytes[..6] == mac {
                ports.deliver(bytes, Checksums::Good, Some(slot));
                wire.recycle(frame);
            } else {
                if is_for_many(bytes) {
                    ports.deliver(bytes, Checksums::Good, Some(slot));
                }
                wire.send(frame, len);
            }
            Served::Bytes(len as u32)
        });
        round.is_busy |= has_received;
        if round.is_busy || round.was_full {
            self.publish(control);
        }
        if round.was_full {
            round.wake_at = round.wake_at.min(now + RETRY);
        }
        round
    }

    #[inline]
    fn receive(&mut self) -> bool {
        for count in 0..BURST {
            let Some((frame, checksums)) = self.wire.receive() else { return count > 0 };
            // A card hands a function its own broadcasts back.
            if frame.get(6..12) != Some(&self.wire.mac()) {
                self.ports.deliver(&frame, checksums, None);
            }
            self.wire.recycle(frame);
        }
        true
    }

    fn publish(&mut self, control: &mut impl Control) {
        self.wire.flush();
        for slot in self.senders.drain(..) {
            self.rota.lane(slot).into_iter().for_each(Consumer::release);
        }
        for slot in self.ports.receivers.drain(..) {
            if let Some(port) = &mut self.ports.by_slot[usize::from(slot)]
                && port.receive.publish()
            {
                control.ring(port.memory);
            }
        }
    }
}

impl Ports {
    /// Gives a frame to the VNICs that it is for.
    #[inline]
    fn deliver(&mut self, frame: &[u8], checksums: Checksums, sender: Option<Slot>) {
        let word = |at: usize| Some(IpAddr::from(*frame.get(at..)?.first_chunk::<4>()?));
        let (to, may_be_for_all) = match ether_type(frame) {
            Some(IPV4) => (word(30), true),
            Some(IPV6) => {
                (frame.get(38..).and_then(<[u8]>::first_chunk::<16>).map(|&ip| ip.into()), true)
            }
            // An announcement asks for the sender's own address.
            Some(ARP) if word(28) == word(38) => (None, true),
            Some(ARP) => (word(38), false),
            _ => return,
        };
        let owner = to.and_then(|ip| self.by_address.get(&ip));
        let mut offer = |slot: Slot| {
            let port = self.by_slot[usize::from(slot)].as_mut().expect("it has an address");
            let is_first = !port.receive.has_unpublished();
            // A full ring loses its own frames, and holds up nobody else's.
            if port.rules.allow(Direction::Receive, frame)
                && port.receive.push(frame, checksums)
                && is_first
            {
                self.receivers.push(slot);
            }
        };
        match owner {
            Some(&slot) => offer(slot),
            None if may_be_for_all && is_for_many(frame) => {
                // Each VNIC has one IPv4 address, and so is offered the frame once.
                let all = self.by_address.iter().filter(|(ip, _)| ip.is_ipv4());
                all.map(|(_, &slot)| slot).filter(|&slot| Some(slot) != sender).for_each(offer);
            }
            None => {}
        }
    }
}

#[inline]
fn ether_type(frame: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(12..)?.first_chunk()?))
}

/// Nothing else says which VNIC it is from.
#[inline]
fn is_ip_or_arp(frame: &[u8]) -> bool {
    matches!(ether_type(frame), Some(IPV4 | IPV6 | ARP))
}

#[inline]
fn is_for_many(frame: &[u8]) -> bool {
    frame[0] & 1 != 0
}
