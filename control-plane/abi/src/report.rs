//! What an application says of its own work. Nothing vouches for it.
//!
//! Every instance of the library in an application writes to one memory object, a [`Report`]. They add
//! to its counters as they go, and list their sockets only when the operator asks. The control plane
//! copies the bytes to the `arrakis` command without looking at them.

use crate::filter::Protocol;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Room for about 12,000 sockets.
pub const LIST_LEN: usize = 252 << 10;
const COUNTERS: usize = size_of::<Counters>() / size_of::<u64>();
/// Words kept for later counters, so that the list never moves.
const SPARE: usize = 32 - COUNTERS;
const MAX_RECORD: usize = 80;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(C)]
pub struct Counters {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub packets_malformed: u64,
    pub packets_dropped: u64,
    pub log_appends: u64,
    pub device_reads: u64,
    pub device_writes: u64,
    pub device_flushes: u64,
    pub device_bytes_written: u64,
    /// Bytes of the shared arena that have memory behind them.
    pub arena_resident: u64,
    /// What the POSIX layer's threads have spent waiting for its locks.
    pub lock_wait_nanos: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Socket {
    pub protocol: Protocol,
    pub state: State,
    pub local: SocketAddr,
    pub peer: Option<SocketAddr>,
    /// Bytes that the program has not read; for a listener, connections that it has not accepted.
    pub receive_queue: u32,
    /// Bytes that the peer has not acknowledged; for a listener, its backlog.
    pub send_queue: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Listen,
    /// UDP, with no peer.
    Unconnected,
    Established,
    SynSent,
    SynReceived,
    #[serde(rename = "fin-wait-1")]
    FinWait1,
    #[serde(rename = "fin-wait-2")]
    FinWait2,
    CloseWait,
    Closing,
    LastAck,
    TimeWait,
}

/// The layout of the memory object. Any bytes are valid.
#[repr(C)]
pub struct Report {
    round: AtomicU32,
    answers: AtomicU32,
    listed_len: AtomicU32,
    omitted: AtomicU32,
    listers: AtomicU64,
    counters: [AtomicU64; COUNTERS + SPARE],
    /// Postcard pairs of a round and a [`Socket`].
    list: [AtomicU8; LIST_LEN],
}

/// A copy of what comes before a [`Report`]'s list.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub survey: Survey,
    /// How many instances of the library are expected to answer.
    pub listers: u64,
    pub counters: Counters,
    pub spare: [u64; SPARE],
}

/// The control plane asks for sockets by writing one with only a new `round`, and ringing the
/// [console's doorbells](crate::control::Source::Console).
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Survey {
    pub round: u32,
    pub answers: u32,
    pub listed_len: u32,
    /// Sockets for which there was no room.
    pub omitted: u32,
}

const _: () = assert!(core::mem::offset_of!(Report, list) == size_of::<Header>());

impl Report {
    /// Adds what has been counted since `published`, and brings that up to date.
    #[inline]
    pub fn publish(&self, counters: Counters, published: &mut Counters) {
        let old: [u64; COUNTERS] = zerocopy::transmute!(core::mem::replace(published, counters));
        let new: [u64; COUNTERS] = zerocopy::transmute!(counters);
        for ((total, old), new) in self.counters.iter().zip(old).zip(new) {
            if new != old {
                total.fetch_add(new.wrapping_sub(old), Relaxed);
            }
        }
    }

    /// Promises to answer every survey, for as long as the result lives.
    pub fn enlist(&self) -> Lister<'_> {
        self.listers.fetch_add(1, Relaxed);
        Lister { report: self, answered: 0 }
    }

    /// Takes a part of the list for the first sockets, as many as fit. Returns it, and how many.
    fn claim(
        &self,
        lens: impl Iterator<Item = usize> + Clone,
        reserve: impl Fn(&[AtomicU8]) -> bool,
    ) -> Option<(&[AtomicU8], usize)> {
        loop {
            let start = self.listed_len.load(Relaxed);
            let free = self.list.get(start as usize..)?;
            let ends = lens.clone().scan(0, |end, len| {
                *end += len;
                Some(*end)
            });
            let (len, count) = ends.take_while(|&end| end <= free.len()).zip(1..).last()?;
            if !reserve(&free[..len]) {
                return None;
            }
            if self.listed_len.compare_exchange(start, start + len as u32, Relaxed, Relaxed).is_ok()
            {
                return Some((&free[..len], count));
            }
        }
    }
}

/// One instance of the library, as a source of sockets.
pub struct Lister<'a> {
    report: &'a Report,
    answered: u32,
}

impl Lister<'_> {
    pub fn is_asked(&self) -> bool {
        self.report.round.load(Acquire) != self.answered
    }

    /// It allocates nothing, and writes only where `reserve` says that it has put memory, so that being
    /// looked at cannot push an application past its grant.
    pub fn answer(
        &mut self,
        sockets: impl Iterator<Item = Socket> + Clone,
        reserve: impl Fn(&[AtomicU8]) -> bool,
    ) {
        let report = self.report;
        let round = report.round.load(Acquire);
        let records = sockets.clone().map(|socket| {
            let mut record = [0; MAX_RECORD];
            let len =
                postcard::to_slice(&(round, socket), &mut record).map_or(0, |used| used.len());
            (record, len)
        });
        let lens = records.clone().map(|(_, len)| len);
        let (place, count) = report.claim(lens, reserve).unwrap_or_default();
        let bytes = records.flat_map(|(record, len)| record.into_iter().take(len));
        place.iter().zip(bytes).for_each(|(slot, byte)| slot.store(byte, Relaxed));
        if report.round.load(Relaxed) == round {
            report.omitted.fetch_add((sockets.count() - count) as u32, Relaxed);
            report.answers.fetch_add(1, Release);
        }
        self.answered = round;
    }
}

impl Drop for Lister<'_> {
    fn drop(&mut self) {
        self.report.listers.fetch_sub(1, Relaxed);
    }
}

/// The sockets that a copy of a list has for `round`, up to the first that is malformed, and whether
/// there was none such.
pub fn read_list(mut list: &[u8], round: u32) -> (Vec<Socket>, bool) {
    let mut sockets = Vec::new();
    while let Ok(((listed_in, socket), rest)) = postcard::take_from_bytes::<(u32, Socket)>(list) {
        if listed_in != round || !matches!(socket.protocol, Protocol::Tcp | Protocol::Udp) {
            break;
        }
        sockets.push(socket);
        list = rest;
    }
    (sockets, list.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::boxed::Box;

    fn asked(round: u32) -> Box<Report> {
        let (answers, listed_len, omitted, listers, counters) = Default::default();
        let (round, list) = (round.into(), [const { AtomicU8::new(0) }; LIST_LEN]);
        Box::new(Report { round, answers, listed_len, omitted, listers, counters, list })
    }

    fn sockets(count: u16) -> impl Iterator<Item = Socket> + Clone {
        (0..count).map(|port| Socket {
            protocol: Protocol::Tcp,
            state: State::Established,
            local: ([10, 0, 2, 15], 6379).into(),
            peer: Some(([10, 0, 2, 2], port).into()),
            receive_queue: port.into(),
            send_queue: u32::MAX,
        })
    }

    fn listed(report: &Report, round: u32) -> (Vec<Socket>, bool) {
        let list = &report.list[..report.listed_len.load(Relaxed) as usize];
        read_list(&list.iter().map(|byte| byte.load(Relaxed)).collect::<Vec<_>>(), round)
    }

    #[test]
    fn instances_share_the_list_until_it_is_full() {
        let report = asked(7);
        for count in [3, 20_000] {
            let mut lister = report.enlist();
            assert!(lister.is_asked());
            lister.answer(sockets(count), |_| true);
            assert!(!lister.is_asked());
        }
        let (found, is_whole) = listed(&report, 7);
        assert!(is_whole && sockets(3).chain(sockets(20_000)).zip(&found).all(|(a, b)| a == *b));
        assert_eq!(found.len() as u32 + report.omitted.load(Relaxed), 20_003);
        assert_eq!((report.answers.load(Relaxed), report.listers.load(Relaxed)), (2, 0));
        assert_eq!(listed(&report, 8), (Vec::new(), false));
    }

    #[test]
    fn with_no_memory_to_spare_sockets_are_only_counted() {
        let report = asked(1);
        report.enlist().answer(sockets(5), |_| false);
        assert_eq!((listed(&report, 1).0.len(), report.omitted.load(Relaxed)), (0, 5));
    }

    #[test]
    fn counters_add_up_over_instances() {
        let (report, mut published) = (asked(0), [Counters::default(); 2]);
        for (instance, packets_received) in [(0, 5), (1, 10), (0, 7)] {
            let counters = Counters { packets_received, ..Counters::default() };
            report.publish(counters, &mut published[instance]);
        }
        assert_eq!(report.counters[0].load(Relaxed), 17);
    }
}
