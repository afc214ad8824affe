//! A place in the program's buffer, or in its array of them.

use crate::edge::user;
use crate::errno::{EINVAL, Result, require};

/// Linux's limits.
const MAX_SEGMENTS: u64 = 1024;
pub const MAX_TRANSFER: usize = 0x7fff_f000;

#[derive(Clone)]
pub struct Buffers {
    address: u64,
    len: usize,
    /// The `iovec`s after the current one.
    next: u64,
    next_count: u64,
    remaining: usize,
}

impl Buffers {
    #[inline]
    pub fn one(address: u64, len: usize) -> Self {
        Self { address, len, next: 0, next_count: 0, remaining: len.min(MAX_TRANSFER) }
    }

    pub fn vector(address: u64, count: u64) -> Result<Self> {
        require(count <= MAX_SEGMENTS, EINVAL)?;
        if count == 1 {
            let [address, len] = user::read::<[i64; 2]>(address)?;
            return Ok(Self::one(address as u64, usize::try_from(len).map_err(|_| EINVAL)?));
        }
        let mut remaining = 0usize;
        for index in 0..count {
            let [_, len] = user::read::<[i64; 2]>(address.wrapping_add(16 * index))?;
            remaining = remaining.saturating_add(usize::try_from(len).map_err(|_| EINVAL)?);
        }
        Ok(Self {
            address: 0,
            len: 0,
            next: address,
            next_count: count,
            remaining: remaining.min(MAX_TRANSFER),
        })
    }

    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// What remains, if that is one readable run of no more than `limit` bytes.
    #[inline]
    pub fn as_one<'a>(&self, limit: usize) -> Option<&'a [u8]> {
        let is_one = self.remaining <= self.len.min(limit);
        is_one.then(|| user::readable(self.address, self.remaining).ok())?
    }

    /// Leaves out all but the next `len` bytes.
    pub fn truncate(&mut self, len: u64) {
        self.remaining = self.remaining.min(len as usize);
    }

    /// Calls `step` with the address, the offset so far and the length of each run, up to `limit` bytes,
    /// and advances by what it returns. A short count stops, and an error after progress is a short count.
    #[inline(never)]
    pub fn each(
        &mut self,
        limit: usize,
        mut step: impl FnMut(u64, usize, usize) -> Result<usize>,
    ) -> Result<usize> {
        let (limit, mut done) = (limit.min(self.remaining), 0);
        while done < limit {
            if self.len == 0 {
                // The program may have changed the array since it was measured.
                require(self.next_count > 0, EINVAL)?;
                let [address, len] = user::read::<[u64; 2]>(self.next)?;
                (self.address, self.len) = (address, len as usize);
                (self.next, self.next_count) = (self.next + 16, self.next_count - 1);
                continue;
            }
            let len = self.len.min(limit - done);
            let moved = match step(self.address, done, len) {
                Err(_) if done > 0 => break,
                moved => moved?,
            };
            self.advance(moved);
            done += moved;
            if moved < len {
                break;
            }
        }
        Ok(done)
    }

    /// As [`each`](Self::each), for a `step` that is never short. The usual single run is inlined.
    #[inline(always)]
    fn each_at_once(
        &mut self,
        limit: usize,
        mut step: impl FnMut(u64, usize, usize) -> Result<usize>,
    ) -> Result<usize> {
        let len = limit.min(self.remaining);
        if len > self.len {
            return self.each(limit, step);
        }
        step(self.address, 0, len).inspect(|_| self.advance(len))
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.address += len as u64;
        self.len -= len;
        self.remaining -= len;
    }

    /// Copies as much of `bytes` as fits to the program.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        self.each_at_once(bytes.len(), |address, at, len| {
            user::write_bytes(address, &bytes[at..][..len]).and(Ok(len))
        })
    }

    /// Fills as much of `bytes` as it can from the program.
    #[inline]
    pub fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.each_at_once(bytes.len(), |address, at, len| {
            bytes[at..][..len].copy_from_slice(user::readable(address, len)?);
            Ok(len)
        })
    }

    /// Repeats `step` until every byte has gone. An error after progress is a short count.
    #[inline]
    pub fn drain(&mut self, mut step: impl FnMut(&mut Self) -> Result<usize>) -> Result<usize> {
        let mut done = 0;
        loop {
            match step(self) {
                Ok(moved) if moved > 0 && self.remaining > 0 => done += moved,
                Ok(moved) => return Ok(done + moved),
                Err(_) if done > 0 => return Ok(done),
                Err(errno) => return Err(errno),
            }
        }
    }
}
