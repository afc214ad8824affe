//! The queues that an application drives, with the test in the device's place.

mod nvme;
mod receive;
mod transmit;

use arrakis_drivers::hal::{Clock, Dma, Mmio};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const DEVICE_ADDRESS: u64 = 0x1_2345_6000;

/// Registers or a ring. Clones share the bytes, and the record of accesses.
#[derive(Clone)]
struct Memory {
    bytes: Rc<RefCell<Vec<u8>>>,
    accesses: Rc<RefCell<Vec<Access>>>,
}

#[derive(Debug, PartialEq)]
enum Access {
    Read(usize),
    Write(usize),
}

impl Memory {
    fn new(len: usize) -> Self {
        Self { bytes: Rc::new(RefCell::new(vec![0; len])), accesses: Rc::default() }
    }

    /// The accesses since the last call.
    fn accesses(&self) -> Vec<Access> {
        self.accesses.take()
    }
}

impl Mmio for Memory {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.accesses.borrow_mut().push(Access::Read(offset));
        T::read_from_prefix(&self.bytes.borrow()[offset..]).ok().unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.accesses.borrow_mut().push(Access::Write(offset));
        value.write_to_prefix(&mut self.bytes.borrow_mut()[offset..]).ok().unwrap();
    }
}

impl Dma for Memory {
    fn device_address(&self) -> u64 {
        DEVICE_ADDRESS
    }
}

/// Gains a millisecond at each look.
#[derive(Default)]
struct Ticking(Cell<Duration>);

impl Clock for Ticking {
    fn now(&self) -> Duration {
        self.0.replace(self.0.get() + Duration::from_millis(1))
    }
}
