//! Waiting for children.

use super::{Outcome, Stop};
use crate::errno::{ECHILD, EINVAL, Errno};
use crate::kernel::Kernel;
use crate::signal::{Info, Signal};
use crate::task::{Change, Id, Key, OnSignal};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;

const ANY_CALL: u32 = WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

impl Kernel {
    pub(super) fn wait4(
        &mut self,
        id: Id,
        pid: i32,
        status: u64,
        options: u32,
        usage: u64,
    ) -> Outcome {
        if options & !ANY_CALL != 0 {
            return Err(EINVAL.into());
        }
        // An application is one process group, which has no number.
        let wanted = (!matches!(pid, -1 | 0)).then_some(pid as u32);
        let Some((child, change)) = self.find_change(id, wanted, options | WEXITED)? else {
            return Ok(0);
        };
        self.space(id).write_optional(status, &change.wait_status())?;
        self.collect(id, child, options, usage)?;
        Ok(child.number.into())
    }

    pub(super) fn waitid(
        &mut self,
        id: Id,
        kind: u32,
        pid: i32,
        info: u64,
        options: u32,
        usage: u64,
    ) -> Outcome {
        let wanted = match (kind, pid) {
            (P_ALL, _) | (P_PGID, 0) => None,
            (P_PID, 1..) => Some(pid as u32),
            (P_PGID, 1..) => return Err(ECHILD.into()),
            _ => return Err(EINVAL.into()),
        };
        if options & !(ANY_CALL | WEXITED | WNOWAIT) != 0
            || options & (WEXITED | WSTOPPED | WCONTINUED) == 0
        {
            return Err(EINVAL.into());
        }
        let found = self.find_change(id, wanted, options)?;
        let details = found.map(|(child, change)| Info::from_child(Signal::CHLD, child, change));
        self.space(id).write_optional(info, &details.unwrap_or_default())?;
        if let Some((child, _)) = found {
            self.collect(id, child, options, usage)?;
        }
        Ok(0)
    }

    /// Sleeps until a child has a change of a kind that `options` names, unless they forbid it.
    fn find_change(
        &mut self,
        id: Id,
        wanted: Option<u32>,
        options: u32,
    ) -> Result<Option<(Id, Change)>, Stop> {
        let (parent, has) = (self.threads[id].process, |option| options & option != 0);
        let mut any_child = false;
        for (child, process) in self.processes.of(id.app) {
            let is_clone = process.exit_signal != Some(Signal::CHLD);
            if process.parent != Some(parent)
                || wanted.is_some_and(|number| number != child.number)
                || !has(__WALL) && is_clone != has(__WCLONE)
            {
                continue;
            }
            match process.change {
                Some(change @ Change::Ended(_)) if has(WEXITED) => {
                    return Ok(Some((child, change)));
                }
                Some(change @ Change::Stopped(_)) if has(WSTOPPED) => {
                    return Ok(Some((child, change)));
                }
                Some(change @ Change::Continued) if has(WCONTINUED) => {
                    return Ok(Some((child, change)));
                }
                Some(Change::Ended(_)) => {}
                _ => any_child = true,
            }
        }
        match (any_child, has(WNOHANG)) {
            (false, _) => Err(ECHILD.into()),
            (true, true) => Ok(None),
            (true, false) => {
                Err(self.sleep(id, [(Key::Children(parent), 0)], FOREVER, OnSignal::Restart))
            }
        }
    }

    fn collect(
        &mut self,
        id: Id,
        child: Id,
        options: u32,
        usage_address: u64,
    ) -> Result<(), Errno> {
        let usage = self.process_usage(child) + self.processes[child].children_usage;
        if usage_address != 0 {
            self.write_usage(id, usage_address, usage)?;
        }
        if options & WNOWAIT == 0
            && matches!(self.processes[child].change.take(), Some(Change::Ended(_)))
        {
            self.processes.remove(child);
            let parent = &mut self.processes[self.threads[id].process];
            parent.children_usage = parent.children_usage + usage;
        }
        Ok(())
    }
}
