//! The queues of the virtio disks that a VSIC reaches: one for each namespace.

use super::drive::{Command, Drive, Operation};
use crate::host;
use crate::memory::{Mapping, Pinned, Region};
use alloc::vec::Vec;
use arrakis_abi::{Error, PAGE_SIZE};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::virtio::block::{DEPTH, RINGS_LEN, Request, Requests};
use arrakis_drivers::virtio::queue::Buffer;
use caladan_log::device::DeviceError;

#[derive(Debug)]
pub(super) struct Virtio {
    /// With their namespaces.
    disks: Vec<(u32, Requests<Region>)>,
    /// The commands for a namespace that has no queue.
    refused: Vec<u16>,
    staging_address: u64,
    max_transfer: usize,
    // In the order of teardown: the disks stop before their memory goes.
    doorbells: Mapping,
    rings: Pinned,
}

impl Virtio {
    /// `doorbells` has a page for each namespace, and `rings` has [`RINGS_LEN`] bytes.
    pub fn new(doorbells: Mapping, rings: Pinned, staging_address: u64, max_transfer: u32) -> Self {
        let (disks, refused) = (Vec::new(), Vec::with_capacity(DEPTH));
        Self {
            disks,
            refused,
            staging_address,
            max_transfer: max_transfer as usize,
            doorbells,
            rings,
        }
    }

    /// Starts a disk that has just been attached, and so is stopped. What it had in flight is forgotten.
    pub fn open(&mut self, namespace: u32) -> Result<(), Error> {
        let (vsic, rings) = (self.doorbells.handle(), self.rings.mapping.handle());
        self.open_with(namespace, || host::start_virtio(vsic, namespace, rings))
    }

    #[allow(unsafe_code)]
    pub fn open_with(
        &mut self,
        namespace: u32,
        start: impl FnOnce() -> Result<[u32; 2], Error>,
    ) -> Result<(), Error> {
        self.disks.retain(|&(other, _)| other != namespace);
        let page = |nth| (namespace as usize - 1) * RINGS_LEN + nth * PAGE_SIZE;
        // SAFETY: the windows go into the value that owns their mappings, and never leave it.
        let (rings, headers) = unsafe {
            let window = |nth| self.rings.mapping.window(page(nth), PAGE_SIZE);
            ([window(0), window(1)], self.rings.region(page(2), PAGE_SIZE))
        };
        for ring in rings {
            (0..PAGE_SIZE).step_by(size_of::<u64>()).for_each(|at| ring.write(at, 0u64));
        }
        // SAFETY: likewise.
        let doorbell = unsafe { self.doorbells.window(start()?[0] as usize, size_of::<u16>()) };
        let requests = Requests::new(rings, headers, doorbell, self.max_transfer);
        self.disks.push((namespace, requests.map_err(|_| Error::TimedOut)?));
        Ok(())
    }
}

// These stay out of line, and so out of the other drives' paths.
impl Drive for Virtio {
    #[inline(never)]
    fn room(&self) -> usize {
        self.disks.iter().map(|(_, disk)| disk.room()).fold(DEPTH - self.refused.len(), usize::min)
    }

    #[inline(never)]
    fn submit(&mut self, Command { id, operation, extent, staged, .. }: Command) {
        let (offset, len) = (extent.offset, extent.len);
        let bytes = Buffer { address: self.staging_address + staged as u64, len: len as usize };
        let request = match operation {
            Operation::Flush => Request::Flush,
            Operation::Write => Request::Write { offset, from: bytes },
            Operation::Read => Request::Read { offset, into: bytes },
            Operation::Zero => Request::Zero { offset, len },
        };
        match self.disks.iter_mut().find(|(namespace, _)| *namespace == extent.namespace) {
            Some((_, disk)) => disk.submit(id, request),
            None => self.refused.push(id),
        }
    }

    #[inline(never)]
    fn start(&mut self) {
        self.disks.iter_mut().for_each(|(_, disk)| disk.start());
    }

    #[inline(never)]
    fn has_completion(&self) -> bool {
        !self.refused.is_empty() || self.disks.iter().any(|(_, disk)| disk.has_completion())
    }

    /// A disk says only that a request failed, and not why.
    #[inline(never)]
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let done = self.disks.iter_mut().find_map(|(_, disk)| disk.poll());
        let done = done.map(|(id, result)| (id, result.map_err(|_| DeviceError::Io)));
        done.or_else(|| Some((self.refused.pop()?, Err(DeviceError::Io))))
    }

    fn arm(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{VirtioRings, pinned};
    use arrakis_abi::{Handle, control::Extent};
    use arrakis_drivers::virtio::block::ENTRIES;

    const RINGS: u64 = 0x1_0000_0000;
    const STAGING: u64 = 0x2_0000_0000;

    fn command(id: u16, operation: Operation, namespace: u32) -> Command {
        let extent = Extent { namespace, offset: 1 << 41, len: 8192 };
        Command { id, operation, vsa: Handle(0), sector_size: 4096, extent, staged: 4096 }
    }

    #[test]
    fn a_request_succeeds_only_if_its_own_disk_says_so() {
        let ((doorbells, _), (rings, memory)) =
            (pinned(2 * PAGE_SIZE, 0), pinned(2 * RINGS_LEN, RINGS));
        let mut drive = Virtio::new(doorbells.mapping, rings, STAGING, 8192);
        drive.open_with(2, || Ok([PAGE_SIZE as u32; 2])).unwrap();
        let mut disk = VirtioRings::new(memory, RINGS_LEN, ENTRIES);
        let at = |address: u64| (address - RINGS) as usize;
        for (operation, header, data, status) in [
            (Operation::Write, [1, 1 << 32], Some((STAGING + 4096, 8192, false)), Some(0u8)),
            (Operation::Read, [0, 1 << 32], Some((STAGING + 4096, 8192, true)), Some(1)),
            (Operation::Flush, [4, 0], None, Some(0)),
            (Operation::Flush, [4, 0], None, Some(2)),
            (Operation::Flush, [4, 0], None, None),
        ] {
            drive.submit(command(7, operation, 2));
            assert_eq!(disk.take(), None, "a write's bytes may not be staged yet");
            drive.start();
            let (token, chain) = disk.take().unwrap();
            let [(first, 16, false), ref middle @ .., (last, 1, true)] = chain[..] else {
                panic!()
            };
            assert_eq!((memory.read::<[u64; 2]>(at(first)), middle), (header, data.as_slice()));
            status.into_iter().for_each(|status| memory.write(at(last), status));
            disk.give_back(token, 1);
            let result = if status == Some(0) { Ok(()) } else { Err(DeviceError::Io) };
            assert_eq!(drive.poll(), Some((7, result)));
        }
        drive.submit(command(8, Operation::Flush, 1));
        assert_eq!(drive.poll(), Some((8, Err(DeviceError::Io))));

        (0..DEPTH as u16).for_each(|id| drive.submit(command(id, Operation::Read, 2)));
        drive.start();
        let (token, _) = disk.take().unwrap();
        disk.give_back(token + 1, 1);
        assert_eq!((drive.poll(), drive.has_completion(), drive.room()), (None, false, 0));
    }
}
