//! Whether a plan needs the mediator. The control plane decides who it serves, by the same rules.

use crate::hardware::STORAGE_FUNCTIONS;
use crate::options::{Host, Nic};
use crate::plan::Plan;
use crate::{state, vsa};
use anyhow::Result;
use arrakis_abi::grant::Grant;
use arrakis_policy::placement::{self, Hardware, Placement, Refusal};
use arrakis_policy::vsa::{Namespace, Table};

/// The mediator's grant, if it is needed. It depends on the VSAs that the state folder already has.
pub fn grant(plan: &Plan) -> Result<Option<Grant>> {
    if plan.is_image {
        let grants: Vec<_> =
            plan.applications.iter().map(|application| &application.grant).collect();
        return Ok(placement::mediator_grant(&grants, &placement::at_worst(&grants)?));
    }
    on_hardware(plan, |grants, hardware| {
        Ok(placement::mediator_grant(grants, &placement::place(grants, hardware)?))
    })
}

/// What the kernel will decide for each application, or why it will refuse.
pub fn foresee(plan: &Plan) -> Result<Vec<Placement>> {
    on_hardware(plan, |grants, hardware| placement::settle(grants, hardware, true))
}

fn on_hardware<T>(plan: &Plan, decide: fn(&[&Grant], Hardware) -> Result<T, Refusal>) -> Result<T> {
    let (table, namespaces) = match plan.passed.drive {
        // Nothing is known of it but that it is plain.
        Some(_) => (Table::default(), vec![Namespace { id: 1, size: u64::MAX, sector_size: 512 }]),
        None => vsa::peek(&state::location(plan.state.as_deref())?, plan.drive),
    };
    let hardware = match plan.host {
        Host::Linux => arrakis_linux::hardware(&plan.passed, &namespaces, &table),
        Host::Kernel => Hardware {
            nic_functions: plan.nic_functions(),
            storage_functions: match plan.nic {
                Nic::Virtio => namespaces.len(),
                _ => STORAGE_FUNCTIONS,
            },
            leaks: Default::default(),
            confines_dma: plan.has_iommu,
            namespaces: &namespaces,
            table: &table,
        },
    };
    let grants: Vec<_> = plan.applications.iter().map(|application| &application.grant).collect();
    Ok(decide(&grants, hardware)?)
}
