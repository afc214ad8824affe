//! The socket calls, for every family.

use super::message::{Incoming, Outgoing};
use super::{Call, Socket, address, internet, packet, unix};
use crate::edge::{machine, user};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{self, File, Object, READABLE};
use crate::{signal, time};
use arrakis_abi::call::FOREVER;
use core::mem::offset_of;
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, SIGPIPE, UIO_MAXIOV};
use linux_raw_sys::net::*;

pub const MAX_BACKLOG: u32 = 4096;
pub const OPEN_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;
/// Linux's `optmem_max`.
const MAX_CONTROL: u64 = 128 * 1024;
const MSG_WAITFORONE: u32 = 0x10000;

/// [`with_socket`] for the data path.
#[inline(always)]
fn transfer(descriptor: i32, work: impl FnOnce(&File, &Socket) -> Result) -> Result {
    file::with(
        descriptor,
        #[inline(always)]
        |file| match &file.object {
            Object::Socket(socket) => work(file, socket),
            _ => Err(ENOTSOCK),
        },
    )
}

#[inline]
pub fn with_socket(descriptor: i32, work: impl FnOnce(&File, &Socket) -> Result) -> Result {
    let file = file::get(descriptor)?;
    let Object::Socket(socket) = &file.object else { return Err(ENOTSOCK) };
    work(&file, socket)
}

pub fn socket(family: u32, flags: u32, protocol: u32) -> Result {
    let kind = flags & !OPEN_FLAGS;
    require(kind < 16, EINVAL)?;
    file::install(flags, || {
        let opened = match family {
            AF_INET | AF_INET6 => internet::open(family, kind, protocol),
            AF_UNIX => unix::open(kind, protocol),
            AF_PACKET => packet::open(kind, protocol),
            _ => Err(EAFNOSUPPORT),
        };
        Ok(Socket::open(opened?, flags))
    })
}

pub fn socketpair(family: u32, flags: u32, protocol: u32, answer: u64) -> Result {
    require(family == AF_UNIX, EOPNOTSUPP)?;
    let ends = unix::open_pair(flags & !OPEN_FLAGS, protocol)?;
    file::table::install_pair(ends.map(|end| Socket::open(end, flags)), flags, answer)
}

pub fn bind(descriptor: i32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |_, socket| {
        socket.family().bind(address::read(address, len)?).and(Ok(0))
    })
}

pub fn listen(descriptor: i32, backlog: u32) -> Result {
    with_socket(descriptor, |_, socket| socket.family().listen(backlog.min(MAX_BACKLOG)).and(Ok(0)))
}

pub fn accept(descriptor: i32, address: u64, len_address: u64) -> Result {
    accept4(descriptor, address, len_address, 0)
}

pub fn accept4(descriptor: i32, address: u64, len_address: u64, flags: u32) -> Result {
    require(flags & !OPEN_FLAGS == 0, EINVAL)?;
    with_socket(descriptor, |file, socket| {
        file::install(flags, || {
            let call = Call { file, socket, flags: 0 };
            let (opened, peer) = call.persist(READABLE, || socket.family().accept())?;
            file.offer_rest();
            if address != 0 {
                address::write(peer.bytes(), address, len_address)?;
            }
            Ok(Socket::open_with_timeouts(opened, flags, socket.timeouts()))
        })
    })
}

pub fn connect(descriptor: i32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |file, socket| {
        let call = Call { file, socket, flags: 0 };
        socket.family().connect(call, address::read(address, len)?).and(Ok(0))
    })
}

pub fn shutdown(descriptor: i32, how: u32) -> Result {
    with_socket(descriptor, |_, socket| {
        require(how <= SHUT_RDWR, EINVAL)?;
        socket.family().shutdown(how != SHUT_WR, how != SHUT_RD).and(Ok(0))
    })
}

pub fn getsockname(descriptor: i32, address: u64, len_address: u64) -> Result {
    with_socket(descriptor, |_, socket| {
        address::write(socket.family().local_address()?.bytes(), address, len_address).and(Ok(0))
    })
}

pub fn getpeername(descriptor: i32, address: u64, len_address: u64) -> Result {
    with_socket(descriptor, |_, socket| {
        address::write(socket.family().peer_address()?.bytes(), address, len_address).and(Ok(0))
    })
}

#[inline(always)]
fn send(file: &File, socket: &Socket, mut from: Buffers, flags: u32, message: Outgoing) -> Result {
    let sent = socket.send(file, &mut from, flags, &message);
    if sent == Err(EPIPE) && socket.is_stream() && flags & MSG_NOSIGNAL == 0 {
        signal::raise(SIGPIPE);
    }
    Ok(sent? as u64)
}

fn destination<'a>(address: u64, len: u32) -> Result<&'a [u8]> {
    if address == 0 { Ok(&[]) } else { address::read(address, len) }
}

pub fn sendto(
    descriptor: i32,
    buffer: u64,
    len: usize,
    flags: u32,
    address: u64,
    address_len: u32,
) -> Result {
    transfer(descriptor, |file, socket| {
        let message = Outgoing { to: destination(address, address_len)?, control: &[] };
        send(file, socket, Buffers::one(buffer, len), flags, message)
    })
}

fn send_message(file: &File, socket: &Socket, header: u64, flags: u32) -> Result {
    let [address, address_len, vector, count, control, control_len, _] =
        user::read::<[u64; 7]>(header)?;
    require(count <= UIO_MAXIOV.into(), EMSGSIZE)?;
    require(control_len <= MAX_CONTROL, ENOBUFS)?;
    let to = destination(address, address_len as u32)?;
    let message = Outgoing { to, control: user::readable(control, control_len as usize)? };
    send(file, socket, Buffers::vector(vector, count)?, flags, message)
}

pub fn sendmsg(descriptor: i32, header: u64, flags: u32) -> Result {
    with_socket(descriptor, |file, socket| send_message(file, socket, header, flags))
}

pub fn recvfrom(
    descriptor: i32,
    buffer: u64,
    len: usize,
    flags: u32,
    address: u64,
    len_address: u64,
) -> Result {
    transfer(descriptor, |file, socket| {
        let mut message = Incoming::new([address, len_address], 0, 0);
        let len = socket.receive(file, &mut Buffers::one(buffer, len), flags, &mut message)?;
        message.finish().and(Ok(len as u64))
    })
}

fn receive_message(file: &File, socket: &Socket, header: u64, flags: u32) -> Result {
    let [address, _, vector, count, control, control_len, _] = user::read::<[u64; 7]>(header)?;
    require(count <= UIO_MAXIOV.into(), EMSGSIZE)?;
    let field = |offset: usize| header + offset as u64;
    let sender = [address, field(offset_of!(msghdr, msg_namelen))];
    let mut message = Incoming::new(sender, control, control_len as usize);
    let len = socket.receive(file, &mut Buffers::vector(vector, count)?, flags, &mut message)?;
    user::write(field(offset_of!(msghdr, msg_controllen)), message.finish()?)?;
    user::write(field(offset_of!(msghdr, msg_flags)), message.flags | flags & MSG_CMSG_CLOEXEC)?;
    Ok(len as u64)
}

pub fn recvmsg(descriptor: i32, header: u64, flags: u32) -> Result {
    with_socket(descriptor, |file, socket| receive_message(file, socket, header, flags))
}

/// Gives `transfer` the index and the address of each `mmsghdr`, and stores the length that it returns.
/// Returns how many there were before the first error, or that error if there were none.
fn each_message(headers: u64, count: u32, mut transfer: impl FnMut(u32, u64) -> Result) -> Result {
    for index in 0..count {
        let header = headers.wrapping_add(u64::from(index) * size_of::<mmsghdr>() as u64);
        let len_address = header.wrapping_add(offset_of!(mmsghdr, msg_len) as u64);
        match transfer(index, header).and_then(|len| user::write(len_address, len as u32)) {
            Ok(()) => {}
            Err(errno) if index == 0 => return Err(errno),
            Err(_) => return Ok(index.into()),
        }
    }
    Ok(count.into())
}

pub fn sendmmsg(descriptor: i32, headers: u64, count: u32, flags: u32) -> Result {
    let count = count.min(UIO_MAXIOV);
    with_socket(descriptor, |file, socket| {
        internet::in_one_burst(count, || {
            each_message(headers, count, |_, header| send_message(file, socket, header, flags))
        })
    })
}

/// As on Linux, the time is looked at only between messages.
pub fn recvmmsg(descriptor: i32, headers: u64, count: u32, flags: u32, timeout: u64) -> Result {
    let limit = user::read_optional(timeout)?.map(|limit| time::duration(limit, 1)).transpose()?;
    let deadline = limit.map_or(FOREVER, time::after);
    let received = with_socket(descriptor, |file, socket| {
        each_message(headers, count, |index, header| {
            require(index == 0 || machine::now() < deadline, EAGAIN)?;
            let has_enough = index > 0 && flags & MSG_WAITFORONE != 0;
            receive_message(
                file,
                socket,
                header,
                if has_enough { flags | MSG_DONTWAIT } else { flags },
            )
        })
    })?;
    let left = time::split(deadline.saturating_sub(machine::now()), 1);
    user::write_optional(timeout, left).and(Ok(received))
}
