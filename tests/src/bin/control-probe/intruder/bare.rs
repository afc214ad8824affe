//! The kernel's calls, with the library out of the way.

#![allow(unsafe_code)]

use arrakis_abi::PAGE_SIZE;
use arrakis_queue::host;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The last page of the range from which the kernel takes the library's calls.
const GATE: usize = 0x6000_0fff_f000;
/// Where the library keeps what its processes share.
const SHARED_STATE: [u64; 2] = [0x6100_0000_0000, 0x200_0000_0000];

/// Makes a call that the library does not see.
pub fn kernel<const N: usize>(number: i64, arguments: [u64; N]) -> i64 {
    static OPENED: Once = Once::new();
    OPENED.call_once(|| {
        const SYSCALL_AND_RETURN: [u8; 3] = [0x0f, 0x05, 0xc3];
        let (memory, flags) =
            (host::create_memory(1).unwrap(), (libc::MAP_SHARED | libc::MAP_FIXED) as u32);
        // SAFETY: the library leaves the page unused.
        unsafe {
            host::map(GATE, PAGE_SIZE, 7, flags, memory.handle(), 0)
                .unwrap()
                .cast()
                .write(SYSCALL_AND_RETURN)
        };
    });
    let [a, b, c, d, e, f] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let result;
    // SAFETY: none; this program exists to misbehave, and can harm only itself.
    unsafe {
        std::arch::asm!(
            "call {gate}", gate = in(reg) GATE, inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            out("rcx") _, out("r11") _,
        );
    }
    result
}

/// Runs `work` in a process that the library knows nothing of, and returns its id or an errno below 0.
pub fn spawn(work: impl FnOnce()) -> i64 {
    let child = kernel(libc::SYS_clone, []);
    if child == 0 {
        let default_action = [0u64; 4];
        for signal in 1..=64 {
            kernel(libc::SYS_rt_sigaction, [signal, default_action.as_ptr() as u64, 0, 8]);
        }
        kernel(libc::SYS_munmap, SHARED_STATE);
        work();
        kernel(libc::SYS_exit_group, []);
    }
    child
}

/// How a process from [`spawn`] ended, as `wait4` has it.
pub fn collect(child: i64) -> i32 {
    assert!(child > 0, "errno {}", -child);
    let mut status = 0;
    while kernel(libc::SYS_wait4, [child as u64, &raw mut status as u64, libc::__WALL as u64])
        != child
    {}
    status
}

/// Kills and collects every other process.
pub fn clear_up() {
    loop {
        kernel(libc::SYS_kill, [u64::MAX, libc::SIGKILL as u64]);
        if kernel(libc::SYS_wait4, [u64::MAX, 0, libc::__WALL as u64]) == -i64::from(libc::ECHILD) {
            return;
        }
    }
}

/// A counter that the processes made later share. It is far from whatever they map and scribble on.
pub fn tally() -> &'static AtomicU64 {
    static NEXT: AtomicUsize = AtomicUsize::new(0x3123_4567_0000);
    let place = NEXT.fetch_add(PAGE_SIZE, Relaxed);
    let memory = host::create_memory(1).unwrap();
    // SAFETY: the page is zeros, and stays mapped.
    unsafe { host::map(place, PAGE_SIZE, 3, 1, memory.handle(), 0).unwrap().cast().as_ref() }
}
