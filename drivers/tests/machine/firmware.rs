//! The tables of a made-up server with two sockets, whole and damaged.

use crate::tables::*;
use arrakis_drivers::firmware::acpi::{self, Acpi, Serial, SoftOff};
use arrakis_drivers::firmware::{Error, Memory, uefi};
use arrakis_drivers::pci::Ecam;

/// Physical memory from here on holds the root pointer and then a table in each KiB.
const BASE: u64 = 1 << 32;
const NAMES: [&str; 7] = ["XSDT", "DSDT", "FACP", "APIC", "MCFG", "DMAR", "SPCR"];

fn offset_of(name: &str) -> usize {
    1024 * (1 + NAMES.iter().position(|&own| own == name).unwrap())
}

fn with_fields(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fields.iter().for_each(|&(at, value)| bytes[at..][..value.len()].copy_from_slice(value));
    bytes
}

fn server() -> Vec<u8> {
    let address = |name| (BASE + offset_of(name) as u64).to_le_bytes();
    let port = |number: u64| [&[1, 32, 0, 0][..], &number.to_le_bytes()].concat();
    let apic = |id: u8, flags| vec![0, 8, 0, id, flags, 0, 0, 0];
    let x2apic =
        |id: u32, flags| [&[9, 16, 0, 0][..], &id.to_le_bytes(), &[flags], &[0; 7]].concat();
    let window =
        |base: u64, segment| [&base.to_le_bytes()[..], &[segment, 0, 0, 255], &[0; 4]].concat();
    let processors = [
        vec![0; 8],
        apic(0, 1),
        apic(2, 1),
        apic(4, 2),
        apic(255, 1),
        vec![1, 12, 8, 0, 0, 0, 0xc0, 0xfe, 0, 0, 0, 0],
        x2apic(2, 1),
        x2apic(0x100, 1),
        x2apic(0x102, 0),
        x2apic(u32::MAX, 1),
    ];
    let structures = [
        unit(0xfbff_c000, 0, false, &[scope(IO_APIC, 0x80, &[5, 4]), scope(BRIDGE, 0x80, &[2, 0])]),
        unit(0xaaaa_0000, 1, true, &[]),
        unit(0xc7ff_c000, 0, true, &[scope(IO_APIC, 0xf0, &[31, 7])]),
        unit(0xe0ff_c000, 0, false, &[scope(ENDPOINT, 0, &[1, 0, 0, 1])]),
        reserved(
            0x7bac_8010,
            0x7bad_6ffe,
            &[scope(ENDPOINT, 0, &[20, 0]), scope(ENDPOINT, 5, &[0, 2])],
        ),
        reserved(0x2000, 0x1000, &[scope(ENDPOINT, 0, &[20, 0])]),
        structure(9, &[&[0; 16]]),
    ];
    // The older, 32-bit fields are empty or wrong.
    let fadt = [(76, &[9][..]), (140, &address("DSDT")), (172, &port(0x504)), (208, &port(0x508))];
    let tables = [
        table(
            "XSDT",
            &[[0; 8].to_vec(), NAMES[2..].iter().flat_map(|&n| address(n)).collect()].concat(),
        ),
        table("DSDT", b"_S5_ is named here first. \x08_S5_\x12\x47\x00\x04\x0a\x07\0\0\0"),
        table("FACP", &with_fields(276, &fadt)[36..]),
        table("APIC", &processors.concat()),
        table("MCFG", &[vec![0; 8], window(0x8000_0000, 0), window(1 << 40, 1)].concat()),
        dmar(3, &structures),
        table("SPCR", &with_fields(80, &[(40, &port(0x2f8)), (58, &[6])])[36..]),
    ];
    let mut memory = with_fields(8192, &[(0, b"RSD PTR "), (15, &[2]), (24, &address("XSDT"))]);
    for (name, table) in NAMES.into_iter().zip(tables) {
        memory[offset_of(name)..][..table.len()].copy_from_slice(&table);
    }
    memory
}

fn reader(memory: &[u8]) -> impl Memory<'_> {
    |address: u64, len: usize| memory.get(address.checked_sub(BASE)? as usize..)?.get(..len)
}

#[test]
fn a_servers_tables_are_read() {
    let memory = server();
    let acpi = Acpi::read(reader(&memory), BASE).unwrap();
    assert_eq!(acpi.apic_ids, [0, 2, 0x100]);
    assert_eq!(acpi.ecam, [Ecam { base: 0x8000_0000, buses: 0..=255 }]);
    assert_eq!(
        (acpi.timer_port, acpi.soft_off),
        (0x508, Some(SoftOff { port: 0x504, sleep_type: 7 }))
    );
    assert_eq!(acpi::console(reader(&memory), BASE), Some(Serial { port: 0x2f8, baud: 57_600 }));
    assert!(acpi.dmar.unwrap().opts_out_of_x2apic());
}

#[test]
fn each_device_has_the_unit_and_the_regions_that_its_path_leads_to() {
    let memory = server();
    let dmar = Acpi::read(reader(&memory), BASE).unwrap().dmar.unwrap();
    for (path, base) in [
        (&[0x8010, 0x8100, 0x8240, 0x8301][..], 0xfbff_c000),
        (&[0x0008, 0x0101], 0xe0ff_c000),
        (&[0x0008, 0x0100], 0xc7ff_c000),
        (&[0x0010, 0x0200], 0xc7ff_c000),
        (&[0x802c], 0xc7ff_c000),
    ] {
        assert_eq!(dmar.unit(&place(path).path), Some(base..base + 4096), "{path:x?}");
    }
    let region = 0x7bac_8000..0x7bad_7000;
    assert!(dmar.reserved().eq([region.clone()]));
    for (path, has_it) in [(&[0x00a0][..], true), (&[0x00e0, 0x0502], true), (&[0x00a1], false)] {
        assert!(dmar.reserved_for(&place(path).path).eq(has_it.then_some(region.clone())));
    }
}

#[test]
fn a_malformed_table_is_named() {
    for (name, offset, value, error) in [
        ("XSDT", 4, 0, Error::Malformed("root")),
        ("FACP", 0, b'X', Error::Lacks("a FADT")),
        ("FACP", 7, 0x7f, Error::Malformed("FACP")),
        ("APIC", 45, 0, Error::Malformed("MADT")),
        ("MCFG", 44, 1, Error::Malformed("MCFG")),
        ("DMAR", 50, 0, Error::Malformed("DMAR")),
        ("DMAR", 51, 9, Error::Malformed("DMAR")),
        ("DMAR", 65, 200, Error::Malformed("DMAR")),
    ] {
        let mut memory = server();
        memory[offset_of(name) + offset] = value;
        assert_eq!(Acpi::read(reader(&memory), BASE).err(), Some(error), "{name} at {offset}");
    }
}

#[test]
fn no_damage_makes_a_reader_panic_or_run_on() {
    let (whole, mut random) = (server(), fastrand::Rng::with_seed(1));
    let mut survivors = 0;
    for _ in 0..5000 {
        let mut memory = whole.clone();
        for _ in 0..4 {
            let value = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
            memory[1024 * random.usize(..8) + random.usize(..280)] = value;
        }
        acpi::console(reader(&memory), BASE);
        if let Ok(Acpi { dmar: Some(dmar), .. }) = Acpi::read(reader(&memory), BASE) {
            let path = place(&[0x8010, 0x8100]).path;
            let ranges = dmar.reserved().chain(dmar.reserved_for(&path)).chain(dmar.unit(&path));
            assert!(ranges.into_iter().all(|range| range.start < range.end));
            survivors += 1;
        }
    }
    assert!((1000..5000).contains(&survivors));
}

#[test]
fn only_ordinary_memory_that_firmware_has_finished_with_is_free() {
    let entry = |(kind, start, pages, attributes): (u64, u64, u64, u64)| {
        [kind, start << 12, 0, pages, attributes, 0].map(u64::to_le_bytes).concat()
    };
    let entries = [
        (3, 0, 1, 0xf),
        (7, 1, 0x9f, 0xf),
        (4, 0x100, 0x100, 0xf),
        (1, 0x200, 0x400, 0xf),
        (10, 0x600, 8, 0xf),
        (7, 0x608, 8, 0xf),
        (6, 0x610, 1, 0xf | 1 << 63),
        (11, 0xfed00, 1, 1),
        (7, 0x100000, 0x100000, 0xf),
        (7, 0x200000, 0x100000, 0xf | 1 << 18),
        (14, 0x300000, 0x100000, 0xf),
        (7, 0x400000, u64::MAX, 0xf),
    ];
    let map = entries.map(entry).concat();
    let pages = |range: std::ops::Range<u64>| range.start >> 12..range.end >> 12;
    let free: Vec<_> = uefi::free_memory(&map, 48).map(pages).collect();
    assert_eq!(free, [0..0xa0, 0x100..0x600, 0x608..0x610, 0x100000..0x200000]);
    assert!(uefi::listed(&map, 48).map(pages).any(|range| range == (0xfed00..0xfed01)));
    assert_eq!(uefi::free_memory(&map[..47], 48).count() + uefi::free_memory(&[], 0).count(), 0);
}

#[test]
fn the_firmwares_clock_gives_unix_time() {
    let time = |year: u16, rest: [u8; 5]| {
        uefi::unix_time(
            with_fields(16, &[(0, &year.to_le_bytes()), (2, &rest)]).try_into().unwrap(),
        )
    };
    assert_eq!(time(1970, [1, 1, 0, 0, 0]), Some(0));
    assert_eq!(time(2024, [2, 29, 23, 59, 59]), Some(1_709_251_199));
    assert_eq!(time(0, [0; 5]), None);
}
