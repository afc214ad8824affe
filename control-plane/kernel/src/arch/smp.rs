//! Starting the other CPUs, and interrupting them.

use super::cpu::{self, MAX_CPUS};
use super::{apic, trap, vector};
use crate::clock::Tsc;
use crate::fail;
use crate::memory::physical;
use arrakis_drivers::hal::Clock;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use core::time::Duration;

unsafe extern "C" {
    static trampoline: u8;
    static trampoline_end: u8;
}

static APIC_IDS: [AtomicU32; MAX_CPUS] = [const { AtomicU32::new(0) }; MAX_CPUS];
static RUNNING: AtomicUsize = AtomicUsize::new(1);

/// Starts the CPUs one after another, and returns how many then run. They begin in `page`, which is
/// below 1 MiB and used for nothing else.
pub fn start(apic_ids: &[u32], page: u64) -> usize {
    // SAFETY: the symbols bound a few bytes of `boot.s`, and the page is free.
    unsafe {
        let len = (&raw const trampoline_end).addr() - (&raw const trampoline).addr();
        physical::pointer::<u8>(page).copy_from(&raw const trampoline, len);
    }
    let reachable = |id| id < 255 || apic::is_x2apic();
    for &id in apic_ids.iter().filter(|&&id| id != apic_id(0) && reachable(id)).take(MAX_CPUS - 1) {
        let before = count();
        let start_up = apic::START_UP | (page >> 12) as u32;
        let steps = [(apic::INIT, 1), (start_up, 10), (start_up, 30_000)];
        let started = steps.into_iter().any(|(command, milliseconds)| {
            apic::send(id, command);
            let limit = Duration::from_millis(milliseconds);
            Tsc.wait_for(limit, || (count() > before).then_some(())).is_some()
        });
        if !started {
            fail!("the CPU with APIC id {id} does not start");
        }
    }
    count()
}

pub(super) extern "C" fn other_cpu() -> ! {
    let index = count();
    cpu::init(index);
    apic::enable(index);
    // SAFETY: it counts this CPU as running and idles, without touching the stack in between,
    // because the next CPU to start takes that over.
    unsafe {
        core::arch::asm!(
            "lock inc qword ptr [{}]",
            "jmp {}",
            in(reg) RUNNING.as_ptr(),
            sym trap::idle_loop,
            options(noreturn),
        )
    }
}

pub fn count() -> usize {
    RUNNING.load(SeqCst)
}

pub(super) fn apic_id(cpu: usize) -> u32 {
    APIC_IDS[cpu].load(SeqCst)
}

pub(super) fn set_apic_id(cpu: usize, id: u32) {
    APIC_IDS[cpu].store(id, SeqCst);
}

/// Makes a CPU pass through the kernel soon.
pub fn interrupt(cpu: usize) {
    apic::send(apic_id(cpu), vector::RECALL.into());
}
