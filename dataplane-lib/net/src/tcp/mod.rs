//! TCP. smoltcp runs the protocol, one socket to a set; we choose the socket, and edit what it sees.

mod ack_delay;
mod connection;
mod cookies;
mod engine;
mod inbound;
mod listener;
mod outbound;
mod recovery;
mod sequence;
mod shortcut;
mod stream;
mod time_wait;

pub use ack_delay::{ACK_TICK, AckDelay};
pub use connection::{Connection, Owner};
pub use cookies::Request;
pub use engine::Host;
pub use listener::{Admission, Listener};
pub use time_wait::TimeWait;

use arrakis_queue::link::Link;
use smoltcp::wire::TcpSeqNumber;

use crate::ip::Output;
use crate::wire::{ACK, Flow, IPV4_HEADER, MTU, Marks, RST, Segment, TCP, TCP_HEADER};

const FULL_SEGMENT: usize = MTU - IPV4_HEADER - TCP_HEADER;

/// Sends a segment that does not come from smoltcp.
fn send(output: &mut Output<impl Link>, flow: Flow, segment: Segment) {
    send_marked(output, flow, Marks::USUAL, segment);
}

#[inline(always)]
fn send_marked(output: &mut Output<impl Link>, flow: Flow, marks: Marks, segment: Segment) {
    let (ip, len) = (flow.envelope(TCP, marks), segment.wire_len());
    output.send_segment(&ip, len, |packet| segment.emit(flow, ip.write(packet, len, None)));
}

/// Answers a segment that belongs to no connection (RFC 9293, 3.10.7.1).
pub fn refuse(output: &mut Output<impl Link>, flow: Flow, segment: &Segment) {
    let zero = TcpSeqNumber(0);
    match segment.flags & (RST | ACK) {
        ACK => send(output, flow, Segment::bare(RST, segment.ack, zero, 0)),
        0 => send(output, flow, Segment::bare(RST | ACK, zero, segment.end(), 0)),
        _ => {}
    }
}
