//! An application: its grant, its objects, and its life from start to teardown.

use crate::errno::Errno;
use crate::kernel::Kernel;
use crate::loader::Loader;
use crate::memory::{Account, AddressSpace, MemoryObject};
use crate::task::{Id, Process, Thread};
use crate::warn;
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::console::Exit;
use arrakis_abi::report::Report;
use arrakis_abi::start::StartInfo;
use arrakis_abi::{Error, grant::Grant};
use arrakis_policy::debt::Debt;
use arrakis_policy::{input::Input, supervisor::CANNOT_RUN};
use core::cell::RefCell;
use zerocopy::FromZeros;

/// Ids start again from here, as on Linux.
const ID_LIMIT: u32 = 1 << 22;

pub struct Application {
    pub grant: Grant,
    pub account: Account,
    /// It outlives a restart.
    pub debt: Debt,
    /// The time that was last given to an alarm whose signal nobody takes.
    pub last_idle_alarm: u64,
    pub start_info: StartInfo,
    pub streams: Streams,
    /// Present while it runs.
    pub report: Option<Rc<MemoryObject>>,
    pub loader: Rc<Loader>,
    root: Rc<MemoryObject>,
    last_id: u32,
}

#[derive(Default)]
pub struct Streams {
    pub input: Input,
    /// By [`Stream`](arrakis_abi::console::Stream) number.
    pub closed: [bool; 4],
    /// Where its last output ends, among all the bytes that the console has been given.
    pub written_up_to: u64,
}

impl Application {
    pub fn new(grant: Grant, loader: Rc<Loader>, root: Rc<MemoryObject>) -> Self {
        Self {
            account: Account::new(grant.memory),
            grant,
            debt: Debt::default(),
            last_idle_alarm: 0,
            start_info: StartInfo::new_zeroed(),
            streams: Streams::default(),
            report: None,
            loader,
            root,
            last_id: 1,
        }
    }
}

impl Kernel {
    pub fn start_application(&mut self, app: u16, standby: bool) {
        let first = Id::first(app);
        if let Err(error) = self.try_start(first, standby) {
            warn!("{} cannot start: {error}", self.application(first).grant.name);
            self.end_application(app, CANNOT_RUN);
        }
    }

    fn try_start(&mut self, first: Id, standby: bool) -> Result<(), Error> {
        let app = self.application(first);
        app.last_id = 1;
        let report = MemoryObject::sparse(size_of::<Report>() as u64, &app.account)?;
        report.commit(0).map_err(|_| Error::NoMemory)?;
        let [root, report_handle, machine] =
            [app.root.clone(), report.clone(), self.machine_object.clone()]
                .map(|memory| self.plane.borrow_mut().give(self, first.app, memory));
        let app = &mut self.applications[usize::from(first.app)];
        app.start_info = StartInfo {
            resume: 0,
            root: root?,
            root_len: app.root.len(),
            report: report_handle?,
            machine: machine?,
            standby: standby.into(),
        };
        app.report = Some(report);
        let (space, registers) = app.loader.load(&app.account, app.start_info)?;
        let thread = Thread::new(first, Rc::new(RefCell::new(space)), registers, &app.account)?;
        self.processes.insert(first, Process::new(None, &app.account)?);
        self.add_thread(first, thread);
        Ok(())
    }

    /// Takes back all that an application holds. Only then are its frames free for others.
    pub fn end_application(&mut self, app: u16, exit: Exit) {
        for thread in self.threads.ids(app) {
            self.remove_thread(thread);
        }
        for process in self.processes.ids(app) {
            self.set_alarm(process, None);
            self.processes.remove(process);
        }
        self.plane.borrow_mut().end(self, app);
        self.io.evict(app);
        let application = &mut self.applications[usize::from(app)];
        application.report = None;
        application.streams = Streams::default();
        self.note_end(app, exit);
    }

    /// Whether the quotas leave room for one more thread, and for its process if that is new too.
    pub fn has_room_for_thread(&self, app: u16, is_process: bool) -> bool {
        let quotas = self.applications[usize::from(app)].grant.quotas;
        self.threads.of(app).count() < quotas.threads as usize
            && (!is_process || self.processes.of(app).count() < quotas.processes as usize)
    }

    /// An id that no thread or process of the application has.
    pub fn fresh_id(&mut self, app: u16) -> Result<Id, Errno> {
        let last = &mut self.applications[usize::from(app)].last_id;
        let id = (*last + 1..ID_LIMIT)
            .chain(2..=*last)
            .map(|number| Id { app, number })
            .find(|&id| self.threads.get(id).is_none() && self.processes.get(id).is_none())
            .ok_or(crate::errno::EAGAIN)?;
        *last = id.number;
        Ok(id)
    }

    /// Each of the application's address spaces, once.
    pub fn spaces(&self, app: u16) -> Vec<Rc<RefCell<AddressSpace>>> {
        let mut spaces: Vec<_> = self.threads.of(app).map(|(_, t)| t.space.clone()).collect();
        spaces.sort_unstable_by_key(Rc::as_ptr);
        spaces.dedup_by_key(|space| Rc::as_ptr(space));
        spaces
    }

    /// Makes an attempt that changes nothing if it fails. If it met the memory grant, pages that were
    /// mapped on a guess are taken back and it gets a second try.
    pub fn retrying<T, E>(
        &mut self,
        id: Id,
        mut attempt: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let account = self.application(id).account.clone();
        let refusals = account.refusals();
        let outcome = attempt(self);
        if outcome.is_ok() || account.refusals() == refusals {
            return outcome;
        }
        self.spaces(id.app).iter().for_each(|space| space.borrow().reclaim());
        attempt(self)
    }
}
