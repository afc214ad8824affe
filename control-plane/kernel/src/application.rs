//! An application: its grant, its objects, and its life from start to teardown.

use crate::errno::Errno;
use crate::holds::Debt;
use crate::kernel::Kernel;
use crate::memory::{Account, AddressSpace, MemoryObject, PAGE};
use crate::task::{Id, Process, Thread};
use crate::{console, fail};
use alloc::{collections::VecDeque, rc::Rc, vec::Vec};
use arrakis_abi::console::{Exit, FromMachine};
use arrakis_abi::start::StartInfo;
use arrakis_abi::{Error, grant::Grant};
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
    pub counters: Option<Rc<MemoryObject>>,
    root: Rc<MemoryObject>,
    last_id: u32,
}

#[derive(Default)]
pub struct Streams {
    pub input: VecDeque<u8>,
    pub input_requested: bool,
    pub input_ended: bool,
    /// By [`Stream`](arrakis_abi::console::Stream) number.
    pub closed: [bool; 4],
}

impl Application {
    pub fn new(grant: Grant, root: Rc<MemoryObject>) -> Self {
        Self {
            account: Account::new(grant.memory),
            grant,
            debt: Debt::default(),
            last_idle_alarm: 0,
            start_info: StartInfo::new_zeroed(),
            streams: Streams::default(),
            counters: None,
            root,
            last_id: 1,
        }
    }
}

impl Kernel {
    pub fn start_application(&mut self, app: u16) {
        let first = Id::first(app);
        if self.try_start(first).is_err() {
            let name = &self.application(first).grant.name;
            fail!("too little memory: the grant of {name} cannot hold even the loader");
        }
        console::send(&FromMachine::Started { app });
    }

    fn try_start(&mut self, first: Id) -> Result<(), Error> {
        let app = self.application(first);
        let counters = MemoryObject::sparse(PAGE, &app.account)?;
        let [root, counters_handle, machine] =
            [app.root.clone(), counters.clone(), self.machine_object.clone()]
                .map(|memory| self.plane.borrow_mut().give(self, first.app, memory));
        let app = &mut self.applications[usize::from(first.app)];
        app.start_info = StartInfo {
            resume: 0,
            root: root?,
            root_len: app.root.len(),
            counters: counters_handle?,
            machine: machine?,
            standby: 0,
        };
        app.counters = Some(counters);
        let (space, registers) = self.loader.load(&app.account, app.start_info)?;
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
        application.counters = None;
        application.streams = Streams::default();
        console::send(&FromMachine::Exited { app, exit });
        self.halt_if_done();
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
