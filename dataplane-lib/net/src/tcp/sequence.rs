//! A connection's sequence numbers, as the wire shows them. smoltcp keeps its own private, and ours
//! are learnt by watching the segments go by.

use smoltcp::wire::{TcpOption, TcpSeqNumber as Seq};
use zerocopy::FromBytes;

use super::recovery::Recovery;
use crate::Nanos;
use crate::buffers::RECEIVE_BUFFER;
use crate::wire::{ACK, FIN, RST, SYN, Segment, TCP_HEADER, TcpHeader};

/// The window scale that smoltcp offers for a ring of our size.
const WINDOW_SHIFT: u8 = (RECEIVE_BUFFER.ilog2() - 15) as u8;
/// RFC 7323, 2.3.
const MAX_SHIFT: u8 = 14;

/// What a peer offers in its SYN.
pub struct Offer {
    pub segment_size: u16,
    pub window_shift: Option<u8>,
}

impl Offer {
    pub fn of(syn: &Segment) -> Self {
        let mut offer = Self { segment_size: 536, window_shift: None };
        let mut options = syn.options;
        while let Ok((rest, option)) = TcpOption::parse(options) {
            match option {
                TcpOption::EndOfList => break,
                TcpOption::MaxSegmentSize(size @ 1..) => offer.segment_size = size,
                TcpOption::WindowScale(shift) => offer.window_shift = Some(shift.min(MAX_SHIFT)),
                _ => {}
            }
            options = rest;
        }
        offer
    }
}

#[derive(Default)]
pub struct Sequence {
    /// Our SYN has been sent.
    pub has_spoken: bool,
    /// Our SYN has been acknowledged.
    pub is_established: bool,
    /// The first byte of data, or the FIN, that the peer has not acknowledged.
    pub unacknowledged: Seq,
    /// The end of all that we have sent.
    pub sent: Seq,
    /// The peer's latest window, unscaled.
    pub peer_window: u16,
    peer_shift: u8,
    /// The longest segment that the peer takes.
    pub peer_segment_size: u16,
    /// How far the wire's numbers for our bytes are ahead of smoltcp's. Its first is not ours, and it never
    /// counts what takes the shortcut.
    skipped: i32,

    /// The next byte that we expect.
    pub expected: Seq,
    /// The end of all that we have kept, in order or not.
    pub kept: Seq,
    /// How far we have acknowledged.
    pub acknowledged: Seq,
    /// The end of the window that we offer.
    pub window_end: Seq,
    /// Our latest window, unscaled.
    pub window: u16,
    window_shift: u8,
    /// The most that we offer, while the receive ring can get no pages.
    pub window_cap: Option<usize>,
    /// How many of the peer's bytes went to the inbox. smoltcp's numbers lag the wire's by this much.
    bypassed: i32,

    /// Something has been sent again since this was last cleared.
    pub has_repeated: bool,
    pub recovery: Recovery,
}

impl Sequence {
    /// One whose SYN will have this number.
    pub fn starting_at(first: Seq) -> Self {
        Self { sent: first, unacknowledged: first + 1, ..Self::default() }
    }

    /// Starts the receiving side from the peer's SYN.
    pub fn synchronize(&mut self, syn: &Segment) {
        self.expected = syn.seq + 1;
        self.kept = self.expected;
        self.acknowledged = self.expected;
        self.window_end = syn.seq + usize::from(self.window);
        self.peer_window = syn.window;
        let offer = Offer::of(syn);
        self.peer_segment_size = offer.segment_size;
        self.window_shift = offer.window_shift.map_or(0, |_| WINDOW_SHIFT);
        self.peer_shift = offer.window_shift.unwrap_or(0);
    }

    #[inline]
    pub fn has_holes(&self) -> bool {
        self.kept != self.expected
    }

    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.acknowledged != self.expected
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.expected += len;
        self.kept = self.kept.max(self.expected);
    }

    /// Accounts for bytes that smoltcp never sees. They take none of its window.
    #[inline]
    pub fn bypass(&mut self, len: usize) {
        self.advance(len);
        self.window_end += len;
        self.bypassed = self.bypassed.wrapping_add(len as i32);
    }

    /// Accounts for an ACK of bytes that smoltcp never had.
    #[inline]
    pub fn skip(&mut self, len: usize) {
        self.unacknowledged += len;
        self.skipped = self.skipped.wrapping_add(len as i32);
    }

    /// What is left of the window that we offer, as a header says it.
    #[inline]
    pub fn room(&self) -> u16 {
        (self.window_end.0.wrapping_sub(self.expected.0) >> self.window_shift) as u16
    }

    /// The peer's window, in bytes.
    #[inline]
    pub fn peer_room(&self) -> usize {
        usize::from(self.peer_window) << self.peer_shift
    }

    /// One of the peer's segments, as smoltcp counts.
    #[inline]
    pub fn to_inner<'a>(&self, segment: Segment<'a>) -> Segment<'a> {
        let seq = Seq(segment.seq.0.wrapping_sub(self.bypassed));
        Segment { seq, ack: Seq(segment.ack.0.wrapping_sub(self.skipped)), ..segment }
    }

    /// The number for a segment without data. After a timeout smoltcp would use an old one, which
    /// the peer may ignore, acknowledgement and all.
    pub fn bare_seq(&self) -> Seq {
        if self.peer_window == 0 { self.unacknowledged } else { self.sent }
    }

    /// Notes a segment that smoltcp has written, and restates it in the wire's numbers. True if it is
    /// a retransmission.
    #[inline]
    pub fn on_transmit(&mut self, segment: &mut [u8], now: Nanos) -> bool {
        let Ok((header, rest)) = TcpHeader::mut_from_prefix(segment) else {
            return false;
        };
        let (options, payload) = rest.split_at_mut(header.len() - TCP_HEADER);
        let flags = header.flags;
        if flags & SYN != 0 && !core::mem::replace(&mut self.has_spoken, true) {
            self.skipped = self.sent.0.wrapping_sub(header.seq.get());
        }
        let seq = Seq(header.seq.get().wrapping_add(self.skipped));
        header.seq.set(seq.0);
        let len = payload.len() + usize::from(flags & (SYN | FIN) != 0);
        if flags & RST != 0 {
            return false;
        }

        self.window = header.window.get();
        if flags & ACK != 0 {
            self.acknowledged = Seq(header.ack.get().wrapping_add(self.bypassed));
            header.ack.set(self.acknowledged.0);
            // smoltcp does not stand by the window that it offers in a probe.
            if flags & SYN != 0 {
                self.window_end = self.acknowledged + usize::from(self.window);
            } else if self.peer_window != 0 || payload.len() != 1 {
                self.window_end =
                    self.acknowledged + (usize::from(self.window) << self.window_shift);
            }
        }
        if let Some(cap) = self.window_cap {
            header.window.set(self.window.min((cap >> self.window_shift) as u16));
        }
        if len == 0 {
            header.seq.set(self.bare_seq().0);
            self.restate_sack(options);
            return false;
        }
        let is_repeat = seq < self.sent;
        if is_repeat {
            self.has_repeated = true;
            self.recovery.on_retransmission(now);
        } else if !payload.is_empty() {
            self.recovery.on_new_data(seq + len, now);
        }
        self.sent = self.sent.max(seq + len);
        is_repeat
    }

    /// The only option that smoltcp puts on a bare ACK is one SACK block.
    fn restate_sack(&self, options: &mut [u8]) {
        if let [5, 10, edges @ ..] = options {
            for edge in edges.as_chunks_mut().0 {
                *edge = i32::from_be_bytes(*edge).wrapping_add(self.bypassed).to_be_bytes();
            }
        }
    }
}
