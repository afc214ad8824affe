//! The kernel's state, and what happens on each entry.

use crate::application::Application;
use crate::arch::trap::{Cause, Registers};
use crate::arch::{cpu, tlb, vector};
use crate::clock;
use crate::io::Io;
use crate::memory::{Account, AddressSpace, MemoryObject};
use crate::task::{Call, Directory, Id, Process, Scheduler, Sleepers, Thread};
use alloc::{boxed::Box, rc::Rc, vec::Vec};
use arrakis_abi::PAGE_SIZE;
use arrakis_abi::start::MachinePage;
use arrakis_abi::status::{KernelEntries, Resources};
use arrakis_policy::plane::Plane;
use arrakis_policy::supervisor::Supervisor;
use core::cell::{Ref, RefCell};
use rand_chacha::{ChaCha20Rng, rand_core::SeedableRng};

pub struct Kernel {
    pub applications: Vec<Application>,
    pub supervisor: Supervisor,
    /// When the supervisor's timer is set for.
    pub supervised_at: Option<u64>,
    pub processes: Directory<Process>,
    pub threads: Directory<Thread>,
    pub scheduler: Scheduler,
    /// When the present work for a thread began, if there are others for it to hold up.
    pub held_since: Option<u64>,
    /// Who last wrote to the console, until that has been sent.
    pub last_writer: Option<u16>,
    pub sleepers: Sleepers,
    /// What applications hold. It stands apart because the rest of the kernel is its host.
    pub plane: &'static RefCell<Plane<Self>>,
    pub io: Io,
    pub machine: &'static MachinePage,
    pub machine_object: Rc<MemoryObject>,
    pub random: ChaCha20Rng,
    pub entries: KernelEntries,
    /// Set when the applications start.
    pub at_boot: Option<Resources>,
}

/// Applications can read the whole page, so the rest of it is zeros.
#[repr(C, align(4096))]
struct PaddedPage(MachinePage, [u8; PAGE_SIZE - size_of::<MachinePage>()]);

impl Kernel {
    pub fn new(
        io: Io,
        applications: Vec<Application>,
        supervisor: Supervisor,
        cpus: usize,
    ) -> Self {
        let (tsc_base, tsc_scale) = clock::parameters();
        let machine = MachinePage {
            tsc_base,
            tsc_scale,
            realtime_offset: 0.into(),
            wanted_cpus: 0.into(),
            cpus: cpus as u32,
        };
        let page: &PaddedPage = Box::leak(Box::new(PaddedPage(machine, [0; _])));
        let mut plane = Plane::new(applications.iter().map(|app| app.grant.clone()));
        io.placements.iter().for_each(|placements| plane.mediate(placements));
        applications.last().iter().for_each(|mediator| mediator.account.debit(io.set_aside()));
        if applications.len() > 1 {
            applications.iter().for_each(|app| app.account.ration_tables());
        }
        let scheduler = Scheduler::new(cpus, &applications);
        Self {
            applications,
            supervisor,
            supervised_at: None,
            processes: Directory::default(),
            threads: Directory::default(),
            scheduler,
            held_since: None,
            last_writer: None,
            sleepers: Sleepers::new(cpus),
            plane: Box::leak(Box::new(RefCell::new(plane))),
            io,
            machine: &page.0,
            machine_object: Rc::new(MemoryObject::image(page)),
            random: ChaCha20Rng::from_seed(cpu::random_seed()),
            entries: KernelEntries::default(),
            at_boot: None,
        }
    }

    /// Serves one entry. Returns whether it left a thread's `registers` to go on with; if not, the
    /// CPU idles.
    pub fn handle(&mut self, cause: Cause, registers: &mut Registers) -> bool {
        // There is no thread if the CPU was idle, or if another ended it while this one waited.
        let current = self.scheduler.current();
        if let Some(id) = current {
            self.threads[id].registers = *registers;
        }
        match (cause, current) {
            (Cause::Interrupt(number), _) => self.interrupt(number),
            (Cause::Call, Some(id)) => self.begin_call(id),
            (Cause::Exception(exception), Some(id)) => {
                self.entries.faults += 1;
                self.held_since = self.hold_begins();
                self.exception(id, exception);
                self.hold_ends(id.app);
            }
            (_, None) => {}
        }
        let next = self.next_thread();
        self.set_timer();
        if let Some(id) = next {
            let thread = &self.threads[id];
            *registers = thread.registers;
            tlb::leave_kernel(thread.space.borrow().root());
        }
        next.is_some()
    }

    fn interrupt(&mut self, number: u8) {
        if number == vector::TIMER {
            self.entries.timer_ticks += 1;
            return self.expire_timers();
        }
        self.entries.interrupts += 1;
        if number == vector::SERIAL {
            self.serve_console();
        } else if vector::DEVICES.contains(&number) {
            self.device_interrupt(number);
        }
    }

    fn begin_call(&mut self, id: Id) {
        let thread = &mut self.threads[id];
        let site = thread.registers.rip.wrapping_sub(Call::INSTRUCTION_LEN);
        match &thread.space.borrow().dispatch {
            Some(dispatch) if !dispatch.library.contains(&site) => {
                self.entries.bounces += 1;
                thread.registers.rip = dispatch.entry;
            }
            _ => {
                self.entries.calls += 1;
                thread.call = Some(Call::default());
            }
        }
    }

    /// Runs threads' calls and signals until one thread is fit to leave the kernel on this CPU.
    fn next_thread(&mut self) -> Option<Id> {
        loop {
            let Some(id) = self.schedule() else {
                self.balance();
                return None;
            };
            self.held_since = self.hold_begins();
            if self.threads[id].call.is_some() && !self.put_off(id) {
                self.serve_call(id);
            }
            let is_fit = self.scheduler.current() == Some(id) && !self.take_signal(id);
            self.hold_ends(id.app);
            if is_fit && !self.balance() {
                return Some(id);
            }
        }
    }

    pub fn space(&self, thread: Id) -> Ref<'_, AddressSpace> {
        self.threads[thread].space.borrow()
    }

    pub fn account(&self, app: u16) -> &Account {
        &self.applications[usize::from(app)].account
    }

    /// The application of a thread or process.
    pub fn application(&mut self, id: Id) -> &mut Application {
        &mut self.applications[usize::from(id.app)]
    }
}
