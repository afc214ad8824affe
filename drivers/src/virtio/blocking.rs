//! The little block I/O that the control plane needs for itself, one request at a time.

use super::Device;
use super::block::{ENTRIES, Request, Requests, SERIAL_LEN, UNSUPPORTED};
use super::queue::{Buffer, Rings};
use crate::hal::{Clock, DmaWindow, Mmio, Window, copy_in, copy_out};
use crate::platform::{Error, PAGE, Platform};

const _: () = assert!(Rings::len(ENTRIES) == 2 * PAGE);

/// The two parts of the rings, the headers, and the buffer.
pub type Pages = [DmaWindow; 4];

/// After a failure, the disk must be reset before the pages are used again.
#[derive(Debug)]
pub struct BlockingQueue<C> {
    requests: Requests<DmaWindow>,
    buffer: DmaWindow,
    clock: C,
}

impl<P: Platform<Registers = Window>> BlockingQueue<P> {
    /// Starts a disk that is stopped, and can reach the pages.
    pub fn start(platform: P, disk: &mut Device<Window>, pages: Pages) -> Result<Self, Error> {
        let [driver, device, headers, buffer] = pages;
        [driver, device].iter().for_each(|part| copy_in(part, &[0; PAGE]));
        let doorbell = disk.doorbell_pages().start + u64::from(disk.doorbells()[0]);
        let doorbell = platform.registers(doorbell..doorbell + size_of::<u16>() as u64);
        let requests = Requests::new([driver.window, device.window], headers, doorbell, PAGE)?;
        disk.start(&platform, &[Rings { driver: driver.address, device: device.address }])?;
        Ok(Self { requests, buffer, clock: platform })
    }
}

impl<C: Clock> BlockingQueue<C> {
    pub fn run(&mut self, request: Request) -> Result<(), Error> {
        self.requests.run(&self.clock, request)
    }

    /// Padded with zeros, and all zeros if the disk has none.
    pub fn serial_number(&mut self) -> Result<[u8; SERIAL_LEN], Error> {
        match self.run(Request::Serial { into: self.buffer.address }) {
            Err(Error::Refused { status: UNSUPPORTED, .. }) => Ok([0; SERIAL_LEN]),
            outcome => outcome.map(|()| self.buffer.read(0)),
        }
    }

    /// Reads whole pages at an offset of whole sectors.
    pub fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        for (offset, page) in (offset..).step_by(PAGE).zip(bytes.chunks_mut(PAGE)) {
            self.run(Request::Read { offset, into: self.page() })?;
            copy_out(&self.buffer, page);
        }
        Ok(())
    }

    /// Writes whole pages at an offset of whole sectors.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        for (offset, page) in (offset..).step_by(PAGE).zip(bytes.chunks(PAGE)) {
            copy_in(&self.buffer, page);
            self.run(Request::Write { offset, from: self.page() })?;
        }
        Ok(())
    }

    fn page(&self) -> Buffer {
        Buffer { address: self.buffer.address, len: PAGE }
    }
}
