//! A thread, and the call that it may be in the middle of.

use super::sleep::Sleep;
use super::{Id, OnSignal, Usage};
use crate::arch::cpu::Bases;
use crate::arch::fpu::Fpu;
use crate::arch::trap::Registers;
use crate::memory::{Access, Account, AddressSpace, Charge, OutOfMemory};
use crate::signal::ThreadSignals;
use alloc::rc::Rc;
use arrakis_policy::plane::Batch;
use core::{cell::RefCell, ops::Range};

/// What a thread's places in the run queue and the timers, and among sleepers, can take of the heap.
const LISTINGS_COST: usize = 256 + Sleep::FREE_KEYS * Sleep::KEY_COST;

pub struct Thread {
    pub process: Id,
    pub space: Rc<RefCell<AddressSpace>>,
    pub state: State,
    /// Out of date while it runs on another CPU.
    pub registers: Registers,
    /// This and `bases` are in the CPU while it runs.
    pub fpu: Fpu,
    pub bases: Bases,
    pub call: Option<Call>,
    pub signals: ThreadSignals,
    /// Not counting its present turn on a CPU.
    pub usage: Usage,
    /// Its place in the scheduler's order.
    pub virtual_time: u64,
    pub clear_on_exit: u64,
    pub robust_list: u64,
    _charge: Charge,
}

pub enum State {
    Ready,
    Running { cpu: usize },
    Sleeping(Sleep),
}

/// A call that has not returned. Its number and arguments are still in the registers, and it is
/// served afresh each time the thread wakes.
#[derive(Default)]
pub struct Call {
    pub is_begun: bool,
    /// It has had its second try for want of memory.
    pub is_retried: bool,
    /// Fixed at the first attempt.
    pub deadline: Option<u64>,
    /// Where a wait's second deadline is, and its first.
    pub watchdog: Option<(u64, u64)>,
    pub on_signal: OnSignal,
    /// Signals that wake it although they are blocked.
    pub awaited: u64,
    /// The child that a `vfork` waits for.
    pub child: Option<Id>,
    /// The control requests that are left.
    pub batch: Option<Batch>,
    pub populating: Option<Populating>,
    /// For what it keeps while it sleeps, beyond what every thread pays for.
    pub charge: Option<Charge>,
}

/// The pages that a call has yet to map.
#[derive(Clone)]
pub struct Populating {
    pub rest: Range<u64>,
    pub access: Access,
    /// What `mmap` returns, even if it falls short. `madvise` has none, and fails.
    pub mapped_at: Option<u64>,
}

impl Call {
    pub const INSTRUCTION_LEN: u64 = 2;
}

impl Thread {
    pub fn new(
        process: Id,
        space: Rc<RefCell<AddressSpace>>,
        registers: Registers,
        account: &Account,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            process,
            space,
            state: State::Ready,
            registers,
            fpu: Fpu::new(account)?,
            bases: Bases::default(),
            call: None,
            signals: ThreadSignals::default(),
            usage: Usage::default(),
            virtual_time: 0,
            clear_on_exit: 0,
            robust_list: 0,
            _charge: account.charge((size_of::<Self>() + LISTINGS_COST) as u64)?,
        })
    }

    /// Returns from its call.
    pub fn finish(&mut self, result: u64) {
        self.call = None;
        self.registers.general.rax = result;
    }

    /// The call in progress, for the code that serves it.
    pub fn call_mut(&mut self) -> &mut Call {
        self.call.as_mut().expect("the thread is in a call")
    }
}
