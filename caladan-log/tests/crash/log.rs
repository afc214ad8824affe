use caladan_log::sim::SimDisk;
use caladan_log::{Error, Log};
use fastrand::Rng;

use crate::{Subject, Verdict, payload};

#[derive(Default)]
pub struct Model {
    log: Option<Log<SimDisk>>,
    /// Every entry by sequence number, trimmed ones too.
    appended: Vec<Vec<u8>>,
    acknowledged: u64,
    head: u64,
    /// Where the head is if a trim that never returned took effect.
    trimming_to: u64,
}

impl Model {
    /// Whatever the log shows once, it has promised for good.
    fn compare(&mut self, log: &mut Log<SimDisk>) -> Result<Verdict, Error> {
        let found = log.sequences();
        let head_allowed = found.start == self.head || found.start == self.trimming_to;
        let ends_allowed = self.acknowledged..=self.appended.len() as u64;
        if !head_allowed || !ends_allowed.contains(&found.end) {
            return Ok(Err(format!("found {found:?}, not {}..{ends_allowed:?}", self.head)));
        }
        let entries = log.entries().map(Iterator::collect::<Result<Vec<_>, _>>);
        self.appended.truncate(found.end as usize);
        (self.head, self.trimming_to, self.acknowledged) = (found.start, found.start, found.end);
        let expected = found.clone().zip(&self.appended[found.start as usize..]);
        let same = entries??.iter().map(|entry| (entry.sequence, &entry.bytes)).eq(expected);
        Ok(if same { Ok(()) } else { Err(format!("wrong entries in {found:?}")) })
    }

    fn trim(&mut self, log: &mut Log<SimDisk>, rng: &mut Rng) -> Result<(), Error> {
        self.trimming_to = rng.u64(self.head..=self.appended.len() as u64);
        log.trim(self.trimming_to)?;
        (self.head, self.acknowledged) = (self.trimming_to, self.appended.len() as u64);
        Ok(())
    }
}

impl Subject for Model {
    fn reopen(&mut self, disk: &SimDisk) -> Result<Verdict, Error> {
        let mut log = Log::open(disk.clone())?;
        let verdict = self.compare(&mut log);
        self.log = Some(log);
        verdict
    }

    fn work(&mut self, rng: &mut Rng, steps: usize) -> Result<Verdict, Error> {
        let mut log = self.log.take().unwrap();
        for _ in 0..steps {
            match rng.u8(..20) {
                0..11 => {
                    let bytes = payload(rng);
                    match log.append(&bytes) {
                        Ok(_) => self.appended.push(bytes),
                        Err(Error::Full) => self.trim(&mut log, rng)?,
                        Err(error) => return Err(error),
                    }
                }
                11..15 => self.acknowledged = log.poll()?,
                15..18 => {
                    log.sync()?;
                    self.acknowledged = self.appended.len() as u64;
                }
                18 => self.trim(&mut log, rng)?,
                _ => {
                    let disk = log.close()?;
                    self.acknowledged = self.appended.len() as u64;
                    log = Log::open(disk)?;
                    if let Err(wrong) = self.compare(&mut log)? {
                        return Ok(Err(wrong));
                    }
                }
            }
        }
        Ok(Ok(()))
    }
}
