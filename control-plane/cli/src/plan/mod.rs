//! What to run: the options and the manifest, merged, completed with defaults and checked.

mod check;
#[cfg(test)]
mod fuzz;
mod grant;
mod manifest;
mod summary;
#[cfg(test)]
mod tests;
mod values;

pub use values::{Accelerator, Copied, Publish, parse_scalar, parse_waiting, protocol_name};

use crate::options::{Host, Run};
use crate::size::{GIB, MIB, Size};
use crate::state::{self, Drive};
use anyhow::{Context, Result, bail, ensure};
use arrakis_abi::boot::{Claim, Restart};
use arrakis_abi::filter::{PortRange, Protocol};
use arrakis_abi::grant::Grant;
use arrakis_abi::root::Waiting;
use arrakis_linux::pci::{Passed, System};
use manifest::Manifest;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use values::Ports;

/// The built-in network's router, which is also where published traffic seems to come from.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);

/// Where programs are looked for, inside.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const KERNEL_MEMORY: u64 = 64 * MIB;
/// How much of that is a margin, which `--memory` may take. The kernel refuses what then does not fit.
const MARGIN: u64 = 52 * MIB;
/// For each application after the first.
const KERNEL_MEMORY_EACH: u64 = 3 * MIB;
const LEAST_GRANT: u64 = 16 * MIB;
const MOST_MEMORY: u64 = 256 * GIB;

#[derive(Debug)]
pub struct Plan {
    pub applications: Vec<Application>,
    pub host: Host,
    pub cpus: u32,
    pub accelerator: Option<Accelerator>,
    pub nic: crate::options::Nic,
    pub has_iommu: bool,
    pub state: Option<PathBuf>,
    pub drive: state::Choice,
    overwrite: bool,
    /// Whether it is for an image, and so for hardware of which nothing is known.
    pub is_image: bool,
    pub tap: Option<String>,
    /// Real cards take the place of the wire, and a real drive that of the state folder's disks.
    pub passed: Passed,
    memory: Option<Size>,
    /// Whether the one application gets whatever memory the machine has to spare.
    elastic: bool,
}

#[derive(Debug)]
pub struct Application {
    pub grant: Grant,
    pub address: Ipv4Addr,
    pub command: Vec<OsString>,
    /// The folder that a relative program path starts from.
    pub base: PathBuf,
    pub environment: BTreeMap<OsString, OsString>,
    pub copies: Vec<Copied>,
    pub directory: PathBuf,
    /// Each is a VSA's name and a path.
    pub mounts: Vec<(String, PathBuf)>,
    /// The paths of the grant's exports, in their order.
    pub exported: Vec<PathBuf>,
    /// Where the grant's imports are mounted, in their order.
    pub imported: Vec<PathBuf>,
    pub restart: Restart,
    pub waiting: Waiting,
    pub published: Vec<Publish>,
}

impl Plan {
    pub fn new(options: &Run) -> Result<Self> {
        match (&options.manifest, options.command.first()) {
            (Some(path), None) => {
                let base = path.parent().unwrap_or(path);
                Self::merge(Manifest::read(path)?, base, options)
                    .with_context(|| path.display().to_string())
            }
            (None, Some(program)) => Self::merge(implied_by(program), Path::new(""), options),
            (Some(_), Some(_)) => bail!("give a manifest or `-- PROGRAM`, not both"),
            (None, None) => bail!("nothing to run: give a manifest, or `-- PROGRAM ARG...`"),
        }
    }

    fn merge(manifest: Manifest, base: &Path, options: &Run) -> Result<Self> {
        let Manifest { machine, app } = manifest;
        ensure!(!app.is_empty(), "there is no [[app]] to run");
        let applications = (app.into_iter().enumerate())
            .map(|(place, app)| Application::new(app, place, base, options))
            .collect();
        let passed = System::this().pass(&options.vfio)?;
        let has_card = !passed.nics.is_empty();
        if has_card {
            check::no_other_wire(options)?;
        }
        let is_tap_replaced = has_card || !options.publish.is_empty() || options.xdp.is_some();
        let mut plan = Self {
            applications,
            host: options.host,
            cpus: options.cpus.or(machine.cpus).unwrap_or_else(|| match options.host {
                Host::Kernel => 1,
                Host::Linux => {
                    check::MOST_CPUS.min(crate::machine::linux::usable_cpus().len() as u32)
                }
            }),
            nic: if has_card { Default::default() } else { options.nic },
            drive: options.drive,
            overwrite: options.overwrite,
            is_image: options.image.is_some(),
            has_iommu: !options.testing.no_iommu,
            accelerator: options.accel.or(machine.accel),
            state: options.state.clone().or(machine.state.map(|state| base.join(state))),
            tap: options.tap.clone().or(machine.tap.filter(|_| !is_tap_replaced)),
            passed,
            memory: options.memory.or(machine.memory),
            elastic: options.manifest.is_none(),
        };
        ensure!(options.xdp.is_none() || plan.host == Host::Linux, "--xdp needs --host linux");
        let has_wire =
            plan.tap.is_some() || options.xdp.is_some() || options.testing.wire.is_some();
        if !options.publish.is_empty() || has_wire || has_card {
            plan.publish_only(&options.publish)?;
        }
        if options.is_selftest {
            crate::selftest::shape(&mut plan)?;
        }
        check::plan(&plan)?;
        Ok(plan)
    }

    /// A plain drive is treated as a real one is.
    pub fn claim(&self) -> Result<Claim> {
        let is_plain = || {
            let path = state::location(self.state.as_deref())?;
            anyhow::Ok(state::layout(&path, self.drive).drive == Drive::Plain)
        };
        Ok(match self.overwrite {
            true => Claim::Overwrite,
            false if self.is_image || self.passed.drive.is_some() || is_plain()? => Claim::IfBlank,
            false => Claim::Ours,
        })
    }

    /// How many the kernel will find.
    pub fn nic_functions(&self) -> usize {
        match self.passed.nics.len() {
            0 => crate::hardware::nic_functions(self.nic),
            passed => passed,
        }
    }

    /// Gives each port to the one application that may serve it.
    fn publish_only(&mut self, ports: &[Publish]) -> Result<()> {
        self.applications.iter_mut().for_each(|application| application.published.clear());
        for &publish in ports {
            let name = format!("{}/{}", publish.port, protocol_name(publish.protocol));
            let mut servers = (self.applications.iter_mut()).filter(|application| {
                application.grant.allows_port(publish.protocol, publish.port)
            });
            match (servers.next(), servers.next()) {
                (Some(server), None) => server.published.push(publish),
                (None, _) => {
                    bail!("cannot publish {name}: no application has it among its `ports`")
                }
                (Some(one), Some(other)) => bail!(
                    "both `{}` and `{}` may serve {name}; say which with its `publish` key",
                    one.grant.name,
                    other.grant.name
                ),
            }
        }
        Ok(())
    }

    /// Returns the machine's memory, which covers the grants, the kernel and the boot image's files.
    pub fn settle_memory(&mut self, files_len: u64, mediator: Option<&Grant>) -> Result<u64> {
        // The kernel's records of memory grow with it, by less than one part in 30.
        let fixed = KERNEL_MEMORY
            + KERNEL_MEMORY_EACH * (self.applications.len() as u64 - 1)
            + mediator.map_or(0, |grant| KERNEL_MEMORY_EACH + grant.memory + grant.memory / 30)
            + files_len;
        if let (true, Some(Size(memory))) = (self.elastic, self.memory) {
            let spare = memory.saturating_sub(fixed) / 31 * 30;
            self.applications[0].grant.memory = (spare / MIB * MIB).max(LEAST_GRANT);
        }
        let granted = (self.applications.iter())
            .fold(0, |sum, application| application.grant.memory.saturating_add(sum));
        let asked = self.memory.map_or(granted, |memory| memory.0.max(granted));
        ensure!(asked <= MOST_MEMORY, "too much memory: the limit is {}", Size(MOST_MEMORY));
        let needed = (fixed + granted + granted / 30).next_multiple_of(MIB);
        let memory = self.memory.map_or(needed, |memory| memory.0.next_multiple_of(MIB));
        ensure!(
            memory >= needed - MARGIN,
            "too little memory: the machine has {}, and needs {} MiB for the kernel, the files and {} \
             of grants",
            Size(memory),
            (needed - MARGIN) / MIB,
            Size(granted)
        );
        Ok(memory)
    }
}

/// The manifest that `-- PROGRAM` stands for, less the command.
fn implied_by(program: &OsStr) -> Manifest {
    let name = Path::new(program).file_name().unwrap_or("program".as_ref()).to_string_lossy();
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".-+".contains(c) { c } else { '_' };
    let app = manifest::App {
        name: name.chars().map(plain).take(arrakis_policy::MAX_NAME).collect(),
        ports: Some(vec![
            Ports(Protocol::Tcp, PortRange::ALL),
            Ports(Protocol::Udp, PortRange::ALL),
        ]),
        vsa: vec![manifest::Vsa {
            name: "data".into(),
            size: Some(Size(2 * GIB)),
            writable: None,
            mount: Some("/data".into()),
        }],
        ..Default::default()
    };
    Manifest { app: vec![app], ..Default::default() }
}

impl Application {
    pub fn is_read_only(&self, vsa: &str) -> bool {
        self.grant.vsas.iter().any(|granted| granted.name == vsa && granted.read_only)
    }

    fn new(app: manifest::App, place: usize, base: &Path, options: &Run) -> Self {
        let (grant, address) = (grant::of(&app, place), grant::interface(&app, place).ip);
        let mounts: Vec<_> =
            app.vsa.iter().filter_map(|vsa| Some((vsa.name.clone(), vsa.mount.clone()?))).collect();
        let first_mount = mounts.first().map(|(_, path)| path.clone());
        let copies =
            app.copy.into_iter().map(|copy| Copied { source: base.join(&copy.source), ..copy });
        Self {
            grant,
            address,
            exported: app.export.into_iter().map(|export| export.path).collect(),
            imported: app.import.into_iter().map(|import| import.mount).collect(),
            command: app
                .command
                .into_iter()
                .map(Into::into)
                .chain(options.command.clone())
                .collect(),
            base: base.into(),
            environment: environment(app.env, &options.env),
            copies: copies.chain(options.copy.clone()).collect(),
            directory: app.directory.or(first_mount).unwrap_or("/".into()),
            mounts,
            restart: app.restart,
            waiting: options.waiting.or(app.waiting).unwrap_or_default(),
            published: app.publish,
        }
    }
}

fn environment(
    manifest: BTreeMap<String, String>,
    options: &[OsString],
) -> BTreeMap<OsString, OsString> {
    let passed_on = |name: &OsStr| Some((name.into(), std::env::var_os(name)?));
    let from_option = |option: &OsString| {
        let mut parts = option.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next()?;
        parts.next().map_or_else(|| passed_on(name), |value| Some((name.into(), value.into())))
    };
    [("PATH".into(), PATH.into()), ("HOME".into(), "/root".into())]
        .into_iter()
        .chain(passed_on("TERM".as_ref()))
        .chain(manifest.into_iter().map(|(name, value)| (name.into(), value.into())))
        .chain(options.iter().filter_map(from_option))
        .collect()
}
