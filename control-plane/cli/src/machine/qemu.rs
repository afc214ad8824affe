//! The emulated machine, as a QEMU command line.
//!
//! Users' files reach QEMU as open descriptors, so no character in a path can be taken for syntax.

use super::{model, process};
use crate::boot::Image;
use crate::hardware;
use crate::options::{Nic, Run};
use crate::plan::{Accelerator, Plan};
use crate::size::MIB;
use crate::state::{Drive, State};
use anyhow::{Context, Result, bail, ensure};
use arrakis_linux::pci::Passed;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

const ADVICE: &str = "install QEMU 10 or later (the package qemu-system-x86, which Debian 12 has in \
                      bookworm-backports), or name one in ARRAKIS_QEMU";
const ADVICE_82599: &str = "--nic 82599 needs QEMU 10.1 or later: name one in ARRAKIS_QEMU_82599, or let \
                            `cargo xtask run` fetch it";

pub struct Qemu {
    command: Command,
    inherited: Vec<OwnedFd>,
}

/// A path that leads to an open file, here and in a child that inherits it.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Qemu {
    pub fn find(nic: Nic) -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|name| !name.is_empty());
        let (own, least, advice) = match nic {
            Nic::Intel82576 | Nic::Virtio => (None, [10, 0], ADVICE),
            Nic::Intel82599 => (variable("ARRAKIS_QEMU_82599"), [10, 1], ADVICE_82599),
        };
        let named = own.or(variable("ARRAKIS_QEMU"));
        let program: OsString = named.unwrap_or("qemu-system-x86_64".into());
        let name = program.display();
        let output = match Command::new(&program).arg("--version").output() {
            Ok(output) => output.stdout,
            Err(error) => bail!("cannot run {name}: {error}; {advice}"),
        };
        let output = String::from_utf8_lossy(&output);
        let version = output.split_whitespace().skip_while(|&word| word != "version").nth(1);
        let number = |nth| version?.split('.').nth(nth)?.parse::<u32>().ok();
        let (Some(version), Some(major), Some(minor)) = (version, number(0), number(1)) else {
            bail!("{name} does not answer as QEMU does; {advice}");
        };
        ensure!([major, minor] >= least, "{name} is QEMU {version}, which is too old; {advice}");
        Ok(Self { command: Command::new(program), inherited: Vec::new() })
    }

    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.command.arg(name).arg(value);
        self
    }

    /// Returns the number that `file` has in QEMU.
    pub fn inherit(&mut self, file: impl Into<OwnedFd>) -> RawFd {
        let file = file.into();
        let number = file.as_raw_fd();
        self.inherited.push(file);
        number
    }

    pub fn inherit_as_path(&mut self, file: File) -> String {
        path_of(&self.inherit(file))
    }

    pub fn add_board(
        &mut self,
        plan: &Plan,
        kernel: &Path,
        image: Image,
        options: &Run,
    ) -> Result<()> {
        let accelerator = match (plan.accelerator, hardware::kvm_works()) {
            (Some(Accelerator::Kvm), false) => {
                bail!(
                    "KVM needs a processor with vmx or svm, and access to /dev/kvm; try --accel tcg"
                )
            }
            (Some(Accelerator::Tcg), _) | (None, false) => "tcg",
            (_, true) => "kvm",
        };
        let initrd = self.inherit_as_path(image.file);
        self.command.args(hardware::BOARD);
        self.option("-accel", accelerator)
            .option("-smp", plan.cpus.to_string())
            .option("-m", format!("{}M", image.machine_memory / MIB))
            .option("-bios", "qboot.rom")
            .option("-kernel", kernel)
            .option("-initrd", initrd)
            .option("-chardev", "stdio,id=console,signal=off")
            .option("-serial", "chardev:console");
        let iommu = match plan.nic {
            _ if !options.vfio.is_empty() => hardware::PASSING_IOMMU,
            Nic::Intel82599 => hardware::CACHING_IOMMU,
            _ => hardware::IOMMU,
        };
        for device in plan.has_iommu.then_some(iommu).into_iter().chain(hardware::DEVICES) {
            self.option("-device", device);
        }
        if plan.nic == Nic::Intel82599 {
            self.command.args(hardware::shared_memory(image.machine_memory / MIB));
        }
        if options.gdb {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let (kernel, address) = (kernel.display(), listener.local_addr()?);
            crate::say(format_args!("waiting for: gdb {kernel} -ex 'target remote {address}'"));
            let listener = self.inherit(listener);
            self.option(
                "-chardev",
                format!("socket,id=gdb,fd={listener},server=on,wait=off,nodelay=on"),
            );
            self.option("-gdb", "chardev:gdb").command.arg("-S");
        }
        Ok(())
    }

    pub fn add_passed(&mut self, passed: &Passed) {
        for (place, (address, _)) in passed.nics.iter().enumerate() {
            self.option("-device", hardware::passed_nic(place, address));
        }
        if let Some(address) = &passed.drive {
            self.option("-device", hardware::passed_drive(address));
        }
    }

    /// The backend named `wire` must have been added.
    pub fn add_nic(&mut self, plan: &Plan, options: &Run) -> Result<()> {
        match plan.nic {
            Nic::Intel82576 => _ = self.option("-device", hardware::IGB),
            Nic::Virtio => {
                self.option("-device", hardware::virtio(hardware::VIRTIO_NET, plan.has_iommu));
            }
            Nic::Intel82599 => {
                // Each function takes a thread. One more than the addresses leaves one for the mediator.
                let addresses: usize =
                    plan.applications.iter().map(|app| app.grant.addresses.len()).sum();
                model::add(self, hardware::nic_functions(plan.nic).min(addresses + 1), options)?;
            }
        }
        Ok(())
    }

    /// QEMU's NVMe model passes each flush on as `fdatasync`, and fails the command that meets a
    /// host error, such as a full disk, where other models would pause the machine.
    pub fn add_disks(&mut self, state: &State, options: &Run) -> Result<()> {
        self.inherit(state.disk_lock().try_clone()?);
        let controller: &[_] = match state.layout().drive {
            _ if options.nic == Nic::Virtio => &[],
            Drive::Sriov => &hardware::SRIOV_DRIVE,
            Drive::Plain => &[hardware::PLAIN_DRIVE],
        };
        controller.iter().for_each(|device| _ = self.option("-device", device));
        for image in state.images() {
            let name = &image.name;
            let file = File::options().read(true).write(true).open(&image.path);
            let file = file.with_context(|| format!("cannot open {}", image.path.display()))?;
            let path = self.inherit_as_path(file);
            let format = match &options.testing.record_writes {
                None => "driver=raw".into(),
                Some(folder) => {
                    let log = folder.join(format!("{name}.log"));
                    let log = File::create(&log)
                        .with_context(|| format!("cannot make {}", log.display()))?;
                    let log = self.inherit_as_path(log);
                    format!(
                        "driver=blklogwrites,log.driver=file,log.filename={log},log-super-update-interval=1"
                    )
                }
            };
            self.command.args(if options.nic == Nic::Virtio {
                let device = hardware::virtio_disk(image.namespace, !options.testing.no_iommu);
                hardware::disk_on(&device, &format, name, &path, state.layout())
            } else {
                hardware::disk(&format, name, image.namespace, &path, state.layout())
            });
        }
        Ok(())
    }

    /// Returns QEMU, whose standard input and output are the serial port, and its QMP socket.
    pub(super) fn start(mut self, options: &Run) -> Result<(Child, UnixStream)> {
        let (monitor, theirs) = UnixStream::pair()?;
        let theirs = self.inherit(theirs);
        self.option("-chardev", format!("socket,id=monitor,fd={theirs}"))
            .option("-mon", "chardev=monitor,mode=control")
            .option("-trace", super::log::FLUSH_EVENT);
        self.command.args(&options.testing.qemu_arg);
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if options.verbose {
            crate::say(format_args!("{:?}", self.command));
        }
        let child =
            process::spawn(self.command, self.inherited, Some(rustix::process::Signal::KILL))
                .context("cannot start QEMU")?;
        Ok((child, monitor))
    }
}
