//! What the mediator needs of the control plane and of its own two VICs.

use arrakis_abi::control::Extent;
use arrakis_abi::grant::Grant;
use arrakis_abi::mediator::{Chore, Slot, Vic};
use arrakis_abi::{Error, Handle};
use arrakis_queue::disk::{Operation, Run};
use arrakis_queue::link::{Link, MAX_FRAME};
use arrakis_queue::nic::{Frame, Nic};
use arrakis_queue::ring::Shared;
use caladan_log::device::DeviceError;
use core::ops::DerefMut;

pub trait Control {
    /// Monotonic nanoseconds.
    fn now(&self) -> u64;

    fn describe(&mut self, slot: Slot) -> Result<Option<Vic>, Error>;

    fn grant(&mut self, app: u16) -> Result<Grant, Error>;

    /// Maps a VIC's memory, and closes it once that is dropped.
    fn map(&mut self, memory: Handle, len: u64) -> Result<Shared, Error>;

    /// Rings the doorbell of the VIC that has this memory.
    fn ring(&mut self, memory: Handle);

    fn next_chore(&mut self) -> Result<Option<Chore>, Error>;

    fn finish_chore(&mut self, id: u64, succeeded: bool) -> Result<(), Error>;
}

/// A link whose buffers can be filled first, and sent or recycled afterwards.
pub trait Wire: Link<Frame: DerefMut> {
    /// A buffer of [`MAX_FRAME`] bytes, if there is room to send one.
    fn blank(&mut self) -> Option<Self::Frame>;

    fn send(&mut self, frame: Self::Frame, len: usize);
}

impl Wire for Nic {
    #[inline]
    fn blank(&mut self) -> Option<Frame> {
        if self.has_room(1) { self.allocate(MAX_FRAME) } else { None }
    }

    #[inline]
    fn send(&mut self, mut frame: Frame, len: usize) {
        frame.set_len(len);
        self.send_one(frame);
    }
}

/// A [`Vsic`](arrakis_queue::disk::Vsic), which has the meaning of each method.
pub trait Drive {
    fn reach(&mut self, namespace: u32) -> Result<(), Error>;
    fn max_transfer(&self) -> usize;
    fn max_zeroes(&self) -> usize;
    fn allocate(&mut self, len: usize) -> Option<Run>;
    fn release(&mut self, run: Run);
    fn bytes(&mut self, run: Run) -> &mut [u8];
    fn room(&self) -> usize;
    fn submit(&mut self, id: u16, operation: Operation, sector: u32, extent: Extent, staged: usize);
    fn start(&mut self);
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)>;
}
