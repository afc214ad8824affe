//! The durable append allocates nothing between checkpoints, and the cache keeps to its size.

use std::collections::VecDeque;

use arrakis_fs::*;
use caladan_log::device::{Busy, Completion, Device};

/// Unlike the simulated disk, it allocates nothing itself.
struct Ram {
    bytes: Vec<u8>,
    done: VecDeque<(u64, std::ops::Range<usize>)>,
}

impl Device for Ram {
    fn sector_size(&self) -> usize {
        512
    }

    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn max_transfer(&self) -> usize {
        1 << 20
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        parts.iter().fold(offset as usize, |at, part| {
            self.bytes[at..at + part.len()].copy_from_slice(part);
            at + part.len()
        });
        self.flush(tag)
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        self.done.push_back((tag, offset as usize..offset as usize + len));
        Ok(())
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        self.read(tag, 0, 0)
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        let (tag, range) = self.done.pop_front()?;
        Some(Completion { tag, result: Ok(&self.bytes[range]) })
    }

    fn wait(&mut self) {}
}

const NOW: Time = Time { seconds: 0, nanos: 0 };
const CACHE: usize = 4 << 20;

fn open() -> (FileSystem<Ram>, Ino) {
    let device = Ram { bytes: vec![0; 64 << 20], done: VecDeque::with_capacity(1024) };
    let mut fs = FileSystem::mount(device, Options { cache_bytes: CACHE }, NOW).unwrap();
    let ino = fs.create(ROOT, b"log", New::File, Access::default(), NOW).unwrap().ino;
    fs.retain(ino);
    (fs, ino)
}

#[test]
fn a_synced_append_allocates_nothing() {
    let (mut fs, ino) = open();
    let append = |fs: &mut FileSystem<Ram>| {
        fs.blocking(|fs| fs.append(ino, &[1; 1100], NOW)).unwrap();
        let ticket = fs.sync(Some(ino)).unwrap();
        fs.blocking(|fs| fs.require_durable(ticket)).unwrap();
    };
    // Until the cache is full.
    while fs.counters().checkpoints < 6 {
        append(&mut fs);
    }
    append(&mut fs);
    let allocations = allocation_counter::measure(|| (0..500).for_each(|_| append(&mut fs)));
    assert_eq!((allocations.count_total, fs.counters().checkpoints), (0, 6));
}

#[test]
fn a_file_larger_than_the_cache_takes_little_more_memory() {
    let ((mut fs, ino), mut buffer) = (open(), vec![1; 1 << 20]);
    let allocations = allocation_counter::measure(|| {
        while fs.blocking(|fs| fs.append(ino, &buffer, NOW)).unwrap().1 < 48 << 20 {}
        let mut at = 0;
        while let count @ 1.. = fs.blocking(|fs| fs.read(ino, at, &mut buffer)).unwrap() {
            at += count as u64;
        }
    });
    assert!(allocations.bytes_max < CACHE as u64 * 5 / 4, "{allocations:?}");
}
