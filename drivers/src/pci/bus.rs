//! Finding functions, and finishing what firmware left undone: bus numbers, BARs and bridge windows.

use super::{Address, BARS, Bar, Function, Regions, VENDOR, regions, sriov};
use crate::hal::Mmio;
use crate::platform::{Error, Platform};
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

const HEADER_TYPE: usize = 0x0e;
const PRIMARY_BUS: usize = 0x18;
const SECONDARY_BUS: usize = 0x19;
const SUBORDINATE_BUS: usize = 0x1a;
const MEMORY_WINDOW: usize = 0x20;
const PREFETCH_WINDOW: usize = 0x24;
const PREFETCH_LIMIT_HIGH: usize = 0x2c;

const BRIDGE: u8 = 1;
const MULTI_FUNCTION: u8 = 0x80;
const WINDOW_ALIGNMENT: u64 = 1 << 20;
/// A window whose base is above its limit.
const CLOSED_WINDOW: u32 = 0xfff0;
/// Where the I/O APIC and the other fixed devices of a PC begin.
const FIXED_DEVICES: u64 = 0xfec0_0000;

/// Access control services, and the controls that send all of a device's requests up to the IOMMU.
const ACS: u16 = 0x0d;
const ACS_ISOLATE: u16 = 0b1_1101;

/// A function that is no bridge.
#[derive(Clone, Debug)]
pub struct Endpoint<R> {
    pub function: Function<R>,
    /// From the root down.
    pub(super) bridges: Vec<Function<R>>,
    pub(super) bars: Vec<Bar>,
    pub(super) vf_bars: Vec<Bar>,
}

impl<R: Mmio> Endpoint<R> {
    pub fn regions(&self) -> Regions {
        regions(&self.bars, 0)
    }

    /// The function on the root bus that this one is, or is behind.
    pub fn root(&self) -> Address {
        self.bridges.first().unwrap_or(&self.function).address
    }
}

/// Everything under one host bridge.
#[derive(Debug)]
pub struct Bus<R> {
    unclaimed: Vec<Endpoint<R>>,
    /// The [root](Endpoint::root) of every endpoint, claimed or not.
    roots: Vec<Address>,
    /// Addresses between configuration space and the lowest that firmware gave out.
    spare: Range<u64>,
    last_used_bus: u8,
}

impl<R: Mmio + Clone> Bus<R> {
    /// `ecam` is the physical address of bus 0's configuration space.
    pub fn scan(
        platform: &impl Platform<Registers = R>,
        ecam: u64,
        buses: RangeInclusive<u8>,
    ) -> Self {
        let (first, last) = buses.into_inner();
        let spare = ecam + ((u64::from(last) + 1) << 20)..FIXED_DEVICES;
        let mut bus =
            Self { unclaimed: Vec::new(), roots: Vec::new(), spare, last_used_bus: first };
        bus.visit(platform, ecam, first..=last, &mut Vec::new());
        bus.roots = bus.unclaimed.iter().map(Endpoint::root).collect();
        bus
    }

    fn visit(
        &mut self,
        platform: &impl Platform<Registers = R>,
        ecam: u64,
        buses: RangeInclusive<u8>,
        bridges: &mut Vec<Function<R>>,
    ) {
        let (bus, last) = buses.into_inner();
        for function in functions_on(platform, ecam, bus) {
            let config = &function.config;
            if config.read::<u8>(HEADER_TYPE) & !MULTI_FUNCTION != BRIDGE {
                (0..6).for_each(|bar| self.avoid(config.read::<u32>(BARS + 4 * bar) & !0xf));
                let (bars, vf_bars) = (Vec::new(), Vec::new());
                self.unclaimed.push(Endpoint { function, bridges: bridges.clone(), bars, vf_bars });
                continue;
            }
            for window in [MEMORY_WINDOW, PREFETCH_WINDOW] {
                self.avoid(config.read::<u32>(window) << 16 & 0xfff0_0000);
            }
            let numbered = config.read::<u8>(SECONDARY_BUS) > bus;
            if !numbered {
                if self.last_used_bus >= last {
                    continue;
                }
                config.write(PRIMARY_BUS, bus);
                config.write(SECONDARY_BUS, self.last_used_bus + 1);
                config.write(SUBORDINATE_BUS, last);
            }
            let secondary: u8 = config.read(SECONDARY_BUS);
            if !(bus + 1..=last).contains(&secondary) {
                continue;
            }
            self.last_used_bus = self.last_used_bus.max(secondary);
            bridges.push(function.clone());
            self.visit(platform, ecam, secondary..=last, bridges);
            bridges.pop();
            if !numbered {
                config.write(SUBORDINATE_BUS, self.last_used_bus);
            }
        }
    }

    fn avoid(&mut self, assigned: u32) {
        if self.spare.contains(&assigned.into()) {
            self.spare.end = assigned.into();
        }
    }

    /// Takes the first endpoint that is `wanted`, and enables it and the bridges above it.
    pub fn claim(
        &mut self,
        wanted: impl Fn(&Function<R>) -> bool,
    ) -> Option<Result<Endpoint<R>, Error>> {
        let index = self.unclaimed.iter().position(|endpoint| wanted(&endpoint.function))?;
        let mut endpoint = self.unclaimed.remove(index);
        Some(self.enable(&mut endpoint).map(|()| endpoint))
    }

    fn enable(&mut self, endpoint: &mut Endpoint<R>) -> Result<(), Error> {
        endpoint.function.disable();
        endpoint.bars = endpoint.function.bars(BARS).collect();
        let (vfs, vf_bars) = sriov::probe(&endpoint.function);
        endpoint.vf_bars = vf_bars;
        if endpoint.bars.iter().chain(&endpoint.vf_bars).any(|bar| bar.address == 0) {
            self.place(endpoint, vfs)?;
        }
        for bridge in &endpoint.bridges {
            if let Some(acs) = bridge.extended_capability(ACS, 8) {
                bridge.set_bits(acs + 6, bridge.config.read::<u16>(acs + 4) & ACS_ISOLATE);
            }
            bridge.enable();
        }
        endpoint.function.enable();
        Ok(())
    }

    /// Firmware that ignores VF BARs leaves no room for them either, so all of the endpoint's BARs
    /// move to a new window.
    fn place(&mut self, endpoint: &mut Endpoint<R>, vfs: u16) -> Result<(), Error> {
        let no_room = Error::Lacks("address space for its BARs, which firmware did not assign");
        if self.roots.iter().filter(|&&root| root == endpoint.root()).count() > 1 {
            return Err(no_room);
        }
        let start = self.spare.start;
        let mut next = start;
        let own = endpoint.bars.iter_mut().map(|bar| (bar, 1));
        for (bar, count) in own.chain(endpoint.vf_bars.iter_mut().map(|bar| (bar, vfs))) {
            let address = next.next_multiple_of(bar.size);
            next = address.saturating_add(bar.size.saturating_mul(count.into()));
            if next > self.spare.end / WINDOW_ALIGNMENT * WINDOW_ALIGNMENT {
                return Err(no_room);
            }
            endpoint.function.move_bar(bar, address);
        }
        self.spare.start = next.next_multiple_of(WINDOW_ALIGNMENT);
        let window = (start >> 16 | (self.spare.start - 1) & 0xfff0_0000) as u32;
        for bridge in &endpoint.bridges {
            bridge.config.write(MEMORY_WINDOW, window);
            bridge.config.write(PREFETCH_WINDOW, CLOSED_WINDOW);
            bridge.config.write(PREFETCH_LIMIT_HIGH, 0u32);
        }
        Ok(())
    }
}

fn functions_on<P: Platform>(platform: &P, ecam: u64, bus: u8) -> Vec<Function<P::Registers>> {
    let present = |device, function| {
        Some(Function::at(platform, ecam, Address::new(bus, device, function)))
            .filter(|found| found.config.read::<u16>(VENDOR) != u16::MAX)
    };
    let mut found = Vec::new();
    for device in 0..32 {
        let Some(first) = present(device, 0) else { continue };
        let count = if first.config.read::<u8>(HEADER_TYPE) & MULTI_FUNCTION != 0 { 8 } else { 1 };
        found.push(first);
        found.extend((1..count).filter_map(|function| present(device, function)));
    }
    found
}
