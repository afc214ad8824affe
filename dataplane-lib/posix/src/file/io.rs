//! Reading and writing any descriptor.

use super::buffers::Buffers;
use super::{File, Object, READABLE, WRITABLE, console};
use crate::errno::{EBADF, EINVAL, EOPNOTSUPP, EPIPE, ESPIPE, Result, require};
use crate::signal;
use linux_raw_sys::general::*;

#[inline]
fn read_from(file: &File, mut to: Buffers, at: Option<u64>) -> Result {
    require(file.can_read(), EBADF)?;
    let read = match &file.object {
        Object::Node(open) => open.read(&mut to, at),
        Object::Device(device) => device.read(&mut to),
        _ if at.is_some() => Err(ESPIPE),
        Object::Socket(_) if to.remaining() == 0 => Ok(0),
        Object::Socket(socket) => socket.read(file, &mut to),
        Object::Pipe(end) => file.blocking(READABLE, || end.read(&mut to)),
        Object::Event(counter) => file.blocking(READABLE, || counter.read(file, &mut to)),
        Object::Doorbell(doorbell) => file.blocking(READABLE, || doorbell.read(&mut to)),
        Object::Timer(timer) => file.blocking(READABLE, || super::timer::read(timer, &mut to)),
        Object::Signals(reader) => file.blocking(READABLE, || reader.read(&mut to)),
        Object::Epoll(_) | Object::Console(_) => Err(EINVAL),
    };
    Ok(read? as u64)
}

#[inline]
pub(super) fn write_to(file: &File, mut from: Buffers, at: Option<u64>) -> Result {
    require(file.can_write(), EBADF)?;
    let written = match &file.object {
        Object::Node(open) => open.write(file, &mut from, at),
        Object::Device(device) => device.write(&from),
        _ if at.is_some() => Err(ESPIPE),
        Object::Socket(socket) => socket.write(file, &mut from),
        Object::Pipe(end) => from.drain(|from| file.blocking(WRITABLE, || end.write(from))),
        Object::Event(counter) => file.blocking(WRITABLE, || counter.write(file, from.clone())),
        Object::Doorbell(doorbell) => doorbell.write(&from),
        Object::Console(stream) => from.drain(|from| console::write(*stream, from)),
        Object::Epoll(_) | Object::Timer(_) | Object::Signals(_) => Err(EINVAL),
    };
    let is_datagram = || matches!(&file.object, Object::Socket(socket) if !socket.is_stream());
    if written == Err(EPIPE) && !is_datagram() {
        signal::raise(SIGPIPE);
    }
    Ok(written? as u64)
}

fn position(offset: i64) -> Result<Option<u64>> {
    u64::try_from(offset).map(Some).map_err(|_| EINVAL)
}

pub fn read(descriptor: i32, address: u64, len: usize) -> Result {
    super::with(descriptor, |file| read_from(file, Buffers::one(address, len), None))
}

pub fn write(descriptor: i32, address: u64, len: usize) -> Result {
    super::with(descriptor, |file| write_to(file, Buffers::one(address, len), None))
}

pub fn pread64(descriptor: i32, address: u64, len: usize, offset: i64) -> Result {
    let at = position(offset)?;
    read_from(&*super::get(descriptor)?, Buffers::one(address, len), at)
}

pub fn pwrite64(descriptor: i32, address: u64, len: usize, offset: i64) -> Result {
    let at = position(offset)?;
    write_to(&*super::get(descriptor)?, Buffers::one(address, len), at)
}

pub fn readv(descriptor: i32, vector: u64, count: u64) -> Result {
    read_from(&*super::get(descriptor)?, Buffers::vector(vector, count)?, None)
}

pub fn writev(descriptor: i32, vector: u64, count: u64) -> Result {
    write_to(&*super::get(descriptor)?, Buffers::vector(vector, count)?, None)
}

pub fn preadv(descriptor: i32, vector: u64, count: u64, offset: i64) -> Result {
    let at = position(offset)?;
    read_from(&*super::get(descriptor)?, Buffers::vector(vector, count)?, at)
}

pub fn pwritev(descriptor: i32, vector: u64, count: u64, offset: i64) -> Result {
    let at = position(offset)?;
    write_to(&*super::get(descriptor)?, Buffers::vector(vector, count)?, at)
}

pub fn preadv2(
    descriptor: i32,
    vector: u64,
    count: u64,
    offset: i64,
    _: u64,
    flags: u32,
) -> Result {
    require(flags == 0, EOPNOTSUPP)?;
    if offset == -1 {
        readv(descriptor, vector, count)
    } else {
        preadv(descriptor, vector, count, offset)
    }
}

pub fn pwritev2(
    descriptor: i32,
    vector: u64,
    count: u64,
    offset: i64,
    _: u64,
    flags: u32,
) -> Result {
    require(flags == 0, EOPNOTSUPP)?;
    if offset == -1 {
        writev(descriptor, vector, count)
    } else {
        pwritev(descriptor, vector, count, offset)
    }
}

pub fn lseek(descriptor: i32, offset: i64, whence: u32) -> Result {
    match &super::get(descriptor)?.object {
        Object::Node(open) => open.seek(offset, whence),
        Object::Device(_) => Ok(0),
        _ => Err(ESPIPE),
    }
}
