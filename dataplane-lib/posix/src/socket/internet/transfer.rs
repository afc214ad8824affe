//! Sending and receiving: flags, control messages, and when the card is told.

use super::options::{IP, IPV6, TCP};
use super::{Socket, address, network};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::process;
use crate::socket::Call;
use crate::socket::message::{Incoming, Outgoing};
use crate::socket::options::decode;
use arrakis_net::{Error, Protocol, Readiness};
use arrakis_queue::link::MAX_FRAME;
use core::net::IpAddr;
use linux_raw_sys::net::*;

/// Replies leave together in bursts of up to this many, so that the peer works while the rest are made.
const BURST: u32 = 16;

/// A program may spin on a call that gives EAGAIN, and never wait. What this takes in, the next call finds.
pub fn keep_moving() {
    if process::thread().replies_due.get() <= 1 {
        network().poll();
    }
}

/// Has the `count` sends that `work` makes leave together.
pub fn in_one_burst<T>(count: u32, work: impl FnOnce() -> T) -> T {
    let replies_due = &process::thread().replies_due;
    let after = replies_due.replace(count).saturating_sub(1);
    let outcome = work();
    replies_due.set(after);
    network().flush();
    outcome
}

/// Returns whether the reply ends a burst. A server answers the events of one `epoll_wait` one after
/// another, so the last answer, or any wait, sends them all with one write to the card.
#[inline]
fn count_reply() -> bool {
    let replies_due = &process::thread().replies_due;
    replies_due.set(replies_due.get().saturating_sub(1));
    replies_due.get().is_multiple_of(BURST)
}

impl Socket {
    /// Ends a reply that was written under `TCP_CORK`.
    pub(super) fn uncork(&self) -> Result<()> {
        Ok(network().with(|state| {
            let pushed = state.stack.push(self.id);
            network().transmit(state, count_reply());
            pushed
        })?)
    }

    #[inline]
    pub(super) fn read(
        &self,
        call: Call,
        to: &mut Buffers,
        message: &mut Incoming,
    ) -> Result<usize> {
        require(!call.has(MSG_ERRQUEUE), EAGAIN)?;
        let is_stream = self.protocol == Protocol::Tcp;
        require(!(is_stream && call.has(MSG_OOB)), EINVAL)?;
        let wants_all = is_stream && call.has(MSG_WAITALL);
        if wants_all && call.has(MSG_PEEK) && call.may_wait() {
            self.await_bytes(call, to.remaining())?;
        }
        let discards = is_stream && call.has(MSG_TRUNC);
        let receive = |to: &mut Buffers| {
            call.persist(READABLE, || {
                let put = |bytes: &[u8]| {
                    let skip = |_, _, len| Ok(len);
                    let taken = if discards { to.each(bytes.len(), skip) } else { to.put(bytes) };
                    taken.map_err(|_| Error::Fault)
                };
                Ok(network().with(|state| match call.has(MSG_PEEK) {
                    false => state.stack.recv(self.id, put),
                    true => state.stack.peek(self.id, put),
                })?)
            })
        };
        let received = receive(to)?;
        if let Some((sender, own)) = received.from.zip(received.to) {
            // Their replies will join this one's.
            process::thread().replies_due.update(|due| due.max(received.more as u32 + 1));
            call.file.offer_rest();
            message.set_sender(|| address::encode(sender, self.domain))?;
            self.tell_destination(own, message)?;
            message.flags |= if received.full_len > received.len { MSG_TRUNC } else { 0 };
            return Ok(if call.has(MSG_TRUNC) { received.full_len } else { received.len });
        }
        if wants_all && !call.has(MSG_PEEK) && received.len > 0 && to.remaining() > 0 {
            return Ok(received.len + to.drain(|to| Ok(receive(to)?.len)).unwrap_or(0));
        }
        Ok(received.len)
    }

    /// Waits until `len` bytes have come, or no more will. It fails only if none has.
    #[cold]
    fn await_bytes(&self, call: Call, len: usize) -> Result<()> {
        let mut unread = 0;
        let waited = call.persist(READABLE, || {
            network().with(|state| {
                unread = state.stack.bytes_readable(self.id).unwrap_or(len);
                let ended = Readiness::READ_CLOSED | Readiness::HUNG_UP;
                require(unread >= len || state.stack.readiness(self.id).intersects(ended), EAGAIN)
            })
        });
        if unread > 0 { Ok(()) } else { waited }
    }

    #[inline]
    fn tell_destination(&self, own: IpAddr, message: &mut Incoming) -> Result<()> {
        let index = address::interface(own).to_ne_bytes();
        if self.notes.is_set((IPV6, IPV6_RECVPKTINFO)) {
            let info = [&address::as_ipv6(own).octets()[..], &index].concat();
            message.put_control(IPV6, IPV6_PKTINFO, &info)?;
        }
        if let IpAddr::V4(ip) = own
            && self.notes.is_set((IP, IP_PKTINFO))
        {
            let IpAddr::V4(answer_from) = network().source_for(own) else { return Ok(()) };
            let info = [index, answer_from.octets(), ip.octets()];
            message.put_control(IP, IP_PKTINFO, info.as_flattened())?;
        }
        Ok(())
    }

    /// The one control message that is served names the source, which must be the one that is used anyway.
    #[cold]
    fn check_controls(&self, message: &Outgoing, to: Option<IpAddr>) -> Result<()> {
        message.controls().try_for_each(|control| {
            let control = control?;
            let source = match (control.level, control.kind) {
                (IP, IP_PKTINFO) => IpAddr::from(decode::<[[u8; 4]; 3]>(control.data)?[1]),
                (IPV6, IPV6_PKTINFO) => IpAddr::from(decode::<[u8; 16]>(control.data)?),
                _ => return Err(EINVAL),
            };
            let source = source.to_canonical();
            let bound = network().with(|state| state.stack.local_addr(self.id))?.ip();
            let used =
                to.filter(|_| bound.is_unspecified()).map_or(bound, |to| network().source_for(to));
            require(source.is_unspecified() || source == used, EINVAL)
        })
    }

    #[inline]
    pub(super) fn write(
        &self,
        call: Call,
        from: &mut Buffers,
        message: &Outgoing,
    ) -> Result<usize> {
        let is_stream = self.protocol == Protocol::Tcp;
        // To a datagram socket, `MSG_MORE` would mean that the next call adds to this one's datagram.
        require(!call.has(if is_stream { MSG_OOB } else { MSG_OOB | MSG_MORE }), EOPNOTSUPP)?;
        let to = if is_stream || message.to.is_empty() { None } else { self.peer(message.to)? };
        if message.controls().next().is_some() {
            self.check_controls(message, to.map(|to| to.ip()))?;
        }
        to.map(|to| network().reach(to.ip())).transpose()?;
        let has_more = call.has(MSG_MORE) || self.notes.is_set((TCP, TCP_CORK));
        let ends_burst = !has_more && count_reply();
        if !is_stream && from.as_one(MAX_FRAME).is_some() {
            return call.persist(WRITABLE, || {
                // It may have been unmapped during a wait.
                let datagram = from.as_one(MAX_FRAME).ok_or(EFAULT)?;
                Ok(network().with(|state| {
                    let sent = state.stack.send_slice(self.id, to, datagram);
                    network().transmit(state, ends_burst || sent.is_err());
                    sent
                })?)
            });
        }
        from.drain(|from| {
            call.persist(WRITABLE, || {
                Ok(network().with(|state| {
                    let len = from.remaining();
                    let fill = |bytes: &mut [u8]| from.take(bytes).map_err(|_| Error::Fault);
                    let sent = state.stack.send(self.id, to, len, fill);
                    network().transmit(state, ends_burst || sent != Ok(len));
                    sent
                })?)
            })
        })
    }
}
