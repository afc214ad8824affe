//! VSAs that share namespaces.

use super::{Disk, name};
use arrakis_abi::{control::Extent, extents};
use arrakis_policy::vsa::{Error, Kind, MAX_AREAS, MAX_EXTENTS, TABLE_SIZE, Table};

const MIB: u64 = 1 << 20;

#[test]
fn in_a_crowded_pool_no_byte_has_two_owners_and_new_ones_were_zeroed() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut disk = Disk::of(&[TABLE_SIZE, 40 * MIB, 40 * MIB, 100 * MIB], 512);
    let (mut table, mut refused) = (Table::open(&mut disk).unwrap(), 0);
    for _ in 0..2000 {
        let name = name(random.u32(..12));
        let Some(old) = table.get(&name).cloned() else {
            table.create(&mut disk, &name, true).unwrap();
            continue;
        };
        let size = random.u64(..30 * MIB / 512) * 512;
        disk.zeroed.clear();
        let Ok(new) = table.resize(&mut disk, &name, size) else {
            refused += 1;
            assert_eq!(table.get(&name), Some(&old));
            table.delete(&mut disk, &name).unwrap();
            continue;
        };
        let kept = |extents| extents::locate(extents, 0, size.min(old.size()));
        assert!(new.size() == size && kept(&new.extents).eq(kept(&old.extents)));
        assert!(extents::locate(&new.extents, old.size(), size).eq(disk.zeroed.iter().copied()));
        // Reading refuses extents that overlap, or that run past a namespace.
        assert_eq!(Table::read(&mut disk).unwrap().list(), table.list());
    }
    assert!((1..500).contains(&refused), "{refused}");
}

#[test]
fn vsas_that_grow_in_turn_by_small_steps_keep_few_extents() {
    let mut disk = Disk::new(0);
    let mut table = Table::open(&mut disk).unwrap();
    (0..4).for_each(|number| _ = table.create(&mut disk, &name(number), true).unwrap());
    for step in 4..2000 {
        table.resize(&mut disk, &name(step % 4), u64::from(step / 4) * MIB).unwrap();
    }
    assert!(table.list().iter().all(|area| area.extents.len() <= MAX_EXTENTS / 2));
}

#[test]
fn the_table_holds_512_vsas() {
    let mut disk = Disk::new(0);
    let mut table = Table::open(&mut disk).unwrap();
    for number in 0..MAX_AREAS {
        table.create(&mut disk, &number.to_string(), true).unwrap();
    }
    assert_eq!(table.create(&mut disk, "more", true), Err(Error::TooMany));
    assert_eq!(Table::read(&mut disk).unwrap().list().len(), 512);
}

#[test]
fn reserved_space_goes_to_nobody_else_and_a_shared_namespace_is_not_given_whole() {
    let mut disk = Disk::of(&[TABLE_SIZE, 4 * MIB, 4 * MIB], 512);
    let mut table = Table::open(&mut disk).unwrap();
    ["a", "b"].into_iter().for_each(|name| _ = table.create(&mut disk, name, true).unwrap());
    table.reserve_size(&mut disk, "a", 6 * MIB).unwrap();
    assert_eq!(table.resize(&mut disk, "b", 3 * MIB), Err(Error::NoRoom));
    table.cancel("a");
    assert_eq!(table.create(&mut disk, "c", false), Err(Error::PoolFull));
    assert_eq!(table.resize(&mut disk, "b", 8 * MIB).unwrap().extents.len(), 2);
}

/// One namespace, with sectors of 4 KiB.
fn plain_drive() -> Disk {
    Disk::of(&[64 * MIB], 4096)
}

fn stock(disk: &mut Disk) -> Table {
    let mut table = Table::open(disk).unwrap();
    for name in ["split", "small", "empty"] {
        table.create(disk, name, true).unwrap();
    }
    for (name, size) in [("split", MIB), ("small", 1), ("split", 3 * MIB)] {
        table.resize(disk, name, size).unwrap();
    }
    table
}

#[test]
fn on_a_drive_with_one_namespace_vsas_follow_the_table() {
    let mut disk = plain_drive();
    let mut table = stock(&mut disk);
    assert_eq!(table.create(&mut disk, "direct", false), Err(Error::PoolFull));
    assert_eq!(table.get("small").unwrap().size(), 4096);
    assert!(disk.zeroed.iter().all(|extent| extent.offset >= TABLE_SIZE));
    disk.namespaces[0].sector_size = 512;
    assert_eq!(Table::read(&mut disk).unwrap_err(), Error::SectorSize(1));
}

/// The file is one copy of a table of format 1, and must never be regenerated.
#[test]
fn a_table_of_format_1_with_sharers_still_opens() {
    let mut disk = plain_drive();
    for (offset, &byte) in include_bytes!("table-v1-shared.bin").iter().enumerate() {
        *disk.byte(offset) = byte;
    }
    let table = Table::open(&mut disk).unwrap();
    let at = |offset, len| Extent { namespace: 1, offset, len };
    let found = table.list().iter().map(|area| (area.name.as_str(), area.extents.clone()));
    assert!(found.eq([
        ("split", vec![at(MIB, 2 * MIB), at(4 * MIB, MIB)]),
        ("small", vec![at(3 * MIB, 4096)]),
        ("empty", vec![]),
    ]));
    assert!(table.list().iter().all(|area| area.kind == Kind::Sharer { sector_size: 4096 }));
}
