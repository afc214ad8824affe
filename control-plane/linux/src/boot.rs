//! From the boot image to a machine that is ready to start its applications.

use crate::Parts;
use crate::application::Application;
use crate::clock::Clock;
use crate::host::Linux;
use crate::machine::Machine;
use crate::memory::Piece;
use crate::network::card::{self, Nic};
use crate::network::{Claim, Medium, Switch};
use crate::operator::Console;
use crate::pci::{Address, Card, NIC_MEMORY, VSIC_MEMORY, check_locked_memory};
use crate::sandbox::Sandbox;
use crate::storage::{Disks, Drive, Folder};
use crate::vfio::Domain;
use anyhow::{Context, Result, ensure};
use arrakis_abi::boot::{self, MAGIC, Span};
use arrakis_abi::{PAGE_SIZE, console::FromMachine, grant::Grant};
use arrakis_policy::placement::{self, Hardware, Placement};
use arrakis_policy::plane::{App, Plane};
use arrakis_policy::{mac_address, supervisor::Supervisor, vsa::Table};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// Holds the grants of as many applications as a machine can have.
const MOST_INDEX_LEN: u64 = 4 << 20;

pub fn start(parts: Parts, console: &mut Console) -> Result<Machine> {
    let Parts { mut image, disks, disk_lock, wire, passed, capture, cpus } = parts;
    // Each memory object takes a descriptor.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (sandbox, clock) = (Sandbox::new()?, Clock::new(cpus.len() as u32)?);

    let mut index = Vec::new();
    image.rewind()?;
    (&image).take(MOST_INDEX_LEN).read_to_end(&mut index)?;
    let booted = postcard::from_bytes::<boot::Machine>(&index).ok().filter(|it| it.magic == MAGIC);
    let booted = booted.context("the boot image is of another build")?;
    let clients = booted.applications.iter().filter(|one| !one.service);
    let clients: Vec<_> = clients.map(|one| &one.grant).collect();
    let has_mediator = clients.len() < booted.applications.len();
    let has_vsas = clients.iter().any(|grant| !grant.vsas.is_empty());
    let (table, mut disks, mut mediators_domain) = match passed.drive.as_ref().filter(|_| has_vsas)
    {
        Some(address) => {
            // Before anything is written to it.
            let nics = passed.nics.len().min(clients.iter().map(|one| one.addresses.len()).sum());
            check_locked_memory(nics as u64 * NIC_MEMORY + VSIC_MEMORY)?;
            let mut domain = Domain::new()?;
            let (table, drive) = Drive::open(address, &mut domain, booted.claim)
                .with_context(|| format!("the drive {address} cannot be used"))?;
            (table, Disks::Drive(drive.into()), Some(domain))
        }
        None => {
            let mut folder = Folder { images: disks, lock: disk_lock };
            (Table::claim(&mut folder.images, booted.claim)?, Disks::Folder(folder), None)
        }
    };
    let hardware = crate::hardware(&passed, disks.pool().namespaces(), &table);
    let placements = place(&clients, hardware, has_mediator, console)?;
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
            domain: mediators_domain.take_if(|_| is_service),
            has_failed_to_pin: false,
        });
    }
    let claims = clients.iter().zip(&placements).flat_map(|(&grant, placed)| {
        // The mediator's port is the last.
        let mediators = ports.last().filter(|_| placed.network.is_some()).map(|&(_, mac)| mac);
        grant.addresses.iter().flat_map(move |own| {
            let mac = mediators.unwrap_or(mac_address(own.ip));
            own.ips().map(move |ip| Claim::new(grant, ip, mac))
        })
    });
    let (wire, warnings) = Medium::new(wire, claims)?;
    let mut nics = give_nics(&passed.nics, &ports, &mut applications)?;
    let mut fixed_mac = None;
    if let ([nic], [(_, card)]) = (&mut nics[..], &passed.nics[..]) {
        fixed_mac = card::fixed_mac(nic, *card)?;
        nic.mac = fixed_mac.unwrap_or(nic.mac);
    }
    let switch = Switch::new(if nics.is_empty() { &ports } else { &[] }, wire, capture)?;
    let host = Linux { applications, switch, nics, fixed_mac, disks, table, warnings };
    let supervisor = Supervisor::new(&booted.applications);
    Machine::new(plane, host, supervisor, sandbox, clock, cpus)
}

/// Gives real functions, in their order, to the addresses that need one.
fn give_nics(
    functions: &[(Address, Card)],
    holders: &[(App, [u8; 6])],
    applications: &mut [Application],
) -> Result<Vec<Nic>> {
    let mut nics = Vec::new();
    for (function, &holder) in functions.iter().zip(holders) {
        let domain = match &mut applications[usize::from(holder.0)].domain {
            Some(domain) => domain,
            none => none.insert(Domain::new()?),
        };
        let nic = card::open(function, nics.len(), holder, domain);
        nics.push(nic.with_context(|| function.0.clone())?);
    }
    // A holder's devices reach all that it pins, the buffers of its io_urings too.
    let with_devices = applications.iter().filter(|one| one.domain.is_some());
    let vsics: usize = with_devices.map(|one| one.rings.min(one.grant.vsas.len().max(1))).sum();
    check_locked_memory(nics.len() as u64 * NIC_MEMORY + vsics as u64 * VSIC_MEMORY)?;
    Ok(nics)
}

/// Also tells the operator of whatever is slower or weaker than a grant asked for.
fn place(
    grants: &[&Grant],
    hardware: Hardware,
    has_mediator: bool,
    console: &mut Console,
) -> Result<Vec<Placement>> {
    arrakis_policy::grant::check(grants.iter().copied())?;
    let placements = placement::settle(grants, hardware, has_mediator)?;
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
