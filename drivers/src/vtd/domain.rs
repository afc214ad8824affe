//! A domain: the page tables that say what memory a set of devices can reach.

use crate::hal::{Dma, Mmio};
use crate::platform::{Error, PAGE, Platform};
use alloc::collections::BTreeMap;
use core::ops::Range;

/// Device addresses stay below this, which three levels of tables cover.
pub const ADDRESS_LIMIT: u64 = 1 << 39;

const READ_WRITE: u64 = 0b11;
const SNOOP: u64 = 1 << 11;

/// How units want their tables.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub levels: u32,
    /// Whether their walks see what is still in the CPU's caches.
    pub coherent: bool,
    /// Whether they can make a device's own accesses see that, even those that ask not to.
    pub forces_snooping: bool,
}

impl Format {
    pub fn table<P: Platform>(self, platform: &P) -> Result<P::Page, Error> {
        let table = platform.page()?;
        self.publish(platform, &table, 0..PAGE);
        Ok(table)
    }

    pub fn publish<P: Platform>(self, platform: &P, table: &P::Page, bytes: Range<usize>) {
        if !self.coherent {
            platform.write_back(table, bytes);
        }
    }
}

/// Changes take effect through the [`Units`](super::Units), and the tables are freed with the domain.
pub struct Domain<P: Platform> {
    /// Supplies the tables, so that they can be charged to the domain's owner.
    platform: P,
    format: Format,
    pub(super) id: u16,
    pub(super) root: P::Page,
    /// Keyed by level, where 0 maps pages, and the first address that the table covers.
    tables: BTreeMap<(u32, u64), P::Page>,
}

impl<P: Platform> Domain<P> {
    pub(super) fn new(platform: P, format: Format, id: u16) -> Result<Self, Error> {
        let root = format.table(&platform)?;
        Ok(Self { platform, format, id, root, tables: BTreeMap::new() })
    }

    /// Makes every table that `addresses` need, so that mapping them cannot fail halfway.
    pub(super) fn reserve(&mut self, addresses: Range<u64>) -> Result<(), Error> {
        assert!(addresses.end <= ADDRESS_LIMIT);
        for level in (0..self.format.levels - 1).rev() {
            let (_, first) = key(level, addresses.start);
            for address in (first..addresses.end).step_by(1 << shift(level + 1)) {
                if !self.tables.contains_key(&(level, address)) {
                    let table = self.format.table(&self.platform)?;
                    self.set(level + 1, address, table.device_address() | READ_WRITE);
                    self.tables.insert((level, address), table);
                }
            }
        }
        Ok(())
    }

    /// Points a reserved address at a frame, or at nothing.
    pub(super) fn set_page(&self, address: u64, frame: Option<u64>) {
        let flags = READ_WRITE | if self.format.forces_snooping { SNOOP } else { 0 };
        self.set(0, address, frame.map_or(0, |frame| frame | flags));
    }

    fn set(&self, level: u32, address: u64, entry: u64) {
        let is_root = level == self.format.levels - 1;
        let table = if is_root { &self.root } else { &self.tables[&key(level, address)] };
        let offset = (address >> shift(level)) as usize * size_of::<u64>() % PAGE;
        table.write(offset, entry);
        self.format.publish(&self.platform, table, offset..offset + size_of::<u64>());
    }
}

/// The address bits below those that index a table of this level.
fn shift(level: u32) -> u32 {
    12 + 9 * level
}

fn key(level: u32, address: u64) -> (u32, u64) {
    (level, address >> shift(level + 1) << shift(level + 1))
}
