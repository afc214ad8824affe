//! What reading, writing and syncing cost in requests.

use arrakis_fs::*;
use caladan_log::sim::SimDisk;

use crate::support::*;

#[test]
fn a_synced_append_is_one_write_and_one_flush() {
    let disk = SimDisk::new(512 * MIB, 1).with_limits(64, 4 << 20);
    let mut fs = mount(&disk, Options::default());
    let ino = fs.file("log", b"");
    let mut all = Vec::new();
    for len in [1, 1024, 1024, 4096, 50_000, 508 << 10, 1024] {
        let (data, before) = (pattern(len as u64, len), disk.counts());
        assert_eq!(fs.append(ino, &data, NOW), Ok((len, (all.len() + len) as u64)));
        fs.fsync(Some(ino)).unwrap();
        all.extend(data);
        let after = disk.counts();
        let requests = (
            after.writes - before.writes,
            after.flushes - before.flushes,
            after.reads - before.reads,
        );
        assert_eq!(requests, (1, 1, 0), "for {len} bytes");
    }
    assert_eq!(fs.counters().log_appends, 7);
    assert!(crash(&disk, fs, Options::default()).contents(ino).unwrap() == all);
}

#[test]
fn a_longer_synced_append_is_written_once_and_flushed_twice() {
    for len in [516 << 10, 2 << 20] {
        let disk = SimDisk::new(512 * MIB, 1);
        let mut fs = mount(&disk, Options::default());
        let (ino, data, before) = (fs.file("log", b""), pattern(1, len), disk.counts());
        fs.write_all(ino, 0, &data).unwrap();
        fs.fsync(Some(ino)).unwrap();
        let after = disk.counts();
        assert_eq!(after.flushes - before.flushes, 2);
        assert!(after.bytes_written - before.bytes_written < len as u64 * 102 / 100);
        assert!(crash(&disk, fs, Options::default()).contents(ino).unwrap() == data);
    }
}

#[test]
fn a_synced_log_outlives_many_checkpoints() {
    let (disk, mut fs) = fresh(32 * MIB, Options::default());
    let (ino, data) = (fs.file("log", b""), pattern(1, 6_000_000));
    let before = disk.counts();
    for (index, piece) in data.chunks(1500).enumerate() {
        fs.write_all(ino, index as u64 * 1500, piece).unwrap();
        fs.fsync(Some(ino)).unwrap();
    }
    assert!(fs.counters().checkpoints > 5);
    assert!(disk.counts().flushes - before.flushes < 4000 * 102 / 100);
    assert!(crash(&disk, fs, TINY).contents(ino).unwrap() == data);
}

#[test]
fn bulk_data_is_written_once_and_moves_in_large_requests() {
    let options = Options { cache_bytes: 8 << 20 };
    let disk = SimDisk::new(256 * MIB, 1).with_limits(64, 1 << 20);
    let mut fs = mount(&disk, options);
    let (ino, data) = (fs.file("bulk", b""), pattern(2, 40 << 20));
    for (index, piece) in data.chunks(10_000).enumerate() {
        fs.write_all(ino, index as u64 * 10_000, piece).unwrap();
        fs.poll();
        if index % 400 == 399 {
            fs.fsync(Some(ino)).unwrap();
        }
    }
    fs.unmount().unwrap();
    let written = disk.counts();
    assert!(written.bytes_written < data.len() as u64 * 103 / 100, "{written:?}");
    assert!(written.bytes_written / written.writes > 128 << 10, "{written:?}");

    let mut fs = mount(&disk, options);
    let (before, mut buffer) = (disk.counts(), [0; 4096]);
    for (index, piece) in data.chunks(4096).enumerate() {
        assert_eq!(fs.blocking(|fs| fs.read(ino, index as u64 * 4096, &mut buffer)), Ok(4096));
        assert!(buffer == piece);
    }
    let (reads, bytes) =
        (disk.counts().reads - before.reads, disk.counts().bytes_read - before.bytes_read);
    assert!(
        bytes < data.len() as u64 * 102 / 100 && bytes / reads > 128 << 10,
        "{bytes} in {reads}"
    );
    drop(fs);
    disk.restart();
    assert_sound(&disk);
}

#[test]
fn changes_become_durable_by_themselves() {
    let (disk, mut fs) = fresh(4 * MIB, TINY);
    fs.file("note", b"unsynced");
    let second = |fs: &mut Fs, seconds| {
        fs.tick(Time { seconds, nanos: 0 });
        while fs.is_busy() {
            fs.poll();
        }
    };
    (0..5).for_each(|seconds| second(&mut fs, seconds));
    let mut fs = crash(&disk, fs, TINY);
    let ino = fs.find("note").unwrap().ino;
    assert_eq!(fs.contents(ino).unwrap(), b"unsynced");
    assert_eq!(fs.list(ROOT).unwrap().len(), 1);

    assert!(fs.has_work());
    (5..12).for_each(|seconds| second(&mut fs, seconds));
    assert!(!fs.has_work());
    assert_eq!(fs.counters().checkpoints, 1);
}
