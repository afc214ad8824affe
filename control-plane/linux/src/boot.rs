//! From the boot image to a machine that is ready to start its applications.

use crate::Parts;
use crate::application::Application;
use crate::clock::Clock;
use crate::host::Linux;
use crate::machine::Machine;
use crate::memory::Piece;
use crate::network::{Claim, Medium, Switch};
use crate::operator::Console;
use crate::sandbox::Sandbox;
use crate::storage::Disks;
use anyhow::{Context, Result, ensure};
use arrakis_abi::boot::{self, MAGIC, Span};
use arrakis_abi::{PAGE_SIZE, console::FromMachine, grant::Grant};
use arrakis_policy::placement::{self, Placement};
use arrakis_policy::plane::{App, Plane};
use arrakis_policy::{mac_address, supervisor::Supervisor, vsa::Pool};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// Holds the grants of as many applications as a machine can have.
const MOST_INDEX_LEN: u64 = 4 << 20;

pub fn start(parts: Parts, console: &mut Console) -> Result<Machine> {
    let Parts { mut image, disks, disk_lock, wire, capture, cpus } = parts;
    // Each memory object takes a descriptor.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (sandbox, clock) = (Sandbox::new()?, Clock::new(cpus.len() as u32)?);
    let disks = Disks::open(disks, disk_lock)?;

    let mut index = Vec::new();
    image.rewind()?;
    (&image).take(MOST_INDEX_LEN).read_to_end(&mut index)?;
    let booted = postcard::from_bytes::<boot::Machine>(&index).ok().filter(|it| it.magic == MAGIC);
    let booted = booted.context("the boot image is of another build")?;
    let clients = booted.applications.iter().filter(|one| !one.service);
    let clients: Vec<_> = clients.map(|one| &one.grant).collect();
    let has_mediator = clients.len() < booted.applications.len();
    let placements = place(&clients, &disks, has_mediator, console)?;
    let mut plane = Plane::new(booted.applications.iter().map(|one| one.grant.clone()));
    if has_mediator {
        plane.mediate(&placements);
    }

    let loader = extract(&image, "arrakis-loader", booted.loader)?;
    let (mut applications, mut ports) = (Vec::new(), Vec::new());
    for (app, one) in (0 as App..).zip(&booted.applications) {
        let (grant, placed) = (plane.grant(app).clone(), placements.get(usize::from(app)));
        let root = extract(&image, &format!("arrakis-{}", grant.name), one.root)?;
        let rings = match placed {
            Some(placed) if placed.storage.is_some() || grant.vsas.is_empty() => 0,
            Some(_) => grant.vsas.len() + 1,
            None => placements.iter().any(|placed| placed.storage.is_some()).into(),
        };
        if placed.is_none_or(|placed| placed.network.is_none()) {
            ports.extend(grant.addresses.iter().map(|address| (app, mac_address(address.ip))));
        }
        let (is_service, objects) = (one.service, Vec::new());
        let program = if is_service { root.clone() } else { loader.clone() };
        applications.push(Application {
            grant,
            is_service,
            program,
            root,
            rings,
            objects,
            run: None,
        });
    }
    let claims = clients.iter().zip(&placements).flat_map(|(&grant, placed)| {
        // The mediator's port is the last.
        let mediators = ports.last().filter(|_| placed.network.is_some()).map(|&(_, mac)| mac);
        grant
            .addresses
            .iter()
            .map(move |own| Claim::new(grant, own, mediators.unwrap_or(mac_address(own.ip))))
    });
    let (wire, warnings) = Medium::new(wire, claims)?;
    let switch = Switch::new(&ports, wire, capture)?;
    let host = Linux { applications, switch, disks, warnings };
    let supervisor = Supervisor::new(&booted.applications);
    Machine::new(plane, host, supervisor, sandbox, clock, cpus)
}

/// Also tells the operator of whatever is slower or weaker than a grant asked for.
fn place(
    grants: &[&Grant],
    disks: &Disks,
    has_mediator: bool,
    console: &mut Console,
) -> Result<Vec<Placement>> {
    let hardware = crate::hardware(disks.images.namespaces(), &disks.table);
    arrakis_policy::grant::check(grants.iter().copied())?;
    placement::check_vsas(grants, hardware)?;
    let placements = placement::place(grants, hardware)?;
    ensure!(
        has_mediator || placement::mediator_grant(grants, &placements).is_none(),
        "this machine needs the mediator, and the boot image was made without it"
    );
    let mut warn = |line| console.send(&FromMachine::Warning(line));
    placement::notices(grants, &placements).into_iter().for_each(&mut warn);
    if grants.iter().any(|grant| grant.enforce) {
        warn(
            "on Linux, a memory grant is only checked each second, and neither the quota of processes \
             nor a fair share of CPU is enforced"
                .into(),
        );
    }
    Ok(placements)
}

/// Moves a part of the image into a read-only file of its own, so that nobody can map another's.
fn extract(mut image: &File, name: &str, Span { offset, len }: Span) -> Result<Piece> {
    let piece = Piece::new(name, len.next_multiple_of(PAGE_SIZE as u64))?;
    image.seek(SeekFrom::Start(offset))?;
    ensure!(
        io::copy(&mut image.take(len), &mut &*piece.file)? == len,
        "the boot image is cut short"
    );
    fallocate(image, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, piece.len)?;
    Ok(piece.read_only()?)
}
