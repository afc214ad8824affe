//! Firmware's tables, put together as the ACPI and VT-d specifications lay them out.

use arrakis_drivers::pci::{Address, Place};

pub const ENDPOINT: u8 = 1;
pub const BRIDGE: u8 = 2;
pub const IO_APIC: u8 = 3;

pub fn table(name: &str, body: &[u8]) -> Vec<u8> {
    [name.as_bytes(), &(36 + body.len() as u32).to_le_bytes(), &[0; 28], body].concat()
}

pub fn dmar(flags: u8, structures: &[Vec<u8>]) -> Vec<u8> {
    table("DMAR", &[&[45, flags][..], &[0; 10], &structures.concat()].concat())
}

/// `steps` are a device and a function for each.
pub fn scope(kind: u8, bus: u8, steps: &[u8]) -> Vec<u8> {
    [&[kind, 6 + steps.len() as u8, 0, 0, 0, bus], steps].concat()
}

pub fn structure(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind, 0][..], &(4 + body.len() as u16).to_le_bytes(), &body].concat()
}

pub fn unit(base: u64, segment: u8, covers_the_rest: bool, scopes: &[Vec<u8>]) -> Vec<u8> {
    structure(0, &[&[covers_the_rest.into(), 0, segment, 0], &base.to_le_bytes(), &scopes.concat()])
}

pub fn reserved(first: u64, last: u64, scopes: &[Vec<u8>]) -> Vec<u8> {
    structure(1, &[&[0; 4], &first.to_le_bytes(), &last.to_le_bytes(), &scopes.concat()])
}

/// By requester ids.
pub fn place(path: &[u16]) -> Place {
    let path: Vec<_> = path.iter().copied().map(Address).collect();
    let bus = path.last().unwrap().bus();
    Place { path, buses: bus..=bus }
}
