//! What each application's devices can reach: one domain, holding only the memory that it pinned.

use super::machine::Machine;
use crate::arch::vector::Vector;
use crate::memory::{Account, Charge, Frame, PAGE, Pinned};
use alloc::vec::Vec;
use arrakis_abi::Error;
use arrakis_drivers::hal::{Dma, Mmio, Window};
use arrakis_drivers::pci::{Address, Message};
use arrakis_drivers::platform::{self, Platform};
use arrakis_drivers::vtd::{ADDRESS_LIMIT, Domain, Fault, Target, Unit};
use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Applications' device addresses start here. The kernel's are all below, so an address of its admin
/// rings leads nowhere in an application's domain.
const FIRST_APPLICATION_ADDRESS: u64 = 1 << 32;
const KERNEL_DOMAIN: u16 = 1;
/// Covers a pin's record, with room for the list's growth.
const PIN_COST: u64 = 4 * size_of::<Pin>() as u64;

pub struct Iommu {
    unit: Unit<Machine>,
    kernel: Domain<Machine>,
    kernel_frames: Vec<Frame>,
    /// By application, from its first use of a device until it ends.
    spaces: Vec<Option<Space>>,
    _fault_vector: Vector,
}

struct Space {
    domain: Domain<Machine>,
    /// In order of address, with an unmapped page after each to catch overruns.
    pins: Vec<Pin>,
}

struct Pin {
    addresses: Range<u64>,
    _frames: Pinned,
    _charge: Charge,
}

/// Whose memory a device can reach.
#[derive(Clone, Copy)]
pub enum Reach {
    Nothing,
    Kernel,
    /// Which must have been [admitted](Iommu::admit).
    Application(u16),
}

/// A page in the kernel's own domain, for good.
#[derive(Clone, Copy)]
pub struct KernelPage {
    window: Window,
    address: u64,
}

impl Iommu {
    pub fn new(
        registers: Range<u64>,
        buses: impl Iterator<Item = u8>,
        applications: usize,
    ) -> Result<Self, platform::Error> {
        let vector = Vector::allocate().ok_or(platform::Error::Lacks("an interrupt vector"))?;
        let unit = Unit::new(Machine::KERNEL, registers, buses, target(&vector))?;
        Ok(Self {
            kernel: unit.domain(Machine::KERNEL, KERNEL_DOMAIN)?,
            unit,
            kernel_frames: Vec::new(),
            spaces: (0..applications).map(|_| None).collect(),
            _fault_vector: vector,
        })
    }

    pub fn kernel_page(&mut self) -> Result<KernelPage, platform::Error> {
        let frame = Machine::KERNEL.page()?;
        let address = (self.kernel_frames.len() as u64 + 1) * PAGE;
        self.unit.map(&mut self.kernel, address..address + PAGE, [frame.address()].into_iter())?;
        let page = KernelPage { window: frame.window(), address };
        self.kernel_frames.push(frame);
        Ok(page)
    }

    /// Gives an application its domain, unless it has one.
    pub fn admit(&mut self, app: u16, account: &Account) -> Result<(), Error> {
        if let vacant @ None = &mut self.spaces[usize::from(app)] {
            let id = app.checked_add(KERNEL_DOMAIN + 1).ok_or(Error::Exhausted)?;
            let domain = self.unit.domain(Machine(account.clone()), id).map_err(|error| {
                if error == platform::Error::NoMemory { Error::NoMemory } else { Error::Exhausted }
            })?;
            *vacant = Some(Space { domain, pins: Vec::new() });
        }
        Ok(())
    }

    /// Frees an application's domain. No device may still be attached to it: detaching the last also
    /// emptied the unit's caches.
    pub fn evict(&mut self, app: u16) {
        self.spaces[usize::from(app)] = None;
    }

    pub fn domains(&self) -> usize {
        1 + self.spaces.iter().flatten().count()
    }

    /// Maps pages, and returns their device address.
    pub fn pin(&mut self, app: u16, account: &Account, frames: Pinned) -> Result<u64, Error> {
        let charge = account.charge(PIN_COST)?;
        let (index, addresses) = first_gap(self.pins(app), frames.pages() * PAGE)?;
        self.admit(app, account)?;
        let space = self.spaces[usize::from(app)].as_mut().expect("just admitted");
        space.pins.try_reserve(1).map_err(|_| Error::NoMemory)?;
        match self.unit.map(&mut space.domain, addresses.clone(), frames.frames()) {
            Err(platform::Error::NoMemory) => return Err(Error::NoMemory),
            outcome => insist(outcome),
        }
        let address = addresses.start;
        space.pins.insert(index, Pin { addresses, _frames: frames, _charge: charge });
        Ok(address)
    }

    pub fn unpin(&mut self, app: u16, address: u64) {
        if let Some(space) = &mut self.spaces[usize::from(app)]
            && let Ok(index) = space.pins.binary_search_by_key(&address, |pin| pin.addresses.start)
        {
            insist(self.unit.unmap(&mut space.domain, space.pins[index].addresses.clone()));
            space.pins.remove(index);
        }
    }

    fn pins(&self, app: u16) -> &[Pin] {
        self.spaces[usize::from(app)].as_ref().map_or(&[], |space| &space.pins)
    }

    pub fn attach(&mut self, device: Address, reach: Reach) {
        let domain = match reach {
            Reach::Nothing => None,
            Reach::Kernel => Some(&self.kernel),
            Reach::Application(app) => {
                Some(&self.spaces[usize::from(app)].as_ref().expect("admitted").domain)
            }
        };
        insist(self.unit.attach(device, domain));
    }

    pub fn route(&mut self, device: Address, vector: &Vector) -> Message {
        insist(self.unit.route(device, target(vector)))
    }

    pub fn unroute(&mut self, vector: Vector) {
        insist(self.unit.unroute(vector.number()));
    }

    pub fn take_faults(&mut self, report: impl FnMut(Fault)) {
        self.unit.take_faults(report);
    }
}

/// The lowest place for `len` bytes, and its index among the pins.
fn first_gap(pins: &[Pin], len: u64) -> Result<(usize, Range<u64>), Error> {
    let after_each = pins.iter().map(|pin| pin.addresses.end + PAGE);
    let starts = [FIRST_APPLICATION_ADDRESS].into_iter().chain(after_each);
    let ends = pins.iter().map(|pin| pin.addresses.start).chain([ADDRESS_LIMIT]);
    let gap = starts.zip(ends).enumerate().find(|&(_, (start, end))| len < end - start);
    gap.map(|(index, (start, _))| (index, start..start + len)).ok_or(Error::Exhausted)
}

fn target(vector: &Vector) -> Target {
    Target { vector: vector.number(), apic_id: vector.apic_id() as u8 }
}

/// With an IOMMU that stops answering, no memory is known to be out of a device's reach.
fn insist<T>(outcome: Result<T, platform::Error>) -> T {
    outcome.unwrap_or_else(|error| crate::fail!("the IOMMU failed: {error}"))
}

impl Mmio for KernelPage {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.window.read(offset)
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.window.write(offset, value);
    }
}

impl Dma for KernelPage {
    fn device_address(&self) -> u64 {
        self.address
    }
}
