//! The options of `arrakis run`.

use crate::plan::{Accelerator, Copied, Publish, parse_waiting};
use crate::size::Size;
use arrakis_abi::root::Waiting;
use clap::builder::FalseyValueParser;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, path::PathBuf};

#[derive(clap::Args, Default)]
#[command(override_usage = "arrakis run [OPTIONS] <MANIFEST.toml | -- PROGRAM [ARG]...>")]
pub struct Run {
    /// The applications to run, and their grants
    #[arg(value_name = "MANIFEST.toml")]
    pub manifest: Option<PathBuf>,
    /// A program to run, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,

    /// Reach the application at 127.0.0.1; replaces what a manifest publishes
    #[arg(long, short, value_name = "[HOST_PORT:]PORT[/udp]", conflicts_with_all = ["tap", "wire"])]
    pub publish: Vec<Publish>,
    /// Put the network card's wire on an existing tap device instead
    #[arg(long, value_name = "NAME", conflicts_with = "wire")]
    pub tap: Option<String>,
    /// With --host linux, share an interface with Linux through AF_XDP instead
    #[arg(long, value_name = "INTERFACE", conflicts_with_all = ["publish", "tap", "wire"])]
    pub xdp: Option<String>,
    /// Where the disks live [default: ~/.local/state/arrakis/default]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    #[command(flatten)]
    pub drive: crate::state::Choice,
    /// Erase a drive that holds data which is not Arrakis's
    #[arg(long)]
    pub overwrite: bool,
    /// Add a file or folder to the root directory
    #[arg(long, value_name = "PATH[:INSIDE]")]
    pub copy: Vec<Copied>,
    /// Set an environment variable, or pass on this one's value
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// How threads wait for a queue: poll, adaptive or interrupt [default: adaptive]
    #[arg(long, value_name = "MODE", value_parser = parse_waiting)]
    pub waiting: Option<Waiting>,

    /// The machine's processors [default: 1, or all with --host linux]
    #[arg(long, value_name = "N")]
    pub cpus: Option<u32>,
    /// The machine's memory [default: what the applications and the kernel need]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// How QEMU runs the processors [default: kvm where it works]
    #[arg(long)]
    pub accel: Option<Accelerator>,
    /// The emulated network card; the 82599 is our own model, and needs QEMU 10.1; virtio brings virtio disks
    #[arg(
        long,
        value_name = "KIND",
        env = "ARRAKIS_NIC",
        hide_env = true,
        default_value = "82576"
    )]
    pub nic: Nic,
    /// A real card's virtual function, or an NVMe drive, to use instead; see `arrakis doctor`
    #[arg(long, value_name = "PCI_ADDRESS")]
    pub vfio: Vec<arrakis_linux::pci::Address>,
    /// What runs the control plane
    #[arg(long, env = "ARRAKIS_HOST", default_value = "kernel")]
    pub host: Host,

    /// Print each system call
    #[arg(long)]
    pub trace: bool,
    /// Record the wire's packets
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Wait for a debugger before the first instruction
    #[arg(long)]
    pub gdb: bool,
    /// Print the kernel's log and QEMU's
    #[arg(long, short)]
    pub verbose: bool,

    /// Set for `arrakis image`, with the functions that its machine is to use.
    #[arg(skip)]
    pub image: Option<Vec<u16>>,

    /// Whether the program is `arrakis selftest`'s, which has a grant of its own.
    #[arg(skip)]
    pub is_selftest: bool,
    #[command(flatten)]
    pub testing: Testing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    /// Boot the Arrakis kernel in QEMU
    #[default]
    Kernel,
    /// Run on this Linux, at native speed
    Linux,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Nic {
    #[default]
    #[value(name = "82576")]
    Intel82576,
    #[value(name = "82599")]
    Intel82599,
    Virtio,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum NicDefect {
    UnknownId,
    NoLink,
    SilentMailbox,
    Vanishes,
}

/// Hidden options, for the project's own tests.
#[derive(clap::Args, Default)]
pub struct Testing {
    /// Let nothing out of the built-in network but answers on published ports
    #[arg(long, hide = true, env = "ARRAKIS_RESTRICT", value_parser = FalseyValueParser::new())]
    pub restrict: bool,
    /// Leave the IOMMU out of the machine
    #[arg(long, hide = true, env = "ARRAKIS_NO_IOMMU", value_parser = FalseyValueParser::new())]
    pub no_iommu: bool,
    /// Log the writes and flushes of each disk `NAME.img` to `DIR/NAME.log`, as dm-log-writes does
    #[arg(long, hide = true, value_name = "DIR")]
    pub record_writes: Option<PathBuf>,
    /// Break the model of the 82599
    #[arg(long, hide = true)]
    pub nic_defect: Option<NicDefect>,
    /// One more argument for QEMU
    #[arg(long, hide = true, allow_hyphen_values = true)]
    pub qemu_arg: Vec<OsString>,
    /// Connect the wire to a Unix stream socket; each frame follows its length in 4 big-endian bytes
    #[arg(long, hide = true, value_name = "SOCKET")]
    pub wire: Option<PathBuf>,
    /// Write what the kernel held at boot and at the end to a file, as a JSON pair
    #[arg(long, hide = true, value_name = "FILE")]
    pub resources: Option<PathBuf>,
}
