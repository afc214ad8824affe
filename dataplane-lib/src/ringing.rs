//! Doorbells as futures. One thread sleeps on all that are awaited, and wakes their tasks.

use crate::system::{Monotonic, wake_all};
use arrakis_abi::{Handle, call::MAX_DOORBELLS};
use arrakis_drivers::hal::Clock;
use arrakis_queue::host;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

/// How long the doorbells that one wait has no room for go unwatched.
const OVERFLOW_POLL: Duration = Duration::from_millis(1);

static AWAITED: Mutex<BTreeMap<u64, Awaited>> = Mutex::new(BTreeMap::new());
/// The futex word that tells the thread of a change in [`AWAITED`].
static CHANGES: AtomicU32 = AtomicU32::new(0);
static HAS_THREAD: LazyLock<bool> =
    LazyLock::new(|| thread::Builder::new().name("doorbells".into()).spawn(watch).is_ok());

struct Awaited {
    doorbell: Handle,
    deadline: Duration,
    puts_back: bool,
    task: Waker,
}

pub enum Ringing {
    Armed {
        doorbell: Handle,
        deadline: Option<Duration>,
        puts_back: bool,
    },
    /// It has rung once this key is no longer in [`AWAITED`].
    Listed(u64),
    Rung,
}

fn awaited() -> MutexGuard<'static, BTreeMap<u64, Awaited>> {
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Future for Ringing {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let task = context.waker().clone();
        match *self {
            Self::Rung => return Poll::Ready(()),
            // With no thread to spare, the task polls its source, and lets the others run in between.
            Self::Armed { .. } if !*HAS_THREAD => {
                *self = Self::Rung;
                task.wake();
            }
            Self::Armed { doorbell, deadline, puts_back } => {
                let (key, deadline) =
                    (KEYS.fetch_add(1, Ordering::Relaxed), deadline.unwrap_or(Duration::MAX));
                awaited().insert(key, Awaited { doorbell, deadline, puts_back, task });
                *self = Self::Listed(key);
                wake_all(&CHANGES);
            }
            Self::Listed(key) => {
                let earlier =
                    awaited().get_mut(&key).map(|one| std::mem::replace(&mut one.task, task));
                if earlier.is_none() {
                    return Poll::Ready(());
                }
            }
        }
        Poll::Pending
    }
}

impl Drop for Ringing {
    fn drop(&mut self) {
        let Self::Listed(key) = *self else { return };
        let unrung = awaited().remove(&key);
        if unrung.is_some() {
            wake_all(&CHANGES);
        }
    }
}

fn watch() {
    let mut doorbells = Vec::new();
    loop {
        let (seen, mut until) = (CHANGES.load(Ordering::Acquire), Duration::MAX);
        doorbells.clear();
        for one in awaited().values_mut() {
            if doorbells.len() == MAX_DOORBELLS {
                one.deadline = one.deadline.min(Monotonic.now() + OVERFLOW_POLL);
            } else if !doorbells.contains(&one.doorbell) {
                doorbells.push(one.doorbell);
            }
            until = until.min(one.deadline);
        }
        let outcome = host::wait(&doorbells, Some((&CHANGES, seen)), Some(until));
        // A doorbell has been closed. Which is unknown, and a task that is woken in vain only looks.
        let is_in_doubt = outcome == Err(arrakis_abi::Error::BadHandle);
        let mut place = 0..;
        doorbells.retain(|_| {
            place.next().is_some_and(|bit| outcome.is_ok_and(|rung| rung >> bit & 1 != 0))
        });

        let now = Monotonic.now();
        let is_due = |_: &u64, one: &mut Awaited| {
            is_in_doubt || one.deadline <= now || doorbells.contains(&one.doorbell)
        };
        let due: Vec<_> = awaited().extract_if(.., is_due).map(|(_, one)| one).collect();
        // A ring wakes one waiter, so one that we took for a future since dropped is passed on.
        for &doorbell in doorbells
            .iter()
            .filter(|&&rung| due.iter().all(|one| one.doorbell != rung || one.puts_back))
        {
            let _ = host::ring(doorbell);
        }
        due.into_iter().for_each(|one| one.task.wake());
    }
}
