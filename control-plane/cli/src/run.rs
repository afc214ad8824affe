//! `arrakis run` and `arrakis check`. Everything that can be refused is refused before the state folder is touched.

use crate::boot;
use crate::machine::{self, Engine, Network, Qemu, linux::Linux};
use crate::options::{Host, Run};
use crate::parts::part;
use crate::plan::{Application, Plan};
use crate::root::{Root, Search};
use crate::state::{self, State};
use anyhow::{Context, Result};
use arrakis_abi::console::Exit;
use arrakis_linux::pci::check_locked_memory;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Does all that needs no machine, and changes no state.
pub fn prepare(options: &Run, search: &Search) -> Result<(Plan, boot::Image)> {
    let mut plan = Plan::new(options)?;
    let gather = |application: &Application| {
        let root = Root::gather(application, &plan.applications, search);
        match plan.applications.len() {
            1 => root,
            _ => root.with_context(|| format!("application {:?}", application.grant.name)),
        }
    };
    let roots = plan.applications.iter().map(gather).collect::<Result<Vec<_>>>()?;
    let mediator = match crate::mediation::grant(&plan)? {
        Some(grant) => Some((grant, part(search, "arrakis-mediator")?)),
        None => None,
    };
    let image =
        boot::write(&mut plan, &roots, &part(search, "arrakis-loader")?, mediator, options)?;
    Ok((plan, image))
}

pub fn check(manifest: PathBuf, state: Option<PathBuf>) -> Result<()> {
    let options = Run { manifest: Some(manifest), state, ..Run::default() };
    let (plan, image) = prepare(&options, &Search::from_environment()?)?;
    let summary = plan.summary(image.machine_memory, &crate::mediation::foresee(&plan)?);
    let _ = std::io::stdout().write_all(summary.as_bytes());
    Ok(())
}

pub fn run(options: &Run) -> Result<ExitCode> {
    let search = Search::from_environment()?;
    let (plan, image) = prepare(options, &search)?;
    let applications = image.applications.clone();
    let mut engine = match plan.host {
        Host::Kernel => {
            if !options.vfio.is_empty() {
                // Until the kernel starts the IOMMU, QEMU pins all memory, once for each function.
                check_locked_memory(image.machine_memory * options.vfio.len() as u64)?;
            }
            Engine::Qemu(Qemu::find(plan.nic)?)
        }
        Host::Linux => Engine::Linux(Linux::new(&plan, options)?),
    };
    let network = Network::open(&plan, options)?;
    let state = State::open_or_create(&state::location(plan.state.as_deref())?, plan.drive)?;

    let gateway = match &mut engine {
        Engine::Qemu(qemu) => {
            qemu.add_board(&plan, &part(&search, "arrakis-kernel")?, image, options)?;
            qemu.add_passed(&plan.passed);
            if plan.passed.drive.is_none() {
                qemu.add_disks(&state, options)?;
            }
            let mut gateway = None;
            if plan.passed.nics.is_empty() {
                gateway = network.attach(qemu, options)?;
                qemu.add_nic(&plan, options)?;
            }
            gateway
        }
        Engine::Linux(linux) => {
            linux.add_disks(image, &state)?;
            linux.attach(network, options)?
        }
    };
    let exit = machine::run(engine, applications, &state, options)?;
    drop(state);
    if let Some(gateway) = gateway {
        gateway.join().expect("the gateway does not panic");
    }
    Ok(match exit {
        Exit::Code(code) => code.into(),
        Exit::Signal(signal) => machine::die_by(signal),
    })
}
