//! What the keeper tells the operator: counters as it goes, and sockets when it is asked.

use crate::edge::arena::{self, application};
use crate::edge::{lock::Lock, machine};
use crate::time::MILLISECOND;
use arrakis_abi::Handle;
use arrakis_abi::call::FOREVER;
use arrakis_abi::control::Source;
use arrakis_abi::report::{Counters, Lister};
use arrakis_queue::host::{OwnedHandle, create_doorbell};

pub struct Reporter {
    published: Lock<Counters>,
    lister: Lock<Lister<'static>>,
    doorbell: Option<OwnedHandle>,
}

impl Reporter {
    pub fn new() -> Self {
        Self {
            published: Lock::default(),
            lister: Lock::new(machine::report().enlist()),
            doorbell: create_doorbell(Source::Console).ok(),
        }
    }

    /// It rings for the operator's questions, and for standard input.
    pub fn doorbell(&self) -> Option<Handle> {
        self.doorbell.as_ref().map(OwnedHandle::handle)
    }

    /// The last figures, which stand for any part whose lock is busy.
    pub fn counters(&self) -> Counters {
        let lock_wait_nanos =
            application().lock_wait_nanos.load(core::sync::atomic::Ordering::Relaxed);
        Counters { arena_resident: arena::resident(), lock_wait_nanos, ..*self.published.lock() }
    }

    /// The keeper's turn. Returns when it is next due.
    pub fn keep(&self, now: u64, mut counters: Counters) -> u64 {
        let mut lister = self.lister.lock();
        let publish = |counters| machine::report().publish(counters, &mut self.published.lock());
        publish(counters);
        if !lister.is_asked() {
            return FOREVER;
        }
        let answered = application().network.inspect(|stack| {
            stack.counters().report(&mut counters);
            publish(counters);
            lister.answer(stack.sockets(), machine::reserve);
        });
        answered.map_or(now + MILLISECOND, |()| FOREVER)
    }
}
