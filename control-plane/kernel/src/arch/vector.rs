//! The plan of the 256 vectors, and those that devices may have.

use super::smp;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const DIVIDE: u8 = 0;
pub const DEBUG: u8 = 1;
pub const NMI: u8 = 2;
pub const BREAKPOINT: u8 = 3;
pub const INVALID_OPCODE: u8 = 6;
pub const DOUBLE_FAULT: u8 = 8;
pub const STACK_FAULT: u8 = 12;
pub const PAGE_FAULT: u8 = 14;
pub const X87_ERROR: u8 = 16;
pub const ALIGNMENT: u8 = 17;
pub const MACHINE_CHECK: u8 = 18;
pub const SIMD_ERROR: u8 = 19;

/// The 8259's lines start here.
pub const FIRST_INTERRUPT: u8 = 0x20;
pub const SERIAL: u8 = FIRST_INTERRUPT + 4;
pub const DEVICES: Range<u8> = 0x30..0xf0;
pub const TIMER: u8 = 0xf0;
/// Brings another CPU into the kernel.
pub const RECALL: u8 = 0xf1;
pub const SPURIOUS: u8 = 0xff;

static TAKEN: [AtomicBool; 256] = [const { AtomicBool::new(false) }; 256];

/// A vector for a device's interrupts, free again once dropped.
#[derive(Debug)]
pub struct Vector(u8);

impl Vector {
    pub fn allocate() -> Option<Self> {
        DEVICES.into_iter().find(|&n| !TAKEN[usize::from(n)].swap(true, Relaxed)).map(Self)
    }

    pub fn number(&self) -> u8 {
        self.0
    }

    /// The CPU to send it to.
    pub fn apic_id(&self) -> u32 {
        smp::apic_id(0)
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        TAKEN[usize::from(self.0)].store(false, Relaxed);
    }
}
