use super::*;
use caladan_log::sim::SimDisk;
use fastrand::Rng;
use std::collections::HashMap;

const SIZE: u64 = 64 << 10;

fn finish(storage: &mut Storage<SimDisk>) -> HashMap<RequestId, Completion> {
    std::iter::from_fn(|| storage.wait()).map(|completion| (completion.id, completion)).collect()
}

/// Up to four buffers of noise, mostly small, some empty, a few longer than a transfer.
fn buffers(rng: &mut Rng) -> Vec<Vec<u8>> {
    let longest = *rng.choice(&[2, 100, 1200, 1200, 10_000]).unwrap();
    (0..rng.usize(1..=4)).map(|_| (0..rng.usize(..longest)).map(|_| rng.u8(..)).collect()).collect()
}

#[test]
fn requests_take_effect_in_order_and_survive_a_power_cut_once_flushed() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let sector = *rng.choice(&[512, 4096]).unwrap();
        let disk =
            SimDisk::new(SIZE, seed).with_sector_size(sector).with_limits(rng.usize(1..9), 8192);
        let mut storage = Storage::new(disk.clone());
        let mut model = vec![0; SIZE as usize];
        let (mut expected, mut finished) = (HashMap::new(), HashMap::new());
        let mut offset = 0;

        for _ in 0..150 {
            let buffers = buffers(&mut rng);
            let bytes = buffers.concat();
            if rng.bool() || offset + bytes.len() > model.len() {
                offset = rng.usize(..=model.len() - bytes.len()) / rng.usize(1..20);
            }
            let range = offset..offset + bytes.len();
            match rng.u8(..10) {
                0 => expected.insert(storage.flush(), Vec::new()),
                1..4 => expected
                    .insert(storage.read(offset as u64, buffers), model[range.clone()].to_vec()),
                _ => {
                    model[range.clone()].copy_from_slice(&bytes);
                    expected.insert(storage.write(offset as u64, buffers), bytes)
                }
            };
            offset = range.end;
            if rng.u8(..6) == 0 {
                finished.extend(storage.poll().map(|completion| (completion.id, completion)));
            }
        }
        expected.insert(storage.flush(), Vec::new());
        finished.extend(finish(&mut storage));

        assert_eq!(finished.len(), expected.len(), "seed {seed}");
        for (id, completion) in finished {
            assert_eq!(completion.result, Ok(()), "seed {seed}");
            assert!(completion.buffers.concat() == expected[&id], "seed {seed}, {id:?}");
        }
        disk.power_cycle();
        assert!(disk.image() == model, "seed {seed}");
    }
}

#[test]
fn neighbours_share_a_device_request() {
    let disk = SimDisk::new(SIZE, 0);
    let mut storage = Storage::new(disk.clone());
    for index in 0..64 {
        storage.write(1024 + index * 48, vec![vec![index as u8; 48]]);
    }
    storage.flush();
    storage.flush();
    let reads: Vec<_> =
        (0..64).map(|index| storage.read(1024 + index * 48, vec![vec![0; 48]])).collect();
    let finished = finish(&mut storage);

    for (index, id) in reads.iter().enumerate() {
        assert_eq!(finished[id].buffers, [[index as u8; 48]]);
    }
    let counts = disk.counts();
    assert_eq!((counts.writes, counts.flushes, counts.reads), (1, 1, 1));
}

#[test]
fn a_write_reads_only_the_sectors_that_it_covers_in_part() {
    for (offset, len, reads) in
        [(512, 1024, 0), (10, 20, 1), (0, 20, 1), (10, 502, 1), (500, 2000, 2)]
    {
        let disk = SimDisk::new(SIZE, 0);
        let mut storage = Storage::new(disk.clone());
        storage.write(offset, vec![vec![1; len]]);
        finish(&mut storage);
        assert_eq!((disk.counts().reads, disk.counts().writes), (reads, 1), "{len} at {offset}");
    }
}

#[test]
fn a_request_past_the_end_changes_nothing() {
    let disk = SimDisk::new(SIZE, 0);
    let mut storage = Storage::new(disk.clone());
    let refused =
        [SIZE - 1, SIZE + 1, u64::MAX].map(|offset| storage.write(offset, vec![vec![1; 2]]));
    let fine = [storage.read(SIZE, Vec::new()), storage.flush()];
    let finished = finish(&mut storage);

    assert!(refused.iter().all(|id| finished[id].result == Err(DeviceError::OutOfRange)));
    assert!(fine.iter().all(|id| finished[id].result.is_ok()));
    assert_eq!(disk.counts().writes, 0);
}

#[test]
fn no_flush_succeeds_after_a_failed_write_or_flush() {
    // The write takes two reads and itself, and the flush is the fourth request.
    for failing in 0..4 {
        let disk = SimDisk::new(SIZE, failing);
        disk.fail_after(failing, DeviceError::Io);
        let mut storage = Storage::new(disk);
        let write = storage.write(500, vec![vec![1; 2000]]);
        let flush = storage.flush();
        let finished = finish(&mut storage);
        assert_eq!(finished[&write].result.is_err(), failing < 3);
        assert_eq!(finished[&flush].result, Err(DeviceError::Io));

        storage.flush();
        assert_eq!(storage.wait().unwrap().result, Err(DeviceError::Io));
    }
}

#[test]
fn the_device_comes_back_only_when_idle() {
    let mut storage = Storage::new(SimDisk::new(SIZE, 0));
    storage.flush();
    let Err(mut storage) = storage.into_device() else { panic!("a flush was still open") };
    finish(&mut storage);
    assert!(storage.into_device().is_ok());
}
