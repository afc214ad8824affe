//! PCI Express: configuration space, the bus tree, MSI-X and SR-IOV.

mod bus;
mod isolation;
mod msix;
mod space;
mod sriov;

pub use bus::{Bus, Ecam, Endpoint, Place};
pub use msix::{Message, MsiX};
pub use sriov::VirtualFunction;

use crate::hal::Mmio;
use crate::platform::{Error, PAGE, Platform};
use core::{fmt, iter, ops::Range};

const VENDOR: usize = 0x00;
const DEVICE: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const CLASS: usize = 0x08;
const BARS: usize = 0x10;
const CAPABILITIES: usize = 0x34;
const EXTENDED_CAPABILITIES: usize = 0x100;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const NO_INTX: u16 = 1 << 10;
const HAS_CAPABILITIES: u16 = 1 << 4;

/// The PCI Express capability.
const EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: usize = 0x08;

/// Bus, device and function, packed as the requester id that the function's DMA carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u16);

impl Address {
    pub fn new(bus: u8, device: u8, function: u8) -> Self {
        Self(u16::from_be_bytes([bus, device << 3 | function]))
    }

    pub fn bus(self) -> u8 {
        (self.0 >> 8) as u8
    }

    pub fn device(self) -> u8 {
        self.0 as u8 >> 3
    }

    pub fn function(self) -> u8 {
        self.0 as u8 & 7
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}:{:02x}.{}", self.bus(), self.device(), self.function())
    }
}

/// Where a function's memory BARs are. One that is absent has an empty range.
pub type Regions = [Range<u64>; 6];

/// One function's configuration space.
#[derive(Clone, Debug)]
pub struct Function<R> {
    address: Address,
    /// The physical address of bus 0's configuration space.
    ecam: u64,
    pub(crate) config: R,
}

/// A memory BAR, of a function or of its SR-IOV capability.
#[derive(Clone, Copy, Debug)]
struct Bar {
    index: usize,
    register: usize,
    wide: bool,
    address: u64,
    size: u64,
}

impl<R: Mmio> Function<R> {
    fn at(platform: &impl Platform<Registers = R>, ecam: u64, address: Address) -> Self {
        let start = ecam + u64::from(address.0) * PAGE as u64;
        Self { address, ecam, config: platform.registers(start..start + PAGE as u64) }
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// The vendor and device ids.
    pub fn id(&self) -> (u16, u16) {
        (self.config.read(VENDOR), self.config.read(DEVICE))
    }

    /// The class, subclass and programming interface.
    pub fn class(&self) -> u32 {
        self.config.read::<u32>(CLASS) >> 8
    }

    /// Lets the function answer at its BARs and do DMA.
    fn enable(&self) {
        self.config.write(COMMAND, MEMORY_SPACE | BUS_MASTER | NO_INTX);
    }

    /// Likewise for a bridge, which may serve firmware's devices too.
    fn forward(&self) {
        self.set_bits(COMMAND, MEMORY_SPACE | BUS_MASTER);
    }

    /// A virtual function's ids are all ones even while it is there.
    fn check_presence(&self) -> Result<(), Error> {
        if self.config.read::<u16>(COMMAND) == u16::MAX { Err(Error::Vanished) } else { Ok(()) }
    }

    fn disable(&self) {
        self.config.write(COMMAND, NO_INTX);
    }

    fn set_bits(&self, register: usize, bits: u16) {
        self.config.write(register, self.config.read::<u16>(register) | bits);
    }

    fn capability(&self, id: u8) -> Option<usize> {
        self.capabilities(id).next()
    }

    /// The walks are bounded because a device's list may loop.
    pub(crate) fn capabilities(&self, id: u8) -> impl Iterator<Item = usize> {
        let follow = |at| Some(usize::from(self.config.read::<u8>(at) & !3)).filter(|&at| at != 0);
        let listed = self.config.read::<u16>(STATUS) & HAS_CAPABILITIES != 0;
        iter::successors(follow(CAPABILITIES).filter(|_| listed), move |&at| follow(at + 1))
            .take(64)
            .filter(move |&at| self.config.read::<u8>(at) == id)
    }

    /// Only one with room for `len` bytes of registers is found.
    fn extended_capability(&self, id: u16, len: usize) -> Option<usize> {
        let next = |&at: &usize| Some((self.config.read::<u32>(at) >> 20 & !3) as usize);
        iter::successors(Some(EXTENDED_CAPABILITIES), next)
            .take_while(|&at| at >= EXTENDED_CAPABILITIES)
            .take(PAGE / 4)
            .find(|&at| self.config.read::<u16>(at) == id && at + len <= PAGE)
    }

    /// Sizes the BARs that start at `first`. Their decoding must be off.
    fn bars(&self, first: usize, count: usize) -> impl Iterator<Item = Bar> {
        let probe = move |register| {
            let value: u32 = self.config.read(register);
            self.config.write(register, u32::MAX);
            let writable: u32 = self.config.read(register);
            self.config.write(register, value);
            (u64::from(value), u64::from(writable))
        };
        let mut indices = 0..count;
        iter::from_fn(move || {
            loop {
                let index = indices.next()?;
                let register = first + 4 * index;
                let (low, low_mask) = probe(register);
                let (is_port, wide) = (low & 1 != 0, low & 7 == 4);
                let (high, high_mask) =
                    if wide { probe(first + 4 * indices.next()?) } else { (0, 0) };
                let mask = high_mask << 32 | low_mask & !0xf;
                if !is_port && mask != 0 {
                    let (address, size) = (high << 32 | low & !0xf, 1 << mask.trailing_zeros());
                    return Some(Bar { index, register, wide, address, size });
                }
            }
        })
    }

    fn move_bar(&self, bar: &mut Bar, address: u64) {
        bar.address = address;
        self.config.write(bar.register, address as u32);
        if bar.wide {
            self.config.write(bar.register + 4, (address >> 32) as u32);
        }
    }
}

/// The regions of the `nth` function that shares `bars`; a physical function is the 0th of its own.
fn regions(bars: &[Bar], nth: u16) -> Regions {
    let mut regions = Regions::default();
    for bar in bars {
        let start = bar.address + u64::from(nth) * bar.size;
        regions[bar.index] = start..start + bar.size;
    }
    regions
}
