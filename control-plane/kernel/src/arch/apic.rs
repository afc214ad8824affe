//! The local APIC, through MSRs where the CPU has x2APIC and through memory elsewhere.

use super::{smp, vector};
use crate::memory::physical;
use arrakis_drivers::hal::{Mmio, Window};
use core::arch::x86_64::{__cpuid, _mm_lfence, _mm_mfence};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use x86_64::registers::model_specific::Msr;

const HAS_X2APIC: u32 = 21;
const HAS_HYPERVISOR: u32 = 31;

const BASE_MSR: u32 = 0x1b;
const ENABLE: u64 = 1 << 11;
const ENABLE_X2APIC: u64 = 1 << 10;

const ID: usize = 0x20;
const PRIORITY: usize = 0x80;
const END_OF_INTERRUPT: usize = 0xb0;
const SPURIOUS: usize = 0xf0;
const IN_SERVICE: usize = 0x100;
const COMMAND: usize = 0x300;
const DESTINATION: usize = 0x310;
const TIMER: usize = 0x320;
const LINT0: usize = 0x350;
const TIMER_START: usize = 0x380;
const TIMER_REMAINING: usize = 0x390;
const TIMER_DIVIDE: usize = 0x3e0;

const SOFTWARE_ENABLE: u32 = 1 << 8;
const EXTERNAL: u32 = 7 << 8;
const MASKED: u32 = 1 << 16;
const DIVIDE_BY_16: u32 = 3;
pub(super) const INIT: u32 = 0x4500;
pub(super) const START_UP: u32 = 0x4600;

/// Null with x2APIC.
static REGISTERS: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());

/// Sets up the first CPU's APIC, which also takes the 8259's interrupts. x2APIC mode stays on if firmware
/// turned it on. Otherwise it needs a hypervisor, or an IOMMU whose table `allows` it.
pub fn init(allows: Option<bool>) {
    let has = |bit: u32| __cpuid(1).ecx & 1 << bit != 0;
    let is_wanted = has(HAS_X2APIC) && allows.unwrap_or(has(HAS_HYPERVISOR));
    // SAFETY: every CPU has this register.
    let base = unsafe { Msr::new(BASE_MSR).read() };
    if base & ENABLE_X2APIC == 0 && !is_wanted {
        let address = base & !0xfff;
        REGISTERS.store(physical::map_uncached(address, 4096).as_ptr(), Relaxed);
    }
    enable(0);
    write(LINT0, EXTERNAL);
}

pub fn is_x2apic() -> bool {
    window().is_none()
}

pub(super) fn enable(cpu: usize) {
    let mut base = Msr::new(BASE_MSR);
    let mode = if window().is_some() { ENABLE } else { ENABLE | ENABLE_X2APIC };
    // SAFETY: the CPU has this mode, and changing it touches no memory.
    unsafe { base.write(base.read() | mode) };
    write(SPURIOUS, SOFTWARE_ENABLE | u32::from(vector::SPURIOUS));
    write(PRIORITY, 0);
    write(LINT0, MASKED);
    write(TIMER_DIVIDE, DIVIDE_BY_16);
    write(TIMER, vector::TIMER.into());
    smp::set_apic_id(cpu, if window().is_some() { read(ID) >> 24 } else { read(ID) });
}

/// Tells an interrupt that a device sent with an exception's vector from that exception.
pub(super) fn is_in_service(vector: u8) -> bool {
    // The APIC delivers nothing below 16, which spares page faults the question.
    vector >= 16 && read(IN_SERVICE) & (1 << vector) != 0
}

/// Lets further interrupts in. It is harmless for one that did not come through the APIC, since
/// interrupts never nest.
pub(super) fn acknowledge() {
    write(END_OF_INTERRUPT, 0);
}

/// Starts the one-shot timer; 0 stops it.
pub fn start_timer(counts: u32) {
    write(TIMER_START, counts);
}

pub fn timer_remaining() -> u32 {
    read(TIMER_REMAINING)
}

pub(super) fn send(apic_id: u32, command: u32) {
    match window() {
        Some(window) => {
            window.write(DESTINATION, apic_id << 24);
            window.write(COMMAND, command);
        }
        // SAFETY: it only interrupts a CPU. The fences keep it behind earlier stores.
        None => unsafe {
            _mm_mfence();
            _mm_lfence();
            msr(COMMAND).write(u64::from(apic_id) << 32 | u64::from(command));
        },
    }
}

fn window() -> Option<Window> {
    // SAFETY: `init` mapped the page for good.
    NonNull::new(REGISTERS.load(Relaxed)).map(|base| unsafe { Window::new(base, 4096) })
}

fn msr(register: usize) -> Msr {
    Msr::new(0x800 + register as u32 / 16)
}

fn read(register: usize) -> u32 {
    // SAFETY: reading an APIC register has no effect.
    window().map_or_else(|| unsafe { msr(register).read() as u32 }, |window| window.read(register))
}

fn write(register: usize, value: u32) {
    match window() {
        Some(window) => window.write(register, value),
        // SAFETY: the registers named above affect only interrupts.
        None => unsafe { msr(register).write(value.into()) },
    }
}
