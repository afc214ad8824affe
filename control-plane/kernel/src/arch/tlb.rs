//! Which page table each CPU uses, and keeping its TLB true.
//!
//! A CPU that has entered the kernel cannot leave while another holds the lock. So the holder changes
//! mappings by first recalling the CPUs that run on them, and each flushes on its way out.

use super::cpu::{self, MAX_CPUS};
use super::smp;
use crate::memory::{PAGE, physical};
use core::hint::spin_loop;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use x86_64::registers::control::{Cr3, Cr3Flags};
use x86_64::{PhysAddr, VirtAddr, structures::paging::PhysFrame};

/// Above this, one flush of everything is cheaper than one for each page.
const MAX_SINGLE_FLUSHES: u64 = 32;

#[repr(align(64))]
struct State {
    /// Stays loaded while the CPU idles, as the same thread is likely to come back.
    root: AtomicU64,
    in_user_mode: AtomicBool,
    stale: AtomicBool,
    must_unload: AtomicBool,
}

static CPUS: [State; MAX_CPUS] = [const {
    State {
        root: AtomicU64::new(0),
        in_user_mode: AtomicBool::new(false),
        stale: AtomicBool::new(false),
        must_unload: AtomicBool::new(false),
    }
}; MAX_CPUS];

pub(super) fn enter_kernel() {
    CPUS[cpu::index()].in_user_mode.store(false, Release);
}

/// Does what the lock's holder may be waiting for.
pub(super) fn serve_peers() {
    let state = &CPUS[cpu::index()];
    if state.must_unload.load(Acquire) {
        load(state, physical::kernel_root());
        state.must_unload.store(false, Release);
    }
}

/// Readies this CPU to run a program on an address space's table.
pub fn leave_kernel(root: u64) {
    let state = &CPUS[cpu::index()];
    if state.root.load(Relaxed) != root || state.stale.load(Relaxed) {
        load(state, root);
    }
    state.in_user_mode.store(true, Relaxed);
}

fn load(state: &State, root: u64) {
    state.root.store(root, Relaxed);
    state.stale.store(false, Relaxed);
    // SAFETY: every root maps the kernel alike, and is retired before it is freed.
    unsafe { Cr3::write(PhysFrame::containing_address(PhysAddr::new(root)), Cr3Flags::empty()) };
}

fn users(root: u64) -> impl Iterator<Item = usize> {
    (0..smp::count()).filter(move |&cpu| CPUS[cpu].root.load(Relaxed) == root)
}

/// Returns once none of these CPUs runs a program, nor will until the lock is released.
pub fn recall(cpus: impl Iterator<Item = usize>) {
    let running = cpus.filter(|&cpu| CPUS[cpu].in_user_mode.load(Acquire));
    let recalled =
        running.inspect(|&cpu| smp::interrupt(cpu)).fold(0u64, |set, cpu| set | 1 << cpu);
    for cpu in (0..smp::count()).filter(|cpu| recalled & (1 << cpu) != 0) {
        while CPUS[cpu].in_user_mode.load(Acquire) {
            spin_loop();
        }
    }
}

/// Takes a table away from every CPU, so that it can be freed.
pub fn retire(root: u64) {
    for cpu in users(root) {
        CPUS[cpu].must_unload.store(true, Release);
        if cpu != cpu::index() {
            smp::interrupt(cpu);
        }
        while CPUS[cpu].must_unload.load(Acquire) {
            serve_peers();
            spin_loop();
        }
    }
}

/// Held while entries in a range are removed or weakened.
#[must_use]
pub struct Shootdown {
    root: u64,
    range: Range<u64>,
}

impl Shootdown {
    pub fn begin(root: u64, range: Range<u64>) -> Self {
        recall(users(root));
        Self { root, range }
    }
}

impl Drop for Shootdown {
    fn drop(&mut self) {
        let few = self.range.end - self.range.start <= MAX_SINGLE_FLUSHES * PAGE;
        for cpu in users(self.root) {
            if few && cpu == cpu::index() {
                let pages = self.range.clone().step_by(PAGE as usize);
                pages.map(VirtAddr::new).for_each(x86_64::instructions::tlb::flush);
            } else {
                CPUS[cpu].stale.store(true, Relaxed);
            }
        }
    }
}
