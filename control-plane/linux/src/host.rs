//! Linux as a [`Host`]: its memory and doorbells here, and its devices in their own modules.

use crate::application::Application;
use crate::memory::{Mapped, Memory, Piece};
use crate::network::{Switch, card::Nic};
use crate::storage::{self, Disks};
use arrakis_abi::linux::{RUNG, doorbell};
use arrakis_abi::{Error, Handle};
use arrakis_policy::plane::{App, Doorbells, Host, Line, Memories, Setback};
use arrakis_policy::vsa::Table;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::thread::futex;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// For an application with no real device. An address is never 0.
const DEVICE_ADDRESS: u64 = 1 << 40;

pub struct Linux {
    pub applications: Vec<Application>,
    pub switch: Switch,
    pub nics: Vec<Nic>,
    /// What the administrator has chosen for the only one of them.
    pub fixed_mac: Option<[u8; 6]>,
    pub disks: Disks,
    pub table: Table,
    /// Lines for the operator.
    pub warnings: Vec<String>,
}

/// Memory, with the most of it that its owner's grant could hold.
pub struct Owned {
    pub memory: Memory,
    most: u64,
}

impl From<Memory> for Owned {
    fn from(memory: Memory) -> Self {
        Self { memory, most: 0 }
    }
}

pub fn explain(error: std::io::Error) -> Error {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE) => Error::Exhausted,
        _ => Error::NoMemory,
    }
}

impl Owned {
    /// Puts pages behind all of it.
    fn commit(&self) -> Result<&Piece, Error> {
        let [piece] = &self.memory.0[..] else { return Err(Error::Invalid) };
        if piece.len > self.most {
            return Err(Error::NoMemory);
        }
        fallocate(&piece.file, FallocateFlags::empty(), 0, piece.len)
            .map_err(|_| Error::NoMemory)?;
        Ok(piece)
    }
}

impl Host for Linux {
    fn should_pause(&mut self) -> bool {
        false
    }
}

impl Memories for Linux {
    /// The quota of handles bounds the records.
    type Charge = ();
    type Memory = Owned;
    type Shared = Rc<Mapped>;

    fn charge(&mut self, _: App, _: usize) -> Result<(), Error> {
        Ok(())
    }

    fn create_memory(&mut self, app: App, len: u64) -> Result<Owned, Error> {
        let piece = Piece::new("arrakis", len).map_err(explain)?;
        let application = &mut self.applications[usize::from(app)];
        application.objects.retain(|file| file.strong_count() > 0);
        application.objects.push(Rc::downgrade(&piece.file));
        Ok(Owned { memory: piece.into(), most: application.grant.memory })
    }

    fn pin(&mut self, app: App, memory: &Owned) -> Result<u64, Setback> {
        let application = &mut self.applications[usize::from(app)];
        application.check_room(&memory.memory)?;
        let piece = memory.commit()?;
        let Some(domain) = &mut application.domain else { return Ok(DEVICE_ADDRESS) };
        // Pages that it has since discarded are pinned still.
        let needed = domain.size() + piece.len;
        if needed > application.grant.memory {
            return Err(Error::NoMemory.into());
        }
        let pinned = domain.pin(piece.clone());
        pinned.map_err(|error| self.cannot_pin(app, piece.len, error).into())
    }

    fn unpin(&mut self, app: App, address: u64) {
        let domain = &mut self.applications[usize::from(app)].domain;
        domain.iter_mut().for_each(|domain| domain.unpin(address));
    }

    fn share(&mut self, memory: &Owned) -> Result<Rc<Mapped>, Error> {
        Mapped::new(memory.commit()?.clone()).map(Rc::new).map_err(explain)
    }

    fn lend(&mut self, _: App, shared: &Rc<Mapped>) -> Result<Owned, Error> {
        Ok(Memory::from(shared.piece.clone()).into())
    }

    fn word(shared: &Rc<Mapped>, offset: usize) -> &AtomicU64 {
        shared.u64(offset)
    }

    /// Linux cannot end another process's mapping. No memory is ever given to a second holder, so one
    /// that stays shows nothing of anyone else's.
    fn revoke(&mut self, _: App, _: Owned) {}
}

impl Linux {
    /// Tells the operator, once for each application.
    fn cannot_pin(&mut self, app: App, len: u64, error: std::io::Error) -> Error {
        let domains = self.applications.iter().filter_map(|one| one.domain.as_ref());
        let needed = len + domains.map(|domain| domain.size()).sum::<u64>();
        let application = &mut self.applications[usize::from(app)];
        if !std::mem::replace(&mut application.has_failed_to_pin, true) {
            let cause = crate::pci::check_locked_memory(needed).err().unwrap_or(error.into());
            self.warnings.push(format!("{} cannot pin memory: {cause}", application.grant.name));
        }
        Error::NoMemory
    }

    /// Whether an application holds the ring or the function that interrupts on a line.
    pub fn is_lent(&self, app: App, line: Line) -> bool {
        let rings = self.applications[usize::from(app)].run.iter().flat_map(|run| &run.rings);
        (0..).zip(rings).any(|(index, ring)| ring.is_lent && line == storage::line(index))
            || self.nics.iter().any(|nic| nic.is_lent && nic.lines.contains(&line))
            || self.disks.drive().is_some_and(|drive| drive.is_lent && line == storage::DRIVE_LINE)
    }

    /// A doorbell's word, and its quiet value.
    fn doorbell(&self, app: App, handle: Handle) -> Option<(&AtomicU32, u32)> {
        let (offset, quiet) = doorbell(handle)?;
        Some((self.applications[usize::from(app)].run.as_ref()?.board.u32(offset), quiet))
    }

    /// Puts a doorbell on its application's board, unless it is there.
    pub fn list(&self, app: App, handle: Handle) -> Result<(), Error> {
        let (word, quiet) = self.doorbell(app, handle).ok_or(Error::Exhausted)?;
        let _ = word.compare_exchange(0, quiet, SeqCst, SeqCst);
        Ok(())
    }
}

fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

impl Doorbells for Linux {
    /// All that there is to know of one is on the board.
    type Doorbell = ();

    fn create_doorbell(&mut self, _: App) -> Result<(), Error> {
        Ok(())
    }

    fn ring(&mut self, app: App, handle: Handle, (): &mut ()) {
        if let Some((word, quiet)) = self.doorbell(app, handle)
            && word.swap(quiet | RUNG, SeqCst) == quiet
        {
            wake(word);
        }
    }

    fn close_doorbell(&mut self, app: App, handle: Handle, (): ()) {
        if let Some((word, _)) = self.doorbell(app, handle) {
            word.store(0, SeqCst);
            wake(word);
        }
    }
}
