//! The Ethernet queue under a network stack.

use core::ops::Deref;

/// The longest frame, without its check sequence.
pub const MAX_FRAME: usize = 1514;

/// One receive queue and one transmit queue. No method blocks or allocates.
pub trait Link {
    /// A received frame, read in place. It does not borrow the link, so a reply can be sent meanwhile.
    type Frame: Deref<Target = [u8]>;

    fn mac(&self) -> [u8; 6];

    /// The next frame, and what the card made of its checksums.
    fn receive(&mut self) -> Option<(Self::Frame, Checksums)>;

    /// Gives a frame's buffer back.
    fn recycle(&mut self, frame: Self::Frame);

    /// Whether the next [`transmit`](Link::transmit) has room.
    fn can_transmit(&mut self) -> bool;

    /// When to ask again whether there is room, in monotonic nanoseconds, if a rate is what leaves none.
    fn held_until(&self) -> Option<u64> {
        None
    }

    /// Queues a frame of `len` bytes, which `fill` writes in place. Without room it is dropped.
    ///
    /// The link fills in the checksums of the IPv4 header, and of TCP and UDP unless the packet is a
    /// fragment; `fill` leaves them zero.
    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R;

    /// Tells the card of queued frames and recycled buffers, with at most one register write for each.
    fn flush(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksums {
    /// The card checked the IPv4 header's, and the TCP or UDP one.
    Good,
    /// The card did not vouch for them, so software must check.
    Unchecked,
}
