//! Which applications drive the cards themselves, and which go through the mediator.
//!
//! This is settled at boot, so that what one application gets never depends on what another does.

use crate::vsa::{MAX_AREAS, Namespace, Table};
use alloc::{collections::BTreeSet, format, string::String, vec::Vec};
use arrakis_abi::grant::{Grant, VsaGrant};
use arrakis_abi::mediator::{MAX_SLOTS, NAME};

/// The mediator's code, its stack, and the buffers of its own VNIC and VSIC.
const BASE_MEMORY: u64 = 14 << 20;
/// A VIC's description, its page tables, and the control plane's records.
const SLOT_MEMORY: u64 = 96 << 10;

#[derive(Clone, Copy)]
pub struct Hardware<'a> {
    pub nic_functions: usize,
    pub storage_functions: usize,
    /// Whether an IOMMU keeps each function to its holder's memory. If not, only the mediator gets one.
    pub confines_dma: bool,
    pub leaks: Leaks,
    pub namespaces: &'a [Namespace],
    pub table: &'a Table,
}

/// The cards whose DMA a bridge could pass to another device, round the IOMMU.
#[derive(Clone, Copy, Default)]
pub struct Leaks {
    pub nic: bool,
    pub drive: bool,
}

/// Why an application's VNICs, and its VSICs, are mediated. `None` is direct.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub network: Option<Reason>,
    pub storage: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("the grant demands enforcement")]
    Enforcement,
    #[error("no IOMMU confines the devices")]
    NoIommu,
    #[error("a bridge above the card lacks ACS, so the IOMMU might not see its DMA")]
    NoAcs,
    #[error("too few virtual functions are left")]
    NoFunction,
    #[error("a drive cannot make a VSA read-only")]
    ReadOnly,
    #[error("a VSA shares its namespace")]
    SharedVsa,
    #[error("no free namespace can hold a new VSA")]
    NoNamespace,
    #[error("the drive has no virtual functions with namespaces of their own")]
    PlainDrive,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{app}: the read-only VSA `{vsa}` does not exist; make it with `arrakis vsa create`")]
    Missing { app: String, vsa: String },
    #[error("{app}: the VSA `{vsa}` owns a namespace of {} MiB, and cannot grow past it", len >> 20)]
    Outgrown { app: String, vsa: String, len: u64 },
    #[error("there would be {0} VSAs, and the storage pool holds {MAX_AREAS}")]
    TooManyVsas(usize),
    #[error("there could be {0} mediated VICs, and the mediator serves {MAX_SLOTS}")]
    TooManyVics(usize),
    #[error("the {0} has no virtual function, not even one for the mediator")]
    NoFunction(&'static str),
    #[error("this machine needs the mediator, and the boot image was made without it")]
    NoMediator,
}

impl Placement {
    pub fn vnics(self, grant: &Grant) -> usize {
        self.network.map_or(0, |_| grant.addresses.len())
    }

    /// One for each VSA, and one to spare.
    pub fn vsics(self, grant: &Grant) -> usize {
        self.storage.map_or(0, |_| grant.vsas.len() + 1)
    }
}

/// Makes the checks of a boot, and [places](place) the grants.
pub fn settle(
    grants: &[&Grant],
    hardware: Hardware,
    has_mediator: bool,
) -> Result<Vec<Placement>, Refusal> {
    check_vsas(grants, hardware)?;
    let placements = place(grants, hardware)?;
    if !has_mediator && slots(grants, &placements) > 0 {
        return Err(Refusal::NoMediator);
    }
    Ok(placements)
}

/// Gives functions out in the order of the grants.
pub fn place(grants: &[&Grant], hardware: Hardware) -> Result<Vec<Placement>, Refusal> {
    let network = leaving_one("NIC", hardware.nic_functions, |mut functions| {
        grants.iter().map(|grant| place_network(grant, hardware, &mut functions)).collect()
    })?;
    let storage = leaving_one("drive", hardware.storage_functions, |mut functions| {
        let mut free = hardware.table.ownable(hardware.namespaces);
        let place = |grant: &&Grant| place_storage(grant, hardware, &mut functions, &mut free);
        grants.iter().map(place).collect()
    })?;
    let placements: Vec<_> = network
        .into_iter()
        .zip(storage)
        .map(|(network, storage)| Placement { network, storage })
        .collect();
    match slots(grants, &placements) {
        slots if slots > MAX_SLOTS => Err(Refusal::TooManyVics(slots)),
        _ => Ok(placements),
    }
}

/// The placements on the least hardware that will do.
pub fn at_worst(grants: &[&Grant]) -> Result<Vec<Placement>, Refusal> {
    let hardware = Hardware {
        nic_functions: 1,
        storage_functions: 1,
        confines_dma: false,
        leaks: Leaks::default(),
        namespaces: &[],
        table: &Table::default(),
    };
    place(grants, hardware)
}

/// What the mediator needs, if it is needed. The control plane adds its devices.
pub fn mediator_grant(grants: &[&Grant], placements: &[Placement]) -> Option<Grant> {
    let slots = slots(grants, placements) as u64;
    let memory = (BASE_MEMORY + slots * SLOT_MEMORY).next_multiple_of(1 << 20);
    (slots > 0).then(|| Grant { name: NAME.into(), memory, ..Grant::default() })
}

/// Lines for the operator, about whatever is slower or weaker than a grant asked for.
pub fn notices(grants: &[&Grant], placements: &[Placement]) -> Vec<String> {
    let mut lines = explain("network", grants, placements.iter().map(|placed| placed.network));
    lines.extend(explain("storage", grants, placements.iter().map(|placed| placed.storage)));
    let mut on_network =
        grants.iter().zip(placements).filter(|(grant, _)| !grant.addresses.is_empty());
    if on_network.clone().count() > 1 && on_network.any(|(_, placed)| placed.network.is_none()) {
        lines.push(
            "the NIC steers frames by MAC address only: on a direct VNIC, ports, peers and senders' \
             addresses are left to the application's library"
                .into(),
        );
    }
    lines
}

fn explain(
    what: &str,
    grants: &[&Grant],
    reasons: impl Iterator<Item = Option<Reason>> + Clone,
) -> Vec<String> {
    /// The most applications that one line names.
    const NAMED: usize = 3;
    let line = |reason: Reason| {
        let affected = grants.iter().zip(reasons.clone()).filter(|&(_, own)| own == Some(reason));
        let names: Vec<_> = affected.map(|(grant, _)| grant.name.as_str()).collect();
        let list = match names.len() {
            0 => return None,
            1..=NAMED => names.join(", "),
            count => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
        };
        Some(format!("the mediator serves the {what} of {list}: {reason}"))
    };
    [
        Reason::NoIommu,
        Reason::NoFunction,
        Reason::SharedVsa,
        Reason::NoNamespace,
        Reason::PlainDrive,
        Reason::NoAcs,
    ]
    .into_iter()
    .filter_map(line)
    .collect()
}

fn slots(grants: &[&Grant], placements: &[Placement]) -> usize {
    grants
        .iter()
        .zip(placements)
        .map(|(grant, placed)| placed.vnics(grant) + placed.vsics(grant))
        .sum()
}

/// Places with every function, and if that needs the mediator, with all but the one that it takes.
fn leaving_one(
    card: &'static str,
    functions: usize,
    place: impl Fn(usize) -> Vec<Option<Reason>>,
) -> Result<Vec<Option<Reason>>, Refusal> {
    let with_all = place(functions);
    if with_all.iter().all(Option::is_none) {
        return Ok(with_all);
    }
    functions.checked_sub(1).map(place).ok_or(Refusal::NoFunction(card))
}

fn place_network(grant: &Grant, hardware: Hardware, functions: &mut usize) -> Option<Reason> {
    if grant.addresses.is_empty() {
        return None;
    }
    // No card checks a sender's IP address or port.
    if grant.enforce {
        return Some(Reason::Enforcement);
    }
    if hardware.confines_dma && hardware.leaks.nic {
        return Some(Reason::NoAcs);
    }
    if !hardware.confines_dma {
        return Some(Reason::NoIommu);
    }
    let Some(left) = functions.checked_sub(grant.addresses.len()) else {
        return Some(Reason::NoFunction);
    };
    *functions = left;
    None
}

fn place_storage(
    grant: &Grant,
    Hardware { table, namespaces, confines_dma, leaks, .. }: Hardware,
    functions: &mut usize,
    free: &mut Vec<Namespace>,
) -> Option<Reason> {
    let any = |test: &dyn Fn(&VsaGrant) -> bool| grant.vsas.iter().any(test);
    let is_new = |vsa: &VsaGrant| table.get(&vsa.name).is_none();
    let new = grant.vsas.iter().filter(|vsa| is_new(vsa)).count();
    // Which VSA gets which namespace depends on the order in which they are acquired.
    let smallest = free.iter().map(|namespace| namespace.size).min().unwrap_or(0);
    // A drive stops a VSIC at the end of a namespace, and not of the VSA in it.
    if grant.enforce && !grant.vsas.is_empty() {
        Some(Reason::Enforcement)
    } else if !confines_dma && !grant.vsas.is_empty() {
        Some(Reason::NoIommu)
    } else if namespaces.len() == 1 && !grant.vsas.is_empty() {
        Some(Reason::PlainDrive)
    } else if leaks.drive && !grant.vsas.is_empty() {
        Some(Reason::NoAcs)
    } else if any(&|vsa| vsa.read_only) {
        Some(Reason::ReadOnly)
    } else if any(&|vsa| table.get(&vsa.name).is_some_and(|area| area.owned_namespace().is_none()))
    {
        Some(Reason::SharedVsa)
    } else if new > free.len() || any(&|vsa| is_new(vsa) && vsa.size > smallest) {
        Some(Reason::NoNamespace)
    } else if grant.vsas.len() > *functions {
        Some(Reason::NoFunction)
    } else {
        *functions -= grant.vsas.len();
        free.drain(..new);
        None
    }
}

/// Checks the grants against what the table holds.
fn check_vsas(
    grants: &[&Grant],
    Hardware { table, namespaces, .. }: Hardware,
) -> Result<(), Refusal> {
    let mut names = BTreeSet::new();
    names.extend(table.list().iter().map(|area| area.name.as_str()));
    for grant in grants {
        for granted in &grant.vsas {
            let (app, vsa) = (grant.name.clone(), granted.name.clone());
            let area = table.get(&vsa);
            let owned = area.and_then(|area| area.owned_namespace());
            if area.is_none() && granted.read_only {
                return Err(Refusal::Missing { app, vsa });
            }
            if let Some(owned) = namespaces.iter().find(|namespace| Some(namespace.id) == owned)
                && granted.size > owned.size
            {
                return Err(Refusal::Outgrown { app, vsa, len: owned.size });
            }
            names.insert(&granted.name);
        }
    }
    if names.len() > MAX_AREAS { Err(Refusal::TooManyVsas(names.len())) } else { Ok(()) }
}
