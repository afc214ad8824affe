//! Drives that cannot be divided, and may be someone else's.

use super::*;
use arrakis_abi::boot::Claim;
use arrakis_policy::vsa::{self, PARTITION_TYPE, Plain};

const MIB: u64 = 1 << 20;
const SIZE: u64 = 1 << 30;

impl vsa::Disk for &mut Disk {
    type Error = PowerCut;

    fn namespace(&self) -> Namespace {
        Namespace { id: 7, ..self.namespaces[0] }
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), PowerCut> {
        assert!(offset + buffer.len() as u64 <= SIZE);
        self.read_table(offset, buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), PowerCut> {
        self.write_table(offset, bytes)
    }

    fn flush(&mut self) -> Result<(), PowerCut> {
        self.flush_table()
    }
}

fn put(disk: &mut Disk, offset: u64, bytes: &[u8]) {
    (offset as usize..).zip(bytes).for_each(|(at, &byte)| *disk.byte(at) = byte);
}

/// Someone else's partition, and then one of this type from sector `first` to `last`.
fn partitioned(sector: u64, kind: [u8; 16], first: u64, last: u64) -> Disk {
    let mut disk = Disk::of(&[SIZE], sector as u32);
    put(&mut disk, sector, b"EFI PART");
    put(&mut disk, sector + 72, &[2, 0, 0, 0, 0, 0, 0, 0, 128, 0, 0, 0, 128]);
    put(&mut disk, 2 * sector, &[9; 48]);
    let entry = [&kind[..], &[1; 16], &first.to_le_bytes(), &last.to_le_bytes()].concat();
    put(&mut disk, 2 * sector + 128, &entry);
    disk
}

#[test]
fn a_drive_with_foreign_data_is_written_only_when_told_and_then_keeps_its_vsas() {
    for offset in [510, 64 << 10, SECOND_COPY as u64, SIZE / 2, SIZE - 512] {
        let mut disk = Disk::of(&[SIZE], 512);
        put(&mut disk, offset, b"theirs");
        let before = disk.durable.clone();
        assert_eq!(Plain::open(&mut disk, Claim::IfBlank).err(), Some(Error::Occupied));
        assert!(disk.cached.is_empty() && disk.durable == before);

        let (mut table, mut pool) = Plain::open(&mut disk, Claim::Overwrite).unwrap();
        table.create(&mut pool, "kept", true).unwrap();
        assert_eq!(*disk.byte(offset as usize) == b't', offset == SIZE / 2);
        put(&mut disk, 0, b"a stray write");
        let (table, _) = Plain::open(&mut disk, Claim::Overwrite).unwrap();
        assert_eq!((table.list().len(), table.sound_copies()), (1, 2));
    }
}

#[test]
fn an_overwrite_spares_a_table_that_is_damaged() {
    let mut disk = Disk::of(&[SIZE], 512);
    Plain::open(&mut disk, Claim::IfBlank).unwrap();
    [20, SECOND_COPY + 20].into_iter().for_each(|at| *disk.byte(at) ^= 1);
    assert_eq!(Plain::open(&mut disk, Claim::Overwrite).err(), Some(Error::Damaged));
}

#[test]
fn our_partition_is_the_pool_and_nothing_outside_it_is_written() {
    for sector in [512, 4096] {
        let mut disk = partitioned(sector, PARTITION_TYPE, 8 * MIB / sector, 24 * MIB / sector - 1);
        put(&mut disk, 24 * MIB - 1, b"left over");
        let before = disk.durable.clone();
        let (_, pool) = Plain::open(&mut disk, Claim::Overwrite).unwrap();
        assert_eq!(pool.window(), Some(Extent { namespace: 7, offset: 8 * MIB, len: 16 * MIB }));
        let changed = disk.durable.iter().filter(|&(at, bytes)| before.get(at) != Some(bytes));
        assert!(changed.map(|(&at, _)| at as u64).all(|at| (8 * MIB..24 * MIB).contains(&at)));
    }
    let refusal = |kind, first, last| {
        Plain::open(&mut partitioned(512, kind, first, last), Claim::IfBlank).err()
    };
    assert_eq!(refusal([3; 16], 2048, 8191), Some(Error::Occupied));
    assert_eq!(refusal(PARTITION_TYPE, 2048, 2049), Some(Error::Truncated));
    for (first, last) in [(2, 8191), (8191, 2048), (2048, SIZE / 512), (2048, u64::MAX)] {
        assert_eq!(refusal(PARTITION_TYPE, first, last), Some(Error::Partition));
    }
}

#[test]
fn a_relayed_change_takes_effect_with_its_last_block_and_survives_a_cut_at_any() {
    let (mut disk, mut random) = (Disk::of(&[SIZE], 512), fastrand::Rng::with_seed(1));
    let mut table = Table::open(&mut disk).unwrap();
    (0..80).for_each(|n| _ = table.create(&mut disk, &format!("{n:064}"), true).unwrap());
    table.reserve_new(&mut disk, "new", true).unwrap();
    assert_eq!(table.relay(&mut disk, "new"), Ok(true));
    let mut blocks = 0;
    while let Some((offset, block)) = table.next_block() {
        assert!(table.get("new").is_none());
        disk.write_table(offset, block).unwrap();
        let mut cut = disk.clone();
        cut.restart(&mut random);
        assert!((80..=81).contains(&Table::read(&mut cut).unwrap().list().len()));
        disk.flush_table().unwrap();
        blocks += 1;
        assert_eq!(table.block_written(true).is_some(), blocks == 4);
    }
    let reread = Table::read(&mut disk).unwrap();
    assert!(
        reread.list() == table.list() && reread.list().len() == 81 && reread.sound_copies() == 2
    );
}
