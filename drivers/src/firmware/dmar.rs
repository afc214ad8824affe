//! The ACPI table that says which IOMMU stands before which devices, and what memory firmware's own
//! DMA needs.

use super::{Error, field, is_whole, records};
use crate::pci::Address;
use crate::platform::PAGE;
use core::ops::Range;

const FLAGS: usize = 37;
const HEADER_LEN: usize = 48;
const X2APIC_OPT_OUT: u8 = 0b11;

const UNIT: u16 = 0;
const UNIT_LEN: usize = 16;
const COVERS_THE_REST: u8 = 1;
const RESERVED_REGION: u16 = 1;
const RESERVED_REGION_LEN: usize = 24;

const SCOPE_ENDPOINT: u8 = 1;
const SCOPE_BRIDGE: u8 = 2;

/// The whole table. A device is named by its path: the bridges from a root bus down, and then itself.
#[derive(Clone, Copy, Debug)]
pub struct Dmar<'a>(&'a [u8]);

impl<'a> Dmar<'a> {
    /// To skip a structure could give a device the wrong unit, so all must be sound.
    pub fn new(table: &'a [u8]) -> Result<Self, Error> {
        let is_sound = |structure: &[u8]| {
            let scopes = match field(structure, 0) {
                Some(UNIT) => structure.get(UNIT_LEN..),
                Some(RESERVED_REGION) => structure.get(RESERVED_REGION_LEN..),
                _ => return true,
            };
            scopes.is_some_and(|scopes| is_whole::<u8>(scopes, 1))
        };
        match table.get(HEADER_LEN..) {
            Some(all) if is_whole::<u16>(all, 2) && records::<u16>(all, 2).all(is_sound) => {
                Ok(Self(table))
            }
            _ => Err(Error::Malformed("DMAR")),
        }
    }

    /// Whether firmware asks that x2APIC mode be left off.
    pub fn opts_out_of_x2apic(self) -> bool {
        field::<u8>(self.0, FLAGS).is_some_and(|flags| flags & X2APIC_OPT_OUT == X2APIC_OPT_OUT)
    }

    /// The registers of the unit that translates for a device.
    pub fn unit(self, path: &[Address]) -> Option<Range<u64>> {
        let mut units = self.structures(UNIT).filter(|unit| in_first_segment(unit));
        let named = units.clone().find(|unit| covers(&unit[UNIT_LEN..], path));
        let unit = named.or_else(|| units.find(|unit| unit[4] & COVERS_THE_REST != 0))?;
        let base = field::<u64>(unit, 8)?;
        let is_sound = (1..1 << 52).contains(&base) && base.is_multiple_of(PAGE as u64);
        is_sound.then(|| base..base + ((PAGE as u64) << (unit[5] & 0xf)))
    }

    /// All memory that devices use on firmware's behalf, whatever the memory map says of it.
    pub fn reserved(self) -> impl Iterator<Item = Range<u64>> {
        self.structures(RESERVED_REGION).filter_map(pages)
    }

    /// The part of that which one device must go on reaching, at its physical addresses.
    pub fn reserved_for(self, path: &[Address]) -> impl Iterator<Item = Range<u64>> {
        self.structures(RESERVED_REGION)
            .filter(|region| in_first_segment(region))
            .filter(move |region| covers(&region[RESERVED_REGION_LEN..], path))
            .filter_map(pages)
    }

    fn structures(self, kind: u16) -> impl Iterator<Item = &'a [u8]> + Clone {
        records::<u16>(&self.0[HEADER_LEN..], 2)
            .filter(move |structure| field(structure, 0) == Some(kind))
    }
}

fn in_first_segment(structure: &[u8]) -> bool {
    field(structure, 6) == Some(0u16)
}

/// Widened to whole pages, which not all firmware gives.
fn pages(region: &[u8]) -> Option<Range<u64>> {
    let (first, last): (u64, u64) = (field(region, 8)?, field(region, 16)?);
    let mask = PAGE as u64 - 1;
    (first <= last && last < 1 << 52).then(|| first & !mask..(last | mask) + 1)
}

/// A scope is a root bus, and then a device and function for each step down from it.
fn covers(scopes: &[u8], path: &[Address]) -> bool {
    records::<u8>(scopes, 1).any(|scope| {
        let [kind, _, _, _, _, bus, steps @ ..] = scope else { return false };
        let steps = steps.as_chunks::<2>().0;
        let reaches = match *kind {
            SCOPE_ENDPOINT => steps.len() == path.len(),
            SCOPE_BRIDGE => (1..=path.len()).contains(&steps.len()),
            _ => false,
        };
        let follows = |path: &[Address]| {
            path.first().is_some_and(|first| first.bus() == *bus)
                && steps.iter().zip(path).all(|(step, at)| *step == [at.device(), at.function()])
        };
        // Some firmware names an endpoint by its own bus, with no steps before it.
        let is_short = *kind == SCOPE_ENDPOINT && steps.len() == 1;
        reaches && follows(path) || is_short && follows(&path[path.len().saturating_sub(1)..])
    })
}
