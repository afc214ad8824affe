//! One virtio-blk disk. Its one queue is the kernel's whenever it is nobody else's.

use super::function::Function;
use crate::clock::Tsc;
use crate::io::iommu::{Iommu, Reach};
use crate::io::machine::Machine;
use alloc::boxed::Box;
use arrakis_drivers::platform::{Error, PAGE};
use arrakis_drivers::virtio::block::{Geometry, Request};
use arrakis_drivers::virtio::blocking::{BlockingQueue, Pages};
use arrakis_drivers::virtio::queue::Rings;
use arrakis_policy::vsa::{self, BLOCK, Namespace, TABLE_NAMESPACE};

const _: () = assert!(BLOCK == PAGE);

pub struct Disk {
    pub function: Function,
    pub geometry: Geometry,
    pub namespace: u32,
    queue: Queue,
    pages: Pages,
}

enum Queue {
    Stopped,
    Kernels(Box<BlockingQueue<Machine>>),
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
        let serial = self.with_queue(BlockingQueue::serial_number)?;
        self.rest();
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
        self.with_queue(|queue| queue.run(request))
    }

    fn with_queue<T>(
        &mut self,
        work: impl FnOnce(&mut BlockingQueue<Machine>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Queue::Stopped = self.queue {
            let queue =
                BlockingQueue::start(Machine::KERNEL, &mut self.function.device, self.pages);
            self.queue = Queue::Kernels(queue?.into());
        }
        let Queue::Kernels(queue) = &mut self.queue else {
            return Err(Error::Lacks("a queue for the kernel beside its holder's"));
        };
        work(queue).inspect_err(|_| self.rest())
    }
}

impl vsa::Disk for Disk {
    type Error = Error;

    fn namespace(&self) -> Namespace {
        let Geometry { size, sector_size, .. } = self.geometry;
        Namespace { id: self.namespace, size, sector_size }
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.with_queue(|queue| queue.read(offset, buffer))
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.with_queue(|queue| queue.write(offset, bytes))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.run(Request::Flush)
    }
}
