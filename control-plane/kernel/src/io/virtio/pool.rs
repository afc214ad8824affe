//! Which virtio disks are the storage pool: those that are numbered as its namespaces, or else one plain disk.

use super::disk::Disk;
use super::function::Function;
use crate::clock;
use crate::io::iommu::{Iommu, Reach};
use crate::io::storage::{self, ZEROING_TIME};
use crate::{fail, warn};
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::{boot::Claim, control::Extent};
use arrakis_drivers::virtio::block::{Request, check_durable};
use arrakis_drivers::{pci::Address, platform::Error};
use arrakis_policy::vsa::{
    self, Disk as _, Holds, Namespace, Plain, TABLE_NAMESPACE, Table, looks_blank,
};
use core::{fmt::Display, slice};

/// Each VSIC has room for the rings of every namespace up to the last.
const MAX_NAMESPACE: u32 = 16;

pub enum Pool {
    Numbered(Numbered),
    Plain(Box<Plain<Disk>>),
}

pub struct Numbered {
    /// In the order of their namespaces, of which the table's is the first.
    disks: Vec<Disk>,
    namespaces: Vec<Namespace>,
}

fn refuse(disk: Address, why: impl Display) -> ! {
    fail!("the virtio disk at {disk} cannot be used: {why}")
}

fn pass_over(disk: Address, why: impl Display) {
    warn!("the virtio disk at {disk} is not used: {why}");
}

impl Pool {
    /// Takes at least one function. Only the disks that are chosen are written to.
    pub fn choose(functions: Vec<Function>, iommu: &mut Iommu, claim: Claim) -> (Self, Table) {
        // A disk that cannot be read may be the one that has the VSAs.
        let open = |function: Function| {
            let address = function.address;
            let opened = Disk::new(function, iommu).and_then(|mut it| Ok((it.read_number()?, it)));
            opened.unwrap_or_else(|error| refuse(address, error))
        };
        let disks: Vec<_> = functions.into_iter().map(open).collect();
        let all: Vec<_> = disks.iter().map(|(_, disk)| disk.function.address).collect();
        let numbers: Vec<_> = disks.iter().filter_map(|&(number, _)| number).collect();
        let mut pool = match numbers[..] {
            [] | [TABLE_NAMESPACE] => {
                Self::Plain(best(disks.into_iter().map(|(_, disk)| disk), claim).into())
            }
            _ => Self::Numbered(Numbered::new(disks)),
        };
        for Disk { function, .. } in pool.disks() {
            check_durable(&function.device).unwrap_or_else(|error| refuse(function.address, error));
        }
        let first = pool.disks()[0].function.address;
        let table =
            Table::claim(pool.as_pool(), claim).unwrap_or_else(|error| refuse(first, error));
        pool.disks_mut().iter_mut().for_each(Disk::rest);
        for address in all {
            match pool.disks().iter().find(|disk| disk.function.address == address) {
                Some(disk) => disk.function.route(iommu),
                None => iommu.attach(address, Reach::Nothing),
            }
        }
        (pool, table)
    }

    pub fn as_pool(&mut self) -> &mut storage::Pool {
        match self {
            Self::Numbered(pool) => pool,
            Self::Plain(pool) => &mut **pool,
        }
    }

    pub fn disks(&self) -> &[Disk] {
        match self {
            Self::Numbered(pool) => &pool.disks,
            Self::Plain(pool) => slice::from_ref(&pool.disk),
        }
    }

    pub fn disks_mut(&mut self) -> &mut [Disk] {
        match self {
            Self::Numbered(pool) => &mut pool.disks,
            Self::Plain(pool) => slice::from_mut(&mut pool.disk),
        }
    }
}

/// Chooses as among any plain drives. One that cannot be written is passed over, unless it is ours.
fn best(disks: impl ExactSizeIterator<Item = Disk>, claim: Claim) -> Plain<Disk> {
    let (is_alone, mut drives, mut holds) = (disks.len() == 1, Vec::new(), Vec::new());
    for disk in disks {
        let address = disk.function.address;
        let surveyed = Plain::new(disk).and_then(|mut plain| {
            Ok((if is_alone { Holds::Nothing } else { vsa::survey(&mut plain)? }, plain))
        });
        match surveyed {
            Ok((found, mut plain)) => {
                plain.disk.rest();
                match check_durable(&plain.disk.function.device) {
                    Err(error) if !is_alone && found >= Holds::Nothing => pass_over(address, error),
                    _ => {
                        holds.push(found);
                        drives.push(plain);
                    }
                }
            }
            // One that does not answer, or whose partitions are damaged, may be the one that has the VSAs.
            Err(error)
                if is_alone || matches!(error, vsa::Error::Pool(_) | vsa::Error::Partition) =>
            {
                refuse(address, error)
            }
            Err(error) => pass_over(address, error),
        }
    }
    if drives.is_empty() {
        fail!("no virtio disk can hold the VSAs");
    }
    drives.remove(vsa::choose::<Error>(&holds, claim).unwrap_or_else(|error| fail!("{error}")))
}

impl Numbered {
    fn new(disks: Vec<(Option<u32>, Disk)>) -> Self {
        let number = |(number, mut disk): (Option<u32>, Disk)| {
            disk.namespace = number?;
            Some(disk)
        };
        let mut disks: Vec<_> = disks.into_iter().filter_map(number).collect();
        disks.sort_unstable_by_key(|disk| disk.namespace);
        let mut last = 0;
        for Disk { function, geometry, namespace, .. } in &disks {
            if !(last + 1..=MAX_NAMESPACE).contains(namespace) {
                let why = format_args!("its number is another's, or not from 1 to {MAX_NAMESPACE}");
                refuse(function.address, why);
            }
            if geometry.max_zeroes == 0 {
                refuse(function.address, Error::Lacks("Write Zeroes, which a numbered disk needs"));
            }
            last = *namespace;
        }
        Self { namespaces: disks.iter().map(Disk::namespace).collect(), disks }
    }
}

impl vsa::Pool for Numbered {
    type Error = Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.disks[0].read(offset, buffer)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.disks[0].write(offset, bytes)
    }

    fn flush_table(&mut self) -> Result<(), Error> {
        self.disks[0].flush()
    }

    fn zero_some(&mut self, extent: Extent) -> Result<u64, Error> {
        let deadline = clock::now() + ZEROING_TIME;
        let disk = self.disks.iter_mut().find(|disk| disk.namespace == extent.namespace);
        let (disk, mut done) = (disk.expect("it is in the pool"), 0);
        while done < extent.len {
            let len = (extent.len - done).min(disk.geometry.max_zeroes.into());
            disk.run(Request::Zero { offset: extent.offset + done, len })?;
            done += len;
            if done < extent.len && clock::now() >= deadline {
                return Ok(done);
            }
        }
        disk.flush().map(|()| done)
    }

    fn looks_unused(&mut self) -> Result<bool, Error> {
        self.disks.iter_mut().try_fold(true, |so_far, disk| {
            Ok(so_far && looks_blank(disk.geometry.size, |at, block| disk.read(at, block))?)
        })
    }
}
