//! A virtual function's registers. The 82576 and the 82599 share their descriptors and the layout of a
//! queue's register block; a [`Model`] holds all that differs.

use crate::hal::{Clock, Dma, Mmio};
use core::time::Duration;

pub const DESCRIPTOR_SIZE: usize = 16;

// Within a queue's block.
const BASE_LOW: usize = 0x00;
const BASE_HIGH: usize = 0x04;
const LENGTH: usize = 0x08;
const HEAD: usize = 0x10;
pub(super) const TAIL: usize = 0x18;
const CONTROL: usize = 0x28;

const QUEUE_ENABLE: u32 = 1 << 25;
const QUEUE_DEADLINE: Duration = Duration::from_secs(1);

// From the register that sets interrupt mask bits (EIMS).
const MASK_CLEAR: usize = 4;
const AUTO_CLEAR: usize = 8;

const IVAR_VALID: u32 = 0x80;
const VECTOR_0: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub(super) receive_block: usize,
    pub(super) transmit_block: usize,
    /// SRRCTL, within the receive block.
    pub(super) buffer_control: usize,
    pub(super) drop_enable: u32,
    pub(super) checksum_errors: u32,
    pub(super) frame_error: u32,
    /// The bit of a data descriptor that makes the card consult the context, if it needs telling.
    pub(super) check_context: u32,
    interrupt_cause: usize,
    interrupt_mask_set: usize,
    interrupt_vectors: usize,
}

impl Model {
    pub const INTEL_82576: Self = Self {
        receive_block: 0x2800,
        transmit_block: 0x3800,
        buffer_control: 0x0c,
        drop_enable: 1 << 31,
        checksum_errors: 0b11 << 29,
        frame_error: 1 << 31,
        check_context: 0,
        interrupt_cause: 0x1580,
        interrupt_mask_set: 0x1524,
        interrupt_vectors: 0x1700,
    };
}

/// A queue did not start or stop in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unresponsive;

/// The registers of one queue.
#[derive(Debug)]
pub(super) struct Block<R> {
    pub registers: R,
    pub start: usize,
}

impl<R: Mmio> Block<R> {
    #[inline]
    pub fn write(&self, register: usize, value: u32) {
        self.registers.write(self.start + register, value);
    }

    /// Stops the queue and points it at an empty ring.
    pub fn set_ring(
        &self,
        ring: &impl Dma,
        entries: usize,
        clock: &impl Clock,
    ) -> Result<(), Unresponsive> {
        assert!(entries.is_power_of_two() && (8..=4096).contains(&entries));
        self.set_control(0, clock)?;
        self.write(BASE_LOW, ring.device_address() as u32);
        self.write(BASE_HIGH, (ring.device_address() >> 32) as u32);
        self.write(LENGTH, (entries * DESCRIPTOR_SIZE) as u32);
        self.write(HEAD, 0);
        self.write(TAIL, 0);
        Ok(())
    }

    /// Starts the queue. The card fetches descriptors when it holds fewer than `prefetch` and at least
    /// `batch` are ready, and writes each back at once.
    pub fn enable(
        &self,
        prefetch: u32,
        batch: u32,
        clock: &impl Clock,
    ) -> Result<(), Unresponsive> {
        self.set_control(QUEUE_ENABLE | batch << 8 | prefetch, clock)
    }

    fn set_control(&self, value: u32, clock: &impl Clock) -> Result<(), Unresponsive> {
        self.write(CONTROL, value);
        let settled = || {
            let seen: u32 = self.registers.read(self.start + CONTROL);
            ((seen ^ value) & QUEUE_ENABLE == 0).then_some(())
        };
        clock.wait_for(QUEUE_DEADLINE, settled).ok_or(Unresponsive)
    }
}

/// The first receive queue's interrupt, on MSI-X vector 0. Transmission raises none.
#[derive(Debug)]
pub struct Interrupt<R> {
    registers: R,
    cause: usize,
    mask_set: usize,
    armed: bool,
}

impl<R: Mmio> Interrupt<R> {
    /// Routes the interrupt, and leaves it disarmed.
    pub fn new(model: &Model, registers: R) -> Self {
        let mask_set = model.interrupt_mask_set;
        registers.write(mask_set + MASK_CLEAR, VECTOR_0);
        registers.write(model.interrupt_vectors, IVAR_VALID);
        registers.write(mask_set + AUTO_CLEAR, VECTOR_0);
        Self { registers, cause: model.interrupt_cause, mask_set, armed: false }
    }

    /// Makes every later frame interrupt. Earlier ones do not, so look at the ring again before sleeping.
    pub fn arm(&mut self) {
        if !core::mem::replace(&mut self.armed, true) {
            self.registers.write(self.cause, VECTOR_0);
            self.registers.write(self.mask_set, VECTOR_0);
            // The writes are posted. This read makes them land before the caller's look at the ring,
            // or the first could wipe the cause of a frame that came after that look.
            let _: u32 = self.registers.read(self.mask_set);
        }
    }

    pub fn disarm(&mut self) {
        if core::mem::take(&mut self.armed) {
            self.registers.write(self.mask_set + MASK_CLEAR, VECTOR_0);
        }
    }
}
