//! `arrakis run`. Everything that can be refused is refused before the state folder is touched.

use crate::boot;
use crate::machine::{self, Network, Qemu};
use crate::options::Run;
use crate::plan::Plan;
use crate::root::{Root, Search};
use crate::state::{self, State};
use anyhow::{Result, ensure};
use arrakis_abi::console::Exit;
use std::path::PathBuf;
use std::process::ExitCode;

pub fn run(options: &Run) -> Result<ExitCode> {
    let mut plan = Plan::new(options)?;
    let search = Search::from_environment()?;
    let roots = (plan.applications.iter())
        .map(|application| Root::gather(application, &plan.applications, &search))
        .collect::<Result<Vec<_>>>()?;
    let (kernel, loader) = (part(&search, "arrakis-kernel")?, part(&search, "arrakis-loader")?);
    let image = boot::write(&mut plan, &roots, &loader, options)?;
    let mut qemu = Qemu::find()?;
    let network = Network::open(&plan, options)?;
    let state = State::open_or_create(&state::location(plan.state.as_deref())?)?;

    qemu.add_board(&plan, &kernel, image, options)?;
    qemu.add_disks(&state, options)?;
    let gateway = network.attach(&mut qemu, options)?;
    let exit = machine::run(qemu, &plan, &state, options)?;
    drop(state);
    if let Some(gateway) = gateway {
        gateway.join().expect("the gateway does not panic");
    }
    Ok(match exit {
        Exit::Code(code) => code.into(),
        Exit::Signal(signal) => machine::die_by(signal),
    })
}

fn part(search: &Search, name: &str) -> Result<PathBuf> {
    let path = search.beside.join(name);
    ensure!(path.is_file(), "{} is missing; `cargo xtask build` makes it", path.display());
    Ok(path)
}
