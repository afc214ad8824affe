//! The receive queues.

use super::packet::{Ip, TCP, UDP, tag};
use super::queue::{BUFFER_CONTROL, CONTROL, DESCRIPTOR, Direction::Receive};
use super::{Board, Card, Function, bit, field};

const DONE: u32 = bit(0);
const END_OF_PACKET: u32 = bit(1);
const WAS_TAGGED: u32 = bit(3);
const IS_UDP: u32 = bit(4);
const TRANSPORT_CHECKED: u32 = bit(5);
const IP_CHECKED: u32 = bit(6);
const TRANSPORT_WRONG: u32 = bit(30);
const IP_WRONG: u32 = bit(31);

const DROP_WHEN_FULL: u32 = bit(28);
const STRIP_TAG: u32 = bit(30);

/// The packet type and the status that a frame's last descriptor gets.
fn describe(frame: &[u8]) -> (u32, u32) {
    let when = |is_so: bool, bits: u32| if is_so { bits } else { 0 };
    let Some(ip) = Ip::parse(frame) else { return (0, 0) };
    let (is_udp, is_sound) = (ip.protocol == Some(UDP), ip.is_segment_sound(frame));
    let kind = if ip.is_v4 { bit(4) } else { bit(6) }
        | when(ip.protocol == Some(TCP), bit(8))
        | when(is_udp, bit(9));
    let status = when(ip.is_v4, IP_CHECKED)
        | when(!ip.is_header_sound(frame), IP_WRONG)
        | when(is_sound.is_some(), TRANSPORT_CHECKED | when(is_udp, IS_UDP))
        | when(is_sound == Some(false), TRANSPORT_WRONG);
    (kind, status)
}

impl<B: Board> Card<B> {
    /// Puts a frame in a queue's buffers, or drops it.
    pub(super) fn place(&mut self, index: usize, frame: &[u8]) {
        let owner = self.owner(index);
        let is_able = self.endpoint(owner).config.is_bus_master() && !self.has_vanished();
        let queue = self.queue(Receive, index);
        let (buffers, stripped) =
            (queue.get(BUFFER_CONTROL), tag(frame).filter(|_| queue.get(CONTROL) & STRIP_TAG != 0));
        let size = field(buffers, 0, 5) << 10;
        if !is_able || !queue.is_running() || size == 0 {
            return;
        }
        let frame = if stripped.is_some() { &[&frame[..12], &frame[16..]].concat() } else { frame };
        let count = frame.len().div_ceil(size);
        if queue.available() < count {
            let drops =
                queue.must_drop || buffers & DROP_WHEN_FULL != 0 || owner == Function::Physical;
            self.require(Function::Physical, drops, "let a VF's full ring hold up the whole port");
            return;
        }
        let (kind, status) = describe(frame);
        let last = status | END_OF_PACKET | stripped.map_or(0, |_| WAS_TAGGED);
        for (part, bytes) in frame.chunks(size).enumerate() {
            let status = if part + 1 == count { last } else { 0 };
            let lengths = u32::from(stripped.unwrap_or(0)) << 16 | bytes.len() as u32;
            if self
                .fill(
                    index,
                    bytes,
                    [kind.into(), u64::from(lengths) << 32 | u64::from(DONE | status)],
                )
                .is_none()
            {
                return self.queue(Receive, index).hang();
            }
        }
        self.endpoint(owner).usage.scattered += u64::from(count > 1);
        self.raise_for_queue(Receive, index);
    }

    fn fill(&mut self, index: usize, bytes: &[u8], write_back: [u64; 2]) -> Option<()> {
        let (owner, address) = (self.owner(index), self.queue(Receive, index).descriptor(0));
        let mut descriptor = [0; DESCRIPTOR];
        self.fetch(owner, address, &mut descriptor)?;
        // Linux leaves the last status in the other half, which one-buffer descriptors do not use.
        let buffer = u64::from_le_bytes(descriptor.as_chunks().0[0]);
        self.board.write(owner, buffer, bytes);
        self.board.write(owner, address, &write_back[0].to_le_bytes());
        self.board.write(owner, address.wrapping_add(8), &write_back[1].to_le_bytes());
        self.queue(Receive, index).advance(1);
        Some(())
    }
}
