//! A ring used as a file system uses it: beside other I/O, with checkpoints taken at any moment.

use caladan_log::ring::{Position, Recovery, Region, Ring};
use caladan_log::sim::SimDisk;
use caladan_log::{Device, Error};
use fastrand::Rng;

use crate::{SIZE, Subject, Verdict, payload};

const REGION: Region = Region { start: 4096, len: SIZE - 8192 };
const RING: u64 = 1;
const OWNER: u64 = 2;

#[derive(Default)]
pub struct Model {
    open: Option<(Ring, SimDisk)>,
    appended: Vec<Vec<u8>>,
    acknowledged: u64,
    /// Stands for a durable checkpoint, which covers every earlier entry, committed or not.
    checkpoint: Option<Position>,
}

impl Subject for Model {
    fn reopen(&mut self, disk: &SimDisk) -> Result<Verdict, Error> {
        let (mut disk, head) = (disk.clone(), self.checkpoint.unwrap_or(Position::START));
        let mut recovery = Recovery::new(&disk, REGION, head)?;
        let mut end = head.sequence;
        while let Some(entry) = recovery.next(&mut disk)? {
            let expected = self.appended.get(end as usize).map(Vec::as_slice);
            if (entry.sequence, Some(entry.bytes)) != (end, expected) {
                return Ok(Err(format!("entry {end} is wrong")));
            }
            end += 1;
        }
        if end < self.acknowledged {
            return Ok(Err(format!("found {end} entries of {}", self.acknowledged)));
        }
        self.open = Some((recovery.finish(&mut disk, RING)?, disk));
        self.appended.truncate(end as usize);
        self.acknowledged = end;
        Ok(Ok(()))
    }

    fn work(&mut self, rng: &mut Rng, steps: usize) -> Result<Verdict, Error> {
        let (mut ring, mut disk) = self.open.take().unwrap();
        for _ in 0..steps * 3 {
            match rng.u8(..20) {
                0..6 => {
                    let bytes = payload(rng);
                    let (fits, free) = (ring.fits(bytes.len()), ring.free());
                    let (first, second) = bytes.split_at(rng.usize(..=bytes.len()));
                    let appended = ring.append(&[first, second]);
                    assert_eq!(appended.err(), (!fits).then_some(Error::Full));
                    assert!(free - ring.free() <= Ring::cost(bytes.len()));
                    self.appended.extend(fits.then_some(bytes));
                }
                6..9 => ring.commit(&mut disk),
                9 => {
                    let outside = [0, SIZE - 4096][rng.usize(..2)];
                    let _may_be_busy = disk.write(OWNER, outside, &[&[0xff; 4096]]);
                }
                10 => ring.trim(*self.checkpoint.insert(ring.tail())),
                _ => match disk.poll().map(|done| (done.tag, done.result.map(drop))) {
                    Some((RING, result)) => ring.complete(&mut disk, result),
                    _ => ring.resume(&mut disk),
                },
            }
            self.acknowledged = ring.durable();
            if let Some(error) = ring.failure() {
                return Err(error.into());
            }
        }
        Ok(Ok(()))
    }
}
