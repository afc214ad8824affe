//! Real PCI functions, through VFIO.
//!
//! A function is one application's for as long as the machine runs, since Linux cannot take a descriptor or
//! a mapping back. The application can only map what it is given: its [filter](crate::sandbox) allows no
//! `ioctl`, `read` or `write`, which are the ways to configuration space and to the IOMMU. When the last
//! process that holds a function has gone, however it went, Linux resets the function and only then
//! frees what it could reach.

mod domain;

pub use domain::Domain;

use crate::memory::Piece;
use crate::pci::{Address, System};
use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::epoll::{self, EventData, EventFlags};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};
use vfio_bindings::bindings::vfio::{VFIO_PCI_BAR0_REGION_INDEX as BAR_0, *};
use vfio_ioctls::{VfioDevice, VfioError};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

const COMMAND: u64 = 4;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
/// How long the processes of a machine that was killed may take to let go of a function.
const RELEASE_TIME: Duration = Duration::from_secs(3);

pub struct Device {
    pub address: Address,
    device: VfioDevice,
    /// Another descriptor for it, which its holder is given.
    file: Rc<File>,
    /// By MSI-X vector.
    interrupts: Vec<EventFd>,
}

#[allow(unsafe_code)]
fn borrow(owner: &impl AsRawFd) -> BorrowedFd<'_> {
    // SAFETY: the crates' types that this is used for keep their descriptors open while they live.
    unsafe { BorrowedFd::borrow_raw(owner.as_raw_fd()) }
}

impl Device {
    /// Resets a function and puts it in `domain`. It can do no DMA until it is [woken](Self::wake).
    pub fn open(address: &Address, domain: &Domain, vectors: u16) -> Result<Self> {
        let (path, deadline) =
            (System::this().function(address)?.path(""), Instant::now() + RELEASE_TIME);
        let device = loop {
            match VfioDevice::new(&path, domain.container(), true) {
                Err(error) if is_busy(&error) && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                opened => break opened.map_err(explain)?,
            }
        };
        let file = File::from(borrow(&device).try_clone_to_owned()?).into();
        let interrupts = (0..vectors).map(|_| EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK));
        let interrupts = interrupts.collect::<Result<_, _>>()?;
        let this = Self { address: address.clone(), device, file, interrupts };
        this.command(MEMORY_SPACE);
        Ok(this)
    }

    /// A part of BAR 0.
    pub fn registers(&self, offset: u64, len: u64) -> Result<Piece> {
        ensure!(
            self.device.get_region_flags(BAR_0) & VFIO_REGION_INFO_FLAG_MMAP != 0
                && self.device.get_region_size(BAR_0) >= offset + len,
            "Linux cannot map its registers; boot with pci=realloc"
        );
        let offset = self.device.get_region_offset(BAR_0) + offset;
        Ok(Piece { file: self.file.clone(), offset, len })
    }

    /// Has each vector's interrupts reported by an epoll.
    pub fn watch(&self, events: &OwnedFd, token: impl Fn(u32) -> EventData) -> Result<()> {
        for (vector, interrupt) in (0..).zip(&self.interrupts) {
            epoll::add(events, borrow(interrupt), token(vector), EventFlags::IN | EventFlags::ET)?;
        }
        Ok(())
    }

    pub fn wake(&self) -> Result<()> {
        (self.device.enable_msix(self.interrupts.iter().collect()))
            .ok()
            .context("Linux gives it no MSI-X interrupts; `sudo dmesg` says why")?;
        self.command(MEMORY_SPACE | BUS_MASTER);
        Ok(())
    }

    /// Ends its DMA and its interrupts.
    pub fn silence(&self) {
        self.command(MEMORY_SPACE);
        let _ = self.device.disable_msix();
    }

    /// Silences it first. Linux takes a tenth of a second.
    pub fn reset(&self) {
        self.silence();
        self.device.reset();
    }

    fn command(&self, bits: u16) {
        let mut old = [0; 2];
        self.device.region_read(VFIO_PCI_CONFIG_REGION_INDEX, &mut old, COMMAND);
        let new = u16::from_le_bytes(old) & !BUS_MASTER | bits;
        self.device.region_write(VFIO_PCI_CONFIG_REGION_INDEX, &new.to_le_bytes(), COMMAND);
    }
}

fn is_busy(error: &VfioError) -> bool {
    matches!(error, VfioError::OpenGroup(cause, _) if cause.raw_os_error() == Some(libc::EBUSY))
}

fn explain(error: VfioError) -> anyhow::Error {
    match error {
        _ if is_busy(&error) => {
            anyhow!("another program has it; stop that, or give another function")
        }
        VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => anyhow!(
            "the IOMMU does not remap interrupts; turn that on in the firmware's settings, and boot \
             Linux without intremap=off"
        ),
        VfioError::VfioExtension => {
            anyhow!("VFIO has no IOMMU driver; run `sudo modprobe vfio_iommu_type1`")
        }
        error => anyhow!("VFIO {error}; `sudo dmesg` and `arrakis doctor` say more"),
    }
}
