//! Intel's IOMMU, in legacy mode: DMA remapping, interrupt remapping and fault records.
//!
//! A device can do nothing until it is attached to a domain or given an interrupt. Every call returns
//! only when the units' caches agree with it, so after an error nothing that was mapped may be freed.

mod domain;
mod fault;
mod invalidation;
mod unit;

pub use domain::{ADDRESS_LIMIT, Domain};
pub use fault::{Access, Fault};

use crate::firmware::dmar::Dmar;
use crate::pci::{Address, Message, Place};
use crate::platform::{Error, PAGE, Platform};
use alloc::vec::Vec;
use core::ops::Range;
use domain::Format;
use unit::{Abilities, Unit};

/// The lowest id that a caller may give a domain. Caching mode keeps 0, and firmware's devices have 1.
pub const FIRST_DOMAIN: u16 = 2;

/// A vector on a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub vector: u8,
    pub apic_id: u32,
}

/// The units that stand before some cards, and can do what is needed. None has been touched yet.
pub struct Plan {
    units: Vec<(Range<u64>, Abilities)>,
    /// The cards come first. Each has its unit's index.
    devices: Vec<(Place, usize)>,
    /// What firmware's own DMA needs.
    reserved: Vec<(Address, Range<u64>)>,
    format: Format,
}

impl Plan {
    /// `others` are the endpoints that are not `cards`.
    pub fn new(
        platform: &impl Platform,
        dmar: Dmar,
        cards: &[Place],
        others: &[Place],
    ) -> Result<Self, Error> {
        let (mut units, mut devices, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
        for (nth, place) in cards.iter().chain(others).enumerate() {
            let (registers, is_card) = (dmar.unit(&place.path), nth < cards.len());
            let known = units.iter().position(|(own, _)| Some(own) == registers.as_ref());
            let unit = match (known, registers) {
                (Some(unit), _) => unit,
                _ if !is_card => continue,
                (None, None) => return Err(Error::Lacks("a unit for each card")),
                (None, Some(registers)) => {
                    let abilities = Abilities::read(platform, registers.clone())?;
                    units.push((registers, abilities));
                    units.len() - 1
                }
            };
            let before = reserved.len();
            let regions = dmar.reserved_for(&place.path).filter(|it| it.end <= ADDRESS_LIMIT);
            reserved.extend(regions.map(|region| (place.address(), region)));
            if is_card || reserved.len() > before {
                devices.push((place.clone(), unit));
            }
        }
        let format = Abilities::common_format(units.iter().map(|&(_, abilities)| abilities))?;
        Ok(Self { units, devices, reserved, format })
    }
}

/// Remapping units that share their domains. They are never turned off, so this must not be dropped.
pub struct Units<P: Platform> {
    units: Vec<Unit<P>>,
    devices: Vec<(Place, usize)>,
    format: Format,
    _firmware: Option<Domain<P>>,
}

impl<P: Platform + Clone> Units<P> {
    /// Turns the units on. Devices that firmware drives go on reaching the regions that it reserved for
    /// them. `on_fault` is raised when there are [faults](Self::take_faults).
    pub fn start(
        platform: P,
        plan: Plan,
        on_fault: Target,
        is_x2apic: bool,
    ) -> Result<Self, Error> {
        let Plan { units, devices, reserved, format } = plan;
        let prepare = |(index, (registers, abilities))| {
            let own = devices.iter().filter(|&&(_, unit)| unit == index);
            let buses = own.flat_map(|(place, _)| place.buses.clone());
            Unit::new(platform.clone(), registers, abilities, format, buses, is_x2apic)
        };
        let units = units.into_iter().enumerate().map(prepare).collect::<Result<_, _>>()?;
        let mut this = Self { units, devices, format, _firmware: None };
        if !reserved.is_empty() {
            let mut firmware = Domain::new(platform, format, FIRST_DOMAIN - 1)?;
            for (device, region) in reserved {
                this.map(&mut firmware, region.clone(), region.step_by(PAGE))?;
                this.attach(device, Some(&firmware))?;
            }
            this._firmware = Some(firmware);
        }
        this.units.iter_mut().try_for_each(|unit| unit.enable(on_fault))?;
        Ok(this)
    }

    pub fn count(&self) -> usize {
        self.units.len()
    }

    /// An empty domain, whose tables come from `platform`. No two live domains may share an id.
    pub fn domain(&self, platform: P, id: u16) -> Result<Domain<P>, Error> {
        if id < FIRST_DOMAIN || !self.units.iter().all(|unit| unit.has_domain(id)) {
            return Err(Error::Lacks("enough domains"));
        }
        Domain::new(platform, self.format, id)
    }

    /// Maps `frames` at consecutive unmapped `addresses`. `NoMemory` leaves them unmapped.
    pub fn map(
        &mut self,
        domain: &mut Domain<P>,
        addresses: Range<u64>,
        frames: impl Iterator<Item = u64>,
    ) -> Result<(), Error> {
        domain.reserve(addresses.clone())?;
        for (address, frame) in addresses.step_by(PAGE).zip(frames) {
            domain.set_page(address, Some(frame));
        }
        self.units.iter_mut().try_for_each(|unit| unit.note_mapping(domain.id))
    }

    /// Undoes one [`map`](Self::map).
    pub fn unmap(&mut self, domain: &mut Domain<P>, addresses: Range<u64>) -> Result<(), Error> {
        addresses.step_by(PAGE).for_each(|address| domain.set_page(address, None));
        self.units.iter_mut().try_for_each(|unit| unit.forget_translations(domain.id))
    }

    /// Moves a device to a domain, or to none. A domain must outlive its devices' stay.
    pub fn attach(&mut self, device: Address, domain: Option<&Domain<P>>) -> Result<(), Error> {
        self.unit_of(device)?.attach(device, domain)
    }

    /// Lets `device`, and no other, raise a vector that is not yet routed, by sending the result.
    pub fn route(&mut self, device: Address, target: Target) -> Result<Message, Error> {
        self.unit_of(device)?.route(device, target)
    }

    pub fn unroute(&mut self, vector: u8) -> Result<(), Error> {
        self.units.iter_mut().try_for_each(|unit| unit.unroute(vector))
    }

    /// Reports and clears each fault record. Faults that found no free record are lost.
    pub fn take_faults(&mut self, mut report: impl FnMut(Fault)) {
        self.units.iter().for_each(|unit| unit.take_faults(&mut report));
    }

    /// A virtual function has its card's.
    fn unit_of(&mut self, device: Address) -> Result<&mut Unit<P>, Error> {
        let named = self.devices.iter().find(|(place, _)| place.address() == device);
        let card = || self.devices.iter().find(|(place, _)| place.buses.contains(&device.bus()));
        let &(_, unit) = named.or_else(card).ok_or(Error::Lacks("a unit for each function"))?;
        Ok(&mut self.units[unit])
    }
}
