//! Moving bytes and descriptors between Unix sockets.

use super::end::{CAPACITY, End, Packet};
use super::names::{self, Name};
use crate::edge::arena;
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{self, File, READABLE, WRITABLE};
use crate::socket::Call;
use crate::socket::message::{Incoming, Outgoing};
use alloc::{sync::Arc, vec::Vec};
use linux_raw_sys::general::O_CLOEXEC;
use linux_raw_sys::net::*;
use zerocopy::IntoBytes;

/// Linux's limit on descriptors in one message.
const MAX_FILES: usize = 253;
const STREAM_CHUNK: usize = 64 << 10;

fn attached_files(message: &Outgoing) -> Result<Vec<Arc<File>>> {
    let mut files = Vec::new();
    for control in message.controls() {
        let control = control?;
        if control.level == SOL_SOCKET {
            require(control.kind == SCM_RIGHTS, EINVAL)?;
            for &descriptor in control.data.as_chunks().0 {
                require(files.len() < MAX_FILES, EINVAL)?;
                files.push(file::get_any(i32::from_ne_bytes(descriptor))?);
            }
        }
    }
    Ok(files)
}

/// Those that fit neither the message nor the descriptor table are closed.
fn install_files(call: Call, files: Vec<Arc<File>>, message: &mut Incoming) -> Result<()> {
    let (flags, count) = (if call.has(MSG_CMSG_CLOEXEC) { O_CLOEXEC } else { 0 }, files.len());
    let fitting = files.into_iter().take(message.control_room() / size_of::<i32>());
    let install = |file| file::install(flags, || Ok(file)).ok().map(|number| number as i32);
    let descriptors: Vec<_> = fitting.map_while(install).collect();
    if descriptors.len() < count {
        message.flags |= MSG_CTRUNC;
    }
    if descriptors.is_empty() {
        return Ok(());
    }
    message.put_control(SOL_SOCKET, SCM_RIGHTS, descriptors.as_bytes())
}

/// What one look at the inbox gave.
#[derive(Default)]
struct Received {
    len: usize,
    is_cut: bool,
    files: Vec<Arc<File>>,
    sender: Name,
}

impl End {
    pub fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize> {
        require(!call.has(MSG_OOB), EOPNOTSUPP)?;
        let mut files = attached_files(message)?;
        let peer = match (self.kind, message.to) {
            (SOCK_DGRAM, [_, ..]) => names::find(self.kind, message.to)?,
            (SOCK_STREAM, [_, ..]) => return Err(self.peer().map_or(EOPNOTSUPP, |_| EISCONN)),
            _ => self.peer()?,
        };
        if self.kind != SOCK_STREAM {
            let len = from.remaining();
            require(len <= CAPACITY - 32, EMSGSIZE)?;
            return call.persist(WRITABLE, || self.send_packet(&peer, from, len, &mut files));
        }
        from.drain(|from| {
            let len = from.remaining().min(STREAM_CHUNK);
            call.persist(WRITABLE, || self.send_packet(&peer, from, len, &mut files))
        })
    }

    fn send_packet(
        &self,
        peer: &End,
        from: &mut Buffers,
        len: usize,
        files: &mut Vec<Arc<File>>,
    ) -> Result<usize> {
        let own = self.state.lock();
        require(!own.no_output, EPIPE)?;
        let sender = own.name.clone();
        drop(own);
        arena::has_room().map_err(|_| ENOBUFS)?;

        let mut state = peer.state.lock();
        require(!state.closed || self.has_connections(), ECONNREFUSED)?;
        require(!state.no_input, EPIPE)?;
        require(state.peer.as_deref().is_none_or(|chosen| core::ptr::eq(chosen, self)), EPERM)?;
        if len == 0 && self.kind == SOCK_STREAM {
            return Ok(0);
        }
        require(state.has_room(self), EAGAIN)?;
        let mut bytes = alloc::vec![0; len];
        require(from.take(&mut bytes)? == len, EFAULT)?;
        state.push(Packet { bytes, taken: 0, files: core::mem::take(files), sender });
        drop(state);
        peer.watchers.notify(READABLE);
        Ok(len)
    }

    pub fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize> {
        require(!call.has(MSG_OOB), EOPNOTSUPP)?;
        let wants_all = self.kind == SOCK_STREAM && call.has(MSG_WAITALL) && !call.has(MSG_PEEK);
        let mut all = call.persist(READABLE, || self.take(call, to))?;
        while wants_all
            && to.remaining() > 0
            && all.files.is_empty()
            && let Ok(more @ Received { len: 1.., .. }) =
                call.persist(READABLE, || self.take(call, to))
        {
            all = Received { len: all.len + more.len, ..more };
        }
        if all.is_cut {
            message.flags |= MSG_TRUNC;
        }
        if all.sender.0.is_some() {
            message.set_sender(all.sender.address().bytes())?;
        }
        install_files(call, all.files, message).and(Ok(all.len))
    }

    /// Reads one packet, or a stream's packets as far as one that carries descriptors.
    fn take(&self, call: Call, to: &mut Buffers) -> Result<Received> {
        let (mut state, is_stream) = (self.state.lock(), self.kind == SOCK_STREAM);
        let unconnected = if is_stream { EINVAL } else { ENOTCONN };
        require(state.peer.is_some() || !self.has_connections(), unconnected)?;
        if state.inbox.is_empty() {
            require(!core::mem::take(&mut state.reset), ECONNRESET)?;
            return require(state.no_input, EAGAIN).and(Ok(Received::default()));
        }
        let (mut received, mut peeked) = (Received::default(), 0);
        while let Some(packet) = state.inbox.get_mut(peeked) {
            let rest = &packet.bytes[packet.taken..];
            let len = match to.put(rest) {
                Err(_) if received.len > 0 => break,
                len => len?,
            };
            let is_whole = len == rest.len();
            received.is_cut = !is_stream && !is_whole;
            received.len += if !is_stream && call.has(MSG_TRUNC) { rest.len() } else { len };
            received.sender = packet.sender.clone();
            if call.has(MSG_PEEK) {
                received.files = packet.files.clone();
                peeked += 1;
            } else {
                received.files = core::mem::take(&mut packet.files);
                packet.taken += len;
                if is_whole || !is_stream {
                    state.pop();
                }
            }
            if !is_stream || !is_whole || to.remaining() == 0 || !received.files.is_empty() {
                break;
            }
        }
        state.wake_senders();
        Ok(received)
    }
}
