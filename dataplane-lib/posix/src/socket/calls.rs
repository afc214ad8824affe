//! The socket calls.

use super::{Socket, address, network};
use crate::edge::{arena::application, user};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{self, File, Object, READABLE, WRITABLE};
use crate::signal;
use arrakis_abi::filter;
use arrakis_net::{Protocol, Shutdown};
use core::mem::offset_of;
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, SIGPIPE};
use linux_raw_sys::net::*;

pub const MAX_BACKLOG: u32 = 4096;
const OPEN_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;

pub(super) fn with_socket(descriptor: i32, work: impl FnOnce(&File, &Socket) -> Result) -> Result {
    let file = file::get(descriptor)?;
    let Object::Socket(socket) = &file.object else { return Err(ENOTSOCK) };
    work(&file, socket)
}

pub fn socket(family: u32, kind: u32, number: u32) -> Result {
    require(family == AF_INET, EAFNOSUPPORT)?;
    let (protocol, own_number) = match kind & !OPEN_FLAGS {
        SOCK_STREAM => (Protocol::Tcp, IPPROTO_TCP),
        SOCK_DGRAM => (Protocol::Udp, IPPROTO_UDP),
        ..16 => return Err(ESOCKTNOSUPPORT),
        _ => return Err(EINVAL),
    };
    require(number == 0 || number == own_number as u32, EPROTONOSUPPORT)?;
    file::install(kind, || {
        Ok(network().with(|state| {
            let id = state.stack.socket(protocol);
            Socket::open(state, id, protocol, kind, [0; 2])
        }))
    })
}

pub fn bind(descriptor: i32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |_, socket| {
        let local = address::read(address, len)?.ok_or(EAFNOSUPPORT)?;
        let protocol = match socket.protocol {
            Protocol::Tcp => filter::Protocol::Tcp,
            Protocol::Udp => filter::Protocol::Udp,
        };
        let is_private = local.ip().is_loopback() || local.port() == 0;
        require(is_private || application().grant.allows_port(protocol, local.port()), EACCES)?;
        network().reach(local.ip())?;
        network().with(|state| state.stack.bind(socket.id, local))?;
        Ok(0)
    })
}

pub fn listen(descriptor: i32, backlog: u32) -> Result {
    with_socket(descriptor, |_, socket| {
        network().reach(network().with(|state| state.stack.local_addr(socket.id))?.ip())?;
        network().with(|state| state.stack.listen(socket.id, backlog.min(MAX_BACKLOG) as usize))?;
        Ok(0)
    })
}

pub fn accept(descriptor: i32, address: u64, len_address: u64) -> Result {
    accept4(descriptor, address, len_address, 0)
}

pub fn accept4(descriptor: i32, address: u64, len_address: u64, flags: u32) -> Result {
    require(flags & !OPEN_FLAGS == 0, EINVAL)?;
    with_socket(descriptor, |file, listener| {
        file::install(flags, || {
            let (accepted, peer) = listener.persist(file, READABLE, 0, || {
                network().with(|state| {
                    let (id, peer) = state.stack.accept(listener.id)?;
                    Ok((Socket::open(state, id, Protocol::Tcp, flags, listener.timeouts()), peer))
                })
            })?;
            address::write(Some(peer), address, len_address).and(Ok(accepted))
        })
    })
}

pub fn connect(descriptor: i32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |file, socket| {
        let Some(peer) = address::read(address, len)? else {
            return Ok(network()
                .with_flush(|state| state.stack.disconnect(socket.id))
                .and(Ok(0))?);
        };
        network().reach(peer.ip())?;
        let attempt = || {
            network().with_flush(|state| state.stack.connect(socket.id, peer)).map_err(Errno::from)
        };
        if file.has(O_NONBLOCK) {
            return attempt().and(Ok(0));
        }
        let connected = socket.persist(file, WRITABLE, 0, || match attempt() {
            Err(EINPROGRESS | EALREADY) => Err(EAGAIN),
            outcome => outcome.and(Ok(0)),
        });
        if connected == Err(EAGAIN) { Err(EINPROGRESS) } else { connected }
    })
}

pub fn shutdown(descriptor: i32, how: usize) -> Result {
    with_socket(descriptor, |_, socket| {
        let how = *[Shutdown::Read, Shutdown::Write, Shutdown::Both].get(how).ok_or(EINVAL)?;
        network().with_flush(|state| state.stack.shutdown(socket.id, how))?;
        Ok(0)
    })
}

pub fn getsockname(descriptor: i32, address: u64, len_address: u64) -> Result {
    with_socket(descriptor, |_, socket| {
        let local = network().with(|state| state.stack.local_addr(socket.id))?;
        address::write(Some(local), address, len_address).and(Ok(0))
    })
}

pub fn getpeername(descriptor: i32, address: u64, len_address: u64) -> Result {
    with_socket(descriptor, |_, socket| {
        let peer = network().with(|state| state.stack.peer_addr(socket.id))?;
        address::write(Some(peer), address, len_address).and(Ok(0))
    })
}

fn send(descriptor: i32, mut from: Buffers, flags: u32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |file, socket| {
        let is_addressed = address != 0 && socket.protocol == Protocol::Udp;
        let to = if is_addressed { address::read(address, len)? } else { None };
        to.map(|to| network().reach(to.ip())).transpose()?;
        let sent = socket.send(file, &mut from, to, flags);
        if sent == Err(EPIPE) && socket.is_stream() && flags & MSG_NOSIGNAL == 0 {
            signal::raise(SIGPIPE);
        }
        Ok(sent? as u64)
    })
}

pub fn sendto(
    descriptor: i32,
    buffer: u64,
    len: usize,
    flags: u32,
    address: u64,
    address_len: u32,
) -> Result {
    send(descriptor, Buffers::one(buffer, len), flags, address, address_len)
}

pub fn sendmsg(descriptor: i32, header: u64, flags: u32) -> Result {
    let [address, address_len, vector, count, _, control_len, _] = user::read::<[u64; 7]>(header)?;
    require(control_len == 0, EINVAL)?;
    send(descriptor, Buffers::vector(vector, count)?, flags, address, address_len as u32)
}

/// Returns the call's result, and whether a datagram was cut short.
fn receive(
    descriptor: i32,
    mut to: Buffers,
    flags: u32,
    address: u64,
    len_address: u64,
) -> Result<(u64, bool)> {
    let mut is_cut = false;
    let len = with_socket(descriptor, |file, socket| {
        let received = socket.receive(file, &mut to, flags)?;
        address::write(received.from, address, len_address)?;
        is_cut = received.full_len > received.len;
        Ok(if flags & MSG_TRUNC == 0 { received.len } else { received.full_len } as u64)
    });
    Ok((len?, is_cut))
}

pub fn recvfrom(
    descriptor: i32,
    buffer: u64,
    len: usize,
    flags: u32,
    address: u64,
    len_address: u64,
) -> Result {
    Ok(receive(descriptor, Buffers::one(buffer, len), flags, address, len_address)?.0)
}

pub fn recvmsg(descriptor: i32, header: u64, flags: u32) -> Result {
    let [address, _, vector, count, ..] = user::read::<[u64; 7]>(header)?;
    let field = |offset: usize| header + offset as u64;
    let len_address = field(offset_of!(msghdr, msg_namelen));
    let (len, is_cut) =
        receive(descriptor, Buffers::vector(vector, count)?, flags, address, len_address)?;
    user::write(field(offset_of!(msghdr, msg_controllen)), 0u64)?;
    user::write(field(offset_of!(msghdr, msg_flags)), if is_cut { MSG_TRUNC } else { 0 })
        .and(Ok(len))
}
