//! Who gets virtual functions, on the hardware that was found.

use super::devices::Devices;
use crate::{fail, warn};
use alloc::{format, vec::Vec};
use arrakis_abi::grant::Grant;
use arrakis_policy::placement::{self, Hardware, Placement, Reason};
use arrakis_policy::vsa::{Pool, Table};

/// The most applications that one line names.
const NAMED: usize = 3;

/// Also tells the operator of whatever is slower or weaker than a grant asked for.
pub fn place(devices: &Devices, grants: &[&Grant], has_mediator: bool) -> Vec<Placement> {
    let (storage, no_table) = (devices.storage.as_ref(), Table::default());
    let hardware = Hardware {
        nic_functions: devices.network.as_ref().map_or(0, |network| network.functions.count()),
        storage_functions: storage.map_or(0, |storage| storage.functions.count()),
        namespaces: storage.map_or(&[], |storage| storage.drive.namespaces()),
        table: storage.map_or(&no_table, |storage| &storage.table),
    };
    let placed =
        placement::check_vsas(grants, hardware).and_then(|()| placement::place(grants, hardware));
    let placements = placed.unwrap_or_else(|refusal| fail!("{refusal}"));
    if !has_mediator && placement::mediator_grant(grants, &placements).is_some() {
        fail!("this machine needs the mediator, and the boot image was made without it");
    }

    explain("network", grants, placements.iter().map(|placed| placed.network).collect());
    explain("storage", grants, placements.iter().map(|placed| placed.storage).collect());
    let on_network =
        grants.iter().zip(&placements).filter(|(grant, _)| !grant.addresses.is_empty());
    if on_network.clone().count() > 1
        && on_network.clone().any(|(_, placed)| placed.network.is_none())
    {
        warn!(
            "the NIC steers frames by MAC address only: on a direct VNIC, ports, peers and senders' \
             addresses are left to the application's library"
        );
    }
    placements
}

fn explain(what: &str, grants: &[&Grant], reasons: Vec<Option<Reason>>) {
    for reason in [Reason::NoFunction, Reason::SharedVsa, Reason::NoNamespace] {
        let affected = grants.iter().zip(&reasons).filter(|(_, own)| **own == Some(reason));
        let names: Vec<_> = affected.map(|(grant, _)| grant.name.as_str()).collect();
        let list = match names.len() {
            0 => continue,
            1..=NAMED => names.join(", "),
            count => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
        };
        warn!("the mediator serves the {what} of {list}: {reason}");
    }
}
