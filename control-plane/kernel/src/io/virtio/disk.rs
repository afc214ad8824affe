//! One virtio-blk disk. Its one queue is the kernel's whenever it is nobody else's.

use super::function::Function;
use crate::clock::Tsc;
use crate::io::iommu::{Iommu, KernelPage, Reach};
use crate::memory::map_registers;
use arrakis_drivers::hal::{Dma, Mmio};
use arrakis_drivers::platform::{Error, PAGE};
use arrakis_drivers::virtio::block::{
    ENTRIES, Geometry, Request, Requests, SERIAL_LEN, UNSUPPORTED,
};
use arrakis_drivers::virtio::queue::{Buffer, Rings};
use arrakis_policy::vsa::{self, BLOCK, Namespace, TABLE_NAMESPACE};

const _: () = assert!(Rings::len(ENTRIES) == 2 * PAGE && BLOCK == PAGE);
const WORD: usize = size_of::<u64>();

pub struct Disk {
    pub function: Function,
    pub geometry: Geometry,
    pub namespace: u32,
    queue: Queue,
    /// The two parts of the kernel's rings, its headers, and its buffer.
    pages: [KernelPage; 4],
}

enum Queue {
    Stopped,
    Kernels(Requests<KernelPage>),
    Holders,
}

impl Disk {
    pub fn new(function: Function, iommu: &mut Iommu) -> Result<Self, Error> {
        let geometry = Geometry::of(&function.device, &Tsc)?;
        let mut page = || iommu.kernel_page();
        let pages = [page()?, page()?, page()?, page()?];
        iommu.attach(function.address, Reach::Kernel);
        Ok(Self { function, geometry, namespace: TABLE_NAMESPACE, queue: Queue::Stopped, pages })
    }

    /// The namespace that its serial number names, as `arrakis-7` does.
    pub fn read_number(&mut self) -> Result<Option<u32>, Error> {
        let buffer = self.pages[3];
        match self.run(Request::Serial { into: buffer.device_address() }) {
            Err(Error::Refused { status: UNSUPPORTED, .. }) => return Ok(None),
            outcome => outcome?,
        }
        self.rest();
        let serial: [u8; SERIAL_LEN] = buffer.read(0);
        let serial = str::from_utf8(&serial).unwrap_or_default().trim_end_matches('\0');
        Ok(serial.strip_prefix("arrakis-").and_then(|number| number.parse().ok()))
    }

    /// Gives up the kernel's own queue, if it has one.
    pub fn rest(&mut self) {
        if let Queue::Kernels(_) = self.queue {
            self.function.reset();
            self.queue = Queue::Stopped;
        }
    }

    /// Returns once no request is running, whoever made it.
    pub fn stop(&mut self, iommu: &mut Iommu) {
        if let Queue::Holders = self.queue {
            self.function.stop(iommu, Reach::Kernel);
            self.queue = Queue::Stopped;
        }
    }

    pub fn start(&mut self, iommu: &mut Iommu, app: u16, rings: Rings) -> Result<(), Error> {
        self.rest();
        self.queue = Queue::Holders;
        iommu.attach(self.function.address, Reach::Application(app));
        self.function.device.start(&Tsc, &[rings])
    }

    pub fn run(&mut self, request: Request) -> Result<(), Error> {
        if let Queue::Stopped = self.queue {
            let ([driver, device, headers, _], function) = (self.pages, &mut self.function.device);
            for page in [driver, device] {
                (0..PAGE).step_by(WORD).for_each(|at| page.write(at, 0u64));
            }
            let doorbell = function.doorbell_pages().start + u64::from(function.doorbells()[0]);
            let doorbell = map_registers(doorbell, size_of::<u16>());
            let requests = Requests::new([driver.window, device.window], headers, doorbell, BLOCK)?;
            let rings = Rings { driver: driver.device_address(), device: device.device_address() };
            function.start(&Tsc, &[rings])?;
            self.queue = Queue::Kernels(requests);
        }
        let Queue::Kernels(requests) = &mut self.queue else {
            return Err(Error::Lacks("a queue for the kernel beside its holder's"));
        };
        requests.run(&Tsc, request).inspect_err(|_| self.rest())
    }

    fn buffer(&self) -> Buffer {
        Buffer { address: self.pages[3].device_address(), len: BLOCK }
    }
}

impl vsa::Disk for Disk {
    type Error = Error;

    fn namespace(&self) -> Namespace {
        let Geometry { size, sector_size, .. } = self.geometry;
        Namespace { id: self.namespace, size, sector_size }
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        for (offset, block) in (offset..).step_by(BLOCK).zip(buffer.chunks_mut(BLOCK)) {
            self.run(Request::Read { offset, into: self.buffer() })?;
            for (index, word) in block.as_chunks_mut().0.iter_mut().enumerate() {
                *word = self.pages[3].read::<u64>(index * WORD).to_ne_bytes();
            }
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        for (offset, block) in (offset..).step_by(BLOCK).zip(bytes.chunks(BLOCK)) {
            for (index, &word) in block.as_chunks().0.iter().enumerate() {
                self.pages[3].write(index * WORD, u64::from_ne_bytes(word));
            }
            self.run(Request::Write { offset, from: self.buffer() })?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.run(Request::Flush)
    }
}
