//! Resets the port, and sets its switch up for 64 pools of two queues, all shut out.

use super::registers::*;
use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use core::time::Duration;

const CTRL_NO_DMA: u32 = 1 << 2;
/// Of all but the link, which management firmware may be using.
const CTRL_RESET: u32 = 1 << 26;
const STATUS_DMA_PENDING: u32 = 1 << 19;
const CTRL_EXT_PF_READY: u32 = 1 << 14;
const CTRL_EXT_ALWAYS_SNOOP: u32 = 1 << 16;
const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;
const EEC_LOADED: u32 = 1 << 9;
const QUEUE_FLUSH: u32 = 1 << 26;

const GCR_EXT_64_POOLS: u32 = 3;
/// MSI-X with pending bits, causes that only a write clears, and 64 pools.
const GPIE_MODE: u32 = 1 << 4 | 1 << 31 | 1 << 5 | 3 << 14;
/// The mailboxes and the link interrupt on vector 0.
const IVAR_MISC_VECTOR_0: u32 = 0x80 << 8;
const CAUSES: u32 = 1 | 1 << 19 | 1 << 20 | 1 << 31;

const HLREG0_CHECK_SEQUENCE_AND_PADDING: u32 = 1 | 1 << 1 | 1 << 10;
const HLREG0_OBEY_MAXFRS: u32 = 1 << 2;
const RDRXCTL_READY: u32 = 1 << 3;
const RDRXCTL_FIRST_SIZE: u32 = 0x1f << 17;
/// Strip the check sequence, and two bits that must be set.
const RDRXCTL_MODE: u32 = 1 << 1 | 1 << 25 | 1 << 26;
const RFCTL_NO_COALESCING_OR_NFS: u32 = 0b111 << 5;
const FCTRL_BROADCAST: u32 = 1 << 10;
const MCSTCTRL_USE_HASH: u32 = 1 << 2;
const VLNCTRL_FILTER: u32 = 1 << 30;
const VLVF_VALID: u32 = 1 << 31;
const VT_CTL_MODE: u32 = 1 | 1 << 29 | 1 << 30;
const MRQC_POOLS: u32 = 8;
const MTQC_64_POOLS: u32 = 1 << 1 | 1 << 2;
const RTTDCS_STOP_ARBITER: u32 = 1 << 6;
const PFDTXGSWC_LOOPBACK: u32 = 1;
/// The MAC and VLAN checks of a register's eight pools.
const PFVFSPOOF_ALL: u32 = 0xffff;
const QDE_DROP: u32 = 1 | 1 << 16;
/// Without this much room in the receive buffer, switching between pools can hang transmission.
const SWITCH_HEADROOM: u32 = 24 << 10;
const SECRXCTRL_HOLD: u32 = 1 << 1;
const SECRXSTAT_EMPTY: u32 = 1;
const ENABLE: u32 = 1;

impl<R: Mmio> Registers<R> {
    pub fn reset(&self, clock: &impl Clock) -> Result<(), Error> {
        self.is_present()?;
        self.write(EIMC, u32::MAX);
        self.set_bits(RXCTRL, ENABLE, false);
        for block in (0..QUEUES).flat_map(|queue| [receive_block(queue), transmit_block(queue)]) {
            self.write(block + QUEUE_CONTROL, QUEUE_FLUSH);
        }
        self.write(CTRL, CTRL_NO_DMA);
        let is_quiet = self.wait(clock, "stop", STATUS, |status| status & STATUS_DMA_PENDING == 0);
        // A second reset undoes whatever late completions did after the first.
        for _ in 0..if is_quiet.is_ok() { 1 } else { 2 } {
            self.set_bits(CTRL, CTRL_RESET, true);
            self.flush();
            pause(clock, Duration::from_millis(1));
            self.wait(clock, "reset", CTRL, |control| control & CTRL_RESET == 0)?;
            pause(clock, Duration::from_millis(50));
        }
        self.write(EIMC, u32::MAX);
        self.wait(clock, "read its EEPROM", EEC, |state| state & EEC_LOADED != 0)?;
        self.wait(clock, "ready its DMA", RDRXCTL, |state| state & RDRXCTL_READY != 0)
    }

    /// `max_frame` counts the check sequence.
    pub fn start_switch(&self, max_frame: u32, clock: &impl Clock) -> Result<(), Error> {
        self.clear_tables();
        self.replace(GCR_EXT, GCR_EXT_64_POOLS, GCR_EXT_64_POOLS);
        self.write(GPIE, GPIE_MODE);

        self.set_bits(RTTDCS, RTTDCS_STOP_ARBITER, true);
        self.write(MTQC, MTQC_64_POOLS);
        self.set_bits(RTTDCS, RTTDCS_STOP_ARBITER, false);
        self.write(MRQC, MRQC_POOLS);
        // With no default pool, a frame that nobody asked for is dropped. Broadcasts are copied.
        self.write(VT_CTL, VT_CTL_MODE);
        self.write(FCTRL, FCTRL_BROADCAST);
        // Every multicast passes the hash: neighbour discovery needs some, and the VFs share the table.
        (0..128).for_each(|index| self.write(MTA + 4 * index, u32::MAX));
        self.write(MCSTCTRL, MCSTCTRL_USE_HASH);
        // The one VLAN is 0, so a frame with any other tag neither comes in nor goes out.
        self.write(VFTA, 1);
        self.write(VLVF, VLVF_VALID);
        self.set_bits(VLNCTRL, VLNCTRL_FILTER, true);
        (0..8).for_each(|index| self.write(PFVFSPOOF + 4 * index, PFVFSPOOF_ALL));

        self.write(MAXFRS, max_frame << 16);
        self.set_bits(HLREG0, HLREG0_CHECK_SEQUENCE_AND_PADDING | HLREG0_OBEY_MAXFRS, true);
        self.replace(RDRXCTL, RDRXCTL_FIRST_SIZE, RDRXCTL_MODE);
        self.set_bits(RFCTL, RFCTL_NO_COALESCING_OR_NFS, true);
        self.write(FCRTH, self.read(RXPBSIZE).saturating_sub(SWITCH_HEADROOM));
        // A full ring drops its own frames, instead of holding up everyone's.
        for queue in 0..QUEUES as u32 {
            self.flush();
            self.write(QDE, QDE_DROP | queue << 8);
        }

        self.write(PFDTXGSWC, PFDTXGSWC_LOOPBACK);
        // A VF hears its own frames too, so that one can be tested without a peer.
        (0..2).for_each(|half| self.write(VMTXSW + 4 * half, u32::MAX));
        self.set_bits(DMATXCTL, ENABLE, true);
        // An erratum: a frame that is on its way in as reception starts can hang it.
        self.set_bits(SECRXCTRL, SECRXCTRL_HOLD, true);
        self.wait(clock, "drain its receive path", SECRXSTAT, |state| {
            state & SECRXSTAT_EMPTY != 0
        })?;
        self.set_bits(RXCTRL, ENABLE, true);
        self.set_bits(SECRXCTRL, SECRXCTRL_HOLD, false);

        self.write(IVAR_MISC, IVAR_MISC_VECTOR_0);
        self.write(EIAC, 1);
        self.write(EIMS, CAUSES);
        let ready = CTRL_EXT_PF_READY | CTRL_EXT_ALWAYS_SNOOP | CTRL_EXT_DRIVER_LOADED;
        self.set_bits(CTRL_EXT, ready, true);
        self.is_present()
    }

    /// A reset leaves these as they were.
    fn clear_tables(&self) {
        for entry in 0..128 {
            self.write(RAH + 8 * entry, 0);
            self.write(RAL + 8 * entry, 0);
        }
        let tables = [(MPSAR, 256), (UTA, 128), (VFTA, 128), (VLVF, 64), (VLVFB, 128)];
        let others = [(FTQF, 128), (VMOLR, 64), (VMVIR, 64), (VFRE, 2), (VFTE, 2)];
        tables.into_iter().chain(others).for_each(|(first, count)| self.clear(first, count));
    }
}
