//! Damaged, foreign and stale bytes give the right data or an error.

use caladan_log::sim::SimDisk;
use caladan_log::{Error, Log, MIN_SIZE, check};

const RING: usize = 8192;

fn read_all(disk: &SimDisk) -> Result<Vec<Vec<u8>>, Error> {
    Log::open(disk.clone())?.entries()?.map(|entry| Ok(entry?.bytes)).collect()
}

fn commit(log: &mut Log<SimDisk>, bytes: &[u8]) {
    log.append(bytes).and_then(|ticket| log.wait(ticket)).unwrap();
}

/// A log that has wrapped, with its head inside a commit. Its last entry has a commit to itself.
fn used_log() -> (Log<SimDisk>, SimDisk, Vec<Vec<u8>>) {
    let disk = SimDisk::new(MIN_SIZE, 0);
    let mut log = Log::open(disk.clone()).unwrap();
    commit(&mut log, &[9; 2000]);
    log.trim(1).unwrap();
    log.append(b"trimmed").unwrap();
    let entries = vec![vec![1; 700], vec![2; 900], vec![], vec![3; 30]];
    commit(&mut log, &entries[0]);
    log.trim(2).unwrap();
    entries[1..].iter().for_each(|entry| commit(&mut log, entry));
    (log, disk, entries)
}

/// Flips each byte in turn, and counts the flips that cost the last entry, and those reported.
fn flip_every_byte(disk: &SimDisk, entries: &[Vec<u8>]) -> (usize, usize) {
    let (mut shortened, mut reported) = (0, 0);
    for offset in 0..MIN_SIZE {
        let mask = [1 << (offset % 7), 0x80, 0xff][offset as usize % 3];
        disk.flip(offset, mask);
        match read_all(disk) {
            Ok(found) if found == entries => {}
            Ok(found) if found == entries[..entries.len() - 1] => shortened += 1,
            Err(Error::Damaged { .. }) => reported += 1,
            other => panic!("flipping byte {offset} gave {other:?}"),
        }
        disk.flip(offset, mask);
    }
    (shortened, reported)
}

#[test]
fn a_flip_in_a_closed_log_is_harmless_or_reported() {
    let (log, disk, entries) = used_log();
    log.close().unwrap();
    assert_eq!(flip_every_byte(&disk, &entries), (0, 6 * 512));
}

#[test]
fn after_a_crash_only_a_flip_in_the_last_commit_passes_for_a_tear() {
    let (_, disk, entries) = used_log();
    assert_eq!(flip_every_byte(&disk, &entries), (512, 5 * 512));
}

#[test]
fn a_long_run_of_zeros_is_not_taken_for_the_end() {
    let disk = SimDisk::new(1 << 20, 0);
    let mut log = Log::open(disk.clone()).unwrap();
    (0..100).for_each(|_| commit(&mut log, &[1; 7000]));
    let mut image = disk.image();
    image[RING..700_000].fill(0);
    let mut disk = SimDisk::from_image(&image, 0);
    assert_eq!(check(&mut disk), Err(Error::Damaged { offset: RING as u64 }));
}

#[test]
fn damage_after_opening_stops_the_iterator() {
    let (mut log, disk, _) = used_log();
    disk.flip(RING as u64 + 512 + 100, 1);
    let found: Vec<_> = log.entries().unwrap().map(|entry| entry.map(|it| it.sequence)).collect();
    assert_eq!(found, [Ok(2), Ok(3), Err(Error::Damaged { offset: RING as u64 + 512 })]);
}

#[test]
fn a_payload_that_holds_a_later_lap_is_never_read_as_entries() {
    // What a twin of the log will store in its second lap.
    let twin = SimDisk::new(MIN_SIZE + 4096, 0);
    let mut log = Log::open(twin.clone()).unwrap();
    let filler = log.max_entry();
    commit(&mut log, &vec![0; filler]);
    log.trim(1).unwrap();
    (0..2).for_each(|_| commit(&mut log, b"entry"));
    let second_block = &twin.image()[RING + 512..][..512];

    for shift in 0..512 {
        let disk = SimDisk::new(MIN_SIZE + 4096, 0);
        let mut log = Log::open(disk.clone()).unwrap();
        commit(&mut log, &second_block.repeat(17)[shift..][..filler]);
        log.trim(1).unwrap();
        commit(&mut log, b"entry");
        assert_eq!(read_all(&disk).unwrap(), [b"entry"]);
    }
}

#[test]
fn two_torn_attempts_do_not_add_up_to_a_commit() {
    let attempt = |image: &[u8], lost_block: usize| {
        let disk = SimDisk::from_image(image, 0);
        commit(&mut Log::open(disk.clone()).unwrap(), &[5; 900]);
        let (mut torn, lost) = (disk.image(), RING + lost_block * 512);
        torn[lost..][..512].copy_from_slice(&image[lost..][..512]);
        torn
    };
    let image = attempt(&attempt(&[0; MIN_SIZE as usize], 1), 0);
    assert_eq!(read_all(&SimDisk::from_image(&image, 0)), Ok(vec![]));
}

fn refusal(image: &[u8]) -> Error {
    let disk = SimDisk::from_image(image, 0);
    let error = Log::open(disk.clone()).err().unwrap();
    assert_eq!(disk.counts().writes, 0);
    error
}

#[test]
fn anything_but_a_blank_device_or_a_log_is_refused_untouched() {
    for stray in [0, 100, 4096, (1 << 20) - 1] {
        let mut image = vec![0; 1 << 20];
        image[stray] = 1;
        assert_eq!(refusal(&image), Error::NotALog);
    }
    assert_eq!(refusal(&[]), Error::TooSmall { needed: MIN_SIZE });

    let mut image = used_log().1.image();
    assert_eq!(refusal(&image[..RING]), Error::TooSmall { needed: MIN_SIZE });
    image[..RING].chunks_mut(2048).for_each(|copy| copy[20] ^= 1);
    assert_eq!(refusal(&image), Error::Damaged { offset: 0 });
    image[..RING].chunks_mut(2048).for_each(|copy| copy[8] = 2);
    assert_eq!(refusal(&image), Error::UnsupportedVersion(2));
    image[..RING].fill(0);
    assert_eq!(refusal(&image), Error::NotALog);
}

#[test]
fn absurd_fields_under_a_good_checksum_do_not_panic() {
    let good = used_log().1.image();
    let values = [0, 1, 512, 4096, u64::from(u32::MAX), 1 << 61, u64::MAX - 4095, u64::MAX];
    let checksum = |bytes: &[u8], seed| xxhash_rust::xxh64::xxh64(bytes, seed).to_le_bytes();
    for (field, value) in (8..56).step_by(8).flat_map(|field| values.map(|value| (field, value))) {
        let mut header = good.clone();
        header[field..][..8].copy_from_slice(&value.to_le_bytes());
        let sum = checksum(&header[..56], 0);
        header[56..64].copy_from_slice(&sum);
        header[64..RING].fill(0);
        let mut images = vec![header];
        for place in (0..4096).step_by(512) {
            let mut image = good.clone();
            let block = &mut image[RING + place..][..512];
            block[field..][..8].copy_from_slice(&value.to_le_bytes());
            let sum = checksum(&block[8..], place as u64);
            block[..8].copy_from_slice(&sum);
            images.push(image);
        }
        for image in images {
            let mut disk = SimDisk::from_image(&image, 0);
            if let Ok(found) = read_all(&disk) {
                assert_eq!(check(&mut disk).unwrap().entries, found.len() as u64);
            }
        }
    }
}

#[test]
fn an_interrupted_creation_is_finished() {
    for seed in 0..300 {
        let disk = SimDisk::new(MIN_SIZE, seed);
        disk.garble_torn_sectors(false);
        disk.crash_after(seed % 5);
        assert!(Log::open(disk.clone()).is_err());
        disk.power_cycle();
        assert_eq!(read_all(&disk), Ok(vec![]), "seed {seed}");
    }
}
