//! The end of threads and processes, and telling parents.

use super::{Change, Id, Key};
use crate::kernel::Kernel;
use crate::signal::{Info, Signal, Target};
use alloc::vec::Vec;
use arrakis_abi::console::Exit;
use linux_raw_sys::general::{SA_NOCLDSTOP, SA_NOCLDWAIT};

/// For all the threads that end together, which bounds the time that circular lists can take.
const MAX_ROBUST_FUTEXES: u32 = 1 << 14;

impl Kernel {
    pub fn exit_thread(&mut self, id: Id, code: u8) {
        let process = self.threads[id].process;
        if self.processes[process].threads.len() == 1 {
            return self.exit_process(process, Exit::Code(code));
        }
        self.end_threads(&[id]);
        self.alert_process(process);
    }

    /// Removes threads, and only when none of them runs gives up the futexes that they hold.
    pub fn end_threads(&mut self, ids: &[Id]) {
        let remove = |&id: &Id| {
            let thread = self.remove_thread(id);
            (id, thread.space, thread.robust_list, thread.clear_on_exit)
        };
        let mut budget = MAX_ROBUST_FUTEXES;
        for (id, space, robust_list, word) in ids.iter().map(remove).collect::<Vec<_>>() {
            self.abandon_futexes(id, &space.borrow(), robust_list, word, &mut budget);
        }
    }

    pub fn exit_process(&mut self, id: Id, exit: Exit) {
        if self.processes[id].parent.is_none() {
            return self.end_application(id.app, exit);
        }
        self.end_threads(&self.processes[id].threads.clone());
        self.set_alarm(id, None);
        self.release_parent(id);
        self.processes[id].pending = Default::default();

        let children = self.processes.of(id.app).filter(|(_, other)| other.parent == Some(id));
        for orphan in children.map(|(orphan, _)| orphan).collect::<Vec<_>>() {
            let process = &mut self.processes[orphan];
            (process.parent, process.exit_signal) = (Some(Id::first(id.app)), Some(Signal::CHLD));
            if let Some(change @ Change::Ended(_)) = process.change {
                self.tell_parent(orphan, change);
            }
        }
        self.tell_parent(id, Change::Ended(exit));
    }

    /// Lets the thread that made a process with `vfork` go on.
    pub fn release_parent(&mut self, process: Id) {
        self.processes[process].holds_parent = false;
        self.wake_all(Key::Released(process));
    }

    pub fn tell_parent(&mut self, child: Id, change: Change) {
        let process = &mut self.processes[child];
        let Some(parent) = process.parent else { return };
        process.change = Some(change);
        let exit_signal = process.exit_signal;
        let action = self.processes[parent].actions[Signal::CHLD.index()];
        let ended = matches!(change, Change::Ended(_));
        let signal = match ended {
            true => exit_signal,
            false => (!action.has(SA_NOCLDSTOP)).then_some(Signal::CHLD),
        };
        let unwanted = signal == Some(Signal::CHLD) && action.is_ignore();
        if let Some(signal) = signal.filter(|_| !unwanted) {
            let _ = self.post(Target::Process(parent), Info::from_child(signal, child, change));
        }
        if ended && (unwanted || signal == Some(Signal::CHLD) && action.has(SA_NOCLDWAIT)) {
            self.processes.remove(child);
        }
        self.wake_all(Key::Children(parent));
    }
}
