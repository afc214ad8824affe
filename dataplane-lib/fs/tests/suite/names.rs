//! The meaning and the refusals of each call.

use std::collections::BTreeSet;

use arrakis_fs::*;

use crate::support::*;

#[test]
fn bad_names_and_kinds_are_refused() {
    let (_, mut fs) = fresh(2 * MIB, TINY);
    let (file, dir) = (fs.file("file", b"x"), fs.make(ROOT, "dir", New::Directory).unwrap());
    fs.make(dir, &"n".repeat(MAX_NAME), New::Symlink(&[b't'; MAX_SYMLINK])).unwrap();
    for (parent, name, new, error) in [
        (ROOT, "file", New::Directory, Error::Exists),
        (ROOT, "..", New::File, Error::Exists),
        (ROOT, "", New::File, Error::NotFound),
        (ROOT, "a/b", New::File, Error::Invalid),
        (ROOT, "a\0", New::File, Error::Invalid),
        (ROOT, &"n".repeat(MAX_NAME + 1), New::File, Error::NameTooLong),
        (ROOT, "link", New::Symlink(&[b't'; MAX_SYMLINK + 1]), Error::NameTooLong),
        (ROOT, "link", New::Symlink(b""), Error::NotFound),
        (file, "a", New::File, Error::NotDirectory),
        (0, "a", New::File, Error::NotFound),
        (u64::MAX, "a", New::File, Error::NotFound),
    ] {
        assert_eq!(fs.make(parent, name, new), Err(error), "{name}");
    }
    assert_eq!(fs.unlink(ROOT, b"dir", NOW), Err(Error::IsDirectory));
    assert_eq!(fs.unlink(ROOT, b"absent", NOW), Err(Error::NotFound));
    assert_eq!(fs.rmdir(ROOT, b"file", NOW), Err(Error::NotDirectory));
    assert_eq!(fs.rmdir(ROOT, b"dir", NOW), Err(Error::NotEmpty));
    assert_eq!(fs.rmdir(dir, b".", NOW), Err(Error::Invalid));
    assert_eq!(fs.link(dir, ROOT, b"again", NOW), Err(Error::NotPermitted));
    assert_eq!(fs.readlink(file), Err(Error::Invalid));
    assert_eq!(fs.read(dir, 0, &mut [0]), Err(Error::IsDirectory));
    assert_eq!(fs.truncate(dir, 0, NOW), Err(Error::IsDirectory));
}

#[test]
fn rename_moves_replaces_and_refuses() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let a = fs.make(ROOT, "a", New::Directory).unwrap();
    let b = fs.make(a, "b", New::Directory).unwrap();
    let empty = fs.make(ROOT, "empty", New::Directory).unwrap();
    let (one, two) = (fs.file("one", b"1"), fs.file("two", b"2"));
    fs.link(one, b, b"alias", NOW).unwrap();
    let mut rename = |from: (Ino, &str), to: (Ino, &str), how| {
        fs.blocking(|fs| fs.rename((from.0, from.1.as_bytes()), (to.0, to.1.as_bytes()), how, NOW))
    };
    for (from, to, error) in [
        ((ROOT, "a"), (b, "loop"), Error::Invalid),
        ((ROOT, "a"), (a, "b"), Error::Invalid),
        ((ROOT, "a"), (ROOT, "one"), Error::NotDirectory),
        ((ROOT, "one"), (ROOT, "empty"), Error::IsDirectory),
        ((ROOT, "empty"), (ROOT, "a"), Error::NotEmpty),
        ((b, "alias"), (ROOT, "a"), Error::NotEmpty),
        ((ROOT, "absent"), (ROOT, "a"), Error::NotFound),
        ((ROOT, "one"), (a, ".."), Error::Invalid),
    ] {
        assert_eq!(rename(from, to, Rename::Replace), Err(error), "{from:?} to {to:?}");
    }
    assert_eq!(rename((ROOT, "one"), (ROOT, "two"), Rename::NoReplace), Err(Error::Exists));
    // Two names of one file both stay.
    rename((ROOT, "one"), (b, "alias"), Rename::Replace).unwrap();
    rename((ROOT, "one"), (ROOT, "two"), Rename::Replace).unwrap();
    rename((a, "b"), (ROOT, "empty"), Rename::Replace).unwrap();

    assert_eq!(fs.find("two").map(|stat| (stat.ino, stat.links)), Ok((one, 2)));
    assert_eq!(fs.find("empty/..").map(|stat| (stat.ino, stat.links)), Ok((ROOT, 4)));
    assert_eq!(fs.find("a").unwrap().links, 2);
    assert_eq!([fs.stat(two), fs.stat(empty)], [Err(Error::NotFound); 2]);
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn a_replacement_brings_its_unsynced_data_along() {
    for len in [100, 200_000] {
        let (disk, mut fs) = fresh(2 * MIB, TINY);
        let (other, _) = (fs.file("other", b""), fs.file("config", b"old"));
        fs.fsync(None).unwrap();
        let new = fs.file("config.new", &pattern(1, len));
        fs.rename((ROOT, b"config.new"), (ROOT, b"config"), Rename::Replace, NOW).unwrap();
        fs.fsync(Some(other)).unwrap();
        assert!(crash(&disk, fs, TINY).contents(new).unwrap() == pattern(1, len));
    }
}

#[test]
fn a_loop_is_found_in_a_tree_deeper_than_the_cache() {
    let (disk, mut fs) = fresh(16 * MIB, Options::default());
    let deepest = (0..10_000).fold(ROOT, |dir, _| fs.make(dir, "d", New::Directory).unwrap());
    fs.unmount().unwrap();
    let mut fs = mount(&disk, TINY);
    assert_eq!(
        fs.blocking(|fs| fs.rename((ROOT, b"d"), (deepest, b"d"), Rename::Replace, NOW)),
        Err(Error::Invalid)
    );
}

#[test]
fn times_follow_changes() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let at = |seconds| Time { seconds, nanos: 999_999_999 };
    let times =
        |fs: &mut Fs, path| fs.find(path).map(|stat| [stat.atime, stat.mtime, stat.ctime]).unwrap();
    let ino = fs.create(ROOT, b"file", New::File, ACCESS, at(1)).unwrap().ino;
    fs.write(ino, 0, b"x", at(2)).unwrap();
    fs.link(ino, ROOT, b"other", at(3)).unwrap();
    assert_eq!(times(&mut fs, "file"), [at(1), at(2), at(3)]);
    assert_eq!(times(&mut fs, "."), [NOW, at(3), at(3)]);
    let attributes = Attributes { uid: Some(5), atime: Some(at(-9)), ..Attributes::default() };
    fs.set_attributes(ino, attributes, at(4)).unwrap();
    fs.fsync(Some(ino)).unwrap();
    let mut fs = crash(&disk, fs, TINY);
    assert_eq!(times(&mut fs, "file"), [at(-9), at(2), at(4)]);
    assert_eq!(fs.stat(ino).map(|stat| (stat.uid, stat.gid, stat.mode)), Ok((5, 0, 0o644)));
}

#[test]
fn an_open_file_outlives_its_name_but_not_a_crash() {
    let (disk, mut fs) = fresh(4 * MIB, TINY);
    let (free, data) = (fs.statfs().free_blocks, pattern(1, 500_000));
    let ino = fs.file("file", &data);
    fs.retain(ino);
    fs.blocking(|fs| fs.unlink(ROOT, b"file", NOW)).unwrap();
    assert!(fs.contents(ino).unwrap() == data);
    assert_eq!(fs.link(ino, ROOT, b"back", NOW), Err(Error::NotFound));
    fs.unmount().unwrap();

    let mut fs = mount(&disk, TINY);
    assert_eq!(fs.blocking(|fs| fs.stat(ino)), Err(Error::NotFound));
    settle(&mut fs);
    assert_eq!(fs.statfs().free_blocks, free);

    let dir = fs.make(ROOT, "dir", New::Directory).unwrap();
    fs.retain(dir);
    fs.rmdir(ROOT, b"dir", NOW).unwrap();
    assert_eq!(fs.make(dir, "file", New::File), Err(Error::NotFound));
    assert_eq!(fs.readdir(dir, 0), Ok(None));
    fs.release(dir);
    assert_eq!(fs.statfs().inodes, 1);
}

#[test]
fn a_listing_sees_each_lasting_name_once_while_others_come_and_go() {
    let (disk, mut fs) = fresh(32 * MIB, TINY);
    let name = |prefix, i| format!("{prefix}-{i:0200}");
    let mut unseen: BTreeSet<String> = (0..3000).map(|i| name("old", i)).collect();
    unseen.iter().for_each(|name| _ = fs.file(name, b""));
    unseen.extend([".".into(), "..".into()]);
    let (mut cookie, mut added) = (0, 0);
    while let Some(entry) = fs.blocking(|fs| fs.readdir(ROOT, cookie)).unwrap() {
        cookie = entry.next;
        let seen = String::from_utf8(entry.name).unwrap();
        assert!(seen.starts_with("new") || unseen.remove(&seen));
        if seen.starts_with("old") {
            fs.blocking(|fs| fs.unlink(ROOT, seen.as_bytes(), NOW)).unwrap();
            fs.file(&name("new", added), b"");
            added += 1;
        }
    }
    assert!(unseen.is_empty());
    assert_eq!(fs.list(ROOT).unwrap().len(), 3000);
    assert_eq!(fs.readdir(ROOT, u64::MAX), Ok(None));
    fs.unmount().unwrap();
    assert_sound(&disk);
}

#[test]
fn sizes_stop_at_the_limit() {
    let (disk, mut fs) = fresh(2 * MIB, TINY);
    let ino = fs.file("huge", b"");
    assert_eq!(fs.write(ino, MAX_FILE_SIZE - 2, b"last", NOW), Ok(2));
    assert_eq!(fs.append(ino, b"x", NOW), Err(Error::TooLarge));
    assert_eq!(fs.write(ino, u64::MAX, b"x", NOW), Err(Error::TooLarge));
    assert_eq!(fs.truncate(ino, MAX_FILE_SIZE + 1, NOW), Err(Error::TooLarge));
    assert_eq!(fs.fallocate(ino, u64::MAX, 2, Allocate::KeepSize, NOW), Err(Error::TooLarge));
    assert_eq!(fs.fallocate(ino, 0, 0, Allocate::KeepSize, NOW), Err(Error::Invalid));
    fs.unmount().unwrap();

    let (mut fs, mut end) = (mount(&disk, TINY), [1; 8]);
    assert_eq!(fs.blocking(|fs| fs.read(ino, MAX_FILE_SIZE - 4, &mut end[..2])), Ok(2));
    assert_eq!(fs.blocking(|fs| fs.read(ino, MAX_FILE_SIZE - 2, &mut end[2..])), Ok(2));
    assert_eq!(&end[..4], b"\0\0la");
    assert_eq!(fs.read(ino, u64::MAX, &mut end), Ok(0));
    assert_eq!(fs.stat(ino).unwrap().blocks, 1);
    assert_eq!(
        fs.blocking(|fs| fs.fallocate(ino, 0, MAX_FILE_SIZE, Allocate::Extend, NOW)),
        Err(Error::NoSpace)
    );
    fs.blocking(|fs| fs.fallocate(ino, 1, MAX_FILE_SIZE - 1, Allocate::PunchHole, NOW)).unwrap();
    assert_eq!(fs.stat(ino).map(|stat| (stat.size, stat.blocks)), Ok((MAX_FILE_SIZE, 0)));
}
