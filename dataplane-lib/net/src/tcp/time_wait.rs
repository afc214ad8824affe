//! What is remembered of connections that we closed first, in case the peer repeats its FIN.

use alloc::collections::VecDeque;

use arrakis_queue::link::Link;
use smoltcp::wire::TcpSeqNumber;

use crate::ip::Output;
use crate::random::{Map, Random};
use crate::types::{Nanos, SECOND};
use crate::wire::{ACK, FIN, Flow, SYN, Segment};

const LIFETIME: Nanos = 60 * SECOND;
/// Past this number the oldest is forgotten early.
const MAX_REMEMBERED: usize = 4096;

struct Record {
    seq: TcpSeqNumber,
    ack: TcpSeqNumber,
    expires_at: Nanos,
}

pub struct TimeWait {
    records: Map<Flow, Record>,
    oldest_first: VecDeque<(Flow, TcpSeqNumber)>,
}

impl TimeWait {
    pub fn new(random: &mut Random) -> Self {
        Self { records: random.map(), oldest_first: VecDeque::new() }
    }

    pub fn insert(&mut self, flow: Flow, (seq, ack): (TcpSeqNumber, TcpSeqNumber), now: Nanos) {
        if self.oldest_first.len() == MAX_REMEMBERED
            && let Some((old, seq)) = self.oldest_first.pop_front()
            && self.records.get(&old).is_some_and(|record| record.seq == seq)
        {
            self.forget(old);
        }
        self.records.insert(flow, Record { seq, ack, expires_at: now + LIFETIME });
        self.oldest_first.push_back((flow, seq));
    }

    pub fn flows(&self, now: Nanos) -> impl Iterator<Item = Flow> + Clone {
        let is_current = move |&&(flow, seq): &&(Flow, TcpSeqNumber)| {
            let record = self.records.get(&flow);
            record.is_some_and(|record| record.seq == seq && record.expires_at > now)
        };
        self.oldest_first.iter().filter(is_current).map(|&(flow, _)| flow)
    }

    pub fn forget(&mut self, flow: Flow) {
        self.records.remove(&flow);
    }

    /// True if the segment is a straggler of a closed connection, and has been dealt with.
    pub fn absorb(&self, output: &mut Output<impl Link>, flow: Flow, segment: &Segment) -> bool {
        let Some(record) = self.records.get(&flow) else { return false };
        if record.expires_at <= output.now || segment.has(SYN) {
            return false;
        }
        if segment.has(FIN) || !segment.payload.is_empty() {
            super::send(output, flow, Segment::bare(ACK, record.seq, record.ack, 0));
        }
        true
    }
}
