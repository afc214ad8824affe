//! Addresses for BARs that firmware left without any, as it often does those of virtual functions.

use super::{Address, BARS, Bus, COMMAND, Endpoint, Function, MEMORY_SPACE, sriov};
use crate::hal::Mmio;
use crate::platform::Error;
use alloc::vec::Vec;
use core::ops::Range;

pub const NO_ROOM: Error = Error::Lacks("addresses for its BARs, which firmware did not assign");

const MEMORY_WINDOW: usize = 0x20;
const PREFETCH_WINDOW: usize = 0x24;
const PREFETCH_BASE_HIGH: usize = 0x28;
const PREFETCH_LIMIT_HIGH: usize = 0x2c;
const WINDOW_ALIGNMENT: u64 = 1 << 20;
/// A window whose base is above its limit.
const CLOSED_WINDOW: u32 = 0xfff0;

const HOST_BRIDGE: u32 = 0x06_00_00;
/// Above this, chipsets have registers that no BAR declares.
const CEILING: u64 = 0xfc00_0000;

impl<R: Mmio + Clone> Bus<R> {
    /// Firmware that ignores a BAR leaves no room for it either, so all that is behind `root` moves to a
    /// new window. Only AML says which addresses reach a root bus. Those between and just after the ones
    /// that firmware used there are tried first, and then those after configuration space.
    pub(super) fn rearrange(&mut self, root: Address) -> Option<()> {
        if self.claimed.contains(&root) {
            return None;
        }
        let (mut taken, mut near) = (self.reserved.clone(), Vec::new());
        for function in &self.top {
            let decoded = function.decoded().into_iter().filter(|range| range.start != 0);
            let decoded: Vec<_> = decoded.filter(|range| !range.is_empty()).collect();
            if function.address.bus() == root.bus() {
                near.extend(decoded.iter().flat_map(|range| [range.start, range.end]));
            }
            // What moves frees its place, but a bridge's own registers stay.
            let stays = |range: &Range<u64>| {
                function.address != root
                    || function.is_bridge() && !function.windows().contains(range)
            };
            taken.extend(decoded.into_iter().filter(stays));
        }
        near.sort_unstable();

        let mut moving: Vec<_> = self.unclaimed.iter_mut().filter(|it| it.root() == root).collect();
        moving.iter_mut().for_each(|endpoint| endpoint.size_bars());
        let fits = |&start: &u64| {
            let end = lay_out(&moving, start).last().map_or(u64::MAX, |(_, range)| range.end);
            end <= CEILING && taken.iter().all(|other| end <= other.start || other.end <= start)
        };
        let starts = near.into_iter().chain([self.ecam_end]).filter(|&start| start < CEILING);
        let start = starts.map(|start| start.next_multiple_of(WINDOW_ALIGNMENT)).find(fits)?;

        let layout = lay_out(&moving, start);
        for (endpoint, (addresses, _)) in moving.iter_mut().zip(&layout) {
            let Endpoint { function, bars, vf_bars, .. } = endpoint;
            let all = bars.iter_mut().chain(vf_bars).zip(addresses);
            all.for_each(|(bar, &address)| function.move_bar(bar, address));
        }
        for bridge in moving.iter().flat_map(|endpoint| &endpoint.bridges) {
            let is_behind =
                |it: &Endpoint<R>| it.bridges.iter().any(|b| b.address == bridge.address);
            let behind = moving.iter().zip(&layout).filter(|(endpoint, _)| is_behind(endpoint));
            let ranges = behind.map(|(_, (_, range))| range.clone());
            let window = ranges.reduce(|first, last| first.start..last.end)?;
            let limits = window.start >> 16 | (window.end - 1) & 0xfff0_0000;
            bridge.config.write(MEMORY_WINDOW, limits as u32);
            bridge.config.write(PREFETCH_WINDOW, CLOSED_WINDOW);
            bridge.config.write(PREFETCH_LIMIT_HIGH, 0u32);
        }
        self.reserved.push(start..layout.last()?.1.end);
        Some(())
    }
}

/// For each endpoint, the addresses of its BARs and its VFs', and the whole windows that they take.
fn lay_out<R: Mmio>(endpoints: &[&mut Endpoint<R>], mut next: u64) -> Vec<(Vec<u64>, Range<u64>)> {
    let align = |at: u64, to| at.checked_next_multiple_of(to).unwrap_or(u64::MAX);
    let lay_out = |endpoint: &&mut Endpoint<R>| {
        let (start, vfs) = (next, sriov::total_vfs(&endpoint.function));
        let own = endpoint.bars.iter().map(|bar| (bar, 1));
        let bars = own.chain(endpoint.vf_bars.iter().map(|bar| (bar, vfs)));
        let addresses = bars.map(|(bar, count)| {
            let address = align(next, bar.size);
            next = address.saturating_add(bar.size.saturating_mul(count.into()));
            address
        });
        let addresses = addresses.collect();
        next = align(next, WINDOW_ALIGNMENT);
        (addresses, start..next)
    };
    endpoints.iter().map(lay_out).collect()
}

impl<R: Mmio> Function<R> {
    /// The addresses that it answers to or passes on.
    fn decoded(&self) -> Vec<Range<u64>> {
        // Memory itself can go with a host bridge's decoding.
        if self.class() == HOST_BRIDGE {
            return Vec::new();
        }
        let command: u16 = self.config.read(COMMAND);
        self.config.write(COMMAND, command & !MEMORY_SPACE);
        let bars = self.bars(BARS, if self.is_bridge() { 2 } else { 6 });
        let mut ranges: Vec<_> =
            bars.map(|it| it.address..it.address.saturating_add(it.size)).collect();
        self.config.write(COMMAND, command);
        ranges.extend(self.is_bridge().then(|| self.windows()).into_iter().flatten());
        ranges
    }

    fn windows(&self) -> [Range<u64>; 2] {
        let word = |at| u64::from(self.config.read::<u32>(at));
        let window = |low: u64, base_high: u64, limit_high: u64| {
            let limit = limit_high << 32 | low & 0xfff0_0000;
            base_high << 32 | (low & 0xfff0) << 16..limit.saturating_add(WINDOW_ALIGNMENT)
        };
        [
            window(word(MEMORY_WINDOW), 0, 0),
            window(word(PREFETCH_WINDOW), word(PREFETCH_BASE_HIGH), word(PREFETCH_LIMIT_HIGH)),
        ]
    }
}
