//! Making threads and processes, and starting a process afresh.

use super::{Outcome, Stop};
use crate::arch::cpu::Bases;
use crate::errno::{EAGAIN, EINVAL, EPERM};
use crate::kernel::Kernel;
use crate::memory::USER_END;
use crate::signal::Signal;
use crate::task::{Id, Key, OnSignal, Process, Thread};
use alloc::rc::Rc;
use arrakis_abi::{call::FOREVER, start::StartInfo};
use core::cell::RefCell;
use linux_raw_sys::general::*;

/// These concern only the library, or nothing.
const IGNORED: u32 =
    CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_IO | CLONE_DETACHED | CLONE_UNTRACED;
const TID_FLAGS: u32 = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
const EITHER_KIND: u32 = CSIGNAL | IGNORED | TID_FLAGS | CLONE_SETTLS;
const THREAD: u32 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;

impl Kernel {
    pub(super) fn clone_thread(
        &mut self,
        id: Id,
        flags: u32,
        stack: u64,
        parent_word: u64,
        child_word: u64,
        tls: u64,
    ) -> Outcome {
        if let Some(child) = self.threads[id].call_mut().child {
            return self.await_release(id, child);
        }
        let has = |flag: u32| flags & flag != 0;
        let kind = flags & !EITHER_KIND;
        if kind != THREAD && kind & !(CLONE_VM | CLONE_VFORK) != 0 {
            return Err(EINVAL.into());
        }
        if has(CLONE_SETTLS) && tls >= USER_END {
            return Err(EPERM.into());
        }
        // A child made after the signal came would outlive a kill that was meant for all.
        let is_killed = self.deliverable(id) & Signal::KILL.bit() != 0;
        if is_killed || !self.has_room_for_thread(id.app, kind != THREAD) {
            return Err(EAGAIN.into());
        }

        let (child, account) = (self.fresh_id(id.app)?, self.application(id).account.clone());
        let parent = &self.threads[id];
        let space = match has(CLONE_VM) {
            true => parent.space.clone(),
            false => Rc::new(RefCell::new(parent.space.borrow().fork()?)),
        };
        let process = if kind == THREAD { parent.process } else { child };
        let mut thread = Thread::new(process, space, parent.registers, &account)?;
        thread.fpu.save();
        thread.bases = Bases::read();
        thread.registers.general.rax = 0;
        thread.signals.blocked = parent.signals.blocked;
        if !has(CLONE_VM) || has(CLONE_VFORK) {
            thread.signals.alt_stack = parent.signals.alt_stack;
        }
        if stack != 0 {
            thread.registers.rsp = stack;
        }
        if has(CLONE_SETTLS) {
            thread.bases.fs = tls;
        }
        if has(CLONE_CHILD_CLEARTID) {
            thread.clear_on_exit = child_word;
        }
        // Linux lets a bad pointer pass here, but running out of memory must not go unnoticed.
        let refusals = account.refusals();
        for (flag, space, word) in [
            (CLONE_CHILD_SETTID, &thread.space, child_word),
            (CLONE_PARENT_SETTID, &parent.space, parent_word),
        ] {
            if has(flag)
                && space.borrow().write(word, &child.number).is_err()
                && account.refusals() != refusals
            {
                return Err(crate::memory::OutOfMemory.into());
            }
        }
        if kind != THREAD {
            let mut process = Process::new(Some(parent.process), &account)?;
            process.actions = self.processes[parent.process].actions;
            process.exit_signal = Signal::new(flags & CSIGNAL).ok();
            process.holds_parent = has(CLONE_VFORK);
            self.processes.insert(child, process);
        }
        self.add_thread(child, thread);
        self.await_release(id, child)
    }

    fn await_release(&mut self, id: Id, child: Id) -> Outcome {
        if self.processes.get(child).is_some_and(|process| process.holds_parent) {
            self.threads[id].call_mut().child = Some(child);
            return Err(self.sleep(id, [(Key::Released(child), 0)], FOREVER, OnSignal::Defer));
        }
        Ok(child.number.into())
    }

    /// Serves [`REEXEC`](arrakis_abi::call::REEXEC).
    pub(super) fn reexec(&mut self, id: Id, resume: u64) -> Outcome {
        let (app, process) = (&self.applications[usize::from(id.app)], self.threads[id].process);
        let (space, registers) =
            app.loader.load(&app.account, StartInfo { resume, ..app.start_info })?;
        let mut thread =
            Thread::new(process, Rc::new(RefCell::new(space)), registers, &app.account)?;
        let old = &mut self.threads[id].signals;
        (thread.signals.blocked, thread.signals.pending) =
            (old.blocked, core::mem::take(&mut old.pending));

        self.end_threads(&self.processes[process].threads.clone());
        self.add_thread(process, thread);
        self.release_parent(process);
        let process = &mut self.processes[process];
        process.actions = process.actions.map(|action| action.after_exec());
        process.exit_signal = Some(Signal::CHLD);
        Err(Stop::Unfinished)
    }
}
