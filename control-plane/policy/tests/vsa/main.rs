//! The VSA table on a simulated pool that can lose power at any write.

mod fuzz;
mod plain;
mod sharing;

use arrakis_abi::control::Extent;
use arrakis_policy::vsa::{BLOCK, Error, Namespace, Pool, TABLE_SIZE, Table};
use std::collections::BTreeMap;

const SECTOR: usize = 512;
const AREA_SIZE: u64 = 16 * SECTOR as u64;
const SECOND_COPY: usize = TABLE_SIZE as usize / 2;
const LEFTOVER: u8 = 0xa5;

#[derive(Clone, Copy, Debug, PartialEq)]
struct PowerCut;

#[derive(Clone)]
struct Disk {
    namespaces: Vec<Namespace>,
    /// Sectors of the table's namespace, by offset. The rest are zeros.
    durable: BTreeMap<usize, [u8; SECTOR]>,
    cached: BTreeMap<usize, [u8; SECTOR]>,
    /// The namespaces that can be owned.
    areas: BTreeMap<u32, Vec<u8>>,
    /// What was zeroed in any other.
    zeroed: Vec<Extent>,
    /// Writes, flushes and zeroings until the power goes.
    fuse: usize,
    flushes_work: bool,
}

impl Disk {
    /// The table's namespace, `areas` small ones, and a large one to share.
    fn new(areas: u32) -> Self {
        let size = |id| match id {
            1 => TABLE_SIZE,
            _ if id > areas + 1 => 1 << 40,
            _ => AREA_SIZE,
        };
        let namespace = |id| Namespace { id, size: size(id), sector_size: SECTOR as u32 };
        Self {
            namespaces: (1..=areas + 2).map(namespace).collect(),
            durable: BTreeMap::new(),
            cached: BTreeMap::new(),
            areas: (2..=areas + 1).map(|id| (id, vec![LEFTOVER; AREA_SIZE as usize])).collect(),
            zeroed: Vec::new(),
            fuse: usize::MAX,
            flushes_work: true,
        }
    }

    fn of(sizes: &[u64], sector_size: u32) -> Self {
        let namespaces = (1..).zip(sizes).map(|(id, &size)| Namespace { id, size, sector_size });
        Self { namespaces: namespaces.collect(), ..Self::new(0) }
    }

    fn burn(&mut self) -> Result<(), PowerCut> {
        self.fuse = self.fuse.checked_sub(1).ok_or(PowerCut)?;
        Ok(())
    }

    /// Any of the unflushed sectors may have reached the medium.
    fn restart(&mut self, random: &mut fastrand::Rng) {
        self.durable.extend(std::mem::take(&mut self.cached).into_iter().filter(|_| random.bool()));
        self.fuse = usize::MAX;
    }

    fn byte(&mut self, offset: usize) -> &mut u8 {
        &mut self.durable.entry(offset / SECTOR * SECTOR).or_insert([0; SECTOR])[offset % SECTOR]
    }
}

impl Pool for Disk {
    type Error = PowerCut;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), PowerCut> {
        for (sector, at) in buffer.chunks_mut(SECTOR).zip((offset as usize..).step_by(SECTOR)) {
            let stored = self.cached.get(&at).or(self.durable.get(&at));
            sector.copy_from_slice(stored.unwrap_or(&[0; SECTOR]));
        }
        Ok(())
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), PowerCut> {
        assert!((offset as usize).is_multiple_of(BLOCK) && bytes.len().is_multiple_of(BLOCK));
        let sectors = bytes.as_chunks().0.iter().copied();
        self.cached.extend((offset as usize..).step_by(SECTOR).zip(sectors));
        self.burn()
    }

    fn flush_table(&mut self) -> Result<(), PowerCut> {
        self.burn()?;
        if self.flushes_work {
            self.durable.append(&mut self.cached);
        }
        Ok(())
    }

    fn zero_some(&mut self, extent: Extent) -> Result<u64, PowerCut> {
        self.burn()?;
        match self.areas.get_mut(&extent.namespace) {
            Some(bytes) => bytes[extent.offset as usize..][..extent.len as usize].fill(0),
            None => self.zeroed.push(extent),
        }
        Ok(extent.len)
    }
}

type Sizes = BTreeMap<String, u64>;

fn sizes(table: &Table) -> Sizes {
    table.list().iter().map(|area| (area.name.clone(), area.size())).collect()
}

/// Long, so that a few of them make a copy span sectors and tear.
fn name(number: u32) -> String {
    format!("{number:064}")
}

/// Runs a seeded workload until the power goes. Returns the last table that was acknowledged and the
/// one being written, or `None` if the workload finished.
fn work(disk: &mut Disk, seed: u64) -> Option<[Sizes; 2]> {
    let mut random = fastrand::Rng::with_seed(seed);
    let Ok(mut table) = Table::open(disk) else { return Some(Default::default()) };
    for _ in 0..30 {
        let (before, name) = (sizes(&table), name(random.u32(..12)));
        let mut after = before.clone();
        let outcome = if !before.contains_key(&name) {
            after.insert(name.clone(), 0);
            table.create(disk, &name, random.bool()).map(drop)
        } else if random.u8(..4) == 0 {
            after.remove(&name);
            table.delete(disk, &name)
        } else {
            let size = random.u64(..=AREA_SIZE);
            after.insert(name.clone(), size.next_multiple_of(SECTOR as u64));
            table.resize(disk, &name, size).map(drop)
        };
        match outcome {
            Ok(()) => assert_eq!(sizes(&table), after),
            Err(error) => return (error == Error::Pool(PowerCut)).then_some([before, after]),
        }
    }
    None
}

/// Cuts the power at every write of a workload, and again at every write of the recovery.
fn crash_everywhere(seed: u64, flushes_work: bool) -> Result<usize, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    for fuse in 0.. {
        let mut crashed = Disk { fuse, flushes_work, ..Disk::new(12) };
        let Some(allowed) = work(&mut crashed, seed) else { return Ok(fuse) };
        for second_fuse in 0.. {
            let mut disk = crashed.clone();
            // Half the time only the program died, and the cache lives on.
            if random.bool() {
                disk.restart(&mut random);
            }
            disk.fuse = second_fuse;
            let recovered = Table::open(&mut disk);
            disk.restart(&mut random);
            let table = Table::read(&mut disk);
            let right = table.as_ref().is_ok_and(|table| {
                let is_clean = |id| disk.areas[&id] == [0; AREA_SIZE as usize];
                allowed.contains(&sizes(table))
                    && recovered.as_ref().map_or(true, |seen| sizes(seen) == sizes(table))
                    && table.list().iter().filter_map(|area| area.owned_namespace()).all(is_clean)
            });
            if !right {
                return Err(format!("seed {seed}, cuts at {fuse} and {second_fuse}: {table:?}"));
            }
            if recovered.is_ok() {
                break;
            }
        }
    }
    unreachable!()
}

#[test]
fn a_power_cut_leaves_the_old_table_or_the_new() {
    let seeds = if std::env::var_os("ARRAKIS_LONG").is_some() { 2000 } else { 3 };
    for seed in 0..seeds {
        assert!(crash_everywhere(seed, true).unwrap() > 100);
    }
}

#[test]
fn without_flushes_the_same_test_fails() {
    assert!(crash_everywhere(0, false).is_err());
}

fn stocked() -> (Disk, Sizes) {
    let mut disk = Disk::new(8);
    let mut table = Table::open(&mut disk).unwrap();
    for number in 0..7 {
        table.acquire(&mut disk, &name(number)).unwrap();
        table.resize(&mut disk, &name(number), u64::from(number) * 512).unwrap();
    }
    (disk, sizes(&table))
}

#[test]
fn a_flipped_byte_gives_the_right_table_or_an_error() {
    let (sound, expected) = stocked();
    for offset in [0, SECOND_COPY].into_iter().flat_map(|copy| copy..copy + BLOCK + 1) {
        let mut disk = sound.clone();
        *disk.byte(offset) ^= 1 << (offset % 8);
        match Table::open(&mut disk) {
            Ok(table) => assert_eq!(sizes(&table), expected, "byte {offset}"),
            // Only a damaged version number is not mended from the other copy.
            Err(Error::Newer(_)) if (8..12).contains(&(offset % SECOND_COPY)) => continue,
            Err(error) => panic!("byte {offset}: {error:?}"),
        }
        assert_eq!(Table::read(&mut disk).unwrap().sound_copies(), 2);
    }
}

#[test]
fn reading_a_damaged_table_counts_the_copies_and_writes_nothing() {
    let (mut disk, expected) = stocked();
    *disk.byte(40) ^= 1;
    disk.fuse = 0;
    let table = Table::read(&mut disk).unwrap();
    assert_eq!((sizes(&table), table.sound_copies()), (expected, 1));
}

#[test]
fn what_is_not_ours_to_read_is_refused_by_name_and_untouched() {
    let refused = |mut disk: Disk, spoil: fn(&mut Disk), expected| {
        spoil(&mut disk);
        let before = disk.clone();
        assert_eq!(Table::open(&mut disk).unwrap_err(), expected);
        assert!(disk.fuse == before.fuse && disk.durable == before.durable);
    };
    let ours = || stocked().0;
    refused(Disk::new(1), |disk| *disk.byte(1080) = 0x53, Error::Foreign);
    refused(Disk::new(1), |disk| *disk.byte(TABLE_SIZE as usize - 1) = 1, Error::Foreign);
    refused(ours(), |disk| (0..8).for_each(|at| *disk.byte(at) = b'x'), Error::Foreign);
    refused(ours(), |disk| *disk.byte(8) = 2, Error::Newer(2));
    refused(ours(), |disk| disk.namespaces[0].size -= 512, Error::Truncated);
    refused(ours(), |disk| disk.namespaces[3].size = 512, Error::AreaTruncated(4));
    refused(ours(), |disk| disk.namespaces.truncate(7), Error::AreaTruncated(8));
    let both =
        |disk: &mut Disk| [40, SECOND_COPY + 40].into_iter().for_each(|at| *disk.byte(at) ^= 1);
    refused(ours(), both, Error::Damaged);
}

#[test]
fn space_is_zeros_when_it_is_handed_out_and_old_data_stays() {
    let mut disk = Disk::new(1);
    let mut table = Table::open(&mut disk).unwrap();
    table.acquire(&mut disk, "a").unwrap();
    table.resize(&mut disk, "a", 1024).unwrap();
    disk.areas.get_mut(&2).unwrap().fill(7);
    table.resize(&mut disk, "a", 512).unwrap();
    assert_eq!(table.resize(&mut disk, "a", 1025).unwrap().size(), 1536);
    assert_eq!(table.acquire(&mut disk, "a").unwrap().size(), 1536);
    assert_eq!(disk.areas[&2][..1536], [[7; 512], [0; 512], [0; 512]].concat());
    table.delete(&mut disk, "a").unwrap();
    assert_eq!(disk.areas[&2], [0; AREA_SIZE as usize]);
}

#[test]
fn limits_are_refused_and_change_nothing() {
    let mut disk = Disk::new(1);
    let mut table = Table::open(&mut disk).unwrap();
    table.acquire(&mut disk, "a").unwrap();
    disk.fuse = 0;
    assert_eq!(table.acquire(&mut disk, "b"), Err(Error::PoolFull));
    for bad in ["", "a/b", "a b", "é", &"x".repeat(65)] {
        assert_eq!(table.acquire(&mut disk, bad), Err(Error::Name));
    }
    for size in [AREA_SIZE + 1, u64::MAX] {
        assert_eq!(table.resize(&mut disk, "a", size), Err(Error::TooLarge(AREA_SIZE)));
    }
    assert_eq!(table.resize(&mut disk, "b", 0), Err(Error::NotFound));
    assert_eq!(table.delete(&mut disk, "b"), Err(Error::NotFound));
}

#[test]
fn after_a_failed_write_nothing_succeeds_until_the_table_is_opened_again() {
    let (mut disk, _) = stocked();
    let mut table = Table::open(&mut disk).unwrap();
    disk.fuse = 2;
    assert_eq!(table.resize(&mut disk, &name(1), 0), Err(Error::Pool(PowerCut)));
    disk.fuse = usize::MAX;
    // The disk may now say 0, so even the size that the table remembers cannot be promised.
    assert_eq!(table.resize(&mut disk, &name(1), 512), Err(Error::Stale));
    assert_eq!(table.acquire(&mut disk, &name(1)), Err(Error::Stale));
    assert_eq!(table.delete(&mut disk, &name(1)), Err(Error::Stale));
    assert!(Table::open(&mut disk).unwrap().delete(&mut disk, &name(1)).is_ok());
}

#[test]
fn a_table_of_many_blocks_is_read_back() {
    let mut disk = Disk::new(60);
    let mut table = Table::open(&mut disk).unwrap();
    for number in 0..60 {
        table.acquire(&mut disk, &name(number)).unwrap();
    }
    assert_eq!(Table::read(&mut disk).unwrap().list(), table.list());
}

#[test]
fn a_table_of_format_1_still_opens() {
    let mut disk = Disk::new(2);
    for (offset, &byte) in include_bytes!("table-v1.bin").iter().enumerate() {
        *disk.byte(offset) = byte;
    }
    let table = Table::open(&mut disk).unwrap();
    assert_eq!(sizes(&table), Sizes::from([("cache".into(), 4096), ("empty".into(), 0)]));
    assert_eq!(
        table.get("cache").unwrap().extents,
        [Extent { namespace: 3, offset: 0, len: 4096 }]
    );
}
