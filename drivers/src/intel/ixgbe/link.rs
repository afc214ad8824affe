//! The link, for the cards whose MAC drives the wire with no PHY chip between.

use super::registers::*;
use crate::hal::{Clock, Mmio};
use crate::platform::Error;

const AUTOC_RESTART: u32 = 1 << 12;
const AUTOC_MODE: u32 = 7 << 13;
const AUTOC_MODE_10G_SERIAL: u32 = 3 << 13;
const AUTOC_MODE_TOP_BIT: u32 = 4 << 13;
const AUTOC2_SERIAL: u32 = 3 << 16;
const AUTOC2_SERIAL_SFI: u32 = 2 << 16;
const AUTOC2_DISABLED: u32 = 7 << 28;
const ANLP1_STATE: u32 = 0xf << 16;
const ESDP_LASER_OFF: u32 = 1 << 3;
const MMNGC_VETO: u32 = 1;
const LINKS_UP: u32 = 1 << 30;

const MAC: Lock = Lock {
    what: "share its MAC with firmware",
    semaphore: SWSM,
    claims: GSSR,
    ours: 1 << 3,
    firmwares: 1 << 8,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// KX4, KR, XAUI or CX4, as the EEPROM sets it up.
    Backplane,
    /// A cage for a 10 Gb/s module or a direct-attach cable.
    Sfp,
}

impl Medium {
    /// `None` unless these are the vendor and device ids of an 82599 that we can drive.
    pub fn of(id: (u16, u16)) -> Option<Self> {
        match id {
            (0x8086, 0x10f7 | 0x10f8 | 0x10f9 | 0x10fc | 0x1514 | 0x1517 | 0x152a) => {
                Some(Self::Backplane)
            }
            (0x8086, 0x10fb | 0x1507 | 0x1529 | 0x154a | 0x154d | 0x1557) => Some(Self::Sfp),
            _ => None,
        }
    }
}

impl<R: Mmio> Registers<R> {
    /// Leaves the link negotiating. One that management firmware has claimed is left alone.
    pub fn start_link(&self, medium: Medium, clock: &impl Clock) -> Result<(), Error> {
        if self.read(MMNGC) & MMNGC_VETO != 0 {
            return Ok(());
        }
        self.holding(&MAC, clock, || self.restart_link(medium, clock))
    }

    fn restart_link(&self, medium: Medium, clock: &impl Clock) -> Result<(), Error> {
        self.set_bits(AUTOC2, AUTOC2_DISABLED, false);
        if medium == Medium::Sfp {
            self.replace(AUTOC2, AUTOC2_SERIAL, AUTOC2_SERIAL_SFI);
            self.replace(AUTOC, AUTOC_MODE, AUTOC_MODE_10G_SERIAL);
            self.set_bits(ESDP, ESDP_LASER_OFF, false);
        }
        // Only a change of mode resets the whole pipeline.
        let control = self.read(AUTOC) | AUTOC_RESTART;
        self.write(AUTOC, control ^ AUTOC_MODE_TOP_BIT);
        let restarted =
            self.wait(clock, "restart its link", ANLP1, |state| state & ANLP1_STATE != 0);
        self.write(AUTOC, control);
        restarted
    }

    /// In bytes a second, if the link is up.
    pub fn link_speed(&self) -> Option<u64> {
        // The first read gives any loss since the last.
        self.read(LINKS);
        let state = self.read(LINKS);
        let speed = [None, Some(12_500_000), Some(125_000_000), Some(1_250_000_000)];
        speed[state as usize >> 28 & 3].filter(|_| state & LINKS_UP != 0 && state != u32::MAX)
    }
}
