//! Records that lie under good checksums. Any call on them may fail; none may panic or hang.

use std::collections::BTreeSet;

use arrakis_fs::*;
use caladan_log::sim::SimDisk;
use fastrand::Rng;
use xxhash_rust::xxh64::xxh64;

use crate::support::*;

const SECTOR: usize = 512;
const JOURNAL: std::ops::Range<usize> = 6 * BLOCK_SIZE..(6 + 64) * BLOCK_SIZE;
/// What every file is full of.
const DATA: u8 = 0xdd;

fn populate(fs: &mut Fs, name: &str, files: usize) {
    let dir = fs.make(ROOT, name, New::Directory).unwrap();
    fs.make(dir, "link", New::Symlink(&[b'x'; 500])).unwrap();
    fs.make(dir, "inner", New::Directory).unwrap();
    for number in 0..files {
        let ino = fs.make(dir, &number.to_string(), New::File).unwrap();
        fs.write_all(ino, number as u64 * 50_000, &vec![DATA; number % 3 * BLOCK_SIZE]).unwrap();
    }
    fs.blocking(|fs| fs.unlink(dir, b"1", NOW)).unwrap();
}

/// A tree of two levels, and a journal to replay over it.
fn sound_image() -> Vec<u8> {
    let (disk, mut fs) = fresh(MIB, TINY);
    populate(&mut fs, "old", 30);
    fs.unmount().unwrap();
    let mut fs = mount(&disk, TINY);
    populate(&mut fs, "new", 4);
    fs.fsync(None).unwrap();
    disk.restart();
    disk.image()
}

/// Changes bytes, and mends the checksums up to `levels` above. A checksum that was copied into what it
/// covers would be mended for ever.
fn forge(image: &mut [u8], places: &[usize], at: usize, bytes: &[u8], levels: u8) {
    let unit = if JOURNAL.contains(&at) { SECTOR } else { BLOCK_SIZE };
    let start = at - at % unit;
    let block = &mut image[start..start + unit];
    let old = xxh64(block, 0).to_le_bytes();
    block[at - start..].iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    if JOURNAL.contains(&at) {
        let sum = xxh64(&block[8..], (start - JOURNAL.start) as u64);
        block[..8].copy_from_slice(&sum.to_le_bytes());
    } else if start < 2 * BLOCK_SIZE {
        let sum = xxh64(&block[16..], 0);
        block[8..16].copy_from_slice(&sum.to_le_bytes());
    } else if let new = xxh64(block, 0).to_le_bytes()
        && new != old
        && levels > 0
    {
        for &pointer in places {
            if image[pointer] == old[0] && image[pointer..].starts_with(&old) {
                forge(image, places, pointer, &new, levels - 1);
            }
        }
    }
}

fn use_everything(fs: &mut Fs, rng: &mut Rng) {
    let (mut seen, mut unread) = (BTreeSet::from([ROOT]), vec![ROOT]);
    while let Some(dir) = unread.pop() {
        for DirEntry { name, ino, .. } in fs.list(dir).unwrap_or_default() {
            unread.extend(seen.insert(ino).then_some(ino));
            let size = fs.blocking(|fs| fs.lookup(dir, &name)).map_or(0, |stat| stat.size);
            let offset = rng.u64(..=size).saturating_sub(2000);
            _ = fs.blocking(|fs| fs.read(ino, offset, &mut [0; 9000]));
            _ = fs.blocking(|fs| fs.readlink(ino));
            let (to, how) = (*rng.choice(&seen).unwrap(), Allocate::PunchHole);
            _ = match rng.u8(..8) {
                0 => fs.write_all(ino, offset, &[DATA; 5000]),
                1 => fs.blocking(|fs| fs.truncate(ino, offset, NOW)),
                2 => fs.blocking(|fs| fs.fallocate(ino, offset, 9000, how, NOW)),
                3 => {
                    fs.blocking(|fs| fs.rename((dir, &name), (to, b"moved"), Rename::Replace, NOW))
                }
                4 => fs.blocking(|fs| fs.link(ino, to, &name, NOW)),
                5 => fs.make(to, "made", New::File).map(drop),
                _ => fs
                    .blocking(|fs| fs.unlink(dir, &name, NOW))
                    .or_else(|_| fs.blocking(|fs| fs.rmdir(dir, &name, NOW))),
            };
        }
    }
    fs.statfs();
    _ = fs.fsync(None);
}

/// Returns whether `check` saw anything wrong, and whether the store mounted.
fn fuzz(sound: &[u8], places: &[usize], seed: u64) -> (bool, bool) {
    let (mut image, mut rng) = (sound.to_vec(), Rng::with_seed(seed));
    for _ in 0..rng.u8(1..3) {
        let at = places[rng.usize(..places.len())] + rng.usize(..4);
        let bytes = match rng.u8(..5) {
            0 => vec![0; 1 << rng.u8(..4)],
            1 => vec![0xff; 1 << rng.u8(..4)],
            2 => vec![image[at] ^ 1 << rng.u8(..8)],
            3 => vec![image[at].wrapping_add_signed(rng.i8(-2..=2))],
            _ => sound[places[rng.usize(..places.len())]..][..rng.usize(1..20)].to_vec(),
        };
        forge(&mut image, places, at, &bytes, 6);
    }
    let disk = SimDisk::from_image(&image, seed);
    let is_noticed = !check(disk.clone()).is_ok_and(|report| report.damage.is_empty());
    let Ok(mut fs) = FileSystem::mount(disk, TINY, NOW) else { return (is_noticed, false) };
    use_everything(&mut fs, &mut rng);
    _ = fs.unmount();
    (is_noticed, true)
}

#[test]
fn no_record_under_a_good_checksum_harms_the_reader() {
    let sound = sound_image();
    let places: Vec<_> =
        (0..sound.len()).filter(|&at| ![0, DATA, b'x'].contains(&sound[at])).collect();
    let (mut noticed, mut mounted, mut failed) = (0, 0, Vec::new());
    for seed in 0..if is_long() { 20_000 } else { 400 } {
        match std::panic::catch_unwind(|| fuzz(&sound, &places, seed)) {
            Ok((is_noticed, did_mount)) => {
                noticed += usize::from(is_noticed && did_mount);
                mounted += usize::from(did_mount);
            }
            Err(_) => failed.push(seed),
        }
    }
    assert_eq!(failed, [0; 0], "these seeds panic");
    assert!(noticed > 50 && mounted > noticed, "{noticed} of {mounted}");
}
