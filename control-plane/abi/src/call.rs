//! The calls that Arrakis adds to its subset of Linux's.
//!
//! They use Linux's x86-64 convention: the number in `rax`, and arguments in `rdi`, `rsi`, `rdx`,
//! `r10`, `r8` and `r9`. As on Linux, a result from -1 to -4095 is an [`Error`](crate::Error).

use core::ops::RangeInclusive;

/// The numbers kept for these calls.
pub const NUMBERS: RangeInclusive<u64> = 0x4100..=0x41ff;

/// `(request, request_len, reply, reply_capacity) -> reply_len`
///
/// Serves a batch of [`Request`](crate::control::Request)s, laid end to end, and writes a
/// [`Reply`](crate::control::Reply) for each, after its length. Either is at most [`MAX_MESSAGE`] bytes in
/// all, and `reply` must have room for that many. A failed call changes nothing, and writes the index of
/// the refused request as the reply's first byte.
pub const CONTROL: u64 = 0x4100;

/// `(address, len, prot, flags, handle, offset) -> address`
///
/// Linux's `mmap`, with a handle for a descriptor. It maps a memory object (`MAP_SHARED`, or
/// `MAP_PRIVATE` for copy-on-write), a channel, a VNIC's registers or a VSIC's doorbell page. The mapping keeps
/// its object alive. `MADV_POPULATE_WRITE` reserves an object's pages and `MADV_REMOVE` discards them.
pub const MAP: u64 = 0x4101;

/// `(doorbells, count, word, expected, deadline, watchdog) -> rung`
///
/// Sleeps until one of up to [`MAX_DOORBELLS`] doorbells rings, and returns a bit for each that did.
/// A ring wakes one waiter, and is kept for the next if there is none. So that no result looks like an
/// error, a call takes at most 51 rings.
///
/// Unless `word` is null, the call is also a shared `FUTEX_WAIT` on it: a wake, or a value other than
/// `expected`, returns 0. `deadline` is monotonic nanoseconds, or [`FOREVER`]; it gives `TimedOut`.
/// A handled signal gives `Interrupted`, whatever `SA_RESTART` says.
///
/// Unless it is null, `watchdog` points at a second deadline, which is read again whenever it falls due. Another
/// thread can keep the caller asleep by moving it on, with no call.
pub const WAIT: u64 = 0x4102;

/// `(handle, unanswered)`
///
/// Rings a doorbell, as its source would. For a channel, a mediated VIC or a named doorbell, it rings
/// the doorbells at the other end, or gives `Closed` if that has gone for good. With `unanswered`, a host may
/// report success without looking, if that is quicker.
pub const RING: u64 = 0x4103;

/// `(start, len, entry)`
///
/// From now on, a `syscall` in this address space from outside `start..start + len` is not served.
/// It continues at `entry` with every register as the instruction left it: the return address in
/// `rcx` and the flags in `r11`. `fork` keeps the setting.
pub const DISPATCH: u64 = 0x4104;

/// `(resume) -> !`
///
/// Starts the loader again in a fresh address space, with `resume` in its
/// [`StartInfo`](crate::start::StartInfo). The rest is as in `execve`: other threads end, a `vfork`
/// parent continues, handlers are reset, and the process id, signal mask and pending signals stay.
pub const REEXEC: u64 = 0x4105;

/// `(stream, bytes, len) -> written`
///
/// Writes some bytes to a [`Stream`](crate::console::Stream), and sleeps while there is room for none.
/// Gives `Interrupted` for a signal, and `Closed` once the reader has gone.
pub const CONSOLE_WRITE: u64 = 0x4106;

/// `(buffer, capacity) -> read`
///
/// Reads standard input; 0 is its end. `WouldBlock` asks the operator's side for more, and the
/// console's doorbell rings when it has come.
pub const CONSOLE_READ: u64 = 0x4107;

/// `() -> handle`: that of the application's [report](crate::report), for a library that a program links.
pub const REPORT: u64 = 0x4108;

/// `() -> handle`: that of the [machine's page](crate::start::MachinePage), likewise.
pub const MACHINE: u64 = 0x4109;

pub const MAX_MESSAGE: usize = 8192;
pub const MAX_DOORBELLS: usize = 64;
pub const FOREVER: u64 = u64::MAX;

/// The `si_code` of the SIGBUS that a page fault past the memory grant raises.
pub const BUS_NO_MEMORY: i32 = 0x41;
