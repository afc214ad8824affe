//! Handshakes that hold no memory, for a listener under a flood (RFC 4987, 3.6).
//!
//! smoltcp draws its sequence number from a seed that we choose. With a seed that is a keyed hash of
//! the SYN, the handshake can be forgotten, and played again when the peer's ACK comes. Only a rough
//! segment size survives that, so such a connection has no window scaling.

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
        if let Some(mut connection) = self.play(syn.seq, size, host.output.now / PERIOD, host) {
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
        let latest = host.output.now / PERIOD;
        for period in (latest.saturating_sub(1)..=latest).rev() {
            for size in SEGMENT_SIZES {
                let mut connection = self.play(ack.seq - 1, size, period, host)?;
                connection.is_muted = true;
                host.dispatch(&mut connection);
                connection.is_muted = false;
                if connection.sequence.sent == ack.ack {
                    return Some(connection);
                }
                host.pool.give(connection.into_region(), host.output.now);
            }
        }
        None
    }

    /// A connection that has just had its SYN.
    fn play(
        &self,
        seq: Seq,
        size: u16,
        period: u64,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Connection> {
        let seed = host.random.digest((self.flow, seq.0, size, period));
        let mut connection = Connection::new(self.flow, self.owner, self.options, seed, host)?;
        let [high, low] = size.to_be_bytes();
        let options = &[2, 4, high, low];
        connection.receive(Segment { options, ..Segment::bare(SYN, seq, Seq(0), u16::MAX) }, host);
        Some(connection)
    }
}
