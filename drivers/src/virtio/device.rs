//! The control plane's side of a device: finding its registers, and starting and resetting it.

use super::queue::Rings;
use super::transport::{COMMON_LEN, Registers};
use crate::hal::{Clock, Mmio};
use crate::pci::{Function, Regions};
use crate::platform::{Error, PAGE, Platform};
use core::{ops::Range, time::Duration};
use virtio_drivers::transport::pci::{
    VIRTIO_PCI_CAP_COMMON_CFG, VIRTIO_PCI_CAP_DEVICE_CFG, VIRTIO_PCI_CAP_NOTIFY_CFG,
    VIRTIO_VENDOR_ID, bus::PCI_CAP_ID_VNDR,
};
use virtio_drivers::transport::{DeviceStatus, DeviceType, Transport};
use zerocopy::{FromBytes, IntoBytes};

/// A disk finishes its requests before its reset is done.
const RESET_TIME: Duration = Duration::from_secs(30);
const CONFIG_TIME: Duration = Duration::from_secs(1);
/// More than any device's own configuration that is read here.
const MOST_CONFIG: u64 = 256;
const GONE: DeviceStatus = DeviceStatus::from_bits_retain(0xff);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u64 {
        const NET_MAC = 1 << 5;
        const NET_STATUS = 1 << 16;

        const BLOCK_SIZE_MAX = 1 << 1;
        const BLOCK_READ_ONLY = 1 << 5;
        const BLOCK_SECTOR_SIZE = 1 << 6;
        const BLOCK_FLUSH = 1 << 9;
        const BLOCK_WRITE_ZEROES = 1 << 14;

        const VERSION_1 = 1 << 32;
        /// Without it, the device's DMA goes round any IOMMU.
        const ACCESS_PLATFORM = 1 << 33;
        const ORDER_PLATFORM = 1 << 36;
    }
}

/// A kind of device, and how it is driven.
#[derive(Debug)]
pub struct Model {
    pub(super) kind: DeviceType,
    /// Its PCI device ids, with and without a legacy interface.
    pub(super) ids: [u16; 2],
    pub(super) features: Features,
    /// One or two. Only the first interrupts.
    pub(super) queues: u16,
    pub(super) entries: u16,
}

impl Model {
    pub fn is(&self, function: &Function<impl Mmio>) -> bool {
        matches!(function.id(), (VIRTIO_VENDOR_ID, device) if self.ids.contains(&device))
    }
}

#[derive(Debug)]
pub struct Device<R> {
    model: &'static Model,
    registers: Registers<R>,
    features: Features,
    /// Physical addresses, by queue. A device with one queue has its doorbell twice.
    doorbells: [u64; 2],
    has_doorbells_apart: bool,
}

/// Some registers that a capability points to.
struct Structure {
    physical: Range<u64>,
    bar: Range<u64>,
    /// Where the capability is in configuration space.
    capability: usize,
}

/// The first structure of a kind that lies within a memory BAR.
fn find(function: &Function<impl Mmio>, regions: &Regions, kind: u8) -> Option<Structure> {
    function.capabilities(PCI_CAP_ID_VNDR).find_map(|capability| {
        let word = |at| function.config.read::<u32>(capability + at);
        let bar = regions.get(usize::from(word(4) as u8))?.clone();
        let start = bar.start.checked_add(word(8).into())?;
        let physical = start..start.checked_add(word(12).into())?;
        let is_sound = !physical.is_empty() && physical.end <= bar.end && start.is_multiple_of(4);
        (is_sound && word(0) >> 24 == kind.into()).then_some(Structure {
            physical,
            bar,
            capability,
        })
    })
}

impl<R: Mmio> Device<R> {
    /// Resets an enabled function, and learns what it offers.
    pub fn new(
        platform: &impl Platform<Registers = R>,
        model: &'static Model,
        function: &Function<R>,
        regions: &Regions,
    ) -> Result<Self, Error> {
        let lacks = Error::Lacks("the registers of virtio 1.0");
        let find = |kind| find(function, regions, kind).ok_or(lacks);
        let common = find(VIRTIO_PCI_CAP_COMMON_CFG)?.physical;
        let config = find(VIRTIO_PCI_CAP_DEVICE_CFG)?.physical;
        let notify = find(VIRTIO_PCI_CAP_NOTIFY_CFG)?;
        if common.end - common.start < COMMON_LEN as u64 {
            return Err(lacks);
        }
        let config_len = (config.end - config.start).min(MOST_CONFIG);
        let registers = Registers {
            kind: model.kind,
            common: platform.registers(common.start..common.start + COMMON_LEN as u64),
            config: platform.registers(config.start..config.start + config_len),
            config_len: config_len as usize,
        };
        let (features, doorbells) = (Features::empty(), [0; 2]);
        let mut this = Self { model, registers, features, doorbells, has_doorbells_apart: false };
        this.features = this.negotiate(platform)?;

        let stride = u64::from(function.config.read::<u32>(notify.capability + 16));
        for (doorbell, queue) in this.doorbells.iter_mut().zip([0, model.queues - 1]) {
            if this.registers.max_queue_size(queue) < model.entries.into() {
                return Err(Error::Lacks("queues that are long enough"));
            }
            let offset = u64::from(this.registers.doorbell(queue)) * stride;
            if !offset.is_multiple_of(2) || offset + 2 > notify.physical.end - notify.physical.start
            {
                return Err(Error::Lacks("doorbells within its registers"));
            }
            *doorbell = notify.physical.start + offset;
        }
        let pages = this.doorbell_pages();
        let is_apart = |other: &Range<u64>| other.end <= pages.start || pages.end <= other.start;
        this.has_doorbells_apart = [common, config].iter().all(is_apart)
            && notify.bar.start <= pages.start
            && pages.end <= notify.bar.end;
        Ok(this)
    }

    /// Resets it, and returns the features that it then agrees to.
    fn negotiate(&mut self, clock: &impl Clock) -> Result<Features, Error> {
        self.reset(clock)?;
        let generic = Features::VERSION_1 | Features::ACCESS_PLATFORM | Features::ORDER_PLATFORM;
        let features = self.registers.begin_init(self.model.features | generic);
        let has_agreed = self.status()?.contains(DeviceStatus::FEATURES_OK);
        if !has_agreed || !features.contains(Features::VERSION_1) {
            return Err(Error::Lacks("a set of features that this driver can use"));
        }
        Ok(features)
    }

    fn status(&self) -> Result<DeviceStatus, Error> {
        Some(self.registers.get_status()).filter(|&status| status != GONE).ok_or(Error::Vanished)
    }

    /// Returns once the device has let go of its queues and all their buffers.
    pub fn reset(&mut self, clock: &impl Clock) -> Result<(), Error> {
        self.registers.set_status(DeviceStatus::empty());
        let is_over = || self.status().map(|status| status.is_empty().then_some(())).transpose();
        clock.wait_for(RESET_TIME, is_over).unwrap_or(Err(Error::Timeout("reset")))
    }

    /// Starts it afresh on empty rings, with its first queue raising its first MSI-X entry.
    pub fn start(&mut self, clock: &impl Clock, queues: &[Rings]) -> Result<(), Error> {
        if self.negotiate(clock)? != self.features {
            return Err(Error::Lacks("the features that it had at first"));
        }
        if !self.registers.set_vector(0, 0) {
            return Err(Error::Lacks("an interrupt for its queue"));
        }
        for (queue, &Rings { driver, device }) in (0..).zip(queues) {
            let entries = self.model.entries;
            let available = driver + Rings::available_offset(entries.into()) as u64;
            self.registers.queue_set(queue, entries.into(), driver, available, device);
        }
        self.registers.finish_init();
        self.status().map(drop)
    }

    pub fn features(&self) -> Features {
        self.features
    }

    /// Whether an IOMMU would see its DMA, and its [doorbells' pages](Self::doorbell_pages) hold none of its
    /// configuration. Only then may an application drive it.
    pub fn can_be_confined(&self) -> bool {
        self.features.contains(Features::ACCESS_PLATFORM) && self.has_doorbells_apart
    }

    /// The physical addresses that whoever drives its queues must map.
    pub fn doorbell_pages(&self) -> Range<u64> {
        let ([one, other], page) = (self.doorbells, PAGE as u64);
        one.min(other) / page * page..(one.max(other) / page + 1) * page
    }

    /// By queue, from the start of those pages.
    pub fn doorbells(&self) -> [u32; 2] {
        self.doorbells.map(|address| (address - self.doorbell_pages().start) as u32)
    }

    /// One field of its own configuration, of up to four bytes.
    pub(super) fn config<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, Error> {
        let value = self.registers.read_config_space(offset);
        self.status().and(value.map_err(|_| Error::Lacks("some of its configuration")))
    }

    /// Repeats `read` until the configuration has not changed meanwhile.
    pub(super) fn steadily<T>(
        &self,
        clock: &impl Clock,
        read: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = || {
            let before = self.registers.read_config_generation();
            Some(read()).filter(|_| self.registers.read_config_generation() == before)
        };
        let unsteady = Err(Error::Timeout("settle its configuration"));
        clock.wait_for(CONFIG_TIME, attempt).unwrap_or(unsteady)
    }
}
