//! Virtual storage areas, and the cards that reach them.

use super::contents::check_fits;
use crate::doorbell::{Source, Wake, create_doorbell};
use crate::error::{Error, refused};
use crate::rate::Limit;
use crate::report::Published;
use crate::system::Monotonic;
use crate::{Enforcer, Refusal};
use arrakis_abi::Handle;
use arrakis_abi::grant::Rate;
use arrakis_queue::disk::{self, Disk};
use arrakis_queue::memory::PlainMapper;
use caladan_log::device::{Busy, Completion, Device};
use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

/// A virtual function of the storage controller, with one queue pair.
pub struct Vsic(disk::Vsic);

/// A named, persistent range of bytes. It has one holder at a time.
#[derive(Debug)]
pub struct Vsa(disk::Vsa);

/// Takes a VSIC, which reaches no storage until [`assign_vsa`].
pub fn create_vsic() -> Result<Vsic, Error> {
    disk::Vsic::create(&mut PlainMapper).map(Vsic).map_err(refused("create_vsic"))
}

/// Takes a VSA that the grant names. A new one has size 0.
pub fn acquire_vsa(name: &str) -> Result<Vsa, Error> {
    disk::Vsa::acquire(name).map(Vsa).map_err(refused("acquire_vsa"))
}

/// Durably sets a VSA's size, rounded up to whole sectors and at most the grant's.
///
/// New space reads as zeros. Shrinking loses nothing: it gives [`Error::Occupied`] if it would cut into a
/// Caladan log or a file system, or into any other contents that are not zeros. To look, it takes a VSIC
/// for the length of the call.
pub fn resize_vsa(vsa: &mut Vsa, size: u64) -> Result<(), Error> {
    if size < vsa.size() {
        let disk = Disk::assign(create_vsic()?.0, &mut vsa.0, Monotonic);
        check_fits(&mut disk.map_err(refused("assign_vsa"))?, size)?;
    }
    vsa.0.resize(size).map_err(refused("resize_vsa"))
}

/// Lets a VSIC reach a VSA. Dropping the result gives both back.
pub fn assign_vsa(vsic: Vsic, vsa: Vsa) -> Result<Volume, Error> {
    let disk = Disk::assign(vsic.0, vsa.0, Monotonic).map_err(refused("assign_vsa"))?;
    Ok(Volume(RefCell::new(disk), Published::default()))
}

impl Vsa {
    /// In bytes.
    pub fn size(&self) -> u64 {
        self.0.size()
    }
}

/// A VSA with the VSIC that reaches it: a block device for a Caladan log or queue, or for [`Storage`].
///
/// ```no_run
/// use dataplane_lib::{acquire_vsa, assign_vsa, caladan::Log, create_vsic, resize_vsa};
///
/// let mut vsa = acquire_vsa("orders")?;
/// if vsa.size() == 0 {
///     resize_vsa(&mut vsa, 16 << 20)?;
/// }
/// let mut log = Log::open(assign_vsa(create_vsic()?, vsa)?)?;
/// let ticket = log.append(b"one stillsuit")?;
/// log.wait(ticket)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// [`Storage`]: crate::Storage
pub struct Volume(RefCell<Disk<Monotonic>>, Published);

impl Volume {
    /// Who keeps requests within the VSA's size.
    pub fn enforcer(&self) -> Enforcer {
        self.0.borrow().enforcer()
    }

    /// [`resize_vsa`] for the assigned VSA. It is refused while requests are in flight.
    pub fn resize(&mut self, size: u64) -> Result<(), Error> {
        if size < self.size() && self.0.get_mut().in_flight() == 0 {
            check_fits(self, size)?;
        }
        self.0.get_mut().resize(size).map_err(refused("resize_vsa"))
    }
}

impl Device for Volume {
    fn sector_size(&self) -> usize {
        self.0.borrow().sector_size()
    }

    fn size(&self) -> u64 {
        self.0.borrow().size()
    }

    fn max_transfer(&self) -> usize {
        self.0.borrow().max_transfer()
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        self.0.get_mut().write(tag, offset, parts)
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        self.0.get_mut().read(tag, offset, len)
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        self.0.get_mut().flush(tag)
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        let disk = self.0.get_mut();
        let counted = disk.counters();
        self.1.update(|report| {
            (report.device_reads, report.device_writes) = (counted.reads, counted.writes);
            report.device_flushes = counted.flushes;
            report.device_bytes_written = counted.bytes_written;
        });
        disk.poll()
    }

    fn wait(&mut self) {
        if self.0.get_mut().in_flight() > 0 {
            create_doorbell(self).wait(None);
        }
    }
}

impl Limit for Volume {
    fn limit(&self, rate: Rate) -> Result<Enforcer, Refusal> {
        self.0.borrow_mut().set_rate(rate)
    }
}

impl Source for Volume {}

impl Wake for Volume {
    fn has_work(&self) -> bool {
        let mut disk = self.0.borrow_mut();
        disk.start();
        disk.has_completion()
    }

    fn arm(&self) -> (Handle, Option<Duration>) {
        let mut disk = self.0.borrow_mut();
        (disk.doorbell(), disk.arm())
    }
}

impl fmt::Debug for Vsic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Vsic").finish_non_exhaustive()
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Volume").field("size", &self.size()).finish_non_exhaustive()
    }
}
