//! What our driver needs to run the model's physical function from outside a guest.

use arrakis_82599::{Function, Server};
use arrakis_drivers::hal::{Clock, Mmio};
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A physical function's registers, from outside the guest.
pub struct Outside(pub Server);

impl Mmio for Outside {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let mut bytes = [0; 4];
        self.0.with(|card| card.read(Function::Physical, offset, &mut bytes));
        T::read_from_bytes(&bytes).ok().unwrap()
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.0.with(|card| card.write(Function::Physical, offset, value.as_bytes()));
    }
}

pub struct Since(pub Instant);

impl Clock for Since {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}
