//! Calls that send, mask, handle and await signals.

use super::time::read_duration;
use super::{Outcome, Stop};
use crate::clock;
use crate::errno::{EAGAIN, EINVAL, EPERM, ESRCH, Errno};
use crate::kernel::Kernel;
use crate::signal::{Action, Effect, Info, Signal, Target, UNBLOCKABLE};
use crate::task::{Id, OnSignal};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::{SI_TKILL, SI_USER, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};

fn check_set_len(len: u64) -> Result<(), Errno> {
    if len == size_of::<u64>() as u64 { Ok(()) } else { Err(EINVAL) }
}

impl Kernel {
    pub(super) fn sigaction(
        &mut self,
        id: Id,
        number: u32,
        new: u64,
        old: u64,
        len: u64,
    ) -> Outcome {
        check_set_len(len)?;
        let (signal, process) = (Signal::new(number)?, self.threads[id].process);
        let new = self.space(id).read_optional::<Action>(new)?;
        if new.is_some() && signal.bit() & UNBLOCKABLE != 0 {
            return Err(EINVAL.into());
        }
        self.space(id).write_optional(old, &self.processes[process].actions[signal.index()])?;
        if let Some(mut action) = new {
            action.mask &= !UNBLOCKABLE;
            self.processes[process].actions[signal.index()] = action;
            if action.effect(signal) == Effect::Nothing {
                self.discard_signals(process, signal.bit());
            }
        }
        Ok(0)
    }

    pub(super) fn sigprocmask(
        &mut self,
        id: Id,
        how: u32,
        new: u64,
        old: u64,
        len: u64,
    ) -> Outcome {
        check_set_len(len)?;
        let blocked = self.threads[id].signals.blocked;
        let changed = match (self.space(id).read_optional::<u64>(new)?, how) {
            (None, _) => blocked,
            (Some(set), SIG_BLOCK) => blocked | set,
            (Some(set), SIG_UNBLOCK) => blocked & !set,
            (Some(set), SIG_SETMASK) => set,
            _ => return Err(EINVAL.into()),
        };
        self.space(id).write_optional(old, &blocked)?;
        self.set_blocked(id, changed);
        Ok(0)
    }

    pub(super) fn sigreturn(&mut self, id: Id) -> Outcome {
        self.threads[id].call = None;
        match self.threads[id].pop_frame() {
            Ok(mask) => self.set_blocked(id, mask),
            Err(_) => self.force_signal(id, Info::from_kernel(Signal::SEGV)),
        }
        Err(Stop::Unfinished)
    }

    pub(super) fn sigaltstack(&mut self, id: Id, new: u64, old: u64) -> Outcome {
        let thread = &mut self.threads[id];
        let (space, rsp) = (thread.space.borrow(), thread.registers.rsp);
        let mut stack = thread.signals.alt_stack;
        if let Some(new) = space.read_optional(new)? {
            stack.replace(new, rsp)?;
        }
        space.write_optional(old, &thread.signals.alt_stack.seen_from(rsp))?;
        thread.signals.alt_stack = stack;
        Ok(0)
    }

    pub(super) fn sigpending(&mut self, id: Id, address: u64, len: u64) -> Outcome {
        let set = (self.pending(id) & self.threads[id].signals.blocked).to_le_bytes();
        self.space(id).write(address, set.get(..len as usize).ok_or(EINVAL)?)?;
        Ok(0)
    }

    pub(super) fn sigsuspend(&mut self, id: Id, mask: u64, len: u64) -> Outcome {
        if self.threads[id].signals.suspended_mask.is_none() {
            check_set_len(len)?;
            let mask = self.space(id).read(mask)?;
            let signals = &mut self.threads[id].signals;
            signals.suspended_mask = Some(signals.blocked);
            self.set_blocked(id, mask);
        }
        Err(self.sleep(id, [], FOREVER, OnSignal::Fail))
    }

    pub(super) fn sigtimedwait(
        &mut self,
        id: Id,
        set: u64,
        info: u64,
        timeout: u64,
        len: u64,
    ) -> Outcome {
        check_set_len(len)?;
        let set = self.space(id).read::<u64>(set)? & !UNBLOCKABLE;
        let deadline = self.deadline(id, |kernel| match timeout {
            0 => Ok(FOREVER),
            _ => read_duration(&kernel.space(id), timeout).map(|duration| clock::now() + duration),
        })?;
        if self.pending(id) & set != 0 {
            // Finds a bad pointer while the signal is still pending.
            self.space(id).write_optional(info, &Info::default().in_full())?;
        }
        if let Some(taken) = self.dequeue_signal(id, set) {
            self.space(id).write_optional(info, &taken.in_full())?;
            self.threads[id].call_mut().awaited = 0;
            self.alert_process(self.threads[id].process);
            return Ok(taken.signal().number().into());
        }
        if self.is_past(deadline) {
            return Err(EAGAIN.into());
        }
        self.threads[id].call_mut().awaited = set;
        Err(self.sleep(id, [], deadline, OnSignal::Fail))
    }

    /// An application is one process group, which its first process stands outside of.
    pub(super) fn kill_processes(&mut self, id: Id, pid: i32, number: u32) -> Outcome {
        let sender = self.threads[id].process;
        let mut targets = match pid {
            -1 | 0 => self.processes.ids(id.app),
            _ => alloc::vec![self.process_numbered(id, pid)?],
        };
        targets.retain(|&target| match pid {
            -1 | 0 => target != Id::first(id.app) && (pid == 0 || target != sender),
            _ => true,
        });
        let details = Info::with_code(SI_USER as i32, sender.number.into());
        let sent =
            targets.iter().map(|&target| self.send(Target::Process(target), number, details));
        sent.reduce(Result::or).unwrap_or(Err(ESRCH.into()))
    }

    pub(super) fn sigqueueinfo(&mut self, id: Id, pid: i32, number: u32, info: u64) -> Outcome {
        let target = self.process_numbered(id, pid)?;
        let details = self.read_info(id, info, target)?;
        self.send(Target::Process(target), number, details)
    }

    pub(super) fn tgkill(
        &mut self,
        id: Id,
        pid: i32,
        tid: i32,
        number: u32,
        info: Option<u64>,
    ) -> Outcome {
        if pid <= 0 || tid <= 0 {
            return Err(EINVAL.into());
        }
        let (process, target) = (id.sibling(pid as u32), id.sibling(tid as u32));
        self.threads.get(target).filter(|thread| thread.process == process).ok_or(ESRCH)?;
        let details = match info {
            Some(address) => self.read_info(id, address, process)?,
            None => Info::with_code(SI_TKILL, self.threads[id].process.number.into()),
        };
        self.send(Target::Thread(target), number, details)
    }

    /// As on Linux, the id of any of its threads names a process too.
    fn process_numbered(&self, id: Id, pid: i32) -> Result<Id, Errno> {
        let named = id.sibling(pid as u32);
        let of_thread = || self.threads.get(named).map(|thread| thread.process);
        self.processes.get(named).map(|_| named).or_else(of_thread).ok_or(ESRCH)
    }

    /// A process may pose as the kernel, or as `kill`, only to itself.
    fn read_info(&self, id: Id, address: u64, target: Id) -> Result<Info, Errno> {
        let info: Info = self.space(id).read(address)?;
        let poses = info.code >= 0 || info.code == SI_TKILL;
        if poses && target != self.threads[id].process { Err(EPERM) } else { Ok(info) }
    }

    /// Signal 0 only asks whether the target exists.
    fn send(&mut self, target: Target, number: u32, details: Info) -> Outcome {
        if number != 0 {
            self.post(target, details.with_signal(Signal::new(number)?))?;
        }
        Ok(0)
    }
}
