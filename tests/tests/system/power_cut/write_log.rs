//! The log that QEMU's `blklogwrites` keeps of a disk, and the images that a power cut could leave.

use fastrand::Rng;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0x6a_7366_7773_6872;
const SECTOR: usize = 512;
const FLUSH: u64 = 1;

pub enum Request {
    Write { offset: u64, bytes: Vec<u8> },
    Flush,
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// How many requests a growing log holds. QEMU logs a request before the guest sees it complete.
pub fn logged_so_far(log: &File) -> usize {
    let mut header = [0; 24];
    log.read_exact_at(&mut header, 0).unwrap();
    word(&header, 2) as usize
}

/// Reads the log of a machine that has ended.
pub fn read(path: &str) -> Vec<Request> {
    let log = fs::read(path).unwrap();
    assert_eq!((word(&log, 0), word(&log, 3)), (MAGIC, SECTOR as u64));
    let mut rest = &log[SECTOR..];
    let next = |_| {
        let header = rest.split_off(..SECTOR).unwrap();
        let bytes = rest.split_off(..word(header, 1) as usize * SECTOR).unwrap();
        match word(header, 2) {
            0 => Request::Write { offset: word(header, 0) * SECTOR as u64, bytes: bytes.into() },
            FLUSH => Request::Flush,
            flags => panic!("the log has a request with the flags {flags:#x}"),
        }
    };
    (0..word(&log, 2)).map(next).collect()
}

/// Splits `requests` after their last flush.
pub fn split_at_last_flush(requests: &[Request]) -> (&[Request], &[Request]) {
    let last = requests.iter().rposition(|request| matches!(request, Request::Flush));
    requests.split_at(last.map_or(0, |index| index + 1))
}

fn writes(requests: &[Request]) -> impl Iterator<Item = (u64, &[u8])> {
    requests.iter().filter_map(|request| match request {
        Request::Write { offset, bytes } => Some((*offset, &bytes[..])),
        Request::Flush => None,
    })
}

pub fn bytes_written(requests: &[Request]) -> usize {
    writes(requests).map(|(_, bytes)| bytes.len()).sum()
}

pub fn apply(requests: &[Request], image: &File) {
    writes(requests).for_each(|(offset, bytes)| image.write_all_at(bytes, offset).unwrap());
}

/// Applies the writes in any order, each whole, in part or not at all.
pub fn apply_some(requests: &[Request], image: &File, rng: &mut Rng) {
    let mut writes: Vec<_> = writes(requests).collect();
    rng.shuffle(&mut writes);
    for (offset, bytes) in writes {
        let survival = [0, 50, 95, 100][rng.usize(..4)];
        for (sector, offset) in bytes.chunks(SECTOR).zip((offset..).step_by(SECTOR)) {
            if rng.u8(..100) < survival {
                image.write_all_at(sector, offset).unwrap();
            }
        }
    }
}
