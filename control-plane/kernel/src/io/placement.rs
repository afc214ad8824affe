//! Who gets virtual functions, on the hardware that was found.

use super::devices::Devices;
use crate::{fail, warn};
use alloc::vec::Vec;
use arrakis_abi::grant::Grant;
use arrakis_policy::placement::{self, Hardware, Placement};
use arrakis_policy::vsa::Table;

/// Also tells the operator of whatever is slower or weaker than a grant asked for.
pub fn place(devices: &mut Devices, grants: &[&Grant], has_mediator: bool) -> Vec<Placement> {
    let (nic_functions, storage_functions) = (devices.nic_functions(), devices.storage_functions());
    let (confines_dma, leaks, no_table) =
        (devices.arena.is_none(), devices.leaks, Table::default());
    let (table, namespaces) =
        devices.store().map_or((&no_table, &[][..]), |(table, pool)| (table, pool.namespaces()));
    let hardware =
        Hardware { nic_functions, storage_functions, confines_dma, leaks, namespaces, table };
    let placed =
        placement::check_vsas(grants, hardware).and_then(|()| placement::place(grants, hardware));
    let placements = placed.unwrap_or_else(|refusal| fail!("{refusal}"));
    if !has_mediator && placement::mediator_grant(grants, &placements).is_some() {
        fail!("this machine needs the mediator, and the boot image was made without it");
    }

    placement::notices(grants, &placements).iter().for_each(|line| warn!("{line}"));
    placements
}
