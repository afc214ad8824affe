//! The Linux host: this same program, started again as the control plane where QEMU would be.

use super::network::Network;
use super::{process, router};
use crate::boot::Image;
use crate::gateway::Ports;
use crate::options::Run;
use crate::plan::Plan;
use crate::state::State;
use anyhow::{Context, Result, bail};
use arrakis_linux::{Parts, Wire, pci};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

pub struct Linux {
    command: Command,
    inherited: Vec<OwnedFd>,
}

/// What the control plane is started with. The numbers are descriptors, and standard input is the console.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    state: PathBuf,
    #[arg(long)]
    image: RawFd,
    #[arg(long)]
    disk_lock: RawFd,
    #[arg(long)]
    socket: Option<RawFd>,
    #[arg(long)]
    tap: Option<RawFd>,
    #[arg(long)]
    xdp: Option<String>,
    #[arg(long)]
    capture: Option<RawFd>,
    #[arg(long)]
    cpu: Vec<usize>,
    #[arg(long)]
    vfio: Vec<pci::Address>,
}

/// Linux's numbers for the CPUs that this process may run on.
pub fn usable_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

impl Linux {
    pub fn new(plan: &Plan, options: &Run) -> Result<Self> {
        let testing = &options.testing;
        let emulators = [
            ("--accel", options.accel.is_some()),
            ("--gdb", options.gdb),
            ("--nic", options.nic != Default::default()),
            ("--no-iommu", testing.no_iommu),
            ("--qemu-arg", !testing.qemu_arg.is_empty()),
            ("--record-writes", testing.record_writes.is_some()),
        ];
        if let Some((option, _)) = emulators.into_iter().find(|&(_, is_given)| is_given) {
            bail!("{option} is for the emulated machine, and --host linux has none");
        }
        let usable = usable_cpus();
        if plan.cpus as usize > usable.len() {
            crate::say(format_args!(
                "the machine's {} CPUs share this one's {}",
                plan.cpus,
                usable.len()
            ));
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg0("arrakis").arg("control-plane");
        command
            .args(usable.iter().cycle().take(plan.cpus as usize).map(|cpu| format!("--cpu={cpu}")));
        command.args(options.vfio.iter().map(|address| format!("--vfio={address}")));
        Ok(Self { command, inherited: Vec::new() })
    }

    fn give(&mut self, option: &str, file: impl Into<OwnedFd>) {
        let file = file.into();
        self.command.arg(format!("--{option}={}", file.as_raw_fd()));
        self.inherited.push(file);
    }

    pub fn add_disks(&mut self, image: Image, state: &State) -> Result<()> {
        self.give("image", image.file);
        self.give("disk-lock", state.disk_lock().try_clone()?);
        self.command.arg("--state").arg(std::path::absolute(state.path())?);
        Ok(())
    }

    /// Returns the gateway's thread, which ends soon after the control plane.
    pub fn attach(&mut self, network: Network, options: &Run) -> Result<Option<JoinHandle<()>>> {
        if let Some(path) = &options.pcap {
            self.give(
                "capture",
                File::create(path).with_context(|| format!("cannot make {}", path.display()))?,
            );
        }
        if let Some(interface) = &options.xdp {
            self.command.arg(format!("--xdp={interface}"));
            return Ok(None);
        }
        let (ports, notices) = match network {
            Network::Tap(name) => {
                return arrakis_linux::open_tap(&name)
                    .map(|tap| self.give("tap", tap))
                    .and(Ok(None));
            }
            Network::Socket(socket) => {
                self.give("socket", socket);
                return Ok(None);
            }
            Network::BuiltIn => (Ports::new()?, Vec::new()),
            Network::Published(ports, notices) => (ports, notices),
        };
        let (wires, gateway) = ports.start()?;
        self.give("socket", wires.card);
        router::start(wires.uplink.into())?;
        notices.iter().for_each(crate::say);
        Ok(Some(gateway))
    }

    /// Returns the control plane, which ends when the console is closed, and that console.
    pub(super) fn start(mut self) -> Result<(Child, UnixStream)> {
        let (console, theirs) = UnixStream::pair()?;
        self.command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        let child = process::spawn(self.command, self.inherited, None);
        Ok((child.context("cannot start the control plane")?, console))
    }
}

/// Is the control plane.
pub fn serve(options: Options) -> Result<()> {
    let _ = rustix::thread::set_name(c"arrakis");
    let file = |number| process::inherit(number).map(File::from);
    let wire = match (options.xdp, options.tap, options.socket) {
        (Some(interface), ..) => Wire::Xdp(interface),
        (_, Some(tap), _) => Wire::Tap(process::inherit(tap)?),
        (.., socket) => Wire::Socket(process::inherit(socket.context("there is no wire")?)?),
    };
    let disk_lock = file(options.disk_lock)?;
    let parts = Parts {
        image: file(options.image)?,
        disks: crate::vsa::images(&options.state, true),
        disk_lock: disk_lock.try_clone()?,
        wire,
        passed: pci::System::this().pass(&options.vfio)?,
        capture: options.capture.map(file).transpose()?,
        cpus: options.cpu,
    };
    arrakis_linux::serve(parts, std::io::stdin().as_fd().try_clone_to_owned()?);
    // The command may have been killed. No successor has a socket yet, since we hold the lock.
    crate::remote::remove_socket(&File::open(&options.state)?);
    Ok(())
}
