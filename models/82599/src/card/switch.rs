//! Which pools and queues get a frame, and which frames a pool may send. Hashing over queues, Flow Director,
//! mirroring, and the EtherType and SYN filters are not modelled.

use super::packet::{Ip, TCP, tag};
use super::port::{HLREG0, MAXFRS, PFDTXGSWC, RECEIVE_ADDRESSES, RXCTRL, VFRE, VT_CTL};
use super::{Board, Card, Function, QUEUES_PER_POOL, bit, field};

const FCTRL: usize = 0x5080;
const VLNCTRL: usize = 0x5088;
const MULTICAST_CONTROL: usize = 0x5090;
const HEARS_ITSELF: usize = 0x5180;
const MULTICAST_HASHES: usize = 0x5200;
const SPOOF_CHECKS: usize = 0x8200;
const SPOOFED_COUNT: usize = 0x8780;
const VLAN_TABLE: usize = 0xa000;
const ADDRESS_POOLS: usize = 0xa600;
const TUPLE_SOURCES: usize = 0xe000;
const TUPLE_DESTINATIONS: usize = 0xe200;
const TUPLE_PORTS: usize = 0xe400;
const TUPLE_CONTROLS: usize = 0xe600;
const TUPLE_QUEUES: usize = 0xe800;
const POOL_MODES: usize = 0xf000;
const POOL_VLANS: usize = 0xf100;
const VLAN_POOLS: usize = 0xf200;

const VALID: u32 = bit(31);
const BROADCAST: [u8; 6] = [0xff; 6];

impl<B: Board> Card<B> {
    /// Takes a frame from the wire.
    pub fn receive(&mut self, frame: &[u8]) {
        if !self.port.has_link || frame.len() < 14 {
            return;
        }
        // No frame on a real wire is shorter.
        let mut frame = frame.to_vec();
        frame.resize(frame.len().max(60), 0);
        if !self.port.has_pools() {
            if self.passes_port_filters(&frame) {
                self.place(self.filtered_queue(None, &frame).unwrap_or(0), &frame);
            }
            return;
        }
        let (mut pools, control) = (self.pools_for(&frame), self.port[VT_CTL]);
        if pools == 0 && control & bit(29) == 0 && self.passes_port_filters(&frame) {
            pools = 1 << field(control, 7, 6);
        }
        for pool in members(pools & self.port.pools(VFRE)) {
            let queue = self.filtered_queue(Some(pool), &frame).unwrap_or(pool * QUEUES_PER_POOL);
            if self.require(
                Function::Physical,
                queue / QUEUES_PER_POOL == pool,
                "steered a frame out of its pool",
            ) {
                self.place(queue, &frame);
            }
        }
    }

    pub(super) fn switch_outgoing(&mut self, sender: usize, frame: Vec<u8>) {
        if self.port.has_pools() && self.is_spoofed(sender, &frame) {
            self.port[SPOOFED_COUNT] = self.port[SPOOFED_COUNT].wrapping_add(1);
            return;
        }
        if self.port.has_pools() && self.port[PFDTXGSWC] & 1 != 0 {
            let hearers = self.port.pools(VFRE) & (self.port.pools(HEARS_ITSELF) | !(1 << sender));
            // Five-tuple filters see only what comes from the wire.
            members(self.pools_for(&frame) & hearers)
                .for_each(|pool| self.place(pool * QUEUES_PER_POOL, &frame));
            if frame[0] & 1 == 0 && self.pools_at(&frame[..6]).is_some() {
                return;
            }
        }
        self.board.send(frame);
    }

    fn is_spoofed(&self, pool: usize, frame: &[u8]) -> bool {
        let checks = self.port[SPOOF_CHECKS + 4 * (pool / 8)] >> (pool % 8);
        let lacks = |pools: u64| pools >> pool & 1 == 0;
        checks & bit(0) != 0 && lacks(self.pools_at(&frame[6..12]).unwrap_or(0))
            || checks & bit(8) != 0 && tag(frame).is_some_and(|tag| lacks(self.pools_in_vlan(tag)))
    }

    /// The pools of a MAC address, if the table has it.
    fn pools_at(&self, mac: &[u8]) -> Option<u64> {
        let matches = |&entry: &usize| {
            let bytes = self.port.pools(RECEIVE_ADDRESSES + 8 * entry).to_le_bytes();
            bytes[7] & 0x80 != 0 && bytes[..6] == *mac
        };
        (0..128)
            .filter(matches)
            .map(|entry| self.port.pools(ADDRESS_POOLS + 8 * entry))
            .reduce(|a, b| a | b)
    }

    fn pools_in_vlan(&self, tag: u16) -> u64 {
        let matches = |&entry: &usize| {
            self.port[POOL_VLANS + 4 * entry] & (VALID | 0xfff) == VALID | u32::from(tag & 0xfff)
        };
        (0..64)
            .filter(matches)
            .fold(0, |pools, entry| pools | self.port.pools(VLAN_POOLS + 8 * entry))
    }

    fn pools_with_mode(&self, mode: u32) -> u64 {
        (0..64)
            .filter(|pool| self.port[POOL_MODES + 4 * pool] & mode != 0)
            .map(|pool| 1 << pool)
            .sum()
    }

    fn table_has(&self, table: usize, index: usize) -> bool {
        self.port[table + 4 * (index / 32)] >> (index % 32) & 1 != 0
    }

    fn is_hashed(&self, frame: &[u8]) -> bool {
        let hash = usize::from(frame[5]) << 4 | usize::from(frame[4] >> 4);
        self.port[MULTICAST_CONTROL] & bit(2) != 0 && self.table_has(MULTICAST_HASHES, hash)
    }

    fn passes_port_filters(&self, frame: &[u8]) -> bool {
        let (port, modes) = (&self.port, self.port[FCTRL]);
        let is_addressed = match &frame[..6] {
            mac if mac == BROADCAST => modes & bit(10) != 0,
            mac if self.pools_at(mac).is_some() => true,
            mac if mac[0] & 1 != 0 => modes & bit(8) != 0 || self.is_hashed(frame),
            _ => modes & bit(9) != 0,
        };
        let vlan = tag(frame).filter(|_| port[VLNCTRL] & bit(30) != 0);
        let longest = if port[HLREG0] & bit(2) != 0 { field(port[MAXFRS], 16, 16) } else { 1518 };
        let allowance = if tag(frame).is_some() { 4 } else { 0 };
        port[RXCTRL] & 1 != 0
            && is_addressed
            && vlan.is_none_or(|tag| self.table_has(VLAN_TABLE, usize::from(tag & 0xfff)))
            && frame.len() + 4 <= longest + allowance
    }

    fn pools_for(&self, frame: &[u8]) -> u64 {
        if !self.passes_port_filters(frame) {
            return 0;
        }
        let mut pools = self.pools_at(&frame[..6]).unwrap_or(0);
        let is_copied = self.port[VT_CTL] & bit(30) != 0;
        if is_copied && frame[..6] == BROADCAST {
            pools |= self.pools_with_mode(bit(27));
        } else if is_copied && frame[0] & 1 != 0 {
            pools |=
                self.pools_with_mode(bit(28) | if self.is_hashed(frame) { bit(25) } else { 0 });
        }
        match tag(frame) {
            _ if self.port[VLNCTRL] & bit(30) == 0 => pools,
            Some(tag) => pools & self.pools_in_vlan(tag),
            None => pools & self.pools_with_mode(bit(24)),
        }
    }

    /// The queue of the five-tuple filter that matches, with the highest priority.
    fn filtered_queue(&self, pool: Option<usize>, frame: &[u8]) -> Option<usize> {
        let ip = Ip::parse(frame).filter(|ip| ip.is_v4)?;
        let (ports, addresses) = (ip.segment(frame)?, &frame[ip.addresses.clone()]);
        let entry = |table: usize, filter: usize| self.port[table + 4 * filter];
        let matches = |&filter: &usize| {
            let control = entry(TUPLE_CONTROLS, filter);
            let bytes = |table| entry(table, filter).to_le_bytes();
            let comparisons = [
                bytes(TUPLE_SOURCES) == addresses[..4],
                bytes(TUPLE_DESTINATIONS) == addresses[4..],
                bytes(TUPLE_PORTS)[..2] == ports[..2],
                bytes(TUPLE_PORTS)[2..] == ports[2..4],
                field(control, 0, 2) == usize::from(ip.protocol != Some(TCP)),
                pool.is_none_or(|pool| pool == field(control, 8, 6)),
            ];
            control & VALID != 0
                && (25..).zip(comparisons).all(|(mask, same)| same || control & bit(mask) != 0)
        };
        let best = (0..128)
            .filter(matches)
            .max_by_key(|&filter| field(entry(TUPLE_CONTROLS, filter), 2, 3))?;
        Some(field(entry(TUPLE_QUEUES, best), 21, 7))
    }
}

fn members(pools: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |pool| pools >> pool & 1 != 0)
}
