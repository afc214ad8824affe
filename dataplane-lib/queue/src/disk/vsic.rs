//! A virtual storage interface card: a queue of commands, and the memory that their bytes pass through.

use super::Vsa;
use super::drive::{Backend, Command, Drive, Other};
use super::nvme::{self, Nvme};
use super::ring::Ring;
use super::uring::Uring;
use super::virtio::Virtio;
use crate::host::{self, OwnedHandle};
use crate::memory::{Mapper, Mapping, Pinned};
use crate::ring::Shared;
use crate::staging::{Run, Staging};
use crate::throttle::Throttle;
use arrakis_abi::control::{Enforcer, Reply, Request, Source, VsicInfo, earlier};
use arrakis_abi::grant::Rate;
use arrakis_abi::{Error, Handle, PAGE_SIZE, meter};
use arrakis_drivers::virtio::block;
use caladan_log::device::DeviceError;
use core::time::Duration;

/// An eighth of the staging area, so that large transfers overlap.
const MAX_TRANSFER: usize = 256 << 10;

/// It reaches the VSAs that it is [assigned](Self::assign). Most users want a [`Disk`](super::Disk),
/// which drives one VSA through it.
#[derive(Debug)]
pub struct Vsic {
    handle: Handle,
    max_transfer: usize,
    max_zeroes: usize,
    /// `None` where the rate is another's to enforce.
    pub(super) throttle: Option<Throttle>,
    // In the order of teardown: the drive stops before its memory goes.
    doorbell: OwnedHandle,
    drive: Backend,
    staging: Staging,
}

impl Vsic {
    pub fn create(mapper: &mut impl Mapper) -> Result<Self, Error> {
        let doorbell = Request::CreateDoorbell(Source::Queue { vic: earlier(0), queue: 0 });
        let [Reply::Vsic(info), Reply::Handle(doorbell)] =
            host::batch(&[Request::CreateVsic, doorbell])?[..]
        else {
            return Err(Error::Unsupported);
        };
        let (vsic, doorbell) = (OwnedHandle::new(info.handle), OwnedHandle::new(doorbell));
        if let Some(len) = info.ring_len {
            let (drive, staging) = Ring::new(info.handle, Shared::map(vsic, len as usize, mapper)?);
            return Ok(Self::new(&info, doorbell, Backend::Ring(drive), staging));
        }
        let staging = Pinned::new(nvme::STAGING_SIZE, mapper)?;
        let rings = Pinned::new(nvme::SUBMISSIONS + nvme::COMPLETIONS, mapper)?;
        let info = host::start_vsic(info.handle, rings.mapping.handle(), nvme::DEPTH)?;
        let (drive, staging) = if let Some(layout) = info.uring {
            let staging = Shared::of(staging.mapping);
            let drive = Uring::new(vsic, layout, staging.clone())?;
            (Backend::Other(Other::Uring(drive)), Staging::new(staging))
        } else if let Some(namespaces) = info.virtio_namespaces.map(|last| last as usize) {
            let rings = Pinned::new(namespaces * block::RINGS_LEN, mapper)?;
            let doorbells = Mapping::new(vsic, namespaces * PAGE_SIZE, mapper)?;
            let drive = Virtio::new(doorbells, rings, staging.device_address, info.max_transfer);
            (Backend::Other(Other::Virtio(drive)), Staging::new(Shared::of(staging.mapping)))
        } else {
            let function = Mapping::new(vsic, PAGE_SIZE, mapper)?;
            let (drive, staging) = Nvme::start(&info, function, rings, staging);
            (Backend::Nvme(drive), staging)
        };
        let mut vsic = Self::new(&info, doorbell, drive, staging);
        vsic.throttle = Some(Throttle::open(meter::STORAGE, mapper)?);
        Ok(vsic)
    }

    pub(super) fn new(
        info: &VsicInfo,
        doorbell: OwnedHandle,
        drive: Backend,
        staging: Staging,
    ) -> Self {
        let max_transfer = (info.max_transfer as usize).min(MAX_TRANSFER) / PAGE_SIZE * PAGE_SIZE;
        let max_zeroes = info.max_zeroes as usize / PAGE_SIZE * PAGE_SIZE;
        Self {
            handle: info.handle,
            max_transfer,
            max_zeroes,
            throttle: None,
            doorbell,
            drive,
            staging,
        }
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Limits it to no more than the grant's rate. Where that is left to the library, a
    /// [`Disk`](super::Disk) sees to it.
    pub fn set_rate(&mut self, rate: Rate) -> Result<Enforcer, Error> {
        let enforcer = host::set_rate(self.handle, rate)?;
        self.throttle.iter().for_each(|throttle| throttle.set(rate));
        Ok(enforcer)
    }

    #[inline]
    pub(super) fn limit(&self) -> Option<&Throttle> {
        self.throttle.as_ref().filter(|throttle| throttle.is_limited())
    }

    /// Until when the mediator last held commands back for a rate.
    pub(super) fn held_until(&self) -> Duration {
        Duration::from_nanos(self.drive.held_until())
    }

    /// Lets it reach `vsa` until either is dropped. Says who keeps commands within the VSA's size.
    /// None of that VSA's commands may be in flight.
    pub fn assign(&mut self, vsa: &Vsa) -> Result<Enforcer, Error> {
        let enforcer = host::assign_vsa(self.handle, vsa.handle())?;
        vsa.namespaces().try_for_each(|namespace| self.open(namespace)).map(|()| enforcer)
    }

    /// Readies it for a namespace that the control plane has just let it reach.
    pub fn open(&mut self, namespace: u32) -> Result<(), Error> {
        let Backend::Other(Other::Virtio(drive)) = &mut self.drive else { return Ok(()) };
        drive.open(namespace)
    }

    /// Carries on with a VSA that has been resized, which stops a virtio disk.
    pub(super) fn resume(&mut self, vsa: &Vsa) -> Result<(), Error> {
        let Backend::Other(Other::Virtio(_)) = self.drive else { return Ok(()) };
        self.assign(vsa).map(drop)
    }

    /// Rings when a command completes while the VSIC is [armed](Self::arm).
    pub fn doorbell(&self) -> Handle {
        self.doorbell.handle()
    }

    /// The most bytes in one command: whole pages.
    pub fn max_transfer(&self) -> usize {
        self.max_transfer
    }

    /// The most bytes in one that zeroes: whole pages, and none if the drive cannot.
    pub fn max_zeroes(&self) -> usize {
        self.max_zeroes
    }

    /// Some of the staging area, for the bytes of commands.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Option<Run> {
        self.staging.allocate(len)
    }

    #[inline]
    pub fn release(&mut self, run: Run) {
        self.staging.release(run);
    }

    /// The bytes of a run that no started command names.
    #[inline]
    pub fn bytes(&mut self, run: Run) -> &mut [u8] {
        self.staging.bytes(run)
    }

    /// How many more commands it takes.
    #[inline]
    pub fn room(&self) -> usize {
        self.drive.room()
    }

    /// Queues a command, for which there must be room.
    #[inline]
    pub fn submit(&mut self, command: Command) {
        self.drive.submit(command);
    }

    /// Starts the queued commands.
    #[inline]
    pub fn start(&mut self) {
        self.drive.start();
    }

    #[inline]
    pub fn has_completion(&self) -> bool {
        self.drive.has_completion()
    }

    /// A command's id, for which nothing vouches, and its outcome.
    #[inline]
    pub fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        self.drive.poll()
    }

    /// Starts the queued commands, and makes the next completion ring the doorbell. Check
    /// [`has_completion`](Self::has_completion) afterwards, before sleeping.
    pub fn arm(&mut self) {
        self.drive.start();
        self.drive.arm();
    }
}
