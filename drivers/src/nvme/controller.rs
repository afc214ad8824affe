//! What primary and secondary controllers have in common: starting one, and its admin queue.

use super::queue::{COMMAND_SIZE, Command, Doorbells, QueuePair, Status};
use super::quirks::Quirks;
use crate::hal::{Clock, Dma, Mmio};
use crate::platform::{Error, PAGE};
use core::time::Duration;

/// The page of a controller's registers that holds its doorbells and nothing else.
pub const DOORBELL_PAGE: usize = 0x1000;

const CAPABILITIES: usize = 0x00;
const VERSION: usize = 0x08;
const CONFIGURATION: usize = 0x14;
const STATUS: usize = 0x1c;
const ADMIN_DEPTHS: usize = 0x24;
const ADMIN_SUBMISSIONS: usize = 0x28;
const ADMIN_COMPLETIONS: usize = 0x30;

/// 4 KiB pages, 64-byte commands and 16-byte completions.
const SIZES: u32 = 6 << 16 | 4 << 20;
const ENABLE: u32 = 1;
const SHUT_DOWN: u32 = 1 << 14;
const READY: u32 = 1;
const FATAL: u32 = 1 << 1;
const SHUTDOWN_STATE: u32 = 3 << 2;
const SHUTDOWN_DONE: u32 = 2 << 2;

const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
const CREATE_COMPLETION_QUEUE: u8 = 0x05;
const SET_FEATURES: u8 = 0x09;
const NUMBER_OF_QUEUES: u32 = 0x07;
const CONTIGUOUS: u32 = 1 << 0;
const INTERRUPTS: u32 = 1 << 1;
/// Zero would be urgent, which some drives heed although they were not asked to weigh their queues.
const MEDIUM_PRIORITY: u32 = 2 << 1;

/// The one I/O queue pair that each controller is given.
const IO_QUEUE: u32 = 1;
/// What a one-page ring holds.
const DEPTH: u16 = (PAGE / COMMAND_SIZE) as u16;
/// Long enough for a flush behind a busy disk.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a silent controller's status is read.
const CHECK_PERIOD: Duration = Duration::from_millis(100);
const SLOW_DISABLE: Duration = Duration::from_millis(2300);

const SILENT: Error = Error::Timeout("complete a command");

/// The two rings of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Rings<T> {
    pub submissions: T,
    pub completions: T,
}

impl<D: Dma> Rings<D> {
    fn addresses(&self) -> Rings<u64> {
        let Self { submissions, completions } = self;
        Rings {
            submissions: submissions.device_address(),
            completions: completions.device_address(),
        }
    }
}

/// A queue pair whose caller waits for its commands.
#[derive(Debug)]
pub(super) struct BlockingQueue<D, R> {
    pair: QueuePair<D, R>,
    registers: R,
    next_id: u16,
    /// Commands were left outstanding, and may yet use their buffers.
    abandoned: bool,
}

impl<D: Mmio, R: Mmio> BlockingQueue<D, R> {
    /// Runs the commands, as many at once as fit, and so in no order. Stops at the first failure.
    pub fn run(
        &mut self,
        clock: &impl Clock,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<(), Error> {
        let mut commands = commands.into_iter();
        let mut outcome = Ok(());
        while outcome.is_ok() {
            if self.abandoned {
                return read_status(&self.registers).and(Err(SILENT));
            }
            let (mut count, mut opcode) = (0, 0);
            for command in commands.by_ref().take(self.pair.room()) {
                self.next_id = (self.next_id + 1) % DEPTH;
                self.pair.submit(Command { id: self.next_id, ..command }).expect("there is room");
                (count, opcode) = (count + 1, command.opcode);
            }
            if count == 0 {
                break;
            }
            self.pair.ring();
            self.abandoned = true;
            for _ in 0..count {
                let status = self.next_status(clock)?;
                if status != Status::SUCCESS {
                    outcome = Err(Error::Refused { opcode, status: status.0 });
                }
            }
            self.abandoned = false;
        }
        outcome
    }

    fn next_status(&mut self, clock: &impl Clock) -> Result<Status, Error> {
        for _ in 0..PATIENCE.as_millis() / CHECK_PERIOD.as_millis() {
            if let Some(completion) = clock.wait_for(CHECK_PERIOD, || self.pair.poll()) {
                return Ok(completion.status);
            }
            if read_status(&self.registers)? & FATAL != 0 {
                return Err(Error::Failed);
            }
        }
        Err(SILENT)
    }
}

/// A running controller. Dropping it leaves it running, with nobody at its admin queue.
#[derive(Debug)]
pub(super) struct Controller<D, R> {
    registers: R,
    capabilities: u64,
    admin: BlockingQueue<D, R>,
}

impl<D: Dma, R: Mmio + Clone> Controller<D, R> {
    /// Resets a controller and starts it with admin rings of a page each. `registers` reach to the end
    /// of the [`DOORBELL_PAGE`].
    pub(super) fn start(
        registers: R,
        admin: Rings<D>,
        clock: &impl Clock,
        quirks: Quirks,
    ) -> Result<Self, Error> {
        if quirks.odd_queues {
            return Err(Error::Lacks("standard queues"));
        }
        disable(&registers, clock, quirks)?;
        registers.write(CONFIGURATION, SIZES);
        // Some controllers take no access wider than 32 bits.
        let half = |at| u64::from(registers.read::<u32>(CAPABILITIES + at));
        let capabilities = half(0) | half(4) << 32;
        let (stride, least_page) = (capabilities >> 32 & 0xf, capabilities >> 48 & 0xf);
        if least_page != 0 || 4 * (4 << stride) > PAGE {
            return Err(Error::Lacks("4 KiB pages, with its doorbells in one"));
        }
        let addresses = admin.addresses();
        registers.write(ADMIN_DEPTHS, u32::from(DEPTH - 1) * 0x1_0001);
        for (register, ring) in
            [(ADMIN_SUBMISSIONS, addresses.submissions), (ADMIN_COMPLETIONS, addresses.completions)]
        {
            registers.write(register, ring as u32);
            registers.write(register + 4, (ring >> 32) as u32);
        }
        let admin = blocking_queue(&registers, capabilities, 0, admin, DEPTH);
        enable(&registers, clock)?;
        Ok(Self { registers, capabilities, admin })
    }

    /// The most entries in an I/O ring.
    pub(super) fn max_depth(&self) -> u16 {
        match self.capabilities as u16 {
            // Samsung's PM1725 can say so, though no queue has one entry.
            0 => DEPTH,
            most => most.saturating_add(1),
        }
    }

    /// Whether it follows at least this version of the specification.
    pub(super) fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.registers.read::<u32>(VERSION) >= major << 16 | minor << 8
    }

    /// Makes the I/O queue pair, which interrupts on vector 0, without touching its rings. Returns where
    /// its doorbells are in the [`DOORBELL_PAGE`].
    pub(super) fn create_io_queue(
        &mut self,
        clock: &impl Clock,
        rings: Rings<u64>,
        depth: u16,
    ) -> Result<Rings<usize>, Error> {
        let size = u32::from(depth - 1) << 16 | IO_QUEUE;
        for (opcode, ring, dwords) in [
            (SET_FEATURES, 0, [NUMBER_OF_QUEUES, 0]),
            (CREATE_COMPLETION_QUEUE, rings.completions, [size, CONTIGUOUS | INTERRUPTS]),
            (
                CREATE_SUBMISSION_QUEUE,
                rings.submissions,
                [size, CONTIGUOUS | MEDIUM_PRIORITY | IO_QUEUE << 16],
            ),
        ] {
            self.admin(clock, opcode, 0, ring, dwords)?;
        }
        Ok(doorbells(self.capabilities, IO_QUEUE))
    }

    /// Makes the I/O queue pair for the caller's own use.
    pub(super) fn open_io_queue(
        &mut self,
        clock: &impl Clock,
        rings: Rings<D>,
    ) -> Result<BlockingQueue<D, R>, Error> {
        let (addresses, depth) = (rings.addresses(), DEPTH.min(self.max_depth()));
        let queue = blocking_queue(&self.registers, self.capabilities, IO_QUEUE, rings, depth);
        self.create_io_queue(clock, addresses, depth)?;
        Ok(queue)
    }

    pub(super) fn admin(
        &mut self,
        clock: &impl Clock,
        opcode: u8,
        namespace: u32,
        page: u64,
        [dword_10, dword_11]: [u32; 2],
    ) -> Result<(), Error> {
        let (prp, dwords) = ([page, 0], [dword_10, dword_11, 0, 0, 0, 0]);
        self.admin.run(clock, [Command { opcode, namespace, prp, dwords, ..Command::default() }])
    }

    /// Has the drive write out its cache, before its power goes.
    pub(super) fn shut_down(&mut self, clock: &impl Clock) -> Result<(), Error> {
        shut_down(&self.registers, clock)
    }
}

/// The controller must have been started before.
pub(super) fn stop(registers: &impl Mmio, clock: &impl Clock, quirks: Quirks) -> Result<(), Error> {
    // On some buses, what has gone reads as zeros.
    if registers.read::<u32>(CAPABILITIES) == 0 {
        return Err(Error::Vanished);
    }
    disable(registers, clock, quirks)?;
    enable(registers, clock)?;
    shut_down(registers, clock)
}

fn disable(registers: &impl Mmio, clock: &impl Clock, quirks: Quirks) -> Result<(), Error> {
    registers.write(CONFIGURATION, 0u32);
    if quirks.slow_to_disable {
        clock.wait_for(SLOW_DISABLE, || None::<()>);
    }
    await_status(registers, clock, READY, 0, "reset")
}

fn enable(registers: &impl Mmio, clock: &impl Clock) -> Result<(), Error> {
    registers.write(CONFIGURATION, SIZES | ENABLE);
    await_status(registers, clock, READY, READY, "start")
}

fn shut_down(registers: &impl Mmio, clock: &impl Clock) -> Result<(), Error> {
    registers.write(CONFIGURATION, SIZES | ENABLE | SHUT_DOWN);
    await_status(registers, clock, SHUTDOWN_STATE, SHUTDOWN_DONE, "shut down")
}

fn doorbells(capabilities: u64, queue: u32) -> Rings<usize> {
    let stride = 4 << (capabilities >> 32 & 0xf);
    let submissions = 2 * queue as usize * stride;
    Rings { submissions, completions: submissions + stride }
}

fn blocking_queue<D: Mmio, R: Mmio + Clone>(
    registers: &R,
    capabilities: u64,
    queue: u32,
    rings: Rings<D>,
    depth: u16,
) -> BlockingQueue<D, R> {
    let offsets = doorbells(capabilities, queue);
    let doorbells = Doorbells {
        registers: registers.clone(),
        submission: DOORBELL_PAGE + offsets.submissions,
        completion: DOORBELL_PAGE + offsets.completions,
    };
    let pair = QueuePair::new(rings.submissions, rings.completions, depth, doorbells);
    BlockingQueue { pair, registers: registers.clone(), next_id: 0, abandoned: false }
}

fn await_status(
    registers: &impl Mmio,
    clock: &impl Clock,
    mask: u32,
    value: u32,
    what: &'static str,
) -> Result<(), Error> {
    // The controller says how long it may take, in half seconds.
    let stated = Duration::from_millis(500) * (registers.read::<u32>(CAPABILITIES) >> 24);
    let done = || read_status(registers).map(|status| (status & mask == value).then_some(()));
    clock.wait_for(PATIENCE.max(stated), || done().transpose()).ok_or(Error::Timeout(what))?
}

fn read_status(registers: &impl Mmio) -> Result<u32, Error> {
    Some(registers.read(STATUS)).filter(|&status| status != u32::MAX).ok_or(Error::Vanished)
}
