//! What a program with no libc needs: an entry, a heap, a clock and a way out.

#![allow(unsafe_code)]

use arrakis_abi::console::Stream;
use arrakis_abi::start::{MachinePage, StartInfo};
use arrakis_abi::{Error, PAGE_SIZE};
use arrakis_queue::host;
use core::fmt::{self, Write};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::time::Duration;
use freestanding as _;
use talc::base::binning::DefaultBinning;
use talc::cell::{TalcCell, TalcSyncCell};
use talc::source::Claim;

/// Only the pages that are touched count against the grant.
static mut ARENA: [u8; 128 << 20] = [0; _];

// SAFETY: the program has one thread and handles no signal, and nothing else uses the arena.
#[global_allocator]
static HEAP: TalcSyncCell<Claim, DefaultBinning> =
    unsafe { TalcSyncCell::new(TalcCell::new(Claim::array(&raw mut ARENA))) };

static MACHINE: AtomicPtr<MachinePage> = AtomicPtr::new(null_mut());

/// Linux and the kernel leave the stack aligned differently.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    core::arch::naked_asm!("and rsp, -16", "call {}", sym begin)
}

extern "C" fn begin(given: Option<&StartInfo>) -> ! {
    // SAFETY: nothing has run yet.
    let start = &unsafe { host::linux::start(given) };
    let Err(failure) = attach(start).map_err(Into::into).and_then(|()| crate::run());
    log(format_args!("{failure}"));
    exit()
}

fn attach(start: &StartInfo) -> Result<(), Error> {
    const READ: u32 = 1;
    const SHARED: u32 = 1;
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    let page = unsafe { host::map(0, PAGE_SIZE, READ, SHARED, start.machine, 0) }?;
    MACHINE.store(page.as_ptr().cast(), Relaxed);
    Ok(())
}

#[inline]
fn machine() -> &'static MachinePage {
    // SAFETY: `attach` maps it for good before anything else runs, and the fields that change are atomic.
    unsafe { &*MACHINE.load(Relaxed) }
}

/// Monotonic nanoseconds.
#[inline]
pub fn now() -> u64 {
    // SAFETY: the host lets applications read the time-stamp counter.
    machine().time_at(unsafe { core::arch::x86_64::_rdtsc() })
}

#[inline]
pub fn cpu_is_wanted(waited: u64) -> bool {
    host::cpu_is_wanted(machine(), waited)
}

#[derive(Default)]
pub struct Clock;

impl arrakis_drivers::hal::Clock for Clock {
    fn now(&self) -> Duration {
        Duration::from_nanos(now())
    }
}

/// Writes one line to the operator, without allocating.
fn log(line: fmt::Arguments) {
    struct Log;
    impl Write for Log {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                rest = &rest[host::console_write(Stream::Log, rest).map_err(|_| fmt::Error)?..];
            }
            Ok(())
        }
    }
    let _ = writeln!(Log, "{line}");
}

/// The control plane starts the mediator again.
fn exit() -> ! {
    const EXIT_GROUP: u64 = 231;
    loop {
        // SAFETY: the call ends the process.
        unsafe { host::syscall(EXIT_GROUP, [1, 0, 0, 0, 0, 0]) };
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    log(format_args!("{info}"));
    exit()
}
