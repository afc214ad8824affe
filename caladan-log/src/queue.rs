//! A persistent queue: a log that is read at its head.

use alloc::vec::Vec;

use crate::ring::Reader;
use crate::{Device, Error, Log};

/// A persistent first-in, first-out queue. It is stored as a [`Log`], and either can open the other.
///
/// A push or a pop is durable when it returns. To handle each item at least once across crashes,
/// [`peek`](Queue::peek), handle it, and only then [`pop`](Queue::pop).
///
/// ```
/// # use caladan_log::Queue;
/// # let device = caladan_log::sim::SimDisk::new(64 << 10, 0);
/// let mut jobs = Queue::open(device)?;
/// jobs.push(b"harvest")?;
/// jobs.push(b"refine")?;
/// assert_eq!(jobs.pop()?.unwrap(), b"harvest");
///
/// let mut jobs = Queue::open(jobs.close()?)?;
/// assert_eq!(jobs.pop()?.unwrap(), b"refine");
/// assert_eq!(jobs.pop()?, None);
/// # Ok::<(), caladan_log::Error>(())
/// ```
pub struct Queue<D> {
    log: Log<D>,
    /// Stays at the log's head, so that each commit is read once.
    front: Reader,
}

impl<D: Device> Queue<D> {
    /// Opens a queue as [`Log::open`] does a log.
    pub fn open(device: D) -> Result<Queue<D>, Error> {
        let log = Log::open(device)?;
        Ok(Queue { front: log.reader(log.sequences().start)?, log })
    }

    /// Closes the queue as [`Log::close`] does a log.
    pub fn close(self) -> Result<D, Error> {
        self.log.close()
    }

    /// Adds an item at the back, with one write and one flush.
    pub fn push(&mut self, item: &[u8]) -> Result<(), Error> {
        self.log.append(item)?;
        self.log.sync()
    }

    /// The item at the front.
    pub fn peek(&mut self) -> Result<Option<&[u8]>, Error> {
        self.log.sync()?;
        self.log.advance(&mut self.front)?;
        Ok(self.front.peek().map(|entry| entry.bytes))
    }

    /// Removes the item at the front, with one write and one flush.
    pub fn pop(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Some(item) = self.peek()?.map(<[u8]>::to_vec) else { return Ok(None) };
        self.log.trim(self.log.sequences().start + 1)?;
        self.front.take();
        Ok(Some(item))
    }

    /// How many items there are.
    pub fn len(&self) -> u64 {
        let sequences = self.log.sequences();
        sequences.end - sequences.start
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
