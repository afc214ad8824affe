//! A PCI device's common and own configuration, as the crate's [`Transport`].
//!
//! The crate has one too, but it knows no MSI-X, waits for a reset without end, and panics on a wild offset.

use crate::hal::Mmio;
use virtio_drivers::transport::{DeviceStatus, DeviceType, InterruptStatus, Transport};
use virtio_drivers::{Error, PhysAddr, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const DEVICE_FEATURE_SELECT: usize = 0;
const DEVICE_FEATURE: usize = 4;
const DRIVER_FEATURE_SELECT: usize = 8;
const DRIVER_FEATURE: usize = 12;
const STATUS: usize = 20;
const GENERATION: usize = 21;
const QUEUE_SELECT: usize = 22;
pub const QUEUE_SIZE: usize = 24;
const QUEUE_VECTOR: usize = 26;
const QUEUE_ENABLE: usize = 28;
const QUEUE_NOTIFY: usize = 30;
const QUEUE_ADDRESSES: usize = 32;
pub const COMMON_LEN: usize = 56;

#[derive(Debug)]
pub struct Registers<R> {
    pub kind: DeviceType,
    pub common: R,
    pub config: R,
    pub config_len: usize,
}

impl<R: Mmio> Registers<R> {
    fn of_queue(&self, queue: u16, register: usize) -> u16 {
        self.common.write(QUEUE_SELECT, queue);
        self.common.read(register)
    }

    /// The place of a queue's doorbell, in the device's own unit.
    pub fn doorbell(&self, queue: u16) -> u16 {
        self.of_queue(queue, QUEUE_NOTIFY)
    }

    /// Has a queue raise an MSI-X entry, and returns whether the device agreed.
    pub fn set_vector(&self, queue: u16, entry: u16) -> bool {
        self.common.write(QUEUE_SELECT, queue);
        self.common.write(QUEUE_VECTOR, entry);
        self.common.read::<u16>(QUEUE_VECTOR) == entry
    }

    fn check_config<T>(&self, offset: usize) -> Result {
        (offset + size_of::<T>() <= self.config_len).then_some(()).ok_or(Error::ConfigSpaceTooSmall)
    }
}

impl<R: Mmio> Transport for Registers<R> {
    fn device_type(&self) -> DeviceType {
        self.kind
    }

    fn read_device_features(&mut self) -> u64 {
        let half = |half: u32| {
            self.common.write(DEVICE_FEATURE_SELECT, half);
            u64::from(self.common.read::<u32>(DEVICE_FEATURE))
        };
        half(0) | half(1) << 32
    }

    fn write_driver_features(&mut self, features: u64) {
        for half in 0..2u32 {
            self.common.write(DRIVER_FEATURE_SELECT, half);
            self.common.write(DRIVER_FEATURE, (features >> (32 * half)) as u32);
        }
    }

    fn max_queue_size(&mut self, queue: u16) -> u32 {
        self.of_queue(queue, QUEUE_SIZE).into()
    }

    /// Each [`Queue`](super::queue::Queue) rings its own doorbell.
    fn notify(&mut self, _: u16) {}

    fn get_status(&self) -> DeviceStatus {
        DeviceStatus::from_bits_retain(self.common.read::<u8>(STATUS).into())
    }

    /// The crate does not wait for the reset with which it begins, so one that is done is not repeated.
    fn set_status(&mut self, status: DeviceStatus) {
        if status != self.get_status() {
            self.common.write(STATUS, status.bits() as u8);
        }
    }

    /// Only a legacy device asks.
    fn set_guest_page_size(&mut self, _: u32) {}

    fn requires_legacy_layout(&self) -> bool {
        false
    }

    fn queue_set(&mut self, queue: u16, size: u32, table: PhysAddr, ours: PhysAddr, its: PhysAddr) {
        self.common.write(QUEUE_SELECT, queue);
        self.common.write(QUEUE_SIZE, size as u16);
        for (at, address) in (QUEUE_ADDRESSES..).step_by(8).zip([table, ours, its]) {
            self.common.write(at, address as u32);
            self.common.write(at + 4, (address >> 32) as u32);
        }
        self.common.write(QUEUE_ENABLE, 1u16);
    }

    /// On PCI only a reset stops a queue.
    fn queue_unset(&mut self, _: u16) {}

    fn queue_used(&mut self, queue: u16) -> bool {
        self.of_queue(queue, QUEUE_ENABLE) != 0
    }

    /// MSI-X needs no acknowledgement.
    fn ack_interrupt(&mut self) -> InterruptStatus {
        InterruptStatus::empty()
    }

    fn read_config_generation(&self) -> u32 {
        self.common.read::<u8>(GENERATION).into()
    }

    fn read_config_space<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T> {
        self.check_config::<T>(offset).map(|()| self.config.read(offset))
    }

    fn write_config_space<T: IntoBytes + Immutable>(&mut self, offset: usize, value: T) -> Result {
        self.check_config::<T>(offset).map(|()| self.config.write(offset, value))
    }
}
