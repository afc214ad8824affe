//! The 82576's physical function: the link, and the switch between the wire and the VFs.
//!
//! It has no queues and no interrupts of its own, and it never reads a mailbox, so nothing that a VF's
//! owner does can reach it.

use super::message::mac_words;
use super::registers::{Lock, Registers, STATUS, pause};
use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use core::time::Duration;

/// The vendor and device ids of the 82576's copper cards.
pub const IDS: [(u16, u16); 4] =
    [(0x8086, 0x10c9), (0x8086, 0x10e8), (0x8086, 0x150a), (0x8086, 0x1526)];
pub const VF_ID: (u16, u16) = (0x8086, 0x10ca);
/// The eighth pool is the physical function's.
pub const MAX_VFS: u16 = 7;
/// The bytes of BAR 0 that hold registers.
pub const REGISTERS_LEN: u64 = 0x2_0000;

const CTRL: usize = 0x0000;
const EECD: usize = 0x0010;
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
const MORE_ADDRESSES: usize = 0x54e0;
const MRQC: usize = 0x5818;
const VT_CTL: usize = 0x581c;
const VMOLR: usize = 0x5ad0;
const SWSM: usize = 0x5b50;
const SW_FW_SYNC: usize = 0x5b5c;
const RECEIVE_QUEUES: usize = 0xc000;
const TRANSMIT_QUEUES: usize = 0xe000;

const CTRL_NO_DMA: u32 = 1 << 2;
const CTRL_SET_LINK_UP: u32 = 1 << 6;
const CTRL_FORCE_SPEED_AND_DUPLEX: u32 = 0b11 << 11;
const CTRL_RESET: u32 = 1 << 26;
const CTRL_FLOW_CONTROL: u32 = 0b11 << 27;
const STATUS_SECOND_PORT: u32 = 1 << 2;
const STATUS_DMA_PENDING: u32 = 1 << 19;
const EECD_LOADED: u32 = 1 << 9;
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

/// VFs are numbered from 0, below [`MAX_VFS`].
#[derive(Debug)]
pub struct PhysicalFunction<R> {
    registers: Registers<R>,
}

impl<R: Mmio> PhysicalFunction<R> {
    /// Resets the port, starts negotiating the link, and sets the switch up with every VF shut out.
    pub fn new(registers: R, clock: &impl Clock) -> Result<Self, Error> {
        let this = Self { registers: Registers(registers) };
        this.reset(clock)?;
        this.start_link(clock)?;
        let pf = &this.registers;
        // No reset clears the table of addresses.
        pf.clear(RAL, 2 * 16);
        pf.clear(MORE_ADDRESSES, 2 * 8);
        pf.write(GPIE, GPIE_MSIX | GPIE_PBA);
        pf.write(MRQC, MRQC_POOLS);
        pf.write(VT_CTL, VT_CTL_NO_DEFAULT_POOL | VT_CTL_REPLICATE);
        pf.write(DTXSWC, DTXSWC_LOOPBACK | DTXSWC_CHECK_SOURCE_MAC);
        // A full ring drops its own frames, instead of holding up everyone's.
        pf.write(QDE, u16::MAX.into());
        pf.write(VFRE, 0);
        pf.write(VFTE, 0);
        (0..MAX_VFS.into()).for_each(|vf| this.close(vf));
        // IPv6 asks for a neighbour by multicast, so a VF hears every group, as it hears broadcasts.
        (0..128).for_each(|word| pf.write(MTA + 4 * word, u32::MAX));
        pf.set_bits(RXCSUM, RXCSUM_IP_AND_TRANSPORT, true);
        pf.write(RCTL, RCTL_ENABLE | RCTL_BROADCAST | RCTL_STRIP_CRC);
        pf.set_bits(TCTL, TCTL_ENABLE | TCTL_PAD, true);
        pf.set_bits(CTRL_EXT, CTRL_EXT_PF_READY | CTRL_EXT_DRIVER_LOADED, true);
        pf.is_present().and(Ok(this))
    }

    /// Firmware may have left it running.
    fn reset(&self, clock: &impl Clock) -> Result<(), Error> {
        let registers = &self.registers;
        registers.set_bits(CTRL, CTRL_NO_DMA, true);
        // One that never goes quiet is reset all the same.
        _ = registers.wait(clock, "stop", STATUS, |status| status & STATUS_DMA_PENDING == 0);
        registers.write(IMC, u32::MAX);
        registers.write(RCTL, 0);
        registers.write(TCTL, TCTL_PAD);
        registers.flush();
        pause(clock, Duration::from_millis(10));
        registers.set_bits(CTRL, CTRL_RESET, true);
        pause(clock, Duration::from_millis(1));
        // One with no EEPROM never says so, and nor does QEMU's.
        let has_loaded = || (registers.read(EECD) & EECD_LOADED != 0).then_some(());
        clock.wait_for(Duration::from_millis(10), has_loaded);
        registers.write(IMC, u32::MAX);
        registers.is_present()
    }

    fn start_link(&self, clock: &impl Clock) -> Result<(), Error> {
        let registers = &self.registers;
        let cleared = CTRL_NO_DMA | CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_FLOW_CONTROL;
        registers.replace(CTRL, cleared, CTRL_SET_LINK_UP);
        let ours = if registers.read(STATUS) & STATUS_SECOND_PORT == 0 { 2 } else { 4 };
        let what = "share its PHY with firmware";
        let phy = Lock { what, semaphore: SWSM, claims: SW_FW_SYNC, ours, firmwares: ours << 16 };
        registers.holding(&phy, clock, || {
            registers.write(MDIC, MDIC_WRITE_CONTROL | PHY_NEGOTIATE);
            registers.wait(clock, "reach its PHY", MDIC, |state| {
                state & (MDIC_READY | MDIC_ERROR) == MDIC_READY
            })
        })
    }

    pub fn has_link(&self) -> Result<bool, Error> {
        match self.registers.read(STATUS) {
            u32::MAX => Err(Error::Vanished),
            status => Ok(status & STATUS_LINK_UP != 0),
        }
    }

    /// Lets a VF run its queues and send from `mac`. It receives nothing yet.
    pub fn open(&self, vf: usize, mac: [u8; 6]) {
        let (pf, [low, high]) = (&self.registers, mac_words(mac));
        pf.write(RAL + 8 * vf, low);
        pf.flush();
        pf.write(RAH + 8 * vf, high | RAH_VALID);
        pf.write(VFLRE, 1 << vf);
        pf.set_bits(VFRE, 1 << vf, true);
        pf.set_bits(VFTE, 1 << vf, true);
        pf.flush();
    }

    /// Whether an open VF gets broadcasts, multicasts and the frames for its MAC address.
    pub fn set_receiving(&self, vf: usize, receiving: bool) {
        let pf = &self.registers;
        pf.set_bits(RAH + 8 * vf, RAH_FIRST_POOL << vf, receiving);
        pf.set_bits(VMOLR + 4 * vf, VMOLR_BROADCAST | VMOLR_MULTICAST, receiving);
        pf.flush();
    }

    /// Stops a VF's queues, and scrubs what a function-level reset would leave of its owner.
    pub fn close(&self, vf: usize) {
        let pf = &self.registers;
        pf.set_bits(VFRE, 1 << vf, false);
        pf.set_bits(VFTE, 1 << vf, false);
        pf.write(RAH + 8 * vf, 0);
        pf.write(VMOLR + 4 * vf, VMOLR_UNTAGGED | VMOLR_STRIP_CRC);
        for queue in [vf, vf + POOLS].map(|queue| queue * QUEUE_STRIDE) {
            RECEIVE_STATE.iter().for_each(|at| pf.write(RECEIVE_QUEUES + queue + at, 0));
            TRANSMIT_STATE.iter().for_each(|at| pf.write(TRANSMIT_QUEUES + queue + at, 0));
        }
        (0..MAILBOX_LEN).step_by(4).for_each(|at| pf.write(MAILBOXES + vf * MAILBOX_LEN + at, 0));

        // The VFs take the card's 25 vectors from the top down.
        let first = 25 - VECTORS_PER_VF * (vf + 1);
        pf.write(IVAR + 4 * vf, 0);
        for vector in first..first + VECTORS_PER_VF {
            pf.write(EIMC, 1 << vector);
            pf.write(EICR, 1 << vector);
            pf.write(EITR + 4 * vector, 0);
        }
        pf.flush();
    }
}
