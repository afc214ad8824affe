//! Keeping any one application from holding the kernel's lock against the others.
//!
//! Work that can be done in steps pauses after [`STEP`]. A longer hold, such as a large fork's, leaves a
//! [debt](arrakis_policy::debt), and an application with too much of it sleeps before its next call.

use crate::calls::Stop;
use crate::kernel::Kernel;
use crate::task::{Id, OnSignal};
use crate::{clock, console};

const STEP: u64 = 1_000_000;
/// Lets the other CPUs in, and this one take its interrupts.
const BREATH: u64 = 50_000;
/// Holds up to this long leave no debt.
const SHORT: u64 = 2 * STEP;

impl Kernel {
    /// The time, if anyone could be held up. Reading the clock is not free.
    pub fn hold_begins(&self) -> Option<u64> {
        (self.applications.len() > 1).then(clock::now)
    }

    /// Follows work for one of an application's threads.
    pub fn hold_ends(&mut self, app: u16) {
        if let Some((began, now)) = self.held_since.map(|began| (began, clock::now()))
            && now > began + SHORT
        {
            let app = &mut self.applications[usize::from(app)];
            crate::log!("{} held the kernel for {} ms", app.grant.name, (now - began) / 1_000_000);
            // The mediator's calls are short, and putting one off would hold up all of its clients.
            if app.grant.name != arrakis_abi::mediator::NAME {
                app.debt.add(began, now, app.grant.memory);
            }
        }
    }

    /// Serves the serial port. Sending is slow, and is put down to whoever last gave it output.
    pub fn serve_console(&mut self) {
        let began = self.hold_begins();
        self.serve_operator();
        if let Some((began, app)) = began.zip(self.last_writer) {
            let app = &mut self.applications[usize::from(app)];
            app.debt.add(began, clock::now(), app.grant.memory);
            self.last_writer.take_if(|_| console::backlog() == 0);
        }
    }

    pub fn has_held_long(&self) -> bool {
        self.held_since.is_some_and(|began| clock::now() > began + STEP)
    }

    /// Leaves a call that has more to do unfinished for a moment.
    pub fn breathe(&mut self, id: Id) -> Stop {
        self.sleep(id, [], clock::now() + BREATH, OnSignal::Defer)
    }

    /// Puts a call off if its application is too deep in debt, and returns whether it did.
    pub fn put_off(&mut self, id: Id) -> bool {
        let due = self.application(id).debt.next_call();
        let is_early = self.held_since.is_some_and(|now| now < due);
        // A call that was woken has news for its thread, and a signal must still be able to interrupt it.
        let call = self.threads[id].call_mut();
        if !is_early || call.is_begun && call.on_signal != OnSignal::Defer {
            call.is_begun = true;
            return false;
        }
        self.sleep(id, [], due, OnSignal::Defer);
        true
    }
}
