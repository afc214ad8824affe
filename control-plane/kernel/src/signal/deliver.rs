//! Acting on signals, as their thread leaves the kernel.

use super::{Action, Effect, Info, Signal};
use crate::calls::time::timespec;
use crate::clock;
use crate::errno::{EFAULT, EINTR};
use crate::kernel::Kernel;
use crate::task::{Call, Change, Id, Key, OnSignal};
use arrakis_abi::{Error, call::FOREVER, console::Exit};
use linux_raw_sys::general::{SA_NODEFER, SA_RESETHAND, SA_RESTART};

impl Kernel {
    /// The signals that a thread would act on now.
    pub(super) fn open_to(&self, id: Id) -> u64 {
        let thread = &self.threads[id];
        let mut open = !thread.signals.blocked;
        if thread.call.as_ref().is_some_and(|call| call.on_signal == OnSignal::Defer) {
            for (action, signal) in
                self.processes[thread.process].actions.iter().zip((1..).map(Signal))
            {
                if action.effect(signal) != Effect::Kill {
                    open &= !signal.bit();
                }
            }
        }
        open
    }

    pub fn pending(&self, id: Id) -> u64 {
        let thread = &self.threads[id];
        thread.signals.pending.set | self.processes[thread.process].pending.set
    }

    pub fn deliverable(&self, id: Id) -> u64 {
        match self.pending(id) {
            0 => 0,
            pending => pending & self.open_to(id),
        }
    }

    pub fn dequeue_signal(&mut self, id: Id, among: u64) -> Option<Info> {
        let thread = &mut self.threads[id];
        thread
            .signals
            .pending
            .take(among)
            .or_else(|| self.processes[thread.process].pending.take(among))
    }

    /// Acts on one signal of this CPU's thread, or parks it if its process is stopped. Returns
    /// whether it did either.
    pub fn take_signal(&mut self, id: Id) -> bool {
        let (process, deliverable) = (self.threads[id].process, self.deliverable(id));
        if deliverable & Signal::KILL.bit() != 0 {
            self.kill(id, Signal::KILL);
        } else if self.processes[process].stopped {
            self.block(id, [(Key::Continued(process), 0)].into_iter(), FOREVER);
        } else if deliverable == 0 {
            return false;
        } else if let Some(info) = self.dequeue_signal(id, deliverable) {
            self.act(id, info);
        }
        true
    }

    /// Acts at once on a signal that this CPU's thread brought on itself, and cannot put off.
    pub fn force_signal(&mut self, id: Id, info: Info) {
        let (thread, signal) = (&self.threads[id], info.signal());
        let effect = self.processes[thread.process].actions[signal.index()].effect(signal);
        if effect == Effect::Handle && thread.signals.blocked & signal.bit() == 0 {
            self.act(id, info);
        } else {
            self.kill(id, signal);
        }
    }

    fn kill(&mut self, thread: Id, signal: Signal) {
        self.exit_process(self.threads[thread].process, Exit::Signal(signal.number()));
    }

    fn act(&mut self, id: Id, info: Info) {
        let (process, signal) = (self.threads[id].process, info.signal());
        let action = self.processes[process].actions[signal.index()];
        match action.effect(signal) {
            Effect::Nothing => {}
            Effect::Kill => self.kill(id, signal),
            Effect::Handle => self.run_handler(id, action, info),
            Effect::Stop => {
                self.processes[process].stopped = true;
                for thread in self.processes[process].threads.clone() {
                    self.alert(thread);
                }
                self.tell_parent(process, Change::Stopped(signal));
            }
        }
    }

    fn run_handler(&mut self, id: Id, action: Action, info: Info) {
        let signal = info.signal();
        self.interrupt_call(id, action.has(SA_RESTART));
        let refusals = self.application(id).account.refusals();
        if self.retrying(id, |kernel| kernel.threads[id].push_frame(&action, info)).is_err() {
            return if self.application(id).account.refusals() != refusals {
                self.kill(id, Signal::BUS)
            } else if signal == Signal::SEGV {
                self.kill(id, Signal::SEGV)
            } else {
                self.force_signal(id, Info::from_kernel(Signal::SEGV))
            };
        }
        let thread = &self.threads[id];
        if action.has(SA_RESETHAND) {
            self.processes[thread.process].actions[signal.index()].handler = Action::DEFAULT;
        }
        let itself = if action.has(SA_NODEFER) { 0 } else { signal.bit() };
        self.set_blocked(id, thread.signals.blocked | action.mask | itself);
    }

    fn interrupt_call(&mut self, id: Id, restart: bool) {
        let thread = &mut self.threads[id];
        let Some(call) = thread.call.take() else { return };
        match call.on_signal {
            OnSignal::Restart if restart => {
                thread.registers.rip = thread.registers.rip.wrapping_sub(Call::INSTRUCTION_LEN);
            }
            OnSignal::Refuse => thread.finish(Error::encode(Err(Error::Interrupted))),
            OnSignal::FailWithRemainder(address) => {
                let left = timespec(call.deadline.unwrap_or(0).saturating_sub(clock::now()));
                let written = thread.space.borrow().write_optional(address, &left);
                thread.finish(if written.is_ok() { EINTR } else { EFAULT }.encode());
            }
            _ => thread.finish(EINTR.encode()),
        }
    }
}
