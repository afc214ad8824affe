use std::collections::VecDeque;

use caladan_log::sim::SimDisk;
use caladan_log::{Error, Queue};
use fastrand::Rng;

use crate::{Subject, Verdict, payload};

#[derive(Default)]
pub struct Model {
    queue: Option<Queue<SimDisk>>,
    items: VecDeque<Vec<u8>>,
    /// The items, if a call that never returned took effect.
    attempted: VecDeque<Vec<u8>>,
}

impl Subject for Model {
    fn reopen(&mut self, disk: &SimDisk) -> Result<Verdict, Error> {
        let queue = self.queue.insert(Queue::open(disk.clone())?);
        if queue.len() == self.attempted.len() as u64 {
            self.items.clone_from(&self.attempted);
        }
        self.attempted.clone_from(&self.items);

        let mut copy = Queue::open(SimDisk::from_image(&disk.image(), 0))?;
        let found = std::iter::from_fn(|| copy.pop().transpose()).collect::<Result<Vec<_>, _>>()?;
        Ok(if self.items == found { Ok(()) } else { Err("wrong items".into()) })
    }

    fn work(&mut self, rng: &mut Rng, steps: usize) -> Result<Verdict, Error> {
        let mut queue = self.queue.take().unwrap();
        for _ in 0..steps {
            if rng.u8(..5) < 3 {
                self.attempted.push_back(payload(rng));
                match queue.push(self.attempted.back().unwrap()) {
                    Err(Error::Full) => drop(self.attempted.pop_back()),
                    other => other?,
                }
            } else if self.attempted.pop_front() != queue.pop()? {
                return Ok(Err("popped the wrong item".into()));
            }
            self.items.clone_from(&self.attempted);
        }
        Ok(Ok(()))
    }
}
