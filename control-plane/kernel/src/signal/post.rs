//! Sending signals.

use super::{Effect, Info, STOPS, Signal, UNBLOCKABLE};
use crate::arch::{cpu, smp};
use crate::errno::Errno;
use crate::kernel::Kernel;
use crate::task::{Change, Id, Key, State};

#[derive(Clone, Copy)]
pub enum Target {
    Process(Id),
    Thread(Id),
}

impl Kernel {
    /// Makes a signal pending. It takes effect when a thread next leaves the kernel.
    pub fn post(&mut self, target: Target, info: Info) -> Result<(), Errno> {
        let signal = info.signal();
        let (id, first_thread) = match target {
            Target::Process(id) => (id, self.processes[id].threads.first().copied()),
            Target::Thread(thread) => (self.threads[thread].process, Some(thread)),
        };
        let Some(first_thread) = first_thread else { return Ok(()) };
        if signal.bit() & STOPS != 0 {
            self.discard_signals(id, Signal::CONT.bit());
        } else if signal == Signal::CONT {
            self.discard_signals(id, STOPS);
            if core::mem::take(&mut self.processes[id].stopped) {
                self.wake_all(Key::Continued(id));
                self.tell_parent(id, Change::Continued);
            }
        }

        let (process, thread) = (&mut self.processes[id], &mut self.threads[first_thread]);
        let blocked = thread.signals.blocked | thread.signals.suspended_mask.unwrap_or(0);
        if process.actions[signal.index()].effect(signal) == Effect::Nothing
            && blocked & signal.bit() == 0
        {
            return Ok(());
        }
        let account = &self.applications[usize::from(id.app)].account;
        match target {
            Target::Process(_) => {
                process.pending.add(info, account)?;
                self.alert_process(id);
            }
            Target::Thread(id) => {
                thread.signals.pending.add(info, account)?;
                if self.wanted(id) & signal.bit() != 0 {
                    self.alert(id);
                }
            }
        }
        Ok(())
    }

    /// Drops pending signals from a process and all of its threads.
    pub fn discard_signals(&mut self, process: Id, set: u64) {
        let process = &mut self.processes[process];
        process.pending.discard(set);
        for &thread in &process.threads {
            self.threads[thread].signals.pending.discard(set);
        }
    }

    /// Changes a thread's mask. Another thread may then have to take what this one was alerted to.
    pub fn set_blocked(&mut self, id: Id, set: u64) {
        let thread = &mut self.threads[id];
        thread.signals.blocked = set & !UNBLOCKABLE;
        let process = thread.process;
        if self.processes[process].pending.set & set != 0 {
            self.alert_process(process);
        }
    }

    /// Makes sure that each of a process's pending signals has a thread on its way, if any will take it.
    pub fn alert_process(&mut self, id: Id) {
        let mut unclaimed = self.processes[id].pending.set;
        for index in 0..self.processes[id].threads.len() {
            if unclaimed == 0 {
                break;
            }
            let thread = self.processes[id].threads[index];
            let claimed = unclaimed & self.wanted(thread);
            if claimed != 0 {
                unclaimed &= !claimed;
                self.alert(thread);
            }
        }
    }

    fn wanted(&self, id: Id) -> u64 {
        self.open_to(id) | self.threads[id].call.as_ref().map_or(0, |call| call.awaited)
    }

    /// Has a thread look at its signals soon.
    pub(super) fn alert(&mut self, id: Id) {
        match self.threads[id].state {
            State::Running { cpu } if cpu != cpu::index() => smp::interrupt(cpu),
            _ => self.wake(id),
        }
    }
}
