//! Sending and receiving on a UDP socket.

use super::bursts::{count_reply, expect_replies};
use super::options::{IP, IPV6};
use super::{Socket, address, network};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::network::Stack;
use crate::socket::Call;
use crate::socket::message::{Incoming, Outgoing};
use crate::socket::options::decode;
use arrakis_net::{Datagram, End, Error, Ip};
use arrakis_queue::link::MAX_FRAME;
use linux_raw_sys::net::*;

impl Socket {
    #[inline(never)]
    pub(super) fn read_datagram(
        &self,
        call: Call,
        to: &mut Buffers,
        message: &mut Incoming,
    ) -> Result<usize> {
        let mut own = None;
        let len = call.persist(
            READABLE,
            #[inline(always)]
            || {
                let take = |Datagram { from, to: ip, payload, more }: Datagram| {
                    let len = to.put(payload)?;
                    expect_replies(more);
                    own = Some(ip);
                    match self.domain {
                        AF_INET => message.set_sender(&address::encode_v4(from))?,
                        _ => message.set_sender(address::encode(from, AF_INET6).bytes())?,
                    }
                    message.flags |= if len < payload.len() { MSG_TRUNC } else { 0 };
                    Ok(if call.has(MSG_TRUNC) { payload.len() } else { len })
                };
                let consume = !call.has(MSG_PEEK);
                network().with_inlined(
                    #[inline(always)]
                    |state| state.stack.read_datagram(self.id, consume, take)?.unwrap_or(Ok(0)),
                )
            },
        );
        // Even a call that fails may have taken a datagram, and with it the event for the others.
        if own.is_some() {
            call.file.offer_rest();
        }
        let len = len?;
        let wants_own =
            self.notes.is_set((IPV6, IPV6_RECVPKTINFO)) || self.notes.is_set((IP, IP_PKTINFO));
        if let Some(own) = own.filter(|_| wants_own) {
            self.tell_destination(own, message)?;
        }
        Ok(len)
    }

    #[cold]
    #[inline(never)]
    fn tell_destination(&self, own: Ip, message: &mut Incoming) -> Result<()> {
        let index = address::interface(own).to_ne_bytes();
        if self.notes.is_set((IPV6, IPV6_RECVPKTINFO)) {
            message.put_control(IPV6, IPV6_PKTINFO, &[&own.octets()[..], &index].concat())?;
        }
        let answer_from = network().source_for(own);
        if answer_from.is_ipv4() && self.notes.is_set((IP, IP_PKTINFO)) {
            let info = [index, answer_from.short(), own.short()];
            message.put_control(IP, IP_PKTINFO, info.as_flattened())?;
        }
        Ok(())
    }

    /// The one control message that is served names the source, which must be the one that is used anyway.
    #[cold]
    #[inline(never)]
    pub(super) fn check_controls(&self, message: &Outgoing, to: Option<Ip>) -> Result<()> {
        message.controls().try_for_each(|control| {
            let control = control?;
            let source = match (control.level, control.kind) {
                (IP, IP_PKTINFO) => Ip::from(decode::<[[u8; 4]; 3]>(control.data)?[1]),
                (IPV6, IPV6_PKTINFO) => Ip::from(decode::<[u8; 16]>(control.data)?),
                _ => return Err(EINVAL),
            };
            let bound = Ip::from(network().with(|state| state.stack.local_addr(self.id))?.ip());
            let used =
                to.filter(|_| bound.is_unspecified()).map_or(bound, |to| network().source_for(to));
            require(source.is_unspecified() || source == used, EINVAL)
        })
    }

    #[inline(never)]
    pub(super) fn write_datagram(
        &self,
        call: Call,
        from: &mut Buffers,
        message: &Outgoing,
    ) -> Result<usize> {
        // `MSG_MORE` would mean that the next call adds to this one's datagram.
        require(!call.has(MSG_OOB | MSG_MORE), EOPNOTSUPP)?;
        let to = if message.to.is_empty() { None } else { self.peer(message.to)? };
        if message.has_controls() {
            self.check_controls(message, to.map(|to| to.ip))?;
        }
        to.map(|to| network().reach(to.ip)).transpose()?;
        let ends_burst = count_reply();
        call.persist(
            WRITABLE,
            #[inline(always)]
            || {
                Ok(network().with_inlined(
                    #[inline(always)]
                    |state| {
                        let sent = match from.as_one(MAX_FRAME) {
                            Some(payload) => state.stack.send_datagram(self.id, to, payload),
                            None => self.gather(&mut state.stack, to, from),
                        };
                        network().transmit(state, ends_burst || sent.is_err());
                        sent
                    },
                )?)
            },
        )
    }

    #[inline(never)]
    fn gather(
        &self,
        stack: &mut Stack,
        to: Option<End>,
        from: &mut Buffers,
    ) -> arrakis_net::Result<usize> {
        let len = from.remaining();
        stack.gather_datagram(self.id, to, len, |bytes| from.take(bytes).map_err(|_| Error::Fault))
    }
}
