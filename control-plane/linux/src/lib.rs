//! The control plane as a Linux process.
//!
//! It stands where the kernel and its devices would: it takes the same boot image, holds the same
//! [conversation](arrakis_abi::console) with the `arrakis` command, and gives each control call its meaning
//! through the same [`Plane`](arrakis_policy::plane::Plane). [`arrakis_abi::linux`] says how the calls reach
//! it. It has one thread, which never waits for an application.

mod application;
mod boot;
mod calls;
mod clock;
mod host;
mod machine;
mod memory;
mod network;
mod operator;
pub mod pci;
mod requirements;
mod sandbox;
mod storage;
mod stream;
mod usage;
mod vfio;

pub use network::{Wire, open_tap};
pub use requirements::requirements;
pub use storage::Images;

use arrakis_abi::console::FromMachine;
use arrakis_policy::vsa::{Namespace, Table};
use std::fs::File;

/// All that a machine is made of.
pub struct Parts {
    /// The [boot image](arrakis_abi::boot). It is used up.
    pub image: File,
    pub disks: Images,
    /// Is kept open for as long as anything may write to the disks.
    pub disk_lock: File,
    pub wire: Wire,
    /// Real devices, which take the place of the wire and of the disks.
    pub passed: pci::Passed,
    /// Where to record the wire's frames.
    pub capture: Option<File>,
    /// Linux's number for each of the machine's CPUs.
    pub cpus: Vec<usize>,
}

/// What this host has to hand out.
pub fn hardware<'a>(
    passed: &pci::Passed,
    namespaces: &'a [Namespace],
    table: &'a Table,
) -> arrakis_policy::placement::Hardware<'a> {
    let nic_functions = match passed.nics.len() {
        0 => arrakis_abi::linux::MAX_PORTS,
        functions => functions,
    };
    let storage_functions = if passed.drive.is_some() { 1 } else { storage::FUNCTIONS };
    arrakis_policy::placement::Hardware {
        nic_functions,
        storage_functions,
        confines_dma: true,
        leaks: Default::default(),
        namespaces,
        table,
    }
}

/// Runs a machine, with the `arrakis` command at the other end of `console`, until it halts or the command
/// has gone. No application is left when this returns. The process must have no other thread.
pub fn serve(parts: Parts, console: std::os::fd::OwnedFd) {
    let mut console = operator::Console::new(console);
    if let Err(error) = boot::start(parts, &mut console).and_then(|mut it| it.run(&mut console)) {
        console.send(&FromMachine::Failed(format!("{error:#}")));
    }
    console.finish();
}
