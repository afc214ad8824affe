//! Sending and receiving on a TCP socket.

use super::bursts::{count_reply, count_transfer};
use super::options::TCP;
use super::{Socket, network};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::socket::Call;
use crate::socket::message::Outgoing;
use arrakis_net::{Error, Readiness};
use linux_raw_sys::net::*;

impl Socket {
    /// Ends a reply that was written under `TCP_CORK`.
    pub(super) fn uncork(&self) -> Result<()> {
        Ok(network().with(|state| {
            let pushed = state.stack.push(self.id);
            network().transmit(state, count_reply());
            pushed
        })?)
    }

    #[inline(never)]
    pub(super) fn read_stream(&self, call: Call, to: &mut Buffers) -> Result<usize> {
        if call.has(MSG_OOB | MSG_WAITALL | MSG_PEEK | MSG_TRUNC) {
            return self.read_with_flags(call, to);
        }
        count_transfer();
        call.persist(
            READABLE,
            #[inline(always)]
            || {
                let put = |bytes: &[u8]| to.put(bytes).map_err(|_| Error::Fault);
                Ok(network().with_inlined(
                    #[inline(always)]
                    |state| state.stack.recv(self.id, put).map(|got| got.len),
                )?)
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn read_with_flags(&self, call: Call, to: &mut Buffers) -> Result<usize> {
        require(!call.has(MSG_OOB), EINVAL)?;
        if call.has(MSG_WAITALL) && call.has(MSG_PEEK) && call.may_wait() {
            self.await_bytes(call, to.remaining())?;
        }
        let receive = |to: &mut Buffers| {
            call.persist(READABLE, || {
                let put = |bytes: &[u8]| {
                    let skip = |_, _, len| Ok(len);
                    let taken = if call.has(MSG_TRUNC) {
                        to.each(bytes.len(), skip)
                    } else {
                        to.put(bytes)
                    };
                    taken.map_err(|_| Error::Fault)
                };
                Ok(network()
                    .with(|state| match call.has(MSG_PEEK) {
                        false => state.stack.recv(self.id, put),
                        true => state.stack.peek(self.id, put),
                    })?
                    .len)
            })
        };
        if call.has(MSG_WAITALL) && !call.has(MSG_PEEK) { to.drain(receive) } else { receive(to) }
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

    #[inline(never)]
    pub(super) fn write_stream(
        &self,
        call: Call,
        from: &mut Buffers,
        message: &Outgoing,
    ) -> Result<usize> {
        require(!call.has(MSG_OOB), EOPNOTSUPP)?;
        if message.has_controls() {
            self.check_controls(message, None)?;
        }
        count_transfer();
        let has_more = call.has(MSG_MORE) || self.notes.is_set((TCP, TCP_CORK));
        let ends_burst = !has_more && count_reply();
        from.drain(|from| {
            call.persist(
                WRITABLE,
                #[inline(always)]
                || {
                    Ok(network().with_inlined(
                        #[inline(always)]
                        |state| {
                            let len = from.remaining();
                            let fill =
                                |bytes: &mut [u8]| from.take(bytes).map_err(|_| Error::Fault);
                            let sent = state.stack.send(self.id, None, len, fill);
                            network().transmit(state, ends_burst || sent != Ok(len));
                            sent
                        },
                    )?)
                },
            )
        })
    }
}
