//! Finding the cards that the grants need, and the IOMMUs before them.

use super::iommu::Iommu;
use super::machine::Machine;
use crate::firmware::Origin;
use crate::{fail, log, warn};
use alloc::{format, string::String, vec::Vec};
use arrakis_abi::boot::Claim;
use arrakis_drivers::firmware::acpi::Acpi;
use arrakis_drivers::hal::Window;
use arrakis_drivers::pci::{Address, Bus, Endpoint, Function};
use arrakis_drivers::{platform, vtd};

/// The PCI classes of storage and network controllers.
pub const STORAGE: u32 = 1;
pub const NETWORK: u32 = 2;

/// What is known of the hardware before it is looked at.
pub struct Setting<'a> {
    pub acpi: &'a Acpi<'static>,
    pub origin: Origin,
    pub claim: Claim,
    /// The functions that the operator chose. Others of their classes are left alone.
    pub chosen: &'a [u16],
}

pub struct Discovery<'a> {
    pub bus: Bus<Window>,
    setting: &'a Setting<'a>,
    /// The classes that have a chosen function.
    narrowed: Vec<u32>,
}

impl<'a> Discovery<'a> {
    pub fn new(setting: &'a Setting) -> Self {
        let Setting { acpi, origin, chosen, .. } = *setting;
        let bus =
            Bus::scan(&Machine::KERNEL, &acpi.ecam, !origin.is_command(), origin.listed_memory());
        let class_of = |&chosen: &u16| {
            let mut functions = bus.unclaimed().iter().map(|endpoint| &endpoint.function);
            let found = functions.find(|function| function.address() == Address(chosen));
            found.map_or_else(|| fail!("there is no device at {}", Address(chosen)), class)
        };
        Self { narrowed: chosen.iter().map(class_of).collect(), bus, setting }
    }

    /// Takes and enables the next card that is `wanted`.
    pub fn claim(
        &mut self,
        wanted: impl Fn(&Function<Window>) -> bool,
    ) -> Option<Endpoint<Window>> {
        let is_allowed = |function: &Function<Window>| {
            self.setting.chosen.contains(&function.address().0)
                || !self.narrowed.contains(&class(function))
        };
        let found = self.bus.unclaimed().iter().map(|endpoint| &endpoint.function);
        let function = found.into_iter().find(|it| wanted(it) && is_allowed(it))?;
        let (address, name) = (function.address(), describe(function));
        log!("using {name}");
        let claimed = self.bus.claim(|function| function.address() == address)?;
        Some(claimed.unwrap_or_else(|error| fail!("{name} cannot be used: {error}")))
    }

    /// Ends the boot for want of a card, and names those of its class that there are.
    pub fn lack(&self, what: &str, of_class: u32) -> ! {
        if self.setting.acpi.ecam.is_empty() {
            fail!("this machine has no PCI Express (an MCFG table), and a grant needs its {what}");
        }
        let functions = self.bus.unclaimed().iter().map(|endpoint| &endpoint.function);
        let others: Vec<_> = functions.filter(|it| class(it) == of_class).map(describe).collect();
        let lead = if others.is_empty() { "" } else { "; it has " };
        fail!("this machine has no {what}, and a grant needs one{lead}{}", others.join(", "))
    }

    /// Returns `None` unless every card can be confined.
    pub fn start_iommu(&self, cards: &[&Endpoint<Window>], applications: usize) -> Option<Iommu> {
        let dmar = self.setting.acpi.dmar?;
        let places: Vec<_> = cards.iter().map(|card| card.place()).collect();
        let others: Vec<_> = self.bus.unclaimed().iter().map(Endpoint::place).collect();
        let plan = match cards.iter().any(|card| card.is_aliased()) {
            true => Err(platform::Error::Lacks("a way to tell apart devices on conventional PCI")),
            false => vtd::Plan::new(&Machine::KERNEL, dmar, &places, &others),
        };
        let plan = plan.inspect_err(|error| warn!("the IOMMU cannot be used: {error}")).ok()?;
        let iommu = Iommu::new(plan, applications);
        Some(iommu.unwrap_or_else(|error| fail!("the IOMMU cannot be used: {error}")))
    }
}

/// Whether a card's DMA might reach another device without passing the IOMMU.
pub fn leaks(card: &Endpoint<Window>) -> bool {
    let address = card.function.address();
    let tell = |bridge: &Address| log!("the bridge at {bridge}, above {address}, lacks ACS");
    card.leak().inspect(tell).is_some()
}

fn class(function: &Function<Window>) -> u32 {
    function.class() >> 16
}

fn describe(function: &Function<Window>) -> String {
    let (vendor, device) = function.id();
    format!("the device {vendor:04x}:{device:04x} at {}", function.address())
}
