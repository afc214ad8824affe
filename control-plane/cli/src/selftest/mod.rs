//! `arrakis selftest`. The machine's one application is this same executable, so it adds nothing to install.

mod checks;
mod frames;
mod port;

use crate::image::{self, Target};
use crate::options::{Host, Nic, Run, Testing};
use crate::plan::{Accelerator, GATEWAY, Plan};
use crate::{hardware, run, size::MIB};
use anyhow::{Context, Result, ensure};
use arrakis_abi::grant::Address;
use arrakis_linux::pci;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

pub use checks::Inside;

/// Kept for documentation, so that they and their MAC addresses are nobody's on a real network.
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2)];
const MEMORY: u64 = 96 * MIB;

#[derive(clap::Args)]
pub struct Options {
    /// A real card's virtual function; give two of one port for every check
    #[arg(long, value_name = "PCI_ADDRESS")]
    vfio: Vec<pci::Address>,
    /// With only one function: a machine on its network, to exchange ARP with
    #[arg(long, value_name = "IP")]
    neighbour: Option<Ipv4Addr>,
    /// The emulated network card
    #[arg(
        long,
        value_name = "KIND",
        env = "ARRAKIS_NIC",
        hide_env = true,
        default_value = "82576"
    )]
    nic: Nic,
    /// What runs the control plane
    #[arg(long, env = "ARRAKIS_HOST", default_value = "kernel")]
    host: Host,
    /// How QEMU runs the processors [default: kvm where it works]
    #[arg(long)]
    accel: Option<Accelerator>,
    /// Write a disk image that tests the machine which boots it, instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["vfio", "accel"])]
    image: Option<PathBuf>,
    /// The card that the image tests [default: the first]
    #[arg(long, value_name = "PCI_ADDRESS", requires = "image", value_parser = image::requester_id)]
    device: Vec<u16>,
    /// Print the kernel's log and QEMU's
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    testing: Testing,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let Options { vfio, neighbour, nic, host, accel, image, device, verbose, testing } = options;
    let is_emulated = vfio.is_empty() && image.is_none();
    let mut command = vec![std::env::current_exe()?.into(), "selftest-inside".into()];
    command.extend(neighbour.or(is_emulated.then_some(GATEWAY)).map(|ip| ip.to_string().into()));
    let state = tempfile::tempdir().context("cannot make a temporary state folder")?;
    let options =
        Run { command, state: Some(state.path().into()), is_selftest: true, ..Run::default() };
    if image.is_some() {
        let target = Target {
            output: image,
            force: false,
            storage: None,
            no_storage: true,
            sector_size: 512,
            device,
            overwrite: false,
            verbose: true,
        };
        return image::write(options, target).and(Ok(ExitCode::SUCCESS));
    }
    let options = Run { vfio, nic, host, accel, verbose, testing, ..options };
    _ = std::io::stdout().write_all(surroundings(&Plan::new(&options)?).as_bytes());
    run::run(&options)
}

/// Gives the one application an address for each of two functions, if there are two, and no storage.
pub fn shape(plan: &mut Plan) -> Result<()> {
    ensure!(plan.passed.drive.is_none(), "selftest checks network cards, and no drive");
    let is_linked = plan.host == Host::Linux && plan.passed.nics.is_empty();
    let functions = if is_linked { ADDRESSES.len() } else { plan.nic_functions() };
    let address =
        |ip: Ipv4Addr| Address { ip: ip.into(), prefix_len: 24, gateway: None, ipv6: None };
    let application = &mut plan.applications[0];
    application.grant.name = "selftest".into();
    application.grant.addresses = ADDRESSES.into_iter().take(functions).map(address).collect();
    application.grant.memory = MEMORY;
    application.grant.vsas.clear();
    application.mounts.clear();
    application.directory = "/".into();
    Ok(())
}

/// The report's lines about what the machine cannot see.
fn surroundings(plan: &Plan) -> String {
    let linux = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let host = match (plan.host, plan.accelerator) {
        (Host::Linux, _) => "",
        (Host::Kernel, Some(Accelerator::Kvm)) => "the kernel under KVM, on ",
        (Host::Kernel, None) if hardware::kvm_works() => "the kernel under KVM, on ",
        (Host::Kernel, _) => "the kernel under TCG, on ",
    };
    let mut lines = checks::line("host", "", format_args!("{host}Linux {}", linux.trim()));
    for (address, card) in &plan.passed.nics {
        lines += &checks::line("passed", "", format_args!("{address}, of an {card}"));
    }
    lines
}
