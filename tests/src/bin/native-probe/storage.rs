//! Unaligned I/O on the VSA `scratch`, whose grant is 8 MiB.

use crate::Outcome;
use dataplane_lib::caladan::device::DeviceError;
use dataplane_lib::caladan::{Device, Log, blocking};
use dataplane_lib::*;
use fastrand::Rng;
use std::collections::HashMap;

const SIZE: usize = 4 << 20;

/// The same overlapping writes each time, from a byte to more than the device takes at once.
fn writes() -> impl Iterator<Item = (usize, Vec<u8>)> {
    let mut rng = Rng::with_seed(7);
    (0..300).map(move |index| {
        let most = [3, 700, 700, 9000, 30_000][index % 5];
        let mut bytes = vec![0; if index % 100 == 0 { 700_001 } else { rng.usize(1..most) }];
        rng.fill(&mut bytes);
        (rng.usize(..=SIZE - bytes.len()) / rng.usize(1..50), bytes)
    })
}

pub fn scribble() -> Outcome {
    let refused = |call, cause| Some(Error::Refused { call, cause });
    assert_eq!(acquire_vsa("another's").err(), refused("acquire_vsa", Refusal::Denied));
    let mut vsa = acquire_vsa("scratch")?;
    assert_eq!(acquire_vsa("scratch").err(), refused("acquire_vsa", Refusal::InUse));
    assert_eq!(resize_vsa(&mut vsa, 9 << 20).err(), refused("resize_vsa", Refusal::Denied));
    assert_eq!(vsa.size(), 0);
    resize_vsa(&mut vsa, 1 << 20)?;
    let mut volume = assign_vsa(create_vsic()?, vsa)?;
    volume.resize(SIZE as u64)?;

    let mut storage = Storage::new(volume);
    storage.write(SIZE as u64 - 1, vec![vec![1; 2]]);
    assert_eq!(storage.wait().unwrap().result, Err(DeviceError::OutOfRange));

    let (mut model, mut expected) = (vec![0; SIZE], HashMap::new());
    for (offset, bytes) in writes() {
        model[offset..][..bytes.len()].copy_from_slice(&bytes);
        let (front, back) = bytes.split_at(bytes.len() / 3);
        expected.insert(storage.write(offset as u64, vec![front.into(), back.into()]), bytes);
        let around = offset.saturating_sub(333);
        let read = storage.read(around as u64, vec![vec![0; 100], vec![0; 234]]);
        expected.insert(read, model[around..][..334].to_vec());
    }
    expected.insert(storage.flush(), Vec::new());
    while !expected.is_empty() {
        create_doorbell(&storage).wait(None);
        while let Some(completion) = storage.poll() {
            completion.result?;
            assert!(expected.remove(&completion.id) == Some(completion.buffers.concat()));
        }
    }
    Ok(())
}

pub fn proofread() -> Outcome {
    let mut model = vec![0; SIZE];
    writes().for_each(|(offset, bytes)| model[offset..][..bytes.len()].copy_from_slice(&bytes));
    // More rounds than there are functions, so each must really go back.
    for _ in 0..10 {
        assign_vsa(create_vsic()?, acquire_vsa("scratch")?)?;
    }
    let mut storage = Storage::new(assign_vsa(create_vsic()?, acquire_vsa("scratch")?)?);
    storage.read(0, vec![vec![0xff; SIZE]]);
    let completion = storage.wait().unwrap();
    completion.result?;
    assert!(completion.buffers == [model]);
    Ok(())
}

fn open() -> Result<Volume, Error> {
    assign_vsa(create_vsic()?, acquire_vsa("scratch")?)
}

pub fn shrink() -> Outcome {
    const MIB: u64 = 1 << 20;
    let resize = |size| resize_vsa(&mut acquire_vsa("scratch")?, size);
    let occupied = |needed| Err(Error::Occupied { needed });

    // Bytes of no known format.
    resize(4 * MIB)?;
    let mut volume = open()?;
    let sector = volume.sector_size();
    blocking::write(&mut volume, 2 * MIB, &vec![1; sector])?;
    assert_eq!(volume.resize(MIB), occupied(2 * MIB + sector as u64));
    volume.resize(3 * MIB)?;
    blocking::write(&mut volume, 2 * MIB, &vec![0; sector])?;
    drop(volume);
    resize(MIB)?;

    // A log, most of which is still zeros.
    let mut log = Log::open(open()?)?;
    log.append(b"water")?;
    log.close()?.resize(2 * MIB)?;
    let mut vsa = acquire_vsa("scratch")?;
    assert_eq!(resize_vsa(&mut vsa, MIB / 2), occupied(MIB));
    assert_eq!(resize_vsa(&mut vsa, 0), occupied(MIB));
    assert_eq!(vsa.size(), 2 * MIB);
    resize_vsa(&mut vsa, MIB)?;
    let mut volume = assign_vsa(create_vsic()?, vsa)?;
    assert_eq!((volume.size(), caladan::check(&mut volume)?.entries), (MIB, 1));

    // Every copy of its header is damaged.
    let mut header = vec![0; 8192];
    blocking::read(&mut volume, 0, &mut header)?;
    header.chunks_mut(2048).for_each(|copy| copy[20] ^= 1);
    blocking::write(&mut volume, 0, &header)?;
    assert_eq!(volume.resize(MIB / 2), Err(Error::Unreadable));
    Ok(())
}

/// Shrinks a file system with 3 MB in it as far as it will go.
pub fn shrink_files() -> Outcome {
    let mut vsa = acquire_vsa("scratch")?;
    let size = vsa.size();
    let Err(Error::Occupied { needed }) = resize_vsa(&mut vsa, 1 << 20) else {
        return Err("a size below the files' was not refused".into());
    };
    assert!(vsa.size() == size && (3_000_000..size).contains(&needed), "it needs {needed}");
    Ok(resize_vsa(&mut vsa, needed)?)
}
