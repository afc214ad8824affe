//! A socket's memory: one region of address space, with pages behind only the parts in use.
//!
//! ```text
//! | smoltcp's socket | inbox | send ring ...                  | receive ring ...   |
//! |<------------ first page ----------->|<----- sixteen chunks of four pages ----->|
//! ```
//! Requests and replies that fit a packet stay on the first page, which a region always has.

#![allow(unsafe_code)]

use alloc::collections::VecDeque;
use core::ops::Range;
use core::ptr::NonNull;

use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};

use crate::memory::{Memory, PAGE};
use crate::types::{NEVER, Nanos, SECOND};
use crate::{Error, Result};

const CHUNK: usize = 4 * PAGE;
pub const REGION: usize = PAGE + 16 * CHUNK;
pub const INBOX_LEN: usize = 1536;
const INBOX: usize = 768;
const SEND_RING: usize = INBOX + INBOX_LEN;
const RECEIVE_RING: usize = REGION - RECEIVE_BUFFER;

/// The bytes that a TCP socket holds for its peer, sent or not.
pub const SEND_BUFFER: usize = RECEIVE_RING - SEND_RING;
/// The widest window that a TCP socket offers.
pub const RECEIVE_BUFFER: usize = 8 * CHUNK;

/// How long memory stays unused before it is given back.
pub const IDLE: Nanos = SECOND;
/// Each costs a kernel call, so frames get their turn between bursts.
const FREED_AT_ONCE: usize = 16;

const _: () = assert!(size_of::<SocketStorage>() + align_of::<SocketStorage>() <= INBOX);

pub struct Region {
    base: NonNull<u8>,
    /// One bit for each chunk that has pages.
    reserved: u32,
}

// SAFETY: a region owns its allocation, which `Memory` lets any thread use.
unsafe impl Send for Region {}

/// The bits of the chunks that `range` touches.
#[inline]
fn chunks(range: &Range<usize>) -> u32 {
    assert!(range.start <= range.end && range.end <= REGION);
    if range.end <= PAGE {
        return 0;
    }
    let first = range.start.saturating_sub(PAGE) / CHUNK;
    (1 << (range.end - PAGE).div_ceil(CHUNK)) - (1 << first)
}

impl Region {
    fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= REGION);
        // SAFETY: the offset is inside the allocation.
        unsafe { self.base.add(offset) }
    }

    /// Puts pages behind as much of `range` as it can, from its start. Returns that length.
    #[inline(always)]
    pub fn reserve(&mut self, range: Range<usize>, pool: &mut Pool<impl Memory>) -> usize {
        if chunks(&range) & !self.reserved == 0 { range.len() } else { self.grow(range, pool) }
    }

    #[cold]
    fn grow(&mut self, range: Range<usize>, pool: &mut Pool<impl Memory>) -> usize {
        let mut missing = chunks(&range) & !self.reserved;
        while missing != 0 {
            let chunk = missing.trailing_zeros();
            let start = PAGE + chunk as usize * CHUNK;
            if !pool.memory.reserve(self.at(start), CHUNK) {
                return start.saturating_sub(range.start);
            }
            self.reserved |= 1 << chunk;
            missing &= missing - 1;
        }
        range.len()
    }

    /// Bytes that have been reserved.
    #[inline(always)]
    pub fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(chunks(&range) & !self.reserved == 0);
        // SAFETY: the range is ours and has pages. A `Stream` asks only for its inbox, which it has
        // not lent to smoltcp.
        unsafe { core::slice::from_raw_parts_mut(self.at(range.start).as_ptr(), range.len()) }
    }

    pub fn has_chunks(&self) -> bool {
        self.reserved != 0
    }

    /// Gives back every page but the first.
    pub fn shrink(&mut self, pool: &mut Pool<impl Memory>) {
        self.discard(PAGE..REGION, pool);
    }

    fn discard(&mut self, range: Range<usize>, pool: &mut Pool<impl Memory>) {
        if self.reserved & chunks(&range) != 0 {
            self.reserved &= !chunks(&range);
            // SAFETY: the range is ours, and with its bits clear it is reserved again before use.
            unsafe { pool.memory.discard(self.at(range.start), range.len()) }
        }
    }
}

/// A smoltcp socket that lives in a region. Whoever hands it a payload first calls
/// [`reserve_incoming`](Self::reserve_incoming).
pub struct Stream {
    set: SocketSet<'static>,
    region: Region,
}

impl Stream {
    pub fn new(region: Region) -> Self {
        let padding = region.base.align_offset(align_of::<SocketStorage>());
        let storage = region.at(padding).cast::<SocketStorage<'static>>();
        let ring = |start, len| NonNull::slice_from_raw_parts(region.at(start), len);
        // SAFETY: the three parts are disjoint and inside the region, and the storage is aligned and on
        // the first page. The borrows end in `into_region`, before the region can be reused or freed.
        let (storage, receive, send) = unsafe {
            storage.write(SocketStorage::EMPTY);
            (
                NonNull::slice_from_raw_parts(storage, 1).as_mut(),
                ring(RECEIVE_RING, RECEIVE_BUFFER).as_mut(),
                ring(SEND_RING, SEND_BUFFER).as_mut(),
            )
        };
        let mut set = SocketSet::new(storage);
        set.add(Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send)));
        Self { set, region }
    }

    pub fn into_region(self) -> Region {
        self.region
    }

    pub fn set(&mut self) -> &mut SocketSet<'static> {
        &mut self.set
    }

    #[inline]
    pub fn socket(&self) -> &Socket<'static> {
        self.set.get(SocketHandle::default())
    }

    #[inline]
    pub fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(SocketHandle::default())
    }

    #[inline]
    pub fn inbox(&mut self) -> &mut [u8] {
        self.region.bytes(INBOX..SEND_RING)
    }

    /// The first bytes of the send ring, which must be empty and open. They stay as they are until it is used.
    #[inline]
    pub fn outbox(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= PAGE - SEND_RING);
        self.socket_mut().send(|room| (0, &mut room[..len])).expect("the socket can send")
    }

    /// Queues what has been written there.
    pub fn enqueue_outbox(&mut self, len: usize) {
        _ = self.socket_mut().send(|_| (len, ()));
    }

    /// Has `fill` write up to `len` bytes at the end of the send ring. Returns how many it was offered,
    /// which is none if there is no room or no memory, and how many it wrote.
    #[inline]
    pub fn enqueue(
        &mut self,
        len: usize,
        pool: &mut Pool<impl Memory>,
        fill: &mut impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Result<(usize, usize)> {
        let region = &mut self.region;
        let result = self.set.get_mut::<Socket>(SocketHandle::default()).send(|room| {
            let start = room.as_ptr().addr() - region.base.addr().get();
            let offered = region.reserve(start..start + len.min(room.len()), pool);
            let written = if offered == 0 { Ok(0) } else { fill(&mut room[..offered]) };
            let written = written.map(|written| written.min(offered));
            (written.unwrap_or(0), written.map(|written| (offered, written)))
        });
        result.unwrap_or(Err(Error::BrokenPipe))
    }

    /// Puts pages behind `len` bytes of the receive ring, `position` bytes after its first ever.
    pub fn reserve_incoming(
        &mut self,
        position: usize,
        len: usize,
        pool: &mut Pool<impl Memory>,
    ) -> bool {
        let start = RECEIVE_RING + position % RECEIVE_BUFFER;
        let wrapped = (start + len).saturating_sub(REGION);
        [start..start + len - wrapped, RECEIVE_RING..RECEIVE_RING + wrapped]
            .into_iter()
            .all(|part| part.len() == self.region.reserve(part, pool))
    }

    /// The rings that are empty and yet have pages. Out-of-order bytes keep the receive ring.
    fn spare_rings(&self, has_holes: bool) -> impl Iterator<Item = Range<usize>> + use<> {
        let (socket, reserved) = (self.socket(), self.region.reserved);
        let send = (socket.send_queue() == 0).then_some(PAGE..RECEIVE_RING);
        let receive = (socket.recv_queue() == 0 && !has_holes).then_some(RECEIVE_RING..REGION);
        send.into_iter().chain(receive).filter(move |ring| chunks(ring) & reserved != 0)
    }

    #[inline]
    pub fn can_shrink(&self, has_holes: bool) -> bool {
        self.region.has_chunks() && self.spare_rings(has_holes).next().is_some()
    }

    pub fn shrink(&mut self, has_holes: bool, pool: &mut Pool<impl Memory>) {
        for ring in self.spare_rings(has_holes) {
            self.region.discard(ring, pool);
        }
    }
}

/// Regions of closed sockets, kept for a while with their pages so that new sockets cost no kernel call.
pub struct Pool<M: Memory> {
    memory: M,
    /// Each with the time at which it is freed; the newest is last.
    spare: VecDeque<(Region, Nanos)>,
}

impl<M: Memory> Pool<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, spare: VecDeque::new() }
    }

    pub fn take(&mut self) -> Option<Region> {
        if let Some((region, _)) = self.spare.pop_back() {
            return Some(region);
        }
        let region = Region { base: self.memory.allocate(REGION)?, reserved: 0 };
        if self.memory.reserve(region.base, PAGE) {
            return Some(region);
        }
        self.free(region);
        None
    }

    pub fn give(&mut self, region: Region, now: Nanos) {
        self.spare.push_back((region, now.saturating_add(IDLE)));
    }

    #[inline]
    pub fn next_expiry(&self) -> Nanos {
        self.spare.front().map_or(NEVER, |&(_, time)| time)
    }

    pub fn expire(&mut self, now: Nanos) {
        for _ in 0..FREED_AT_ONCE {
            let Some((region, _)) = self.spare.pop_front_if(|(_, time)| *time <= now) else {
                break;
            };
            self.free(region);
        }
    }

    fn free(&mut self, region: Region) {
        // SAFETY: `take` allocated it, and it is consumed here.
        unsafe { self.memory.free(region.base, REGION) }
    }
}

impl<M: Memory> Drop for Pool<M> {
    fn drop(&mut self) {
        while !self.spare.is_empty() {
            self.expire(NEVER);
        }
    }
}
