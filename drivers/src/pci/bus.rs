//! Finding functions, numbering the buses that firmware did not, and taking an endpoint for use.

use super::{Address, BARS, Bar, Function, Regions, VENDOR, regions, space, sriov};
use crate::hal::Mmio;
use crate::platform::{Error, Platform};
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

const HEADER_TYPE: usize = 0x0e;
const PRIMARY_BUS: usize = 0x18;
const SECONDARY_BUS: usize = 0x19;
const SUBORDINATE_BUS: usize = 0x1a;

const ENDPOINT: u8 = 0;
const BRIDGE: u8 = 1;
const MULTI_FUNCTION: u8 = 0x80;

/// A window on configuration space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ecam {
    /// The address of bus 0, whether or not that is among the buses.
    pub base: u64,
    pub buses: RangeInclusive<u8>,
}

/// A function that is no bridge.
#[derive(Clone, Debug)]
pub struct Endpoint<R> {
    pub function: Function<R>,
    /// From the root down.
    pub(super) bridges: Vec<Function<R>>,
    pub(super) bars: Vec<Bar>,
    pub(super) vf_bars: Vec<Bar>,
}

/// Where an endpoint is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The bridges from a root bus down, and then itself.
    pub path: Vec<Address>,
    /// Those that it and its virtual functions can be on.
    pub buses: RangeInclusive<u8>,
}

impl Place {
    pub fn address(&self) -> Address {
        *self.path.last().expect("it ends with the endpoint")
    }
}

impl<R: Mmio> Endpoint<R> {
    pub fn regions(&self) -> Regions {
        regions(&self.bars, 0)
    }

    pub fn place(&self) -> Place {
        let bus = self.function.address.bus();
        let last = self.bridges.last().map_or(bus, |bridge| bridge.config.read(SUBORDINATE_BUS));
        let path = self.bridges.iter().chain([&self.function]).map(Function::address).collect();
        Place { path, buses: bus..=last.max(bus) }
    }

    /// The function on a root bus that this one is, or is behind.
    pub(super) fn root(&self) -> Address {
        self.bridges.first().unwrap_or(&self.function).address
    }
}

/// Every function of a PCI segment.
#[derive(Debug)]
pub struct Bus<R> {
    pub(super) unclaimed: Vec<Endpoint<R>>,
    /// The [root](Endpoint::root) of each endpoint that has been claimed.
    pub(super) claimed: Vec<Address>,
    /// The functions on root buses.
    pub(super) top: Vec<Function<R>>,
    /// Addresses that are not for BARs.
    pub(super) reserved: Vec<Range<u64>>,
    pub(super) ecam_end: u64,
}

impl<R: Mmio> Function<R> {
    pub(super) fn is_bridge(&self) -> bool {
        self.config.read::<u8>(HEADER_TYPE) & !MULTI_FUNCTION == BRIDGE
    }

    pub(super) fn has_siblings(&self) -> bool {
        self.address.function() != 0 || self.config.read::<u8>(HEADER_TYPE) & MULTI_FUNCTION != 0
    }
}

impl<R: Mmio + Clone> Bus<R> {
    /// Only AML says which buses are roots. So with `has_more_roots`, each bus that no bridge leads to is
    /// tried as one. No BAR is put at the addresses that are `reserved`.
    pub fn scan(
        platform: &impl Platform<Registers = R>,
        windows: &[Ecam],
        has_more_roots: bool,
        reserved: Vec<Range<u64>>,
    ) -> Self {
        let mut this = Self {
            unclaimed: Vec::new(),
            claimed: Vec::new(),
            top: Vec::new(),
            reserved,
            ecam_end: 0,
        };
        for Ecam { base, buses } in windows {
            let [first, last] = [*buses.start(), *buses.end()];
            this.ecam_end = base + ((u64::from(last) + 1) << 20);
            this.reserved.push(base + (u64::from(first) << 20)..this.ecam_end);
            let mut next = Some(first);
            while let Some(root) = next.filter(|&root| root <= last) {
                let used = this.visit(platform, *base, root..=last, &mut Vec::new());
                next = used.checked_add(1).filter(|_| has_more_roots);
            }
        }
        this
    }

    /// Returns the highest bus that is in use, of the first and those that it may lead to.
    fn visit(
        &mut self,
        platform: &impl Platform<Registers = R>,
        ecam: u64,
        buses: RangeInclusive<u8>,
        bridges: &mut Vec<Function<R>>,
    ) -> u8 {
        let (bus, last) = buses.into_inner();
        let functions = functions_on(platform, ecam, bus);
        if bridges.is_empty() {
            self.top.extend(functions.iter().cloned());
        }
        let numbers = |bridge: &Function<R>| {
            let [first, end] =
                [SECONDARY_BUS, SUBORDINATE_BUS].map(|at| bridge.config.read::<u8>(at));
            (bus < first && first <= end.min(last)).then_some(first..=end.min(last))
        };
        let numbered = functions.iter().filter(|function| function.is_bridge()).filter_map(numbers);
        let mut used = numbered.map(|buses| *buses.end()).max().unwrap_or(bus);
        let mut visited = Vec::new();
        for function in functions {
            let config = function.config.clone();
            if config.read::<u8>(HEADER_TYPE) & !MULTI_FUNCTION == ENDPOINT {
                let (bars, vf_bars) = (Vec::new(), Vec::new());
                self.unclaimed.push(Endpoint { function, bridges: bridges.clone(), bars, vf_bars });
                continue;
            }
            let (is_bridge, given) = (function.is_bridge(), numbers(&function));
            bridges.push(function);
            match given {
                _ if !is_bridge => {}
                Some(buses) if visited.iter().any(|seen| buses.contains(seen)) => {}
                Some(buses) => {
                    visited.extend(buses.clone());
                    self.visit(platform, ecam, buses, bridges);
                }
                None if used < last => {
                    config.write(PRIMARY_BUS, bus);
                    config.write(SECONDARY_BUS, used + 1);
                    config.write(SUBORDINATE_BUS, last);
                    used = self.visit(platform, ecam, used + 1..=last, bridges);
                    config.write(SUBORDINATE_BUS, used);
                }
                None => {}
            }
            bridges.pop();
        }
        used
    }

    pub fn unclaimed(&self) -> &[Endpoint<R>] {
        &self.unclaimed
    }

    /// Takes the first endpoint that is `wanted`, and enables it and the bridges above it.
    pub fn claim(
        &mut self,
        wanted: impl Fn(&Function<R>) -> bool,
    ) -> Option<Result<Endpoint<R>, Error>> {
        let index = self.unclaimed.iter().position(|endpoint| wanted(&endpoint.function))?;
        let addressed = self.address(index);
        let endpoint = self.unclaimed.remove(index);
        self.claimed.push(endpoint.root());
        Some(addressed.map(|()| {
            endpoint.isolate();
            endpoint.bridges.iter().for_each(Function::forward);
            endpoint.function.enable();
            endpoint
        }))
    }

    /// Sizes an endpoint's BARs, and sees that each has an address. It can do without its VFs'.
    fn address(&mut self, index: usize) -> Result<(), Error> {
        self.unclaimed[index].function.check_presence()?;
        self.unclaimed[index].size_bars();
        let Endpoint { bars, vf_bars, .. } = &self.unclaimed[index];
        let is_placed = |bars: &[Bar]| bars.iter().all(|bar| bar.address != 0);
        let has_own = is_placed(bars);
        if has_own && is_placed(vf_bars) || self.rearrange(self.unclaimed[index].root()).is_some() {
            return Ok(());
        }
        self.unclaimed[index].vf_bars.clear();
        if has_own { Ok(()) } else { Err(space::NO_ROOM) }
    }
}

impl<R: Mmio> Endpoint<R> {
    /// Leaves it disabled.
    pub(super) fn size_bars(&mut self) {
        self.function.disable();
        self.bars = self.function.bars(BARS, 6).collect();
        self.vf_bars = sriov::probe(&self.function);
    }
}

fn functions_on<P: Platform>(platform: &P, ecam: u64, bus: u8) -> Vec<Function<P::Registers>> {
    let present = |device, function| {
        Some(Function::at(platform, ecam, Address::new(bus, device, function)))
            .filter(|found| !matches!(found.config.read::<u16>(VENDOR), 0 | u16::MAX))
    };
    let mut found = Vec::new();
    for device in 0..32 {
        let Some(first) = present(device, 0) else { continue };
        let count = if first.has_siblings() { 8 } else { 1 };
        found.push(first);
        found.extend((1..count).filter_map(|function| present(device, function)));
    }
    found
}
