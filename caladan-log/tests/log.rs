//! The log's interface, its costs and its limits.

use std::io::ErrorKind;
use std::sync::mpsc;

use caladan_log::device::DeviceError;
use caladan_log::sim::SimDisk;
use caladan_log::{Error, FileDevice, Log, MAX_ENTRY, MIN_SIZE, check, required_size};

fn open(size: u64) -> (Log<SimDisk>, SimDisk) {
    let disk = SimDisk::new(size, 0);
    (Log::open(disk.clone()).unwrap(), disk)
}

#[test]
fn a_commit_is_one_write_and_one_flush_however_many_share_it() {
    let (mut log, disk) = open(1 << 20);
    assert_eq!(disk.counts().bytes_written, 4096);
    for appends in [1, 64] {
        let before = disk.counts();
        for _ in 0..appends {
            log.append(&[1; 64]).unwrap();
        }
        log.sync().unwrap();
        log.sync().unwrap();
        let after = disk.counts();
        assert_eq!((after.writes - before.writes, after.flushes - before.flushes), (1, 1));
        assert_eq!(after.reads, before.reads);
    }
}

#[test]
fn callbacks_run_in_order_and_a_failure_is_final() {
    for failing_request in 0..2 {
        let (mut log, disk) = open(1 << 20);
        let (sender, results) = mpsc::channel();
        let append = |log: &mut Log<SimDisk>| {
            let sender = sender.clone();
            log.append_then(b"entry", move |result| sender.send(result).unwrap()).unwrap()
        };
        let good = [append(&mut log), append(&mut log)];
        assert_eq!(log.is_durable(good[0]), Ok(false));
        log.sync().unwrap();

        disk.fail_after(failing_request, DeviceError::Io);
        let (bad, error) = (append(&mut log), Error::Device(DeviceError::Io));
        for _ in 0..2 {
            assert_eq!(log.wait(bad), Err(error));
            assert_eq!(log.wait(good[1]), Ok(()));
            assert_eq!((log.sync(), log.trim(1)), (Err(error), Err(error)));
            assert_eq!((log.poll(), log.append(b"more")), (Err(error), Err(error)));
        }
        assert_eq!(log.close().err(), Some(error));
        assert_eq!(results.try_iter().collect::<Vec<_>>(), [Ok(good[0]), Ok(good[1]), Err(error)]);
    }
}

#[test]
fn a_failed_trim_stops_the_log() {
    let (mut log, disk) = open(1 << 20);
    log.append(b"entry").and_then(|ticket| log.wait(ticket)).unwrap();
    disk.fail_after(1, DeviceError::Io);
    assert!(log.trim(1).is_err() && log.trim(1).is_err() && log.append(b"more").is_err());
}

#[test]
fn a_full_log_works_again_after_a_trim() {
    let (mut log, _) = open(MIN_SIZE);
    let largest = vec![7; log.max_entry()];
    assert_eq!(log.append_vectored(&[&largest, b"!"]), Err(Error::TooLarge));
    for lap in 0..20 {
        log.append(b"shifts the next lap").unwrap();
        log.trim(2 * lap + 1).unwrap();
        log.append(&largest).unwrap();
        assert_eq!((log.free(), log.append(b"")), (0, Err(Error::Full)));
        log = Log::open(log.close().unwrap()).unwrap();
        assert_eq!(log.entries().unwrap().next().unwrap().unwrap().bytes, largest);
        log.trim(2 * lap + 2).unwrap();
    }
}

#[test]
fn the_largest_entries_pass_through_a_backlog() {
    let (mut log, mut disk) = open(36 << 20);
    let largest = vec![7; MAX_ENTRY];
    assert_eq!(log.append_vectored(&[&largest, b"!"]), Err(Error::TooLarge));
    let first = log.append(&largest).unwrap();
    log.append(&largest).unwrap();
    assert_eq!(log.is_durable(first), Ok(true));
    log.sync().unwrap();
    assert_eq!(check(&mut disk).unwrap().bytes, 2 * MAX_ENTRY as u64);
}

#[test]
fn reading_and_trimming_can_start_at_any_entry() {
    let (mut log, _) = open(1 << 20);
    for number in 0..20 {
        log.append(&[number]).unwrap();
        if number % 3 == 0 {
            log.sync().unwrap();
        }
    }
    for head in 0..=20 {
        log.trim(head).unwrap();
        for from in head..=20 {
            let found = log.entries_from(from).unwrap().map(|entry| entry.unwrap().bytes[0]);
            assert!(found.eq(from as u8..20));
        }
    }
    assert_eq!((log.trim(3), log.trim(21)), (Ok(()), Err(Error::NoSuchEntry)));
    assert_eq!(log.entries_from(19).err(), Some(Error::NoSuchEntry));
}

#[test]
fn a_log_keeps_its_size_on_a_device_that_grew() {
    let mut image = open(MIN_SIZE).1.image();
    image.resize(1 << 20, 0);
    let mut disk = SimDisk::from_image(&image, 0);
    assert_eq!(required_size(&mut disk), Ok(MIN_SIZE));
    assert_eq!(Log::open(disk).unwrap().free(), 4096);
}

#[test]
fn larger_sectors_than_the_last_commit_allows_can_be_checked_but_not_written() {
    let (mut log, disk) = open(MIN_SIZE);
    log.append(b"entry").unwrap();
    log.close().unwrap();
    let mut disk = disk.with_sector_size(4096);
    assert_eq!(check(&mut disk).unwrap().entries, 1);
    assert_eq!(Log::open(disk).err(), Some(Error::Misaligned));
}

#[test]
fn a_file_has_one_writer_and_is_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = Log::open(FileDevice::create(&path, 8 << 20).unwrap()).unwrap();
    log.append(&vec![3; 3 << 20]).unwrap();
    assert_eq!(FileDevice::open(&path).err().unwrap().kind(), ErrorKind::ResourceBusy);
    assert_eq!(FileDevice::create(&path, 1).err().unwrap().kind(), ErrorKind::AlreadyExists);
    log.close().unwrap();

    let mut reader = FileDevice::open_read_only(&path).unwrap();
    assert_eq!(check(&mut reader).unwrap().bytes, 3 << 20);
    let mut log = Log::open(reader).unwrap();
    log.append(b"refused").unwrap();
    assert_eq!(log.sync(), Err(Error::Device(DeviceError::Io)));
}

/// The file was written by format version 1, and must never be regenerated.
#[test]
fn a_version_1_log_still_opens() {
    let disk = SimDisk::from_image(include_bytes!("fixtures/v1.log"), 0);
    let mut log = Log::open(disk).unwrap();
    log.append(b"new").unwrap();
    let mut log = Log::open(log.close().unwrap()).unwrap();
    let found: Vec<_> = log.entries().unwrap().map(|entry| entry.unwrap().bytes).collect();
    assert_eq!(log.sequences(), 2..6);
    assert_eq!(found, [&b"kept"[..], &[b'w'; 1200], b"", b"new"]);
}
