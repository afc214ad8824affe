//! A flipped byte gives the right data or an error, and `check` names it.

use arrakis_fs::*;
use caladan_log::sim::SimDisk;
use fastrand::Rng;

use crate::model::State;
use crate::support::*;
use crate::workload::Workload;

/// Flips a byte in each sector that holds anything, or in each block of file data.
fn flip_everywhere(disk: &SimDisk, truth: &State, seed: u64) {
    let (image, mut rng) = (disk.image(), Rng::with_seed(seed));
    let journal_end = (6 + 64) * BLOCK_SIZE;
    let step = |at: usize| {
        if is_long() {
            61
        } else if at < journal_end {
            512
        } else {
            BLOCK_SIZE
        }
    };
    let starts = std::iter::successors(Some(0), |&at| {
        Some(at + step(at)).filter(|&at| at + step(at) <= image.len())
    });
    let used = starts.filter(|&at| image[at..at + step(at)].iter().any(|&byte| byte != 0));
    let offsets: Vec<usize> = (0..128).chain(used.map(|at| at + rng.usize(..step(at)))).collect();
    let (mut right, mut refused) = (0, 0);
    for offset in offsets {
        let disk = SimDisk::from_image(&image, seed);
        disk.flip(offset as u64, 1 << rng.u8(..8));
        let noticed = !check(disk.clone()).is_ok_and(|report| report.damage.is_empty());
        assert_eq!(disk.counts().writes, 0);
        match FileSystem::mount(disk.clone(), TINY, NOW).map(|mut fs| State::of(&mut fs)) {
            Ok(Ok(found)) => {
                assert!(found == *truth, "seed {seed}: wrong data after a flip at {offset}");
                right += 1;
            }
            Ok(Err(Error::Damaged)) | Err(MountError::Damaged(_)) => {
                assert!(noticed, "seed {seed}: check missed a flip at {offset}");
                refused += 1;
            }
            Ok(Err(error)) => panic!("seed {seed}: {error} after a flip at {offset}"),
            Err(error) => panic!("seed {seed}: {error} after a flip at {offset}"),
        }
    }
    assert!(right > 100 && refused > 20, "{right} and {refused}");
}

#[test]
fn a_flip_in_an_unmounted_store() {
    let (disk, mut fs) = Workload::new(6, 0).start();
    Workload::new(6, 200).run(&mut fs);
    let truth = State::of(&mut fs).unwrap();
    fs.unmount().unwrap();
    flip_everywhere(&disk, &truth, 6);
}

#[test]
fn a_flip_in_a_store_that_needs_recovery() {
    let (disk, mut fs) = Workload::new(12, 0).start();
    Workload::new(12, 200).run(&mut fs);
    fs.file("journalled", &pattern(1, 9000));
    fs.fsync(None).unwrap();
    let truth = State::of(&mut fs).unwrap();
    // Only damage to the last commit can pass for a torn write, so that one changes nothing that counts.
    fs.blocking(|fs| fs.set_attributes(ROOT, Attributes::default(), NOW)).unwrap();
    fs.fsync(None).unwrap();
    disk.restart();
    flip_everywhere(&disk, &truth, 12);
}

fn offset_of(disk: &SimDisk, bytes: &[u8]) -> u64 {
    disk.image().windows(bytes.len()).rposition(|window| window == bytes).unwrap() as u64
}

#[test]
fn damaged_data_is_named_and_can_be_replaced() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let dir = fs.make(ROOT, "dir", New::Directory).unwrap();
    let ino = fs.make(dir, "file", New::File).unwrap();
    fs.write_all(ino, 0, &pattern(1, 20_000)).unwrap();
    fs.write_all(ino, 9000, b"the weak spot").unwrap();
    fs.unmount().unwrap();
    disk.flip(offset_of(&disk, b"the weak spot"), 1);
    assert_eq!(
        check(disk.clone()).unwrap().damage,
        ["/dir/file: bytes 8192 to 12287: stored data is damaged"]
    );

    let mut fs = mount(&disk, TINY);
    assert_eq!(fs.contents(ino), Err(Error::Damaged));
    assert_eq!(fs.blocking(|fs| fs.read(ino, 12_288, &mut [0; 100])), Ok(100));
    assert_eq!(fs.write_all(ino, 9000, b"part"), Err(Error::Damaged));
    fs.write_all(ino, 8192, &[7; BLOCK_SIZE]).unwrap();
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn damaged_metadata_is_named_and_the_rest_stays_readable() {
    let (disk, mut fs) = fresh(4 * MIB, TINY);
    let inos: Vec<Ino> = (0..200).map(|i| fs.file(&format!("file-{i}."), b"data")).collect();
    fs.make(ROOT, "link", New::Symlink(b"the weak spot")).unwrap();
    fs.unmount().unwrap();
    disk.flip(offset_of(&disk, b"the weak spot"), 1);
    let damage = check(disk.clone()).unwrap().damage;
    assert!(damage.len() == 1 && damage[0].starts_with("metadata block"), "{damage:?}");

    let mut fs = mount(&disk, TINY);
    assert_eq!(fs.find("link"), Err(Error::Damaged));
    assert_eq!(fs.contents(inos[0]).unwrap(), b"data");
}

#[test]
fn a_damaged_superblock_is_reported_and_rewritten() {
    for copy in 0..2 {
        let (disk, mut fs) = fresh(MIB, TINY);
        fs.file("file", b"data");
        fs.unmount().unwrap();
        disk.flip(copy * 4096 + 40, 1);
        assert!(
            check(disk.clone()).unwrap().damage[0].starts_with(&format!("superblock copy {copy}"))
        );
        assert_eq!(mount(&disk, TINY).find("file").unwrap().size, 4);
        assert_sound(&disk);
    }
}
