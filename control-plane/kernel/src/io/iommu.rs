//! What each application's devices can reach: one domain, holding only the memory that it pinned.
//!
//! Where there is no IOMMU to use, devices reach all memory by its physical address, and only the kernel and
//! the mediator have any.

use super::machine::Machine;
use crate::arch::{apic, vector::Vector};
use crate::memory::{Account, Charge, Frame, PAGE, Pinned};
use alloc::vec::Vec;
use arrakis_abi::Error;
use arrakis_drivers::hal::DmaWindow;
use arrakis_drivers::pci::{Address, Message};
use arrakis_drivers::platform::{self, Platform};
use arrakis_drivers::vtd::{ADDRESS_LIMIT, Domain, FIRST_DOMAIN, Fault, Plan, Target, Units};
use core::ops::Range;

/// Applications' device addresses start here. The kernel's are all below, so an address of its admin
/// rings leads nowhere in an application's domain.
const FIRST_APPLICATION_ADDRESS: u64 = 1 << 32;
const KERNEL_DOMAIN: u16 = FIRST_DOMAIN;
/// Covers a pin's record, with room for the list's growth.
const PIN_COST: u64 = 4 * size_of::<Pin>() as u64;

#[derive(Default)]
pub struct Iommu {
    /// `None`, as by default, if nothing is translated.
    vtd: Option<Vtd>,
    kernel_frames: Vec<Frame>,
    /// By application, from its first use of a device until it ends.
    spaces: Vec<Option<Space>>,
}

struct Vtd {
    units: Units<Machine>,
    kernel: Domain<Machine>,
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

impl Iommu {
    pub fn new(plan: Plan, applications: usize) -> Result<Self, platform::Error> {
        let vector = Vector::allocate().ok_or(platform::Error::Lacks("an interrupt vector"))?;
        let units = Units::start(Machine::KERNEL, plan, target(&vector), apic::is_x2apic())?;
        crate::log!("IOMMUs in use: {}", units.count());
        let kernel = units.domain(Machine::KERNEL, KERNEL_DOMAIN)?;
        Ok(Self {
            vtd: Some(Vtd { units, kernel, _fault_vector: vector }),
            kernel_frames: Vec::new(),
            spaces: (0..applications).map(|_| None).collect(),
        })
    }

    /// A page in the kernel's own domain, for good.
    pub fn kernel_page(&mut self) -> Result<DmaWindow, platform::Error> {
        let frame = Machine::KERNEL.page()?;
        let mut address = frame.address();
        if let Some(Vtd { units, kernel, .. }) = &mut self.vtd {
            address = (self.kernel_frames.len() as u64 + 1) * PAGE;
            units.map(kernel, address..address + PAGE, [frame.address()].into_iter())?;
        }
        let page = DmaWindow { window: frame.window(), address };
        self.kernel_frames.push(frame);
        Ok(page)
    }

    /// Gives an application its domain, unless it has one.
    pub fn admit(&mut self, app: u16, account: &Account) -> Result<(), Error> {
        if let Some(Vtd { units, .. }) = &mut self.vtd
            && let vacant @ None = &mut self.spaces[usize::from(app)]
        {
            let id = app.checked_add(KERNEL_DOMAIN + 1).ok_or(Error::Exhausted)?;
            let domain = units.domain(Machine(account.clone()), id).map_err(|error| {
                if error == platform::Error::NoMemory { Error::NoMemory } else { Error::Exhausted }
            })?;
            *vacant = Some(Space { domain, pins: Vec::new() });
        }
        Ok(())
    }

    /// Frees an application's domain. No device may still be attached to it: detaching the last also
    /// emptied the units' caches.
    pub fn evict(&mut self, app: u16) {
        self.spaces.get_mut(usize::from(app)).and_then(Option::take);
    }

    pub fn domains(&self) -> usize {
        usize::from(self.vtd.is_some()) + self.spaces.iter().flatten().count()
    }

    /// Maps pages, and returns their device address.
    pub fn pin(&mut self, app: u16, account: &Account, frames: Pinned) -> Result<u64, Error> {
        let charge = account.charge(PIN_COST)?;
        let taken = self.pins(app).iter().map(|pin| &pin.addresses);
        let (index, addresses) =
            first_gap(FIRST_APPLICATION_ADDRESS..ADDRESS_LIMIT, taken, frames.pages() * PAGE)?;
        self.admit(app, account)?;
        let Vtd { units, .. } = self.vtd.as_mut().ok_or(Error::Denied)?;
        let space = self.spaces[usize::from(app)].as_mut().expect("just admitted");
        space.pins.try_reserve(1).map_err(|_| Error::NoMemory)?;
        match units.map(&mut space.domain, addresses.clone(), frames.frames()) {
            Err(platform::Error::NoMemory) => return Err(Error::NoMemory),
            outcome => insist(outcome),
        }
        let address = addresses.start;
        space.pins.insert(index, Pin { addresses, _frames: frames, _charge: charge });
        Ok(address)
    }

    pub fn unpin(&mut self, app: u16, address: u64) {
        if let Some(Vtd { units, .. }) = &mut self.vtd
            && let Some(space) = &mut self.spaces[usize::from(app)]
            && let Ok(index) = space.pins.binary_search_by_key(&address, |pin| pin.addresses.start)
        {
            insist(units.unmap(&mut space.domain, space.pins[index].addresses.clone()));
            space.pins.remove(index);
        }
    }

    fn pins(&self, app: u16) -> &[Pin] {
        self.spaces.get(usize::from(app)).and_then(Option::as_ref).map_or(&[], |space| &space.pins)
    }

    pub fn attach(&mut self, device: Address, reach: Reach) {
        let Some(Vtd { units, kernel, .. }) = &mut self.vtd else { return };
        let domain = match reach {
            Reach::Nothing => None,
            Reach::Kernel => Some(&*kernel),
            Reach::Application(app) => {
                Some(&self.spaces[usize::from(app)].as_ref().expect("admitted").domain)
            }
        };
        insist(units.attach(device, domain));
    }

    pub fn route(&mut self, device: Address, vector: &Vector) -> Message {
        match &mut self.vtd {
            Some(vtd) => insist(vtd.units.route(device, target(vector))),
            None => Message::unremapped(vector.number(), vector.apic_id() as u8),
        }
    }

    pub fn unroute(&mut self, vector: Vector) {
        self.vtd.iter_mut().for_each(|vtd| insist(vtd.units.unroute(vector.number())));
    }

    pub fn take_faults(&mut self, report: impl FnMut(Fault)) {
        if let Some(vtd) = &mut self.vtd {
            vtd.units.take_faults(report);
        }
    }
}

/// The lowest place for `len` bytes, and its index among those that are `taken`, which are in order.
pub fn first_gap<'a>(
    within: Range<u64>,
    taken: impl Iterator<Item = &'a Range<u64>> + Clone,
    len: u64,
) -> Result<(usize, Range<u64>), Error> {
    let starts = [within.start].into_iter().chain(taken.clone().map(|one| one.end + PAGE));
    let ends = taken.map(|one| one.start).chain([within.end]);
    let gap = starts.zip(ends).enumerate().find(|&(_, (start, end))| len < end - start);
    gap.map(|(index, (start, _))| (index, start..start + len)).ok_or(Error::Exhausted)
}

fn target(vector: &Vector) -> Target {
    Target { vector: vector.number(), apic_id: vector.apic_id() }
}

/// With an IOMMU that stops answering, no memory is known to be out of a device's reach.
fn insist<T>(outcome: Result<T, platform::Error>) -> T {
    outcome.unwrap_or_else(|error| crate::fail!("the IOMMU failed: {error}"))
}
