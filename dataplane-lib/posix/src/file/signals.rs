//! `signalfd`.
//!
//! A blocked signal stays with the host, which tells nobody. So the program's own `kill` wakes the waiters,
//! and for any other signal they look again after a while.

use super::buffers::Buffers;
use super::{File, Object, READABLE};
use crate::edge::arena::application;
use crate::edge::{host, lock::Lock, user};
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::signal;
use crate::time::MILLISECOND;
use crate::time::timer::{Action, Clock, Timer};
use crate::wait::Watchers;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

const LOOK_AGAIN: u64 = 20 * MILLISECOND;
/// The size of `signalfd_siginfo`.
const RECORD: usize = 128;

/// Of every `signalfd`.
#[derive(Default)]
pub struct Readers(Lock<Vec<Weak<Watchers>>>);

pub struct Reader {
    mask: AtomicU64,
    reminder: Arc<Timer>,
}

impl Readers {
    pub fn notify(&self) {
        self.0.lock().iter().flat_map(Weak::upgrade).for_each(|watchers| watchers.notify(READABLE));
    }
}

impl Reader {
    pub fn readiness(&self) -> u32 {
        self.reminder.remind(LOOK_AGAIN);
        if signal::pending() & self.mask.load(Relaxed) != 0 { READABLE } else { 0 }
    }

    pub fn read(&self, to: &mut Buffers) -> Result<usize> {
        require(to.remaining() >= RECORD, EINVAL)?;
        self.reminder.remind(LOOK_AGAIN);
        let mut done = 0;
        while to.remaining() >= RECORD
            && let Some(info) = signal::take_pending(self.mask.load(Relaxed))
        {
            done += to.put(record(&info).as_bytes())?;
        }
        require(done > 0, EAGAIN).and(Ok(done))
    }
}

fn record(info: &host::SignalInfo) -> [u32; RECORD / 4] {
    let [signal, errno, code, _, first, second, low, high, ..]: [u32; 32] =
        zerocopy::transmute!(*info);
    let mut record = [0; RECORD / 4];
    record[..3].copy_from_slice(&[signal, errno, code]);
    // A timer's id and overrun lie where a sender's process and user do.
    let places = if info.code == SI_TIMER { [6, 8] } else { [3, 4] };
    (record[places[0]], record[places[1]]) = (first, second);
    match info.code {
        ..0 => record[11..14].copy_from_slice(&[low, low, high]),
        _ if signal == SIGCHLD => record[10] = low,
        _ => {}
    }
    record
}

pub fn signalfd(descriptor: i32, mask: u64, set_size: u64) -> Result {
    signalfd4(descriptor, mask, set_size, 0)
}

pub fn signalfd4(descriptor: i32, mask: u64, set_size: u64, flags: u32) -> Result {
    require(set_size == 8 && flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    let mask = user::read(mask)?;
    if descriptor != -1 {
        let file = super::get(descriptor)?;
        let Object::Signals(reader) = &file.object else { return Err(EINVAL) };
        reader.mask.store(mask, Relaxed);
        file.watchers.notify(READABLE);
        return Ok(descriptor as u64);
    }
    super::install(flags, || {
        let (watchers, mut readers) = (Arc::default(), application().signal_readers.0.lock());
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&watchers));
        let reminder = Timer::new(Clock::Monotonic, Action::Notify(watchers.clone()));
        let reader = Reader { mask: AtomicU64::new(mask), reminder };
        Ok(File::new(Object::Signals(reader), O_RDWR | flags, watchers))
    })
}
