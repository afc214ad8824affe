//! The program's reads and writes.

use alloc::vec::Vec;

use arrakis_queue::link::Link;

use super::{Connection, Host};
use crate::buffers::{Pool, SEND_BUFFER};
use crate::{Error, Memory, Result};

impl Connection {
    #[inline]
    pub fn write(
        &mut self,
        len: usize,
        host: &mut Host<impl Link, impl Memory>,
        mut fill: impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        self.ack_delay.on_reply();
        self.acks_on_read = false;
        if self.shortcut.is_open
            && let Some(written) = self.write_directly(len, host, &mut fill)
        {
            return written;
        }
        self.enqueue(len, &mut host.pool, &mut fill)
    }

    #[inline(never)]
    fn enqueue(
        &mut self,
        len: usize,
        pool: &mut Pool<impl Memory>,
        fill: &mut impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        if let Some(error) = self.error.take() {
            return Err(error);
        } else if self.write_closed || self.is_finished {
            return Err(Error::BrokenPipe);
        } else if !self.sequence.is_established {
            return Err(Error::WouldBlock);
        }
        // As on Linux, the end of a reply does not wait for the ACK of its own full segments.
        let may_delay = !self.no_delay && self.in_flight() > 0;
        self.stream.socket_mut().set_nagle_enabled(may_delay);
        let mut total = 0;
        while total < len {
            match self.stream.enqueue(len - total, pool, fill) {
                Ok((0, _)) => {
                    self.is_starved = self.stream.socket().send_queue() < SEND_BUFFER;
                    return if total == 0 { Err(Error::WouldBlock) } else { Ok(total) };
                }
                Ok((offered, written)) if written < offered => return Ok(total + written),
                Ok((_, written)) => total += written,
                Err(error) if total == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(total)
    }

    #[inline]
    pub fn is_window_narrowed(&self) -> bool {
        self.has_data_in_ring() || self.cramped_until != 0
    }

    #[inline]
    pub(super) fn has_data_in_ring(&self) -> bool {
        !self.shortcut.is_open && self.stream.socket().recv_queue() > 0
    }

    #[inline]
    pub fn read(&mut self, mut take: impl FnMut(&[u8]) -> Result<usize>) -> Result<usize> {
        if self.unread() == 0 {
            return self.nothing_to_read();
        }
        let mut total = 0;
        if !self.inbox.is_empty() {
            total = offer(&self.stream.inbox()[self.inbox.clone()], &mut take)?;
            self.inbox.start += total;
            if !self.inbox.is_empty() {
                return Ok(total);
            }
            self.inbox = 0..0;
        }
        while self.has_data_in_ring() {
            let outcome = self.stream.socket_mut().recv(|bytes| {
                let taken = offer(bytes, &mut take);
                (taken.unwrap_or(0), (taken, bytes.len()))
            });
            match outcome {
                Ok((Ok(taken), offered)) if taken < offered => return Ok(total + taken),
                Ok((Ok(taken), _)) => total += taken,
                Ok((Err(error), _)) if total == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(total)
    }

    pub fn peek(
        &mut self,
        scratch: &mut Vec<u8>,
        mut take: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<usize> {
        let unread = self.unread();
        if unread == 0 {
            return self.nothing_to_read();
        }
        let (mut total, in_inbox) = (0, self.inbox.len());
        while total < unread {
            let bytes = if total < in_inbox {
                &self.stream.inbox()[self.inbox.clone()]
            } else if total == in_inbox {
                self.stream.socket_mut().peek(unread).unwrap_or_default()
            } else {
                // smoltcp shows the part of the ring that has wrapped only by copying.
                scratch.resize(unread - in_inbox, 0);
                let len = self.stream.socket_mut().peek_slice(scratch).unwrap_or(0);
                &scratch[total - in_inbox..len]
            };
            match offer(bytes, &mut take) {
                Ok(taken) if taken < bytes.len() || taken == 0 => return Ok(total + taken),
                Ok(taken) => total += taken,
                Err(error) if total == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(total)
    }

    fn nothing_to_read(&mut self) -> Result<usize> {
        if self.peer_closed {
            Ok(0)
        } else if let Some(error) = self.error.take() {
            Err(error)
        } else if self.read_closed || self.is_finished {
            Ok(0)
        } else {
            Err(Error::WouldBlock)
        }
    }
}

#[inline]
fn offer(bytes: &[u8], take: &mut impl FnMut(&[u8]) -> Result<usize>) -> Result<usize> {
    take(bytes).map(|taken| taken.min(bytes.len()))
}
