//! What the program asked for, from submission to completion.

use caladan_log::device::DeviceError;
use std::collections::VecDeque;
use std::ops::Range;

/// Names a request to a [`Storage`](super::Storage). Later requests have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A finished request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What submitting it returned.
    pub id: RequestId,
    /// A failed write may have taken effect in part.
    pub result: Result<(), DeviceError>,
    /// The request's own buffers; filled, if it was a read that succeeded.
    pub buffers: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Flush,
}

#[derive(Debug)]
pub struct Request {
    pub kind: Kind,
    pub bytes: Range<u64>,
    /// Where the bytes that no transfer has taken yet begin.
    pub next: u64,
    /// Its transfers that have not finished.
    pub transfers: usize,
    pub completion: Completion,
}

impl Request {
    /// The parts of its buffers that lie within `bytes`, each with its offset from the start of those.
    pub fn within(&mut self, bytes: Range<u64>) -> impl Iterator<Item = (usize, &mut [u8])> {
        let mut next = self.bytes.start;
        self.completion.buffers.iter_mut().filter_map(move |buffer| {
            let start = next;
            next += buffer.len() as u64;
            let (from, to) = (start.max(bytes.start), next.min(bytes.end));
            (from < to).then(|| {
                let part = &mut buffer[(from - start) as usize..(to - start) as usize];
                ((from - bytes.start) as usize, part)
            })
        })
    }
}

/// The requests in order of submission, numbered by their ids, and the completions not yet collected.
#[derive(Debug, Default)]
pub struct Requests {
    first: u64,
    /// A finished request leaves a gap until those before it have finished.
    open: VecDeque<Option<Request>>,
    pub completions: VecDeque<Completion>,
}

impl Requests {
    /// The numbers from the oldest open request to the newest.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.open.len() as u64
    }

    pub fn push(&mut self, kind: Kind, bytes: Range<u64>, buffers: Vec<Vec<u8>>) -> RequestId {
        let id = RequestId(self.numbers().end);
        let completion = Completion { id, result: Ok(()), buffers };
        self.open.push_back(Some(Request {
            kind,
            next: bytes.start,
            bytes,
            transfers: 0,
            completion,
        }));
        id
    }

    /// Adds a request that is already finished.
    pub fn push_finished(
        &mut self,
        result: Result<(), DeviceError>,
        buffers: Vec<Vec<u8>>,
    ) -> RequestId {
        let id = RequestId(self.numbers().end);
        self.completions.push_back(Completion { id, result, buffers });
        self.open.push_back(None);
        self.close_gaps();
        id
    }

    pub fn get(&mut self, number: u64) -> Option<&mut Request> {
        self.open.get_mut(number.checked_sub(self.first)? as usize)?.as_mut()
    }

    /// The open requests among `numbers`, which lie within [`numbers`](Self::numbers).
    pub fn range(&mut self, numbers: Range<u64>) -> impl Iterator<Item = &mut Request> {
        let indices = (numbers.start - self.first) as usize..(numbers.end - self.first) as usize;
        self.open.range_mut(indices).flatten()
    }

    /// Records that one transfer of each of these requests has ended.
    pub fn settle(&mut self, numbers: Range<u64>, result: Result<(), DeviceError>) {
        for number in numbers {
            let entry = &mut self.open[(number - self.first) as usize];
            let finished = entry.take_if(|request| {
                request.transfers -= 1;
                request.completion.result = request.completion.result.and(result);
                request.transfers == 0 && request.next == request.bytes.end
            });
            self.completions.extend(finished.map(|request| request.completion));
        }
        self.close_gaps();
    }

    fn close_gaps(&mut self) {
        while self.open.pop_front_if(|entry| entry.is_none()).is_some() {
            self.first += 1;
        }
    }
}
