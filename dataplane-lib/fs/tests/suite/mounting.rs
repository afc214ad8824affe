//! Formatting, refusals, resizing, and old images.

use arrakis_fs::*;
use caladan_log::sim::SimDisk;

use crate::support::*;

fn refusal(image: &[u8]) -> MountError {
    let disk = SimDisk::from_image(image, 0);
    let error = FileSystem::mount(disk.clone(), TINY, NOW).err().unwrap();
    assert_eq!(disk.counts().writes, 0);
    error
}

fn resized(disk: &SimDisk, size: u64) -> SimDisk {
    let mut image = disk.image();
    image.resize(size as usize, 0);
    SimDisk::from_image(&image, 0)
}

#[test]
fn foreign_data_is_never_formatted_over() {
    for offset in [0, 1080, 65_600, 1_500_000, 4 << 20, 5_000_001, (8 << 20) - 1] {
        let mut image = vec![0; 8 << 20];
        image[offset] = 1;
        assert_eq!(refusal(&image), MountError::Foreign);
        assert_eq!(probe(&mut SimDisk::from_image(&image, 0)), Ok(false));
    }
    let blank = FileSystem::mount_read_only(SimDisk::new(MIB, 0), TINY);
    assert_eq!(blank.err(), Some(MountError::Blank));
    assert_eq!(refusal(&[]), MountError::TooSmall(0));
    assert_eq!(refusal(&[0; 4096]), MountError::TooSmall(4096));
}

#[test]
fn newer_truncated_and_wrecked_images_are_refused_by_name() {
    let (mut disk, mut fs) = fresh(8 * MIB, TINY);
    fs.file("file", &pattern(0, 3 << 20));
    fs.fsync(None).unwrap();
    for image in [disk.image(), fs.unmount().unwrap().image()] {
        for size in [4096, 1 << 20, 3 << 20] {
            assert!(
                matches!(refusal(&image[..size]), MountError::Truncated { needed, .. } if needed > size as u64)
            );
        }
    }
    assert_eq!(probe(&mut disk), Ok(true));
    let with = |offset: usize, byte| {
        let mut image = disk.image();
        (image[offset], image[4096 + offset]) = (byte, byte);
        image
    };
    assert_eq!(refusal(&with(16, 2)), MountError::Newer(2));
    assert_eq!(refusal(&with(4000, 1)), MountError::Damaged("superblock"));
}

#[test]
fn a_crash_while_formatting_leaves_a_usable_device() {
    let whole = fresh(MIB, TINY).0;
    let (requests, sector) = (whole.counts().requests(), whole.image()[..512].to_vec());
    for seed in 0..100 {
        let disk = SimDisk::new(MIB, seed);
        disk.garble_torn_sectors(false);
        disk.crash_after(requests - 1 - seed % 4);
        assert!(FileSystem::mount(disk.clone(), TINY, NOW).is_err());
        disk.power_cycle();
        // A first sector that is torn within itself cannot be told from foreign data.
        let torn = ![&sector[..], &[0; 512]].contains(&&disk.image()[..512]);
        assert_eq!(FileSystem::mount(disk, TINY, NOW).is_err(), torn, "seed {seed}");
    }
}

#[test]
fn a_grown_device_is_taken_up_and_can_shrink_again() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let small = fs.file("small", &pattern(1, 1 << 20));
    fs.unmount().unwrap();

    // Past the end of the first group of blocks.
    let disk = resized(&disk, 140 * MIB);
    let mut fs = mount(&disk, Options::default());
    let (large, piece) = (fs.file("large", b""), pattern(2, 1 << 20));
    (0..130).for_each(|i| fs.write_all(large, i * MIB, &piece).unwrap());
    fs.unmount().unwrap();
    assert_sound(&disk);
    let mut fs = mount(&disk, TINY);
    assert!(fs.min_size() > 131 * MIB);
    fs.blocking(|fs| fs.unlink(ROOT, b"large", NOW)).unwrap();
    fs.unmount().unwrap();

    let least = check(disk.clone()).unwrap().min_size;
    assert!(least < 8 * MIB, "{least}");
    let disk = resized(&disk, least);
    let mut fs = mount(&disk, TINY);
    assert!(fs.contents(small).unwrap() == pattern(1, 1 << 20));
    fs.write_all(small, 0, &piece).unwrap();
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn lost_inode_numbers_can_be_kept_from_coming_back() {
    let (disk, mut fs) = fresh(MIB, TINY);
    let mut last = ROOT;
    for round in 0..3 {
        fs.skip_lost_numbers().unwrap();
        let ino = fs.file(&format!("{round}"), b"");
        assert!(ino > last, "{ino} after {last}");
        (last, fs) = (ino, crash(&disk, fs, TINY));
        assert_eq!(fs.blocking(|fs| fs.stat(ino)), Err(Error::NotFound));
    }
    assert_sound(&disk);
}

#[test]
fn mounting_reads_no_more_for_more_files() {
    let bytes_read = |files| {
        let (disk, mut fs) = fresh(16 * MIB, Options::default());
        (0..files).for_each(|i| _ = fs.file(&format!("{i}"), b""));
        fs.unmount().unwrap();
        let before = disk.counts().bytes_read;
        mount(&disk, TINY);
        disk.counts().bytes_read - before
    };
    let (few, many) = (bytes_read(10), bytes_read(10_000));
    assert!(many <= few + 4 * BLOCK_SIZE as u64, "{few} and {many}");
}

/// The file holds the sectors that are not zero, each after its number. Never regenerate it.
#[test]
fn a_store_of_version_1_still_opens() {
    let mut image = vec![0; MIB as usize];
    for record in include_bytes!("../version-1.sectors").chunks(4 + 512) {
        let (number, sector) = record.split_first_chunk().unwrap();
        image[u32::from_le_bytes(*number) as usize * 512..][..512].copy_from_slice(sector);
    }
    let disk = SimDisk::from_image(&image, 0);
    assert_sound(&disk);
    let mut fs = mount(&disk, TINY);
    let mut read = |path| fs.find(path).and_then(|stat| fs.contents(stat.ino)).unwrap();
    assert_eq!(read("dir/log"), b"in the tree, and in the journal");
    assert_eq!(read("second name"), b"in the tree, and in the journal");
    assert_eq!(read("sparse"), [&[0; 200_000][..], b"end"].concat());
    let Stat { kind, mode, uid, gid, links, mtime, .. } = fs.find("dir/log").unwrap();
    assert_eq!((kind, mode, uid, gid, links, mtime), (Kind::File, 0o640, 7, 8, 2, NOW));
    assert_eq!(fs.find("sparse").unwrap().blocks, 3);
    let (link, dir) = (fs.find("link").unwrap().ino, fs.find("dir").unwrap().ino);
    assert_eq!(fs.blocking(|fs| fs.readlink(link)).unwrap(), b"dir/log");
    assert_eq!(fs.list(dir).unwrap().len(), 41);
    assert_eq!(fs.find("orphan"), Err(Error::NotFound));
    fs.unmount().unwrap();
    assert_sound(&disk);
    assert_eq!(mount(&disk, TINY).statfs().inodes, 45);
}
