//! The ACPI table that says which remapping unit stands before which devices.

use crate::pci::Address;
use core::{iter, ops::Range};

const HEADER_LEN: usize = 48;
const UNIT: [u8; 2] = [0, 0];
const UNIT_LEN: usize = 16;
const COVERS_THE_REST: u8 = 1;
const SCOPE_ENDPOINT: u8 = 1;
const SCOPE_BRIDGE: u8 = 2;

/// The registers of the unit that translates for `root`, a function on a root bus, and for all behind it.
pub fn find_unit(dmar: &[u8], segment: u16, root: Address) -> Option<Range<u64>> {
    let structure_len = |bytes: &[u8]| Some(u16::from_le_bytes([*bytes.get(2)?, *bytes.get(3)?]));
    let scope_len = |bytes: &[u8]| Some(u16::from(*bytes.get(1)?));
    let names_root = |scope: &[u8]| match *scope {
        [SCOPE_ENDPOINT | SCOPE_BRIDGE, _, _, _, _, bus, device @ ..32, function @ ..8] => {
            Address::new(bus, device, function) == root
        }
        _ => false,
    };
    // A unit that covers the rest of a segment is listed after the others.
    records(dmar.get(HEADER_LEN..)?, structure_len).find_map(|structure| {
        let (unit, scopes) = structure.split_first_chunk::<UNIT_LEN>()?;
        let [kind_0, kind_1, _, _, flags, size, segment_0, segment_1, base @ ..] = *unit;
        let base = u64::from_le_bytes(base);
        let covers = [kind_0, kind_1] == UNIT
            && [segment_0, segment_1] == segment.to_le_bytes()
            && (flags & COVERS_THE_REST != 0 || records(scopes, scope_len).any(names_root));
        covers.then_some(base..base.checked_add(4096 << (size & 0xf))?)
    })
}

/// Splits records that state their own length, and stops at the first that is malformed.
fn records(mut bytes: &[u8], len: impl Fn(&[u8]) -> Option<u16>) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let (record, rest) = bytes.split_at_checked(len(bytes).filter(|&len| len > 0)?.into())?;
        bytes = rest;
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    fn table() -> Vec<u8> {
        let one_port = [0, 0, 24, 0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 2, 8, 0, 0, 0, 0, 3, 1];
        let the_rest = [0, 0, 16, 0, 1, 1, 0, 0, 0, 0x20, 0, 0, 0, 0, 0, 0];
        [&[0; HEADER_LEN][..], &one_port, &the_rest].concat()
    }

    #[test]
    fn a_unit_that_names_the_port_comes_before_the_one_for_the_rest() {
        assert_eq!(find_unit(&table(), 0, Address::new(0, 3, 1)), Some(0x1000..0x2000));
        assert_eq!(find_unit(&table(), 0, Address::new(0, 3, 0)), Some(0x2000..0x4000));
        assert_eq!(find_unit(&table(), 1, Address::new(0, 3, 1)), None);
    }

    #[test]
    fn a_table_that_is_cut_short_or_has_an_empty_record_covers_nothing_more() {
        let mut table = table();
        for len in 0..table.len() {
            assert_eq!(find_unit(&table[..len], 0, Address(0)), None);
        }
        table[HEADER_LEN + 2] = 0;
        assert_eq!(find_unit(&table, 0, Address(0)), None);
    }
}
