//! A virtual function's registers. The 82576 and the 82599 share their descriptors and the layout of a
//! queue's register block; a [`Model`] holds all that differs.

use crate::hal::{Clock, Dma, Mmio};
use core::time::Duration;

pub const DESCRIPTOR_SIZE: usize = 16;
/// The bytes of BAR 0 that hold registers.
pub const REGISTERS_LEN: u64 = 0x4000;

pub(super) const STATUS: usize = 0x08;

// Within a queue's block.
const BASE_LOW: usize = 0x00;
const BASE_HIGH: usize = 0x04;
const LENGTH: usize = 0x08;
const HEAD: usize = 0x10;
pub(super) const TAIL: usize = 0x18;
const CONTROL: usize = 0x28;

const QUEUE_ENABLE: u32 = 1 << 25;
const QUEUE_DEADLINE: Duration = Duration::from_secs(1);
/// Of a DCA control register: reads may pass each other, and writes may not.
const RELAXED_DESCRIPTOR_READS: u32 = 1 << 9;
const RELAXED_DATA_READS: u32 = 1 << 13;

// From the register that sets interrupt mask bits (EIMS).
const MASK_CLEAR: usize = 4;
const AUTO_CLEAR: usize = 8;
const IVAR_VALID: u32 = 0x80;

#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// How many queue pairs the function has. Queue `n` interrupts on MSI-X vector `n`.
    pub queues: u16,
    pub(super) receive: Side,
    pub(super) transmit: Side,
    queue_stride: usize,
    /// SRRCTL, within the receive block.
    pub(super) buffer_control: usize,
    pub(super) drop_enable: u32,
    pub(super) checksum_errors: u32,
    pub(super) frame_errors: u32,
    /// The bit of a data descriptor that makes the card consult the context, if it needs telling.
    pub(super) check_context: u32,
    /// The register that says which headers to parse, if it must be set.
    pub(super) header_types: Option<usize>,
    interrupt_cause: usize,
    interrupt_cause_set: usize,
    interrupt_mask_set: usize,
    interrupt_vectors: usize,
    /// The register that has the link's state, and its bit.
    pub(super) link: (usize, u32),
    /// `None` if the physical function does not read it, and sets the function up unasked.
    pub(super) mailbox: Option<MailboxLayout>,
}

/// The queues of one direction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    first_block: usize,
    /// The register in a block that orders its DMA, and its value, unless the default will do.
    ordering: Option<(usize, u32)>,
    /// What starts a queue, besides the enable bit.
    control: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MailboxLayout {
    pub control: usize,
    pub words: usize,
    pub vector: usize,
    /// Whether the protocol has versions, and a message that counts the queues.
    pub negotiates: bool,
    /// Whether the function gets only the multicast groups that it names.
    pub names_groups: bool,
}

const MAILBOX_82599: MailboxLayout = MailboxLayout {
    control: 0x2fc,
    words: 0x200,
    vector: 0x140,
    negotiates: true,
    names_groups: false,
};

/// Fetch descriptors when fewer than 8 are held and this many are ready, and write each back at once.
const fn fetch_in(batch: u32) -> u32 {
    batch << 8 | 8
}

impl Model {
    /// Under [our own driver](super::igb) of the physical function.
    pub const INTEL_82576: Self = Self {
        queues: 1,
        // An erratum: unless the write-back threshold is 1, a descriptor may never be written back.
        receive: Side { first_block: 0x2800, ordering: None, control: 1 << 16 | fetch_in(4) },
        transmit: Side {
            first_block: 0x3800,
            ordering: Some((0x14, RELAXED_DESCRIPTOR_READS | RELAXED_DATA_READS)),
            control: fetch_in(1),
        },
        queue_stride: 0x100,
        buffer_control: 0x0c,
        drop_enable: 1 << 31,
        checksum_errors: 0b11 << 29,
        frame_errors: 1 << 31,
        check_context: 0,
        header_types: None,
        interrupt_cause: 0x1580,
        interrupt_cause_set: 0x1520,
        interrupt_mask_set: 0x1524,
        interrupt_vectors: 0x1700,
        link: (STATUS, 1 << 1),
        mailbox: None,
    };

    /// Under Linux's `igb`.
    pub const INTEL_82576_UNDER_LINUX: Self = Self {
        mailbox: Some(MailboxLayout {
            control: 0xc40,
            words: 0x800,
            vector: 0x1740,
            negotiates: false,
            names_groups: true,
        }),
        ..Self::INTEL_82576
    };

    /// Under [our own driver](super::ixgbe) of the physical function.
    pub const INTEL_82599: Self = Self {
        queues: 2,
        receive: Side {
            first_block: 0x1000,
            ordering: Some((0x0c, RELAXED_DESCRIPTOR_READS)),
            // The tag of a VLAN that the physical function imposes is stripped.
            control: 1 << 30,
        },
        transmit: Side {
            first_block: 0x2000,
            ordering: Some((0x0c, RELAXED_DESCRIPTOR_READS | RELAXED_DATA_READS)),
            control: 1 << 8 | 32,
        },
        queue_stride: 0x40,
        buffer_control: 0x14,
        drop_enable: 1 << 28,
        checksum_errors: 0b11 << 30,
        frame_errors: 0b11_1011 << 24,
        check_context: 1 << 7,
        header_types: Some(0x300),
        interrupt_cause: 0x100,
        interrupt_cause_set: 0x104,
        interrupt_mask_set: 0x108,
        interrupt_vectors: 0x120,
        link: (0x10, 1 << 30),
        mailbox: Some(MAILBOX_82599),
    };

    /// Under Linux's `ixgbe`.
    pub const INTEL_82599_UNDER_LINUX: Self = Self {
        mailbox: Some(MailboxLayout { names_groups: true, ..MAILBOX_82599 }),
        ..Self::INTEL_82599
    };

    /// Sends each receive queue's interrupt to its vector, and the mailbox's to the first. Transmission
    /// raises none.
    pub(super) fn route_interrupts(&self, registers: &impl Mmio) {
        let routes = (0..self.queues.into()).map(|queue: u32| (IVAR_VALID | queue) << (16 * queue));
        registers.write(self.interrupt_vectors, routes.sum::<u32>());
        self.mailbox.inspect(|mailbox| registers.write(mailbox.vector, IVAR_VALID));
        registers.write(self.interrupt_mask_set + AUTO_CLEAR, self.all_vectors());
    }

    /// Interrupts on every queue's vector, armed or not.
    pub(super) fn wake_queues(&self, registers: &impl Mmio) {
        registers.write(self.interrupt_mask_set, self.all_vectors());
        registers.write(self.interrupt_cause_set, self.all_vectors());
    }

    fn all_vectors(&self) -> u32 {
        (1 << self.queues) - 1
    }
}

/// Why a function carries no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it has gone, or is being reset: its registers read as all ones")]
    Vanished,
    #[error("a queue did not start or stop in time")]
    StuckQueue,
    #[error("its physical function is being reset")]
    Resetting,
    #[error("its physical function does not answer the mailbox")]
    SilentMailbox,
    #[error("its physical function refused {0}")]
    Refused(&'static str),
    #[error("its link is down")]
    NoLink,
    #[error("it claims to have sent descriptors that it was never given")]
    WildHead,
}

/// Reads a register that never holds all ones.
pub(super) fn read_live(registers: &impl Mmio, register: usize) -> Result<u32, Fault> {
    Some(registers.read(register)).filter(|&value| value != u32::MAX).ok_or(Fault::Vanished)
}

/// The registers of one queue.
#[derive(Debug)]
pub(super) struct Block<R> {
    pub registers: R,
    start: usize,
    side: Side,
}

impl<R: Mmio> Block<R> {
    pub fn new(model: &Model, side: Side, registers: R, queue: u16) -> Self {
        assert!(queue < model.queues);
        Self { registers, start: side.first_block + usize::from(queue) * model.queue_stride, side }
    }

    #[inline]
    pub fn write(&self, register: usize, value: u32) {
        self.registers.write(self.start + register, value);
    }

    pub fn tail_register(&self) -> usize {
        self.start + TAIL
    }

    pub fn write_address(&self, low: usize, address: u64) {
        self.write(low + BASE_HIGH, (address >> 32) as u32);
        self.write(low, address as u32);
    }

    /// Returns once the card touches none of the queue's memory.
    pub fn stop(&self, clock: &impl Clock) -> Result<(), Fault> {
        self.set_control(0, clock)
    }

    /// Stops the queue, and points it at an empty ring.
    pub fn set_ring(
        &self,
        ring: &impl Dma,
        entries: usize,
        clock: &impl Clock,
    ) -> Result<(), Fault> {
        self.stop(clock)?;
        self.write_address(BASE_LOW, ring.device_address());
        self.write(LENGTH, (entries * DESCRIPTOR_SIZE) as u32);
        self.side.ordering.inspect(|&(register, value)| self.write(register, value));
        self.write(HEAD, 0);
        self.write(TAIL, 0);
        Ok(())
    }

    pub fn enable(&self, clock: &impl Clock) -> Result<(), Fault> {
        self.set_control(QUEUE_ENABLE | self.side.control, clock)
    }

    fn set_control(&self, value: u32, clock: &impl Clock) -> Result<(), Fault> {
        self.write(CONTROL, value);
        let settled = || match read_live(&self.registers, self.start + CONTROL) {
            Ok(seen) if (seen ^ value) & QUEUE_ENABLE != 0 => None,
            outcome => Some(outcome.map(drop)),
        };
        clock.wait_for(QUEUE_DEADLINE, settled).unwrap_or(Err(Fault::StuckQueue))
    }
}

pub(super) const fn is_ring_size(entries: usize) -> bool {
    entries.is_power_of_two() && entries >= 8 && entries <= 4096
}

/// A receive queue's interrupt.
#[derive(Debug)]
pub struct Interrupt<R> {
    registers: R,
    cause: usize,
    mask_set: usize,
    vector: u32,
    armed: bool,
}

impl<R: Mmio> Interrupt<R> {
    /// Routes the interrupt, and leaves it disarmed.
    pub fn new(model: &Model, registers: R, queue: u16) -> Self {
        let (mask_set, vector) = (model.interrupt_mask_set, 1 << queue);
        registers.write(mask_set + MASK_CLEAR, vector);
        model.route_interrupts(&registers);
        Self { registers, cause: model.interrupt_cause, mask_set, vector, armed: false }
    }

    /// Makes every later frame interrupt. Earlier ones do not, so look at the ring again before sleeping.
    ///
    /// The writes are posted, and the first could wipe the cause of a frame that came after that look. So
    /// read some register in between, as [`Watch::check`](super::watch::Watch::check) does.
    pub fn arm(&mut self) {
        if !core::mem::replace(&mut self.armed, true) {
            self.registers.write(self.cause, self.vector);
            self.registers.write(self.mask_set, self.vector);
        }
    }

    /// Routes it again after a reset. If it was armed, someone may be asleep on it, so it still is.
    pub fn restore(&mut self, model: &Model) {
        model.route_interrupts(&self.registers);
        self.registers.write(self.mask_set + if self.armed { 0 } else { MASK_CLEAR }, self.vector);
    }

    /// A twin, for another to arm and disarm. This one counts as armed from now on, so that
    /// [`restore`](Self::restore) leaves no sleeper deaf.
    pub fn lend(&mut self) -> Self
    where
        R: Copy,
    {
        Self { armed: core::mem::replace(&mut self.armed, true), ..*self }
    }

    pub fn disarm(&mut self) {
        if core::mem::take(&mut self.armed) {
            self.registers.write(self.mask_set + MASK_CLEAR, self.vector);
        }
    }
}
