//! Who drives the stack: the program's threads while they call, and a deputy while they do not.
//!
//! Of the threads that wait, one leads. It polls the queue or sleeps on its doorbell, and wakes each
//! follower when that follower's socket has news.

use super::interest::{Interests, Key};
use super::reporter::Reporter;
use crate::doorbell::{record_wait, spins};
use crate::packets::link::FilteredNic;
use crate::system::{Monotonic, wake_all};
use arrakis_abi::Handle;
use arrakis_drivers::hal::Clock;
use arrakis_net::{Config, Nanos};
use arrakis_queue::{Nic, host};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{io, mem};

pub type Stack = arrakis_net::Stack<FilteredNic>;

/// How often the deputy looks in on a busy program, and so the longest that a packet can wait on one.
const TICK: Duration = Duration::from_millis(10);
/// No interrupt says that a full transmit ring has room again, so it is looked at after this long.
const RETRY: Duration = Duration::from_micros(100);
const LINGER: Duration = Duration::from_secs(5);

pub struct Driver {
    shared: Arc<Shared>,
    deputy: Option<JoinHandle<()>>,
    /// Waits on behalf of tasks, from the first future on.
    usher: OnceLock<Result<JoinHandle<()>, io::ErrorKind>>,
}

struct Shared {
    state: Mutex<State>,
    /// The futex words on which the leader and the deputy sleep.
    leader_word: AtomicU32,
    deputy_word: AtomicU32,
}

pub struct State {
    pub stack: Stack,
    pub interests: Interests,
    has_leader: bool,
    /// What the leader waits for and until when, while it sleeps.
    leader_asleep: Option<(Key, Duration)>,
    followers: Vec<(Key, Thread)>,
    /// Whether the program has called since the deputy's last tick.
    called: bool,
    /// Whether the deputy has stopped ticking, and must be told when the program calls again.
    deputy_dormant: bool,
    stopping: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Driver {
    pub fn start(config: Config, link: FilteredNic) -> io::Result<Self> {
        let reporter = Reporter::new(&link);
        let mut stack = Stack::new(config, arrakis_net::Heap);
        stack.attach(link);
        stack.flush(nanos(Monotonic.now()));
        let state = Mutex::new(State {
            stack,
            interests: Interests::default(),
            has_leader: false,
            leader_asleep: None,
            followers: Vec::new(),
            called: false,
            deputy_dormant: false,
            stopping: false,
        });
        let (leader_word, deputy_word) = Default::default();
        let shared = Arc::new(Shared { state, leader_word, deputy_word });
        let deputy = thread::Builder::new().name("network".into()).spawn({
            let shared = Arc::clone(&shared);
            move || shared.deputize(reporter)
        })?;
        Ok(Self { shared, deputy: Some(deputy), usher: OnceLock::new() })
    }

    /// Runs a call that cannot block.
    pub fn call<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.shared.enter();
        let result = call(&mut state);
        self.shared.leave(&mut state);
        result
    }

    pub fn flush(&self) {
        self.call(|state| state.stack.flush(nanos(Monotonic.now())));
    }

    pub fn serve_tasks(&self) -> io::Result<()> {
        let usher = self.usher.get_or_init(|| {
            let shared = Arc::clone(&self.shared);
            let spawned = thread::Builder::new().name("tasks".into()).spawn(move || shared.usher());
            spawned.map_err(|error| error.kind())
        });
        usher.as_ref().map(drop).map_err(|&kind| kind.into())
    }

    /// Repeats `attempt` on news for `key`, until it gives a value or `timeout` passes.
    pub fn wait<T>(
        &self,
        key: Key,
        timeout: Option<Duration>,
        attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        self.shared.wait(key, timeout, attempt)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.wait(Key::EVENT, Some(LINGER), |state| state.stack.is_drained().then_some(()));
        self.call(|state| state.stopping = true);
        let threads = self.deputy.take().into_iter().chain(self.usher.take().and_then(Result::ok));
        // Waking a task can drop the last socket, on the usher's own thread.
        for other in threads.filter(|other| other.thread().id() != thread::current().id()) {
            let _ = other.join();
        }
    }
}

impl Shared {
    fn wait<T>(
        &self,
        key: Key,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut state = self.enter();
        let first = attempt(&mut state);
        // With events left the program is coming back, and polling now would cut its burst short.
        if first.is_some() || timeout == Some(Duration::ZERO) && state.interests.has_events() {
            self.leave(&mut state);
            return first;
        }

        let mut now = Monotonic.now();
        let end = timeout.map_or(Duration::MAX, |timeout| now.saturating_add(timeout));
        let (start, mut leads) = (now, false);
        let result = loop {
            state.stack.poll(nanos(now));
            self.spread_news(&mut state);
            let result = attempt(&mut state).or_else(|| {
                state.stack.idle(nanos(now));
                self.spread_news(&mut state);
                attempt(&mut state)
            });
            if result.is_some() || now >= end {
                break result;
            }
            leads |= !mem::replace(&mut state.has_leader, true);
            state = match (leads, spins(now - start)) {
                (true, true) => self.let_others_in(state),
                (true, false) => self.lead(state, key, end),
                (false, _) => self.follow(state, key, end - now),
            };
            now = Monotonic.now();
        };
        record_wait(now - start, result.is_some());
        self.leave(&mut state);
        state.has_leader &= !leads;
        if !state.has_leader
            && let Some((_, successor)) = state.followers.pop()
        {
            successor.unpark();
        }
        result
    }

    /// The usher's life: it waits as one of the program's threads would, and wakes tasks.
    fn usher(&self) {
        let mut due = Vec::new();
        let mut stopping = false;
        while !stopping {
            self.wait(Key::TASKS, None, |state| {
                mem::swap(&mut state.interests.due_tasks, &mut due);
                stopping = state.stopping;
                (stopping || !due.is_empty()).then_some(())
            });
            due.drain(..).for_each(Waker::wake);
        }
    }

    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock for one of the program's threads.
    fn enter(&self) -> Guard<'_> {
        let mut state = self.lock();
        state.called = true;
        if mem::take(&mut state.deputy_dormant) {
            wake_all(&self.deputy_word);
            if !state.has_leader {
                state.nic().disarm();
            }
            // The stack's idea of the time may be hours old.
            state.stack.poll(nanos(Monotonic.now()));
            self.spread_news(&mut state);
        }
        state
    }

    /// Sends what a call queued, unless the program has more events to answer first.
    fn leave(&self, state: &mut State) {
        if state.stack.has_unsent() && !state.interests.has_events() {
            state.stack.flush(nanos(Monotonic.now()));
        }
        self.spread_news(state);
    }

    /// Takes the stack's events, and wakes the threads that they concern.
    fn spread_news(&self, state: &mut State) {
        while let Some((token, happened)) = state.stack.next_event() {
            state.interests.record(Key(token), happened);
            self.wake(state, Key(token));
        }
        if state.interests.has_events() {
            self.wake(state, Key::EVENT);
        }
        if state.stopping || !state.interests.due_tasks.is_empty() {
            self.wake(state, Key::TASKS);
        }
        if state.leader_asleep.is_some_and(|(_, until)| state.deadline() < until) {
            state.leader_asleep = None;
            wake_all(&self.leader_word);
        }
    }

    fn wake(&self, state: &mut State, key: Key) {
        let concerned = state.followers.extract_if(.., |(wanted, _)| *wanted == key);
        concerned.for_each(|(_, thread)| thread.unpark());
        if state.leader_asleep.take_if(|(wanted, _)| *wanted == key).is_some() {
            wake_all(&self.leader_word);
        }
    }

    fn let_others_in(&self, state: Guard<'_>) -> Guard<'_> {
        drop(state);
        std::hint::spin_loop();
        self.enter()
    }

    fn lead(&self, mut state: Guard<'_>, key: Key, end: Duration) -> Guard<'_> {
        let until = end.min(state.deadline());
        state.leader_asleep = Some((key, until));
        sleep_on_link(state, &self.leader_word, None, until);
        let mut state = self.enter();
        state.leader_asleep = None;
        state.nic().disarm();
        state
    }

    fn follow(&self, mut state: Guard<'_>, key: Key, timeout: Duration) -> Guard<'_> {
        let me = thread::current();
        state.followers.push((key, me.clone()));
        drop(state);
        thread::park_timeout(timeout);
        let mut state = self.enter();
        state.followers.retain(|(_, thread)| thread.id() != me.id());
        state
    }

    /// The deputy's life. It ticks while the program calls, so that a busy program takes no interrupts.
    /// After a tick with no call it sleeps: on the doorbell, unless a leader does.
    fn deputize(&self, mut reporter: Reporter) {
        loop {
            let mut state = self.lock();
            let now = Monotonic.now();
            state.stack.poll(nanos(now));
            state.stack.flush(nanos(now));
            self.spread_news(&mut state);
            reporter.keep(&mut state);
            if state.stopping {
                return;
            }
            state.deputy_dormant = !mem::take(&mut state.called);
            if state.deputy_dormant && !state.has_leader {
                let until = state.deadline();
                sleep_on_link(state, &self.deputy_word, reporter.doorbell(), until);
            } else {
                let until = (!state.deputy_dormant).then_some(now + TICK);
                let seen = self.deputy_word.load(Ordering::Acquire);
                drop(state);
                let _ = host::wait(
                    reporter.doorbell().as_slice(),
                    Some((&self.deputy_word, seen)),
                    until,
                );
            }
        }
    }
}

impl State {
    pub fn link(&mut self) -> &mut FilteredNic {
        self.stack.link_mut().expect("the link is attached from the start")
    }

    fn nic(&mut self) -> &mut Nic {
        &mut self.link().nic
    }

    /// When the stack must next be driven, if no frame comes.
    fn deadline(&self) -> Duration {
        let timers = self.stack.next_deadline().map_or(Duration::MAX, Duration::from_nanos);
        if self.stack.has_unsent() { timers.min(Monotonic.now() + RETRY) } else { timers }
    }
}

/// Unlocks, and sleeps until a frame comes, `word` is woken, `also` rings or it is `until`.
fn sleep_on_link(mut state: Guard<'_>, word: &AtomicU32, also: Option<Handle>, until: Duration) {
    let nic = state.nic();
    nic.arm();
    if !nic.has_frames() {
        let doorbells = [nic.doorbell(), also.unwrap_or(nic.doorbell())];
        let seen = word.load(Ordering::Acquire);
        drop(state);
        // Whatever ends the sleep, the caller drives the stack next.
        let _ =
            host::wait(&doorbells[..=usize::from(also.is_some())], Some((word, seen)), Some(until));
    }
}

fn nanos(time: Duration) -> Nanos {
    time.as_nanos() as Nanos
}
