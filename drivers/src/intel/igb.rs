//! The 82576's physical function: the link, and the switch between the wire and the VFs.
//!
//! It has no queues and no interrupts of its own, and it never reads a mailbox, so nothing that a VF's
//! owner does can reach it.

use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use core::time::Duration;

/// The vendor and device ids of the copper 82576.
pub const ID: (u16, u16) = (0x8086, 0x10c9);
pub const VF_ID: (u16, u16) = (0x8086, 0x10ca);
/// The eighth pool is the physical function's.
pub const MAX_VFS: u16 = 7;
/// The bytes of BAR 0 that hold registers.
pub const REGISTERS_LEN: u64 = 0x2_0000;

const CTRL: usize = 0x0000;
const STATUS: usize = 0x0008;
const CTRL_EXT: usize = 0x0018;
const MDIC: usize = 0x0020;
const RCTL: usize = 0x0100;
const TCTL: usize = 0x0400;
const MAILBOXES: usize = 0x0800;
const VFLRE: usize = 0x0c88;
const VFRE: usize = 0x0c8c;
const VFTE: usize = 0x0c90;
const IMC: usize = 0x150c;
const GPIE: usize = 0x1514;
const EIMC: usize = 0x1528;
const EICR: usize = 0x1580;
const EITR: usize = 0x1680;
const IVAR: usize = 0x1700;
const QDE: usize = 0x2408;
const DTXSWC: usize = 0x3500;
const RXCSUM: usize = 0x5000;
const MTA: usize = 0x5200;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;
const MRQC: usize = 0x5818;
const VT_CTL: usize = 0x581c;
const VMOLR: usize = 0x5ad0;
const RECEIVE_QUEUES: usize = 0xc000;
const TRANSMIT_QUEUES: usize = 0xe000;

const CTRL_SET_LINK_UP: u32 = 1 << 6;
const STATUS_LINK_UP: u32 = 1 << 1;
const CTRL_EXT_PF_READY: u32 = 1 << 14;
const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;
/// A write to the control register of PHY 1.
const MDIC_WRITE_CONTROL: u32 = 1 << 26 | 1 << 21;
const MDIC_READY: u32 = 1 << 28;
const MDIC_ERROR: u32 = 1 << 30;
/// Enable and restart autonegotiation, with 1000 Mb/s full duplex as the fallback.
const PHY_NEGOTIATE: u32 = 0x1340;
const RCTL_ENABLE: u32 = 1 << 1;
const RCTL_BROADCAST: u32 = 1 << 15;
const RCTL_STRIP_CRC: u32 = 1 << 26;
const TCTL_ENABLE: u32 = 1 << 1;
const TCTL_PAD: u32 = 1 << 3;
const GPIE_MSIX: u32 = 1 << 4;
const GPIE_PBA: u32 = 1 << 31;
const DTXSWC_CHECK_SOURCE_MAC: u32 = (1 << MAX_VFS) - 1;
const DTXSWC_LOOPBACK: u32 = 1 << 31;
const RXCSUM_IP_AND_TRANSPORT: u32 = 0b11 << 8;
const RAH_FIRST_POOL: u32 = 1 << 18;
const RAH_VALID: u32 = 1 << 31;
const MRQC_POOLS: u32 = 3;
const VT_CTL_NO_DEFAULT_POOL: u32 = 1 << 29;
const VT_CTL_REPLICATE: u32 = 1 << 30;
const VMOLR_UNTAGGED: u32 = 1 << 24;
const VMOLR_MULTICAST: u32 = 1 << 25;
const VMOLR_BROADCAST: u32 = 1 << 27;
const VMOLR_STRIP_CRC: u32 = 1 << 31;

const POOLS: usize = 8;
const QUEUE_STRIDE: usize = 0x40;
/// A queue's control register, and then all else that its owner can write: base, length, buffer
/// control, head and tail.
const RECEIVE_STATE: [usize; 8] = [0x28, 0x00, 0x04, 0x08, 0x0c, 0x14, 0x10, 0x18];
/// Likewise, with the address for head write-back.
const TRANSMIT_STATE: [usize; 9] = [0x28, 0x00, 0x04, 0x08, 0x14, 0x10, 0x18, 0x38, 0x3c];
const MAILBOX_LEN: usize = 0x40;
const VECTORS_PER_VF: usize = 3;

const PHY_PATIENCE: Duration = Duration::from_secs(1);

/// VFs are numbered from 0, below [`MAX_VFS`].
#[derive(Debug)]
pub struct PhysicalFunction<R> {
    registers: R,
}

impl<R: Mmio> PhysicalFunction<R> {
    /// Starts negotiating the link, and sets the switch up with every VF shut out.
    pub fn new(registers: R, clock: &impl Clock) -> Result<Self, Error> {
        let pf = Self { registers };
        pf.write(IMC, u32::MAX);
        pf.set_bits(CTRL, CTRL_SET_LINK_UP, true);
        pf.write(MDIC, MDIC_WRITE_CONTROL | PHY_NEGOTIATE);
        let done = || Some(pf.registers.read::<u32>(MDIC)).filter(|mdic| mdic & MDIC_READY != 0);
        if clock.wait_for(PHY_PATIENCE, done).is_none_or(|mdic| mdic & MDIC_ERROR != 0) {
            return Err(Error::Timeout("reach its PHY"));
        }

        pf.write(GPIE, GPIE_MSIX | GPIE_PBA);
        pf.write(MRQC, MRQC_POOLS);
        pf.write(VT_CTL, VT_CTL_NO_DEFAULT_POOL | VT_CTL_REPLICATE);
        pf.write(DTXSWC, DTXSWC_LOOPBACK | DTXSWC_CHECK_SOURCE_MAC);
        // A full ring drops its own frames, instead of holding up everyone's.
        pf.write(QDE, u16::MAX.into());
        pf.write(VFRE, 0);
        pf.write(VFTE, 0);
        (0..MAX_VFS.into()).for_each(|vf| pf.close(vf));
        // IPv6 asks for a neighbour by multicast, so a VF hears every group, as it hears broadcasts.
        (0..128).for_each(|word| pf.write(MTA + 4 * word, u32::MAX));
        pf.set_bits(RXCSUM, RXCSUM_IP_AND_TRANSPORT, true);
        pf.write(RCTL, RCTL_ENABLE | RCTL_BROADCAST | RCTL_STRIP_CRC);
        pf.set_bits(TCTL, TCTL_ENABLE | TCTL_PAD, true);
        pf.set_bits(CTRL_EXT, CTRL_EXT_PF_READY | CTRL_EXT_DRIVER_LOADED, true);
        Ok(pf)
    }

    pub fn has_link(&self) -> Result<bool, Error> {
        match self.registers.read::<u32>(STATUS) {
            u32::MAX => Err(Error::Vanished),
            status => Ok(status & STATUS_LINK_UP != 0),
        }
    }

    /// Lets a VF run its queues and send from `mac`. It receives nothing yet.
    pub fn open(&self, vf: usize, mac: [u8; 6]) {
        let [a, b, c, d, e, f] = mac;
        self.write(RAL + 8 * vf, u32::from_le_bytes([a, b, c, d]));
        self.write(RAH + 8 * vf, u32::from_le_bytes([e, f, 0, 0]) | RAH_VALID);
        self.write(VFLRE, 1 << vf);
        self.set_bits(VFRE, 1 << vf, true);
        self.set_bits(VFTE, 1 << vf, true);
        self.flush();
    }

    /// Whether an open VF gets broadcasts, multicasts and the frames for its MAC address.
    pub fn set_receiving(&self, vf: usize, receiving: bool) {
        self.set_bits(RAH + 8 * vf, RAH_FIRST_POOL << vf, receiving);
        self.set_bits(VMOLR + 4 * vf, VMOLR_BROADCAST | VMOLR_MULTICAST, receiving);
        self.flush();
    }

    /// Stops a VF's queues, and scrubs what a function-level reset would leave of its owner.
    pub fn close(&self, vf: usize) {
        self.set_bits(VFRE, 1 << vf, false);
        self.set_bits(VFTE, 1 << vf, false);
        self.write(RAH + 8 * vf, 0);
        self.write(VMOLR + 4 * vf, VMOLR_UNTAGGED | VMOLR_STRIP_CRC);
        for queue in [vf, vf + POOLS].map(|queue| queue * QUEUE_STRIDE) {
            RECEIVE_STATE.iter().for_each(|at| self.write(RECEIVE_QUEUES + queue + at, 0));
            TRANSMIT_STATE.iter().for_each(|at| self.write(TRANSMIT_QUEUES + queue + at, 0));
        }
        (0..MAILBOX_LEN).step_by(4).for_each(|at| self.write(MAILBOXES + vf * MAILBOX_LEN + at, 0));

        // The VFs take the card's 25 vectors from the top down.
        let first = 25 - VECTORS_PER_VF * (vf + 1);
        self.write(IVAR + 4 * vf, 0);
        for vector in first..first + VECTORS_PER_VF {
            self.write(EIMC, 1 << vector);
            self.write(EICR, 1 << vector);
            self.write(EITR + 4 * vector, 0);
        }
        self.flush();
    }

    /// Returns once earlier writes have reached the card, so that a VF's holder cannot overtake them.
    fn flush(&self) {
        self.registers.read::<u32>(STATUS);
    }

    fn write(&self, register: usize, value: u32) {
        self.registers.write(register, value);
    }

    fn set_bits(&self, register: usize, bits: u32, on: bool) {
        let others = self.registers.read::<u32>(register) & !bits;
        self.write(register, if on { others | bits } else { others });
    }
}
