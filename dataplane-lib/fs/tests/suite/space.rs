//! A full disk.

use arrakis_fs::*;
use fastrand::Rng;

use crate::support::*;

/// Appends until there is no space, and returns how much went in.
fn fill(fs: &mut Fs, ino: Ino) -> u64 {
    let (piece, mut total) = (pattern(9, 30_000), 0);
    loop {
        match fs.blocking(|fs| fs.append(ino, &piece, NOW)) {
            Ok((count, _)) => total += count as u64,
            Err(error) => {
                assert_eq!(error, Error::NoSpace);
                return total;
            }
        }
    }
}

#[test]
fn a_full_disk_keeps_what_it_accepted_and_works_again() {
    for (size, options) in [(MIB, TINY), (16 * MIB, TINY), (16 * MIB, Options::default())] {
        let (disk, mut fs) = fresh(size, options);
        for _ in 0..3 {
            let ino = fs.file("file", b"");
            let promised = fs.statfs().free_blocks * BLOCK_SIZE as u64;
            let written = fill(&mut fs, ino);
            assert!(written >= promised && promised > size / 2, "{written} of {promised}");
            assert_eq!(fs.statfs().free_blocks, 0);
            fs.fsync(Some(ino)).unwrap();
            fs = crash(&disk, fs, options);
            assert_eq!(fs.contents(ino).unwrap().len() as u64, written);
            fs.blocking(|fs| fs.unlink(ROOT, b"file", NOW)).unwrap();
            settle(&mut fs);
        }
        fs.unmount().unwrap();
        assert_sound(&disk);
    }
}

#[test]
fn a_full_disk_allows_overwriting_truncating_and_replacing() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let (ino, _, _) = (fs.file("file", b""), fs.file("a", b"a"), fs.file("b", b"b"));
    let data = pattern(3, fill(&mut fs, ino) as usize);
    while fs.make(ROOT, &format!("{}", fs.statfs().inodes), New::File).is_ok() {}
    fs.write_all(ino, 0, &data).unwrap();
    assert!(fs.contents(ino).unwrap() == data);
    fs.blocking(|fs| fs.fallocate(ino, 10, 10, Allocate::PunchHole, NOW)).unwrap();
    fs.blocking(|fs| fs.rename((ROOT, b"a"), (ROOT, b"b"), Rename::Replace, NOW)).unwrap();
    fs.blocking(|fs| fs.truncate(ino, 5000, NOW)).unwrap();
    assert!(fill(&mut fs, ino) > MIB);
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn a_disk_full_of_names_can_be_emptied_in_any_order() {
    let (disk, mut fs) = fresh(4 * MIB, TINY);
    let (free, mut rng, mut names) = (fs.statfs().free_blocks, Rng::with_seed(1), Vec::new());
    for keep in [1000, 500, 0] {
        loop {
            let name = format!("{:0width$}", rng.u64(..), width = rng.usize(..=MAX_NAME));
            match fs.make(ROOT, &name, New::Symlink(&[b't'; 400][..rng.usize(1..400)])) {
                Err(Error::NoSpace) => break,
                result => names.push(result.map(|_| name).unwrap()),
            }
        }
        rng.shuffle(&mut names);
        for name in names.drain(keep..) {
            fs.blocking(|fs| fs.unlink(ROOT, name.as_bytes(), NOW)).unwrap();
        }
    }
    settle(&mut fs);
    assert_eq!(fs.statfs().free_blocks, free);
    let ino = fs.file("file", b"");
    assert!(fill(&mut fs, ino) > (free - 1) * BLOCK_SIZE as u64);
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn reserved_space_is_there_when_the_rest_is_gone() {
    let (disk, mut fs) = fresh(16 * MIB, TINY);
    let (reserved, other) = (fs.file("reserved", b"start"), fs.file("other", b""));
    let reserve = |fs: &mut Fs, len| {
        fs.blocking(|fs| fs.fallocate(reserved, 0, len, Allocate::KeepSize, NOW))
    };
    assert_eq!(reserve(&mut fs, 16 * MIB), Err(Error::NoSpace));
    assert_eq!(fs.stat(reserved).unwrap().blocks, 1);
    reserve(&mut fs, 10 * MIB).unwrap();
    assert_eq!(fs.stat(reserved).map(|stat| (stat.size, stat.blocks)), Ok((5, 2560)));
    fs.fsync(None).unwrap();

    let mut fs = crash(&disk, fs, TINY);
    assert!(fill(&mut fs, other) < 5 * MIB);
    reserve(&mut fs, 10 * MIB).unwrap();
    assert_eq!(fill(&mut fs, reserved), 10 * MIB - 5);
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn a_block_map_larger_than_the_cache_is_reserved_and_freed() {
    let (disk, mut fs) = fresh(512 * MIB, TINY);
    let (ino, free) = (fs.file("file", b""), fs.statfs().free_blocks);
    for _ in 0..2 {
        fs.blocking(|fs| fs.fallocate(ino, 0, 450 * MIB, Allocate::Extend, NOW)).unwrap();
    }
    assert_eq!(fs.blocking(|fs| fs.stat(ino)).unwrap().blocks, 450 * 256);
    fs.blocking(|fs| fs.truncate(ino, 0, NOW)).unwrap();
    // The truncation is durable while most of its blocks are still to be freed.
    let ticket = fs.sync(None).unwrap();
    while !fs.is_durable(ticket).unwrap() {
        fs.poll();
    }
    let mut fs = crash(&disk, fs, TINY);
    assert_eq!(fs.contents(ino).unwrap(), b"");
    settle(&mut fs);
    assert_eq!(fs.statfs().free_blocks, free);
    fs.unmount().unwrap();
    assert_sound(&disk);
}
