//! `arrakis doctor`, which changes nothing, and `bind` and `unbind`, which are its main remedy.

use crate::machine::{Qemu, linux::usable_cpus};
use crate::parts::part;
use crate::root::Search;
use crate::{hardware, say, state};
use anyhow::{Result, anyhow, ensure};
use arrakis_linux::pci::{self, Address, Function, Kind, System};
use rustix::thread::{CapabilitySet, capabilities};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// What one application locks on Linux with a function of each kind.
const SMALL_MACHINE: u64 = pci::NIC_MEMORY + pci::VSIC_MEMORY;

#[derive(clap::Args)]
pub struct Options {
    /// Check only these for --vfio, and fail unless they are ready
    #[arg(value_name = "PCI_ADDRESS")]
    functions: Vec<Address>,
    /// The state folder to check [default: ~/.local/state/arrakis/default]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Functions {
    /// As `arrakis doctor` lists them
    #[arg(value_name = "PCI_ADDRESS", required = true)]
    functions: Vec<Address>,
}

impl Functions {
    pub fn bind(&self) -> Result<()> {
        let user = std::env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
        System::this().bind(&self.functions, user)?;
        let whose = user.map_or(String::new(), |id| format!(", for user {id}"));
        for address in &self.functions {
            say(format_args!(
                "{address} is bound to vfio-pci{whose}; `arrakis unbind {address}` or a reboot undoes it"
            ));
        }
        Ok(())
    }

    pub fn unbind(&self) -> Result<()> {
        System::this().unbind(&self.functions)?;
        for address in &self.functions {
            let driver = System::this().function(address)?.driver();
            say(format_args!("{address} is bound to {}", driver.as_deref().unwrap_or("no driver")));
        }
        Ok(())
    }
}

fn print(line: std::fmt::Arguments) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Prints one finding, and says whether it is good.
fn finding(what: &str, outcome: Result<()>) -> bool {
    match &outcome {
        Ok(()) => print(format_args!("  yes  {what}")),
        Err(error) => print(format_args!("  NO   {what}: {error:#}")),
    }
    outcome.is_ok()
}

/// Prints them all, and says whether all are good.
fn section<'a>(title: &str, findings: impl IntoIterator<Item = (&'a str, Result<()>)>) -> bool {
    print(format_args!("{title}"));
    findings.into_iter().fold(true, |good, (what, outcome)| finding(what, outcome) & good)
}

/// Fails if neither host can run, or if a function that was named is not ready.
pub fn run(options: &Options) -> Result<ExitCode> {
    let (search, state) = (Search::from_environment()?, state::location(options.state.as_deref())?);
    let loader = part(&search, "arrakis-loader")?;
    let cpu = usable_cpus().first().copied().unwrap_or(0);
    let linux = section("--host linux", arrakis_linux::requirements(&loader, &state, cpu));
    section("--host linux --xdp", [("privileges", may_use_xdp())]);
    let kernel = section("--host kernel", [("QEMU", Qemu::find(Default::default()).map(drop))]);
    finding("KVM, which is optional", has_kvm());

    let system = System::this();
    let vfio = section(
        "--vfio",
        [
            ("an IOMMU", system.check_iommu()),
            ("the vfio-pci driver", system.check_driver()),
            ("locked memory", pci::check_locked_memory(SMALL_MACHINE)),
        ],
    );
    let are_ready = if options.functions.is_empty() {
        survey(system);
        true
    } else {
        let ready = |address| match system.function(address) {
            Ok(function) => describe(&function),
            Err(error) => finding(&address.to_string(), Err(error)),
        };
        let each = options.functions.iter().map(ready).fold(true, |all, one| all & one);
        vfio && each && finding("all in one machine", system.pass(&options.functions).map(drop))
    };
    Ok(if (linux || kernel) && are_ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Lists each function that could be passed to a machine, and each card that could make one.
fn survey(system: System) {
    let is_of_use =
        |one: &Function| one.kind().is_ok() || one.card().is_some() && one.virtual_functions() == 0;
    let found: Vec<_> = system.functions().filter(is_of_use).collect();
    if found.is_empty() {
        let none =
            anyhow!("there is no NVMe drive, and no Intel 82576 or 82599; use --xdp and --state");
        finding("a device", Err(none));
    }
    found.iter().for_each(|function| _ = describe(function));
}

fn describe(function: &Function) -> bool {
    let address = &function.address;
    let what = match function.kind() {
        Ok(Kind::Nic(card)) => format!("{address}, a virtual function of an {card}"),
        Ok(Kind::Drive) => format!("{address}, an NVMe drive"),
        Err(error) => return finding(&address.to_string(), Err(error)),
    };
    let faults = function.faults();
    if faults.is_empty() {
        return finding(&what, Ok(()));
    }
    faults.into_iter().for_each(|fault| _ = finding(&what, Err(fault)));
    false
}

fn may_use_xdp() -> Result<()> {
    use CapabilitySet as Set;
    let needed = Set::NET_ADMIN | Set::NET_RAW | Set::BPF | Set::PERFMON;
    ensure!(
        capabilities(None)?.effective.contains(needed),
        "run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON"
    );
    Ok(())
}

fn has_kvm() -> Result<()> {
    ensure!(
        hardware::kvm_works(),
        "QEMU will emulate the processors; turn on VT-x or AMD-V in the firmware's settings, and run \
         `sudo usermod -aG kvm $USER`"
    );
    Ok(())
}
