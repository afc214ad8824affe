//! Many callers share the smallest cache, as threads do: each retries after every completion.

use arrakis_fs::*;
use caladan_log::sim::SimDisk;

use crate::support::*;

const LEN: usize = 300_000;

enum Stage {
    Create,
    Write(usize),
    Sync(Ticket),
    Rename,
    Read(usize),
    Done,
}

struct Caller {
    dir: Ino,
    file: Ino,
    data: Vec<u8>,
    stage: Stage,
}

impl Caller {
    fn step(&mut self, fs: &mut Fs) -> Result<()> {
        self.stage = match self.stage {
            Stage::Create => {
                self.file = fs.create(self.dir, b"new", New::File, ACCESS, NOW)?.ino;
                Stage::Write(0)
            }
            Stage::Write(LEN) => Stage::Sync(fs.sync(Some(self.file))?),
            Stage::Write(at) => Stage::Write(at + fs.append(self.file, &self.data[at..], NOW)?.0),
            Stage::Sync(ticket) => fs.require_durable(ticket).map(|()| Stage::Rename)?,
            Stage::Rename => {
                let name = self.dir.to_string();
                fs.rename((self.dir, b"new"), (ROOT, name.as_bytes()), Rename::NoReplace, NOW)?;
                Stage::Read(0)
            }
            Stage::Read(LEN) | Stage::Done => Stage::Done,
            Stage::Read(at) => {
                let mut buffer = [0; 20_000];
                let count = fs.read(self.file, at as u64, &mut buffer)?;
                assert!(count > 0 && buffer[..count] == self.data[at..at + count]);
                Stage::Read(at + count)
            }
        };
        Ok(())
    }
}

#[test]
fn every_caller_gets_through() {
    for depth in [1, 32] {
        let disk = SimDisk::new(64 * MIB, 3).with_limits(depth, 128 << 10);
        let mut fs = mount(&disk, TINY);
        // Far apart in the tree, so that the callers have few nodes in common.
        let dirs: Vec<Ino> = (0..6400)
            .map(|i| fs.make(ROOT, &format!("dir-{i}"), New::Directory).unwrap())
            .collect();
        let caller =
            |&dir: &Ino| Caller { dir, file: 0, data: pattern(dir, LEN), stage: Stage::Create };
        let mut callers: Vec<Caller> = dirs.iter().step_by(100).map(caller).collect();
        for round in 0.. {
            assert!(round < 100_000, "{} callers make no progress", callers.len());
            for caller in &mut callers {
                match caller.step(&mut fs) {
                    Err(Error::Pending) => assert!(fs.is_busy()),
                    result => result.unwrap(),
                }
            }
            fs.poll();
            callers.retain(|caller| !matches!(caller.stage, Stage::Done));
            if callers.is_empty() {
                break;
            }
        }
        fs.unmount().unwrap();
        assert_sound(&disk);
    }
}

#[test]
fn syncs_and_checkpoints_finish_beside_a_tireless_writer() {
    let (_, mut fs) = fresh(16 * MIB, TINY);
    let (busy, log, data) = (fs.file("busy", b""), fs.file("log", b""), pattern(1, 1 << 20));
    for round in 0..100 {
        fs.write_all(log, round * 8000, &data[..8000]).unwrap();
        let ticket = fs.sync(Some(if round % 10 == 0 { busy } else { log })).unwrap();
        for polls in 0.. {
            assert!(polls < 500);
            assert!(matches!(
                fs.write(busy, polls % 8 * MIB, &data, NOW),
                Ok(_) | Err(Error::Pending)
            ));
            fs.poll();
            if fs.is_durable(ticket).unwrap() {
                break;
            }
        }
    }
    assert!(fs.counters().checkpoints > 0);
}
