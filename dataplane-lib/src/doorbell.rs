//! Waiting: poll briefly, then sleep.

use crate::ringing::Ringing;
use crate::system::{Monotonic, cpu_is_wanted};
use arrakis_abi::Handle;
use arrakis_abi::call::MAX_DOORBELLS;
use arrakis_drivers::hal::Clock;
use arrakis_queue::host::{self, Patience};
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

/// Reading the clock costs more than a look at a ring.
const LOOKS_PER_CLOCK_READ: usize = 16;

/// What a thread does while it has nothing to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitMode {
    /// Polls for up to 4 ms while waits have been short, and for 50 µs after a few long ones, then sleeps
    /// until an interrupt. It never polls while another thread wants the CPU.
    #[default]
    Adaptive,
    /// Never sleeps: the least latency, for a whole core.
    Poll,
    /// Sleeps at once.
    Interrupt,
}

static MODE: AtomicU8 = AtomicU8::new(WaitMode::Adaptive as u8);

thread_local!(static PATIENCE: Patience = Patience::default());

/// Sets how every later wait of this library behaves, in all threads.
pub fn set_wait_mode(mode: WaitMode) {
    MODE.store(mode as u8, Ordering::Relaxed);
}

/// Whether a wait that has lasted this long should still poll.
pub(crate) fn spins(waited: Duration) -> bool {
    match MODE.load(Ordering::Relaxed) {
        mode if mode == WaitMode::Poll as u8 => true,
        mode if mode == WaitMode::Interrupt as u8 => false,
        _ => {
            PATIENCE.with(|patience| patience.lasts(waited.as_nanos() as u64))
                && !cpu_is_wanted(waited)
        }
    }
}

/// Notes how long a wait took. One that timed out is as bad as any, and a mere look says nothing.
pub(crate) fn record_wait(waited: Duration, has_found: bool) {
    if has_found || !waited.is_zero() {
        let nanos = if has_found { waited.as_nanos() as u64 } else { u64::MAX };
        PATIENCE.with(|patience| patience.record(nanos));
    }
}

/// What a doorbell can belong to: a [`Queue`](crate::Queue), a [`Volume`](crate::Volume), a
/// [`Storage`](crate::Storage) or a [`NamedDoorbell`](crate::NamedDoorbell).
#[expect(private_bounds, reason = "no other crate may implement it, or call its methods")]
pub trait Source: Wake {}

pub(crate) trait Wake {
    fn has_work(&self) -> bool;

    /// Makes later work ring the doorbell. Returns that, and a time by which to look in any case.
    fn arm(&self) -> (Handle, Option<Duration>);

    /// A sleep has taken a ring of the armed doorbell.
    fn rang(&self) {}

    fn disarm(&self) {}

    /// Whether the ring itself is the work, so that whoever takes it for another must put it back.
    fn is_only_a_ring(&self) -> bool {
        false
    }
}

/// Rings while its source has something to collect: a packet, or a completion.
#[derive(Clone, Copy)]
pub struct Doorbell<'a>(&'a dyn Wake);

/// The doorbell of a source. It was set up with the source, so this costs nothing.
pub fn create_doorbell(source: &impl Source) -> Doorbell<'_> {
    Doorbell(source)
}

impl Doorbell<'_> {
    /// Waits until the doorbell rings, and returns `false` if `timeout` passes first.
    ///
    /// A ring is a reason to look. The look may find nothing, as when a filter drops the packet.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        wait_any(&[*self], timeout).is_some()
    }

    /// A future that is ready once the doorbell rings. It borrows nothing, and can go to another thread.
    pub fn wait_async(self) -> impl Future<Output = ()> + Send + use<> {
        if !self.0.has_work() {
            let (doorbell, deadline) = self.0.arm();
            if !self.0.has_work() {
                return Ringing::Armed { doorbell, deadline, puts_back: self.0.is_only_a_ring() };
            }
        }
        self.0.disarm();
        Ringing::Rung
    }
}

impl fmt::Debug for Doorbell<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Doorbell").field("ringing", &self.0.has_work()).finish()
    }
}

/// Waits for several doorbells, and returns the index of the first that rings, or `None` at `timeout`.
///
/// # Panics
/// With more than 64 doorbells.
pub fn wait_any(doorbells: &[Doorbell<'_>], timeout: Option<Duration>) -> Option<usize> {
    assert!(doorbells.len() <= MAX_DOORBELLS, "a thread can wait for at most 64 doorbells");
    let ringing = || doorbells.iter().position(|doorbell| doorbell.0.has_work());
    if let found @ Some(_) = ringing() {
        return found;
    }
    let start = Monotonic.now();
    let end = timeout.map_or(Duration::MAX, |timeout| start.saturating_add(timeout));
    let mut now = start;
    let found = loop {
        let found = (0..LOOKS_PER_CLOCK_READ).find_map(|_| ringing());
        if found.is_some() || now >= end {
            break found;
        }
        if !spins(now - start)
            && let overdue @ Some(_) = sleep(doorbells, end)
        {
            now = Monotonic.now();
            break overdue;
        }
        now = Monotonic.now();
    };
    record_wait(now - start, found.is_some());
    found
}

/// Sleeps once, until `end` at the latest. Returns a source whose own deadline has passed.
fn sleep(doorbells: &[Doorbell<'_>], end: Duration) -> Option<usize> {
    let mut handles = [Handle(0); MAX_DOORBELLS];
    let mut first = (end, None);
    for (index, doorbell) in doorbells.iter().enumerate() {
        let deadline;
        (handles[index], deadline) = doorbell.0.arm();
        if let Some(deadline) = deadline.filter(|&deadline| deadline < first.0) {
            first = (deadline, Some(index));
        }
    }
    if !doorbells.iter().any(|doorbell| doorbell.0.has_work()) {
        // Whatever ends the sleep, the rings and the clock say what to do next.
        let rung = host::wait(&handles[..doorbells.len()], None, Some(first.0)).unwrap_or(0);
        for index in (0..doorbells.len()).filter(|index| rung >> index & 1 != 0) {
            doorbells[index].0.rang();
        }
    }
    doorbells.iter().for_each(|doorbell| doorbell.0.disarm());
    first.1.filter(|_| Monotonic.now() >= first.0)
}

#[test]
fn a_look_that_finds_nothing_does_not_shorten_the_spin() {
    let is_long = || PATIENCE.with(|patience| patience.lasts(1_000_000));
    record_wait(Duration::from_micros(10), true);
    assert_eq!(wait_any(&[], Some(Duration::ZERO)), None);
    assert!(is_long());
    record_wait(Duration::from_micros(10), false);
    assert!(!is_long());
}
