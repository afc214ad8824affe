//! The calls of [`arrakis_abi::call`] where Linux is the host, as [`arrakis_abi::linux`] describes.
//!
//! Only the first code in an address space comes here: the loader, or the mediator. A library that a
//! program links makes its calls as on the kernel, and the loader catches them. Nothing here allocates.

#![allow(unsafe_code)]

mod doorbells;
mod messages;

use super::calls::instruction;
use arrakis_abi::linux::{self, RING_DEPTH, board, descriptor};
use arrakis_abi::start::{MachinePage, StartInfo};
use arrakis_abi::{Error, PAGE_SIZE, call};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use linux_raw_sys::errno::*;
use linux_raw_sys::general::*;
use linux_raw_sys::io_uring::{IORING_OFF_SQ_RING, IORING_OFF_SQES};
use messages::{Bytes, Descriptor, ask};

/// Where the machine's page and the board are, in the range that the loader keeps from programs.
const MACHINE: u64 = 0x6000_1800_0000;
const BOARD: u64 = MACHINE + PAGE_SIZE as u64;
const SECOND: u64 = 1_000_000_000;

/// The offset and the length of an io_uring's rings, and of its submissions.
const RING_PARTS: [(u32, u64); 2] =
    [(IORING_OFF_SQ_RING, 48 * RING_DEPTH as u64), (IORING_OFF_SQES, 64 * RING_DEPTH as u64)];

/// Where those parts are. Linux maps them only where it likes.
static RINGS: [[AtomicU64; 2]; linux::MAX_RINGS] = [const { [const { AtomicU64::new(0) }; 2] }; _];
static IS_HOST: AtomicBool = AtomicBool::new(false);

/// Makes one of Linux's calls that may sleep, or gives `None` to abandon the whole call.
pub type Sleep<'a> = &'a dyn Fn(u64, [u64; 6]) -> Option<u64>;

#[inline]
pub fn is_host() -> bool {
    IS_HOST.load(Relaxed)
}

/// Finds out which host started this address space, from the first argument at its entry.
///
/// # Safety
/// Once, before any other call.
pub unsafe fn start(given: Option<&StartInfo>) -> StartInfo {
    if let Some(start) = given {
        return *start;
    }
    let flags = (MAP_SHARED | MAP_FIXED_NOREPLACE).into();
    for (address, len, protection, file) in [
        (MACHINE, PAGE_SIZE, PROT_READ, descriptor::MACHINE),
        (BOARD, board::LEN, PROT_READ | PROT_WRITE, descriptor::BOARD),
    ] {
        // SAFETY: the first replaces nothing, and the second ends a process that Arrakis did not start.
        unsafe {
            if linux(__NR_mmap, [address, len as u64, protection.into(), flags, file]).is_err() {
                _ = linux(__NR_exit_group, [126]);
            }
        }
    }
    'rings: for (file, parts) in (descriptor::FIRST_RING..).zip(&RINGS) {
        for (part, (offset, len)) in parts.iter().zip(RING_PARTS) {
            let arguments =
                [0, len, (PROT_READ | PROT_WRITE).into(), MAP_SHARED.into(), file, offset.into()];
            // SAFETY: replaces nothing.
            let Ok(address) = (unsafe { linux(__NR_mmap, arguments) }) else { break 'rings };
            part.store(address, Relaxed);
        }
    }
    IS_HOST.store(true, Relaxed);
    start_info()
}

/// What must stay mapped outside the loader's own range.
pub fn ring_mappings() -> impl Iterator<Item = core::ops::Range<u64>> {
    let parts = RINGS.iter().flat_map(|parts| parts.iter().zip(RING_PARTS));
    parts
        .map(|(part, (_, len))| (part.load(Relaxed), len))
        .filter(|&(start, _)| start != 0)
        .map(|(start, len)| start..start + len)
}

fn start_info() -> StartInfo {
    // SAFETY: the board is mapped, and any bytes are valid.
    unsafe { ((BOARD as usize + board::START) as *const StartInfo).read_volatile() }
}

fn word(offset: usize) -> &'static AtomicU32 {
    assert!(offset < board::LEN && offset.is_multiple_of(4));
    // SAFETY: it is aligned and on the board, which stays mapped.
    unsafe { &*((BOARD as usize + offset) as *const AtomicU32) }
}

fn long_word(offset: usize) -> &'static AtomicU64 {
    assert!(offset < board::LEN && offset.is_multiple_of(8));
    // SAFETY: as for `word`.
    unsafe { &*((BOARD as usize + offset) as *const AtomicU64) }
}

fn now() -> u64 {
    // SAFETY: the page is mapped, its changing fields are atomic, and anyone may read the counter.
    unsafe { (*(MACHINE as *const MachinePage)).time_at(core::arch::x86_64::_rdtsc()) }
}

/// The `timespec` at which `left` nanoseconds will have passed on one of Linux's clocks.
///
/// The library's clock runs on the time-stamp counter alone, so its times mean nothing to Linux.
pub fn deadline_in(left: u64, clock: u32) -> [u64; 2] {
    let mut time = [0u64; 2];
    // SAFETY: only writes `time`.
    _ = unsafe { linux(__NR_clock_gettime, [clock.into(), (&raw mut time).addr() as u64]) };
    let nanoseconds = time[1] + left % SECOND;
    [time[0] + left / SECOND + nanoseconds / SECOND, nanoseconds % SECOND]
}

fn decode(register: u64) -> Result<u64, u32> {
    match register.wrapping_neg() {
        errno @ 1..4096 => Err(errno as u32),
        _ => Ok(register),
    }
}

/// # Safety
/// As for [`instruction`].
unsafe fn linux<const N: usize>(number: u32, given: [u64; N]) -> Result<u64, u32> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: passed on to the caller.
    decode(unsafe { instruction(number.into(), arguments) })
}

fn explain(errno: u32) -> Error {
    match errno {
        EFAULT => Error::BadAddress,
        ENOMEM | ENOBUFS => Error::NoMemory,
        EMFILE | ENFILE | ETOOMANYREFS => Error::Exhausted,
        EACCES | EPERM => Error::Denied,
        EEXIST => Error::InUse,
        EINTR => Error::Interrupted,
        EPIPE | ECONNRESET | ECONNREFUSED => Error::Closed,
        _ => Error::Invalid,
    }
}

/// Whether a call means something else to Linux, or nothing.
#[inline]
pub fn translates(number: u64) -> bool {
    (call::NUMBERS.contains(&number) || number == __NR_sysinfo.into()) && is_host()
}

/// Makes a call that [`translates`].
///
/// # Safety
/// As for [`syscall`](super::syscall), and a `WAIT`'s pointers must be good.
#[inline(never)]
pub unsafe fn translate(number: u64, arguments: [u64; 6], sleep: Sleep) -> Option<u64> {
    let [first, second, third, ..] = arguments;
    let ring = descriptor::FIRST_RING + first.min(linux::MAX_RINGS as u64);
    // SAFETY: each does to memory what the call promises, for which the caller answers.
    let result = unsafe {
        match number {
            call::CONTROL => control(arguments),
            call::MAP => map(arguments),
            call::WAIT => doorbells::wait(arguments, sleep)?,
            call::RING => doorbells::ring(first, second != 0),
            call::DISPATCH => dispatch(first, second),
            call::REEXEC => reexec(first),
            call::CONSOLE_WRITE => messages::write(first, Bytes(second, third), sleep)?,
            call::CONSOLE_READ => {
                ask(number, [second, 0], Bytes::NONE, Bytes(first, second)).and_then(|it| it.result)
            }
            call::REPORT => Ok(start_info().report.0),
            call::MACHINE => Ok(start_info().machine.0),
            linux::KNOCK | linux::END => messages::tell(number, [first, second]),
            linux::SUBMIT => linux(__NR_io_uring_enter, [ring, second]).map_err(explain),
            linux::FIND_RING => (RINGS.get(first as usize))
                .and_then(|parts| Some(parts.get(second as usize)?.load(Relaxed)))
                .filter(|&address| address != 0)
                .ok_or(Error::NoMemory),
            _ if number == __NR_sysinfo.into() => return Some(describe_grant(first)),
            _ => Err(Error::Unsupported),
        }
    };
    Some(Error::encode(result))
}

unsafe fn control([requests, len, reply, capacity, ..]: [u64; 6]) -> Result<u64, Error> {
    const MOST: u64 = call::MAX_MESSAGE as u64;
    if len > MOST || capacity < MOST {
        return Err(Error::Invalid);
    }
    let skew = reply % PAGE_SIZE as u64;
    // SAFETY: the first changes no contents, and the second writes only the reply.
    unsafe {
        // A request must not take effect if its reply cannot be given.
        linux(__NR_madvise, [reply - skew, MOST + skew, MADV_POPULATE_WRITE.into()])
            .map_err(|_| Error::BadAddress)?;
        ask(call::CONTROL, [0; 2], Bytes(requests, len), Bytes(reply, MOST))?.result
    }
}

/// An object may be several files, end to end. The first is mapped over the whole range, to claim it.
unsafe fn map([address, len, protection, flags, handle, offset]: [u64; 6]) -> Result<u64, Error> {
    let mmap = |address, len, flags, file, offset| {
        // SAFETY: passed on to the caller.
        unsafe { linux(__NR_mmap, [address, len, protection, flags, file, offset]) }
            .map_err(explain)
    };
    let start = start_info();
    // A program maps dozens of parts of its root image, and those need not be asked for.
    if handle == start.root.0 || handle == start.machine.0 {
        let file = if handle == start.root.0 { descriptor::ROOT } else { descriptor::MACHINE };
        return mmap(address, len, flags, file, offset);
    }
    let piece = |done: u64| -> Result<(Descriptor, u64, u64), Error> {
        let arguments = [handle, offset.checked_add(done).ok_or(Error::Invalid)?];
        // SAFETY: no bytes go either way.
        let answer = unsafe { ask(call::MAP, arguments, Bytes::NONE, Bytes::NONE) }?;
        let piece_len = answer.result?;
        Ok((answer.file.ok_or(Error::Exhausted)?, answer.offset, piece_len))
    };
    let (file, at, mut done) = piece(0)?;
    let base = mmap(address, len, flags, file.0, at)?;
    let fixed = u64::from(flags as u32 & MAP_TYPE | MAP_FIXED);
    while done < len {
        let next = piece(done).and_then(|(file, at, piece_len)| {
            mmap(base + done, piece_len.min(len - done), fixed, file.0, at).map(|_| piece_len)
        });
        // SAFETY: the range was mapped just now.
        done += next.inspect_err(|_| _ = unsafe { linux(__NR_munmap, [base, len]) })?;
    }
    Ok(base)
}

/// It holds for the calling thread alone, and a call from outside the range raises SIGSYS.
unsafe fn dispatch(start: u64, len: u64) -> Result<u64, Error> {
    use linux_raw_sys::prctl::{PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON};
    let arguments = [PR_SET_SYSCALL_USER_DISPATCH.into(), PR_SYS_DISPATCH_ON.into(), start, len];
    // SAFETY: passed on to the caller.
    unsafe { linux(__NR_prctl, arguments) }.map_err(explain)
}

/// `resume` stays on the board, so it must be the same for all of an application's processes.
unsafe fn reexec(resume: u64) -> Result<u64, Error> {
    long_word(board::START + core::mem::offset_of!(StartInfo, resume)).store(resume, Relaxed);
    let (nothing, names) = (c"".as_ptr(), [c"arrakis-loader".as_ptr(), core::ptr::null()]);
    let (nothing, names) = (nothing.addr() as u64, names.as_ptr().expose_provenance() as u64);
    let arguments = [descriptor::PROGRAM, nothing, names, 0, AT_EMPTY_PATH.into()];
    // SAFETY: passed on to the caller.
    unsafe { linux(__NR_execveat, arguments) }.map_err(explain)
}

/// `sysinfo`, with the grant in place of the machine's memory.
unsafe fn describe_grant(answer: u64) -> u64 {
    // SAFETY: passed on to the caller.
    let result = unsafe { instruction(__NR_sysinfo.into(), [answer, 0, 0, 0, 0, 0]) };
    if result == 0 {
        let [total, used] =
            [board::MEMORY, board::MEMORY_USED].map(|at| long_word(at).load(Relaxed));
        let memory = [total, total.saturating_sub(used), 0, 0, 0, 0];
        // SAFETY: Linux has just written these fields, in bytes.
        unsafe { ((answer + 32) as *mut [u64; 6]).write_unaligned(memory) };
    }
    result
}
