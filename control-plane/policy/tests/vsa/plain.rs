//! Drives that cannot be divided, and may be someone else's.

use super::*;
use arrakis_abi::boot::Claim;
use arrakis_policy::vsa::{self, Holds, PARTITION_TYPE, Plain};

const MIB: u64 = 1 << 20;
const SIZE: u64 = 1 << 30;

fn open(disk: &mut Disk, claim: Claim) -> Result<(Table, Plain<&mut Disk>), Error<PowerCut>> {
    let mut pool = Plain::new(disk)?;
    Ok((Table::claim(&mut pool, claim)?, pool))
}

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

/// A GPT with someone else's partition in the 33rd MiB, and one of this type from sector `first` to `last`.
fn partitioned(sector: u64, kind: [u8; 16], first: u64, last: u64) -> Disk {
    let mut disk = Disk::of(&[SIZE], sector as u32);
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let entry =
        |kind: [u8; 16], first, last| [&kind[..], &words(&[1, 1, first, last]), &[0; 80]].concat();
    let mut entries =
        [entry([9; 16], 32 * MIB / sector, 33 * MIB / sector), entry(kind, first, last)].concat();
    entries.resize(16 << 10, 0);
    let usable = [MIB / sector, (SIZE - MIB) / sector];
    let fields = [92 << 32, 0, 1, 0, usable[0], usable[1], 0, 0, 2, 128 << 32 | 128];
    let mut header =
        [b"EFI PART", &words(&fields)[..], &crc32fast::hash(&entries).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&header);
    header[16..20].copy_from_slice(&checksum.to_le_bytes());
    put(&mut disk, sector, &header);
    [2 * sector, SIZE - sector - (16 << 10)]
        .into_iter()
        .for_each(|at| put(&mut disk, at, &entries[..256]));
    disk
}

#[test]
fn a_drive_with_foreign_data_is_written_only_when_told_and_then_keeps_its_vsas() {
    for offset in [510, 64 << 10, SECOND_COPY as u64, SIZE / 2, SIZE - 512] {
        let mut disk = Disk::of(&[SIZE], 512);
        put(&mut disk, offset, b"theirs");
        let before = disk.durable.clone();
        assert_eq!(open(&mut disk, Claim::IfBlank).err(), Some(Error::Occupied));
        assert!(disk.cached.is_empty() && disk.durable == before);

        let (mut table, mut pool) = open(&mut disk, Claim::Overwrite).unwrap();
        table.create(&mut pool, "kept", true).unwrap();
        assert_eq!(*disk.byte(offset as usize) == b't', offset == SIZE / 2);
        put(&mut disk, 0, b"a stray write");
        assert_eq!(vsa::survey(&mut Plain::new(&mut disk).unwrap()), Ok(Holds::Ours));
        assert_eq!(open(&mut disk, Claim::IfBlank).err(), Some(Error::Occupied));
        let (table, _) = open(&mut disk, Claim::Overwrite).unwrap();
        assert_eq!((table.list().len(), table.sound_copies()), (1, 2));
    }
}

#[test]
fn an_overwrite_spares_a_table_that_is_damaged() {
    let mut disk = Disk::of(&[SIZE], 512);
    open(&mut disk, Claim::IfBlank).unwrap();
    [20, SECOND_COPY + 20].into_iter().for_each(|at| *disk.byte(at) ^= 1);
    assert_eq!(open(&mut disk, Claim::Overwrite).err(), Some(Error::Damaged));
}

#[test]
fn our_partition_is_the_pool_and_nothing_outside_it_is_written() {
    for sector in [512, 4096] {
        let mut disk = partitioned(sector, PARTITION_TYPE, 8 * MIB / sector, 24 * MIB / sector - 1);
        put(&mut disk, 24 * MIB - 1, b"left over");
        let before = disk.durable.clone();
        let (_, pool) = open(&mut disk, Claim::Overwrite).unwrap();
        assert_eq!(pool.window(), Some(Extent { namespace: 7, offset: 8 * MIB, len: 16 * MIB }));
        let changed = disk.durable.iter().filter(|&(at, bytes)| before.get(at) != Some(bytes));
        assert!(changed.map(|(&at, _)| at as u64).all(|at| (8 * MIB..24 * MIB).contains(&at)));
    }
    let refusal =
        |kind, first, last| open(&mut partitioned(512, kind, first, last), Claim::IfBlank).err();
    assert_eq!(refusal([3; 16], 2048, 8191), Some(Error::Occupied));
    assert_eq!(refusal(PARTITION_TYPE, 2048, 2049), Some(Error::Truncated));
    for (first, last) in
        [(2, 8191), (8191, 2048), (2048, 32 * MIB / 512), (2048, SIZE / 512), (2048, u64::MAX)]
    {
        assert_eq!(refusal(PARTITION_TYPE, first, last), Some(Error::Partition));
    }
}

#[test]
fn a_damaged_partition_table_is_refused_even_with_leave_to_overwrite() {
    for (offset, bytes) in
        [(512, &[0][..]), (512 + 49, &[1]), (1024 + 128 + 41, &[0x3f]), (0, &[0; 64 << 10])]
    {
        let mut disk = partitioned(512, PARTITION_TYPE, 2048, 8191);
        put(&mut disk, offset, bytes);
        assert_eq!(open(&mut disk, Claim::Overwrite).err(), Some(Error::Partition));
    }
}

#[test]
fn a_namespace_joins_the_pool_only_if_it_is_ours_or_blank() {
    let blank = || Disk::of(&[SIZE], 512);
    let mut foreign = blank();
    put(&mut foreign, 1080, b"theirs");
    let image = partitioned(512, PARTITION_TYPE, 2048, 8191);
    // The table has one VSA, which was made while the drive had this many namespaces.
    let divide = |formerly: Option<usize>, mut disks: [Disk; 4], claim| {
        let mut former = Disk::of(&[SIZE; 4][..formerly.unwrap_or(1)], 512);
        let mut table = Table::open(&mut former).unwrap();
        if formerly.is_some() {
            table.create(&mut former, "old", true).unwrap();
            table.resize(&mut former, "old", MIB).unwrap();
        }
        let read = |id: u32, at, bytes: &mut [u8]| disks[id as usize - 1].read_table(at, bytes);
        vsa::divide(&Disk::of(&[SIZE; 4], 512).namespaces, &table, claim, read).unwrap()
    };
    let disks = |second: &Disk| [blank(), second.clone(), blank(), foreign.clone()];
    assert_eq!(divide(None, disks(&foreign), Claim::IfBlank), [1, 3]);
    assert_eq!(divide(Some(4), disks(&foreign), Claim::IfBlank), [1, 3, 4]);
    assert_eq!(divide(Some(1), disks(&foreign), Claim::Overwrite), [1]);
    assert_eq!(divide(None, disks(&foreign), Claim::Overwrite), [1, 2, 3, 4]);
    assert_eq!(divide(None, disks(&image), Claim::Overwrite), [2]);
    assert_eq!(divide(Some(4), disks(&image), Claim::Overwrite), [1, 3, 4]);
}

#[test]
fn of_several_drives_ours_comes_first_and_a_tie_that_matters_is_refused() {
    use Holds::*;
    let choose = |drives: &[Holds], claim| vsa::choose::<()>(drives, claim).ok();
    assert_eq!(choose(&[Foreign, Nothing, Room, Ours], Claim::Overwrite), Some(3));
    assert_eq!(choose(&[Foreign, Nothing, Nothing], Claim::Overwrite), Some(1));
    assert_eq!(choose(&[Ours, Nothing, Ours], Claim::IfBlank), None);
    assert_eq!(choose(&[Foreign, Foreign], Claim::Overwrite), None);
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
