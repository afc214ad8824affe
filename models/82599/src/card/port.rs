//! The port's own registers, as an array, and what a reset leaves in them.

use super::interrupts::{Interrupts, LINK_CAUSE};
use super::queue::{Direction, Queue};
use super::{Board, Card, Function, QUEUES, bit};
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};
use std::time::Duration;

// Those that more than one part of the model looks at.
pub const MBVFICR: usize = 0x710;
pub const GPIE: usize = 0x898;
pub const IVAR: usize = 0x900;
pub const IVAR_MISC: usize = 0xa00;
pub const RDRXCTL: usize = 0x2f00;
pub const RXCTRL: usize = 0x3000;
pub const HLREG0: usize = 0x4240;
pub const MAXFRS: usize = 0x4268;
pub const DMATXCTL: usize = 0x4a80;
pub const VT_CTL: usize = 0x51b0;
pub const VFRE: usize = 0x51e0;
pub const VFTE: usize = 0x8110;
pub const PFDTXGSWC: usize = 0x8220;
pub const RECEIVE_ADDRESSES: usize = 0xa200;

pub const GPIE_MSIX: u32 = bit(4);
pub const GPIE_AUTO_MASK: u32 = bit(30);
/// 10 Gb/s.
pub const BYTES_A_SECOND: u64 = 1_250_000_000;

/// The filter tables are memories, which come up holding anything and which no reset clears: multicast,
/// VLAN, addresses and their pools, and then the pools' VLANs and unicast hashes.
const TABLES: [Range<usize>; 3] = [0x5200..0x5400, 0xa000..0xaa00, 0xf100..0xf600];

const DEFAULTS: [(usize, u32); 11] = [
    // The DMA engine is ready.
    (RDRXCTL, bit(3)),
    // One receive buffer of 512 KiB.
    (0x3c00, 0x8_0000),
    // Append and strip check sequences, and pad.
    (HLREG0, bit(0) | bit(1) | bit(10)),
    (MAXFRS, 1518 << 16),
    // AUTOC and ANLP1: KX4 is being negotiated.
    (0x42a0, bit(31) | 4 << 13),
    (0x42b0, 1 << 16),
    // MSRWD: no PHY answers.
    (0x4260, u32::MAX),
    // VLNCTRL.
    (0x5088, 0x8100),
    // SECTXSTAT and SECRXSTAT: the security blocks are idle.
    (0x8804, 1),
    (0x8d04, 1),
    // EEC: an EEPROM is present, and has been read.
    (0x1_0010, bit(8) | bit(9) | 4 << 11),
];

pub struct Port {
    registers: Vec<u32>,
    mac: [u8; 6],
    pub has_link: bool,
    /// Those whose aborted reads hold up all transmission.
    pub stalled_by: BTreeSet<Function>,
    /// Until when a reset forbids writes.
    pub quiet_until: Duration,
}

impl Port {
    pub fn new(mac: [u8; 6], has_link: bool) -> Self {
        let registers = vec![u32::MAX; Function::Physical.registers_len() as usize / 4];
        Self { registers, mac, has_link, stalled_by: BTreeSet::new(), quiet_until: Duration::ZERO }
    }

    /// A bit for each pool, from a pair of registers.
    pub fn pools(&self, pair: usize) -> u64 {
        u64::from(self[pair + 4]) << 32 | u64::from(self[pair])
    }

    pub fn has_pools(&self) -> bool {
        self[VT_CTL] & 1 != 0
    }

    /// LINKS: 10 Gb/s, and perhaps negotiated and up.
    pub fn link_state(&self) -> u32 {
        3 << 28 | if self.has_link { bit(31) | bit(30) } else { 0 }
    }

    /// The EEPROM is blank but for its checksum.
    pub fn eeprom_word(address: usize) -> u16 {
        const CHECKSUM: u16 = 0x3f;
        if address == usize::from(CHECKSUM) { 0xbaba + CHECKSUM } else { u16::MAX }
    }
}

impl Index<usize> for Port {
    type Output = u32;

    fn index(&self, offset: usize) -> &u32 {
        &self.registers[offset / 4]
    }
}

impl IndexMut<usize> for Port {
    fn index_mut(&mut self, offset: usize) -> &mut u32 {
        &mut self.registers[offset / 4]
    }
}

impl<B: Board> Card<B> {
    /// Plugs the cable in, or pulls it.
    pub fn set_link(&mut self, is_up: bool) {
        self.port.has_link = is_up;
        self.raise(Function::Physical, LINK_CAUSE);
        self.transmit();
    }

    pub(super) fn reset_port(&mut self) {
        let port = &mut self.port;
        for (index, register) in port.registers.iter_mut().enumerate() {
            if !TABLES.iter().any(|table| table.contains(&(4 * index))) {
                *register = 0;
            }
        }
        DEFAULTS.into_iter().for_each(|(offset, value)| port[offset] = value);
        let [a, b, c, d, e, f] = port.mac;
        port[RECEIVE_ADDRESSES] = u32::from_le_bytes([a, b, c, d]);
        port[RECEIVE_ADDRESSES + 4] = u32::from_le_bytes([e, f, 0, 0x80]);
        port.stalled_by.clear();

        self.physical.interrupts = Interrupts::default();
        self.queues = [Direction::Receive, Direction::Transmit]
            .map(|direction| (0..QUEUES).map(|_| Queue::new(direction)).collect());
        for vf in &mut self.vfs {
            (vf.endpoint.interrupts, vf.routes) = Default::default();
            vf.mailbox.begin_port_reset();
        }
    }
}
