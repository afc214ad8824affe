//! Refuses, before anything boots, a plan that could not work.

use super::{
    Application, GATEWAY, LEAST_GRANT, NAME_SERVER, Plan, protocol_name, values::Interface,
};
use crate::options::Run;
use crate::size::Size;
use crate::state::SHARED_LEN;
use anyhow::{Context, Result, bail, ensure};
use arrakis_policy::vsa::MAX_AREAS;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

pub const MOST_CPUS: u32 = 64;
/// As many as have a default address.
const MOST_APPLICATIONS: usize = 240;

pub fn plan(plan: &Plan) -> Result<()> {
    ensure!((1..=MOST_CPUS).contains(&plan.cpus), "a machine has from 1 to {MOST_CPUS} CPUs");
    let all = &plan.applications;
    ensure!(
        all.len() <= MOST_APPLICATIONS,
        "a machine runs {MOST_APPLICATIONS} applications at most"
    );
    arrakis_policy::grant::check(all.iter().map(|application| &application.grant))?;
    for one in all {
        application(one)
            .and_then(|()| cpus(one, plan.cpus))
            .with_context(|| format!("application {:?}", one.grant.name))?;
    }
    host_ports(all)?;
    let vsas: usize = all.iter().map(|application| application.grant.vsas.len()).sum();
    ensure!(vsas <= MAX_AREAS, "there are {vsas} VSAs, and a state folder holds {MAX_AREAS}");
    Ok(())
}

/// For a machine whose network is a real card's.
pub fn no_other_wire(options: &Run) -> Result<()> {
    let wires = [
        ("--publish", !options.publish.is_empty()),
        ("--tap", options.tap.is_some()),
        ("--xdp", options.xdp.is_some()),
        ("--pcap", options.pcap.is_some()),
        ("--wire", options.testing.wire.is_some()),
    ];
    match wires.into_iter().find(|&(_, is_given)| is_given) {
        Some((option, _)) => bail!(
            "{option} cannot reach a card that --vfio gives: its applications are on the card's own network"
        ),
        None => Ok(()),
    }
}

fn application(application: &Application) -> Result<()> {
    let Application { grant, command, environment, address, .. } = application;
    ensure!(command.first().is_some_and(|program| !program.is_empty()), "its command is empty");
    let mut texts = command.iter().chain(environment.keys()).chain(environment.values());
    ensure!(
        texts.all(|text| !text.as_bytes().contains(&0)),
        "its command or environment has a NUL"
    );
    for variable in environment.keys() {
        let is_name = !variable.is_empty() && !variable.as_bytes().contains(&b'=');
        ensure!(is_name, "`{}` cannot name an environment variable", variable.display());
    }
    ensure!(
        grant.memory >= LEAST_GRANT,
        "too little memory: it has {}, and the least is {}",
        Size(grant.memory),
        Size(LEAST_GRANT)
    );
    for vsa in grant.vsas.iter().filter(|vsa| !vsa.read_only) {
        let fits = (1..=SHARED_LEN).contains(&vsa.size);
        ensure!(fits, "the VSA `{}` needs a size above 0 and up to {}", vsa.name, Size(SHARED_LEN));
    }
    inside_path(&application.directory)?;
    mounts(application)?;
    exports(application)?;
    for publish in &application.published {
        let port = format!("{}/{}", publish.port, protocol_name(publish.protocol));
        let is_granted = grant.allows_port(publish.protocol, publish.port);
        ensure!(is_granted, "it publishes {port}, which is not among its `ports`");
        let own = Interface { ip: *address, prefix_len: grant.addresses[0].prefix_len };
        ensure!(
            own.reaches(GATEWAY) && ![GATEWAY, NAME_SERVER].contains(address),
            "to publish {port} it needs a free address on the built-in network, such as 10.0.2.15/24"
        );
    }
    Ok(())
}

fn cpus(application: &Application, count: u32) -> Result<()> {
    for &cpu in &application.grant.cpus {
        let last = count - 1;
        ensure!(u32::from(cpu) <= last, "it names CPU {cpu}, and the machine's last is {last}");
    }
    Ok(())
}

fn mounts(application: &Application) -> Result<()> {
    let vsas = application.mounts.iter().map(|(vsa, path)| (format!("the VSA `{vsa}`"), path));
    let imports = (application.grant.imports.iter().zip(&application.imported))
        .map(|(import, path)| (format!("the import `{}`", import.name), path));
    let all: Vec<_> = vsas.chain(imports).collect();
    for (place, (what, path)) in all.iter().enumerate() {
        inside_path(path)?;
        let is_free =
            *path != Path::new("/") && !path.starts_with("/dev") && !path.starts_with("/proc");
        ensure!(is_free, "{what} cannot be mounted at {}", path.display());
        for (other, at) in &all[..place] {
            let overlap = path.starts_with(at) || at.starts_with(path);
            ensure!(!overlap, "the mounts of {other} and {what} overlap");
        }
    }
    Ok(())
}

fn exports(application: &Application) -> Result<()> {
    for (export, path) in application.grant.exports.iter().zip(&application.exported) {
        inside_path(path)?;
        let name = &export.name;
        let (vsa, _) = (application.mounts.iter().find(|(_, mount)| path.starts_with(mount)))
            .with_context(|| format!("the export `{name}` is in none of its mounted VSAs"))?;
        ensure!(
            !(export.writable && application.is_read_only(vsa)),
            "the export `{name}` is writable, and the VSA `{vsa}` is not"
        );
    }
    Ok(())
}

fn host_ports(all: &[Application]) -> Result<()> {
    let mut taken = HashMap::new();
    for Application { grant, published, .. } in all {
        for publish in published.iter().filter(|publish| publish.host_port != 0) {
            let (name, port) = (&grant.name, publish.host_port);
            match taken.insert((protocol_name(publish.protocol), port), name) {
                None => {}
                Some(other) if other == name => bail!("`{name}` publishes twice on port {port}"),
                Some(other) => bail!("both `{other}` and `{name}` publish on port {port}"),
            }
        }
    }
    Ok(())
}

fn inside_path(path: &Path) -> Result<()> {
    let is_plain = path.is_absolute()
        && !path.components().any(|component| component == Component::ParentDir)
        && !path.as_os_str().as_bytes().contains(&0);
    ensure!(is_plain, "the path `{}` must start with / and have no `..`", path.display());
    Ok(())
}
