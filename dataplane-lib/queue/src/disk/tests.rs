use super::drive::Backend;
use super::nvme::{COMPLETIONS, DEPTH, Nvme, STAGING_SIZE, SUBMISSIONS};
use super::*;
use crate::testing::{ManualClock, handle, pinned};
use alloc::{collections::BTreeMap, vec};
use arrakis_abi::control::{Extent, VsaInfo, VsicInfo};
use arrakis_drivers::hal::{Mmio, Window};
use arrakis_drivers::nvme::{io::Direction, queue::Command};
use fastrand::Rng;

const STAGING: u64 = 0x100_0000;
const SECTOR: u64 = 512;
/// Out of order, and across two namespaces.
const EXTENTS: [Extent; 3] = [
    Extent { namespace: 2, offset: 1 << 20, len: 9 * SECTOR },
    Extent { namespace: 3, offset: 0, len: 1000 * SECTOR },
    Extent { namespace: 2, offset: 0, len: 15 * SECTOR },
];
const SIZE: u64 = 1024 * SECTOR;

type Sector = [u8; SECTOR as usize];

struct Controller {
    doorbells: Window,
    rings: Window,
    staging: Window,
    served: usize,
    sectors: BTreeMap<(u32, u64), Sector>,
    flushed: Vec<u32>,
}

fn connect() -> (Disk<ManualClock>, Controller) {
    let (function, doorbells) = pinned(4096, 0);
    let (queues, rings) = pinned(SUBMISSIONS + COMPLETIONS, 0x1000);
    let (memory, staging) = pinned(STAGING_SIZE, STAGING);
    let (submission_doorbell, completion_doorbell, max_transfer) = (8, 12, 1 << 20);
    let info = VsicInfo {
        handle: Handle(0),
        submission_doorbell,
        completion_doorbell,
        depth: super::nvme::DEPTH,
        max_transfer,
        max_zeroes: 0,
        ring_len: None,
        uring: None,
        virtio_namespaces: None,
    };
    let (drive, area) = Nvme::start(&info, function.mapping, queues, memory);
    let vsic = Vsic::new(&info, handle(), Backend::Nvme(drive), area);
    let info = VsaInfo { handle: Handle(0), sector_size: SECTOR as u32, extents: EXTENTS.into() };
    let disk =
        Disk::new(vsic, Vsa { handle: handle(), info }, Enforcer::Library, Default::default());
    (disk, Controller { doorbells, rings, staging, served: 0, sectors: [].into(), flushed: vec![] })
}

impl Controller {
    /// Carries out the announced commands, and answers each with `status`.
    fn serve(&mut self, status: u32) {
        let depth = usize::from(DEPTH);
        while (self.served % depth) as u32 != self.doorbells.read::<u32>(8) {
            let command: Command = self.rings.read(self.served % depth * 64);
            self.carry_out(command);
            let phase = 1 - (self.served / depth % 2) as u32;
            let last = status << 17 | phase << 16 | u32::from(command.id);
            self.rings.write(SUBMISSIONS + self.served % depth * 16 + 12, last);
            self.served += 1;
        }
    }

    fn carry_out(&mut self, command: Command) {
        if command.opcode == 0 {
            return self.flushed.push(command.namespace);
        }
        for index in 0..=u64::from(command.dwords[2]) {
            let key = (command.namespace, u64::from(command.dwords[0]) + index);
            let at = (command.prp[0] + index * SECTOR - STAGING) as usize;
            if command.opcode == Direction::Write as u8 {
                self.sectors.insert(key, self.staging.read(at));
            } else {
                self.staging.write(at, self.sectors.get(&key).copied().unwrap_or([0; 512]));
            }
        }
    }
}

fn next(disk: &mut Disk<ManualClock>) -> Option<(u64, Result<Vec<u8>, DeviceError>)> {
    disk.poll().map(|completion| (completion.tag, completion.result.map(Vec::from)))
}

#[test]
fn it_reads_back_what_was_written_and_stays_within_its_extents() {
    let (mut disk, mut controller) = connect();
    let (mut rng, mut model) = (Rng::with_seed(1), vec![0; SIZE as usize]);
    for _ in 0..12 {
        let mut expected = Vec::new();
        loop {
            let most = *rng.choice(&[4, 40, 512]).unwrap();
            let len = 512 * rng.usize(1..=most);
            let offset = (512 * rng.usize(..1100).saturating_sub(50)).min(model.len() - len);
            let (tag, range) = (expected.len() as u64, offset..offset + len);
            if rng.bool() {
                let Ok(()) = disk.read(tag, offset as u64, len) else { break };
                expected.push((tag, Ok(model[range].to_vec())));
            } else {
                let mut bytes = vec![0; len];
                rng.fill(&mut bytes);
                let (front, back) = bytes.split_at(rng.usize(..len));
                let Ok(()) = disk.write(tag, offset as u64, &[front, back]) else { break };
                model[range].copy_from_slice(&bytes);
                expected.push((tag, Ok(Vec::new())));
            }
        }
        assert!(expected.len() >= 8);
        assert_eq!(next(&mut disk), None);
        controller.serve(0);
        assert!(core::iter::from_fn(|| next(&mut disk)).eq(expected));
    }
    let holds = |extent: &Extent, &(namespace, block): &(u32, u64)| {
        extent.namespace == namespace && (block * SECTOR).wrapping_sub(extent.offset) < extent.len
    };
    assert!(controller.sectors.keys().all(|key| EXTENTS.iter().any(|extent| holds(extent, key))));
    assert_eq!(controller.sectors[&(3, 0)], model[9 * 512..][..512]);
}

#[test]
fn a_flush_reaches_each_namespace_once() {
    let (mut disk, mut controller) = connect();
    disk.flush(7).unwrap();
    disk.start();
    controller.serve(0);
    assert_eq!((next(&mut disk), next(&mut disk)), (Some((7, Ok(vec![]))), None));
    assert_eq!(controller.flushed, [2, 3]);
}

#[test]
fn a_request_out_of_range_never_reaches_the_device() {
    let (mut disk, mut controller) = connect();
    let too_long = disk.max_transfer() + 512;
    for (offset, len) in [(1, 512), (0, 511), (SIZE, 512), (u64::MAX - 511, 512), (0, too_long)] {
        disk.write(1, offset, &[&vec![0; len]]).unwrap();
        assert_eq!(next(&mut disk), Some((1, Err(DeviceError::OutOfRange))));
    }
    controller.serve(0);
    assert_eq!((controller.served, disk.counters()), (0, Counters::default()));
}

#[test]
fn the_devices_errors_reach_the_caller() {
    let (mut disk, mut controller) = connect();
    for (status, error) in [(0x81, DeviceError::NoSpace), (0x280, DeviceError::Io)] {
        disk.write(1, 0, &[&[0; 8192]]).unwrap();
        disk.start();
        controller.serve(status);
        assert_eq!(next(&mut disk), Some((1, Err(error))));
    }
}

#[test]
fn an_unanswered_request_fails_the_disk_for_good() {
    let (mut disk, mut controller) = connect();
    disk.flush(1).unwrap();
    assert_eq!(disk.arm(), Some(PATIENCE));
    disk.clock.0.set(PATIENCE / 2);
    disk.read(2, 0, 512).unwrap();
    assert_eq!(next(&mut disk), None);

    disk.clock.0.set(PATIENCE);
    assert_eq!(next(&mut disk), Some((1, Err(DeviceError::TimedOut))));
    assert_eq!(next(&mut disk), Some((2, Err(DeviceError::TimedOut))));
    controller.serve(0);
    disk.flush(3).unwrap();
    assert_eq!(next(&mut disk), Some((3, Err(DeviceError::TimedOut))));
    assert!(!disk.has_completion() && disk.arm().is_none());
}

#[test]
fn an_answer_that_was_collected_late_is_no_timeout() {
    let (mut disk, mut controller) = connect();
    disk.flush(1).unwrap();
    disk.start();
    controller.serve(0);
    disk.clock.0.set(2 * PATIENCE);
    assert_eq!(next(&mut disk), Some((1, Ok(vec![]))));
}

#[test]
fn a_completion_for_no_request_is_ignored() {
    let (mut disk, controller) = connect();
    disk.flush(1).unwrap();
    controller.rings.write(SUBMISSIONS + 12, 0x1_ffffu32);
    controller.rings.write(SUBMISSIONS + 28, 0x1_0005u32);
    assert_eq!((next(&mut disk), disk.in_flight()), (None, 1));
}
