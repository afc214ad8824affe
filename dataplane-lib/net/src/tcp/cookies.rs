//! Handshakes that hold no memory, for a listener under a flood (RFC 4987, 3.6).
//!
//! Our first sequence number is a keyed hash of the SYN, so the handshake can be forgotten, and played again when
//! the peer's ACK comes. Only a rough segment size survives that, so such a connection has no window scaling.

use arrakis_queue::link::Link;
use smoltcp::wire::TcpSeqNumber as Seq;

use super::sequence::Offer;
use super::{Connection, Host, Owner};
use crate::types::{Nanos, SECOND};
use crate::wire::{Flow, SYN, Segment};
use crate::{Memory, Options};

const SEGMENT_SIZES: [u16; 4] = [1460, 1360, 1220, 536];
/// A cookie is good in the period in which it was made, and in the next.
const PERIOD: Nanos = 32 * SECOND;
pub const LIFETIME: Nanos = 2 * PERIOD;

/// A request for a connection, and the listener that it is for.
pub struct Request<'a> {
    pub flow: Flow,
    pub owner: Owner,
    pub options: &'a Options,
}

impl Request<'_> {
    pub fn answer_with_cookie(&self, syn: &Segment, host: &mut Host<impl Link, impl Memory>) {
        let offered = Offer::of(syn).segment_size;
        let size = SEGMENT_SIZES.into_iter().find(|&size| size <= offered).unwrap_or(536);
        let cookie = self.cookie(syn.seq, size, host.output.now / PERIOD, host);
        if let Some(mut connection) = self.play(syn.seq, size, cookie, host) {
            host.dispatch(&mut connection);
            host.pool.give(connection.into_region(), host.output.now);
        }
    }

    /// The connection whose handshake `ack` would finish, if it returns a cookie of ours.
    pub fn redeem(
        &self,
        ack: &Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Connection> {
        let (seq, cookie, latest) = (ack.seq - 1, ack.ack - 1, host.output.now / PERIOD);
        let periods = [latest, latest.saturating_sub(1)];
        let fits = |&size: &u16| {
            periods.iter().any(|&period| self.cookie(seq, size, period, host) == cookie)
        };
        let size = SEGMENT_SIZES.into_iter().find(fits)?;
        let mut connection = self.play(seq, size, cookie, host)?;
        host.dispatch_to_nowhere(&mut connection);
        Some(connection)
    }

    fn cookie(&self, seq: Seq, size: u16, period: u64, host: &Host<impl Link, impl Memory>) -> Seq {
        Seq(host.random.digest((self.flow, seq.0, size, period)) as i32)
    }

    /// A connection that has just had its SYN.
    fn play(
        &self,
        seq: Seq,
        size: u16,
        cookie: Seq,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Connection> {
        let mut connection = Connection::new(self.flow, self.owner, self.options, cookie, host)?;
        let [high, low] = size.to_be_bytes();
        let options = &[2, 4, high, low];
        connection.receive(Segment { options, ..Segment::bare(SYN, seq, Seq(0), u16::MAX) }, host);
        Some(connection)
    }
}
