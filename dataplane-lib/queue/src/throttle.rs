//! The library's own hold on a direct VIC's rate, which binds only a program that cooperates.

use crate::host;
use crate::memory::Mapper;
use crate::ring::Shared;
use arrakis_abi::grant::Rate;
use arrakis_abi::meter::{self, Meter, Words};
use arrakis_abi::{Error, PAGE_SIZE};

#[derive(Debug)]
pub(crate) struct Throttle {
    own: Words,
    /// The grant's meter, which the application's other VICs and the operator also use.
    granted: Shared,
}

impl Throttle {
    /// `meter` is [`meter::NETWORK`] or [`meter::STORAGE`].
    pub fn open(meter: usize, mapper: &mut impl Mapper) -> Result<Self, Error> {
        let page = Shared::map(host::open_meters()?, PAGE_SIZE, mapper)?;
        Ok(Self::new(page.part(meter, size_of::<Words>())))
    }

    pub fn new(granted: Shared) -> Self {
        Self { own: Words::default(), granted }
    }

    pub fn set(&self, rate: Rate) {
        Meter::new(&self.own).set(rate);
    }

    /// Without a limit, nobody need read the time or ask anything else.
    #[inline]
    pub fn is_limited(&self) -> bool {
        let [own, granted] = self.meters();
        own.is_limited() | granted.is_limited()
    }

    /// When to try again, if nothing may pass now.
    pub fn held_until(&self, now: u64) -> Option<u64> {
        let [own, granted] = self.meters().map(Meter::free_at);
        Some(own.max(granted)).filter(|&time| time > now).map(|time| meter::wake_at(now, time))
    }

    #[inline(never)]
    pub fn charge(&self, now: u64, bytes: usize) {
        self.meters().iter().for_each(|meter| meter.charge(now, bytes as u32));
    }

    #[inline]
    fn meters(&self) -> [Meter<'_>; 2] {
        [Meter::new(&self.own), Meter::new(self.granted.words())]
    }
}
