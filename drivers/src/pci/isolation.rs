//! Whether all that an endpoint sends goes up to the IOMMU, under its own name.

use super::{Address, DEVICE_CONTROL, EXPRESS, Endpoint, Function};
use crate::hal::Mmio;

/// Access control services.
const ACS: u16 = 0x0d;
const ACS_CAPABILITIES: usize = 4;
/// Source validation, translation blocking, redirection of requests and of completions, and upstream
/// forwarding.
const ISOLATE: u16 = 0b1_1111;

const NO_SNOOP: u16 = 1 << 11;

// Kinds of PCI Express port.
const ROOT: u8 = 4;
const UPSTREAM: u8 = 5;
const DOWNSTREAM: u8 = 6;

impl<R: Mmio> Endpoint<R> {
    /// Turns on what there is. Reads that do not snoop could see what a page held before it was zeroed.
    pub(super) fn isolate(&self) {
        for function in self.bridges.iter().chain([&self.function]) {
            if let Some((control, offered)) = function.access_controls() {
                function.set_bits(control, offered);
            }
        }
        if let Some(express) = self.function.capability(EXPRESS) {
            let (config, control) = (&self.function.config, express + DEVICE_CONTROL);
            config.write(control, config.read::<u16>(control) & !NO_SNOOP);
        }
    }

    /// A bridge above it that could pass its DMA straight to another device.
    pub fn leak(&self) -> Option<Address> {
        let leaks = |bridge: &&Function<R>| match bridge.port_kind() {
            Some(UPSTREAM) if !bridge.has_siblings() => false,
            // A control that is not offered is one that the port has no need of.
            Some(ROOT | UPSTREAM | DOWNSTREAM) => (bridge.access_controls())
                .is_none_or(|(at, offered)| bridge.config.read::<u16>(at) & offered != offered),
            _ => true,
        };
        self.bridges.iter().find(leaks).map(Function::address)
    }

    /// Whether a bridge to conventional PCI puts its own name on the endpoint's requests.
    pub fn is_aliased(&self) -> bool {
        self.bridges.iter().any(|bridge| !matches!(bridge.port_kind(), Some(ROOT..=DOWNSTREAM)))
    }
}

impl<R: Mmio> Function<R> {
    fn port_kind(&self) -> Option<u8> {
        Some(self.config.read::<u8>(self.capability(EXPRESS)? + 2) >> 4)
    }

    /// The register, and the controls that it has of those which isolate.
    fn access_controls(&self) -> Option<(usize, u16)> {
        let capabilities = self.extended_capability(ACS, 12)? + ACS_CAPABILITIES;
        // The root ports of some Intel chipsets have registers of twice the width.
        let is_wide = matches!(
            self.id(),
            (
                0x8086,
                0x9d10..=0x9d1b
                | 0xa110..=0xa11f
                | 0xa167..=0xa16a
                | 0xa290..=0xa29f
                | 0xa2e7..=0xa2ee,
            )
        );
        let control = capabilities + if is_wide { 4 } else { 2 };
        Some((control, self.config.read::<u16>(capabilities) & ISOLATE))
    }
}
