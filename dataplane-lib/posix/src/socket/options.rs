//! The options that mean the same in every family.

use super::address;
use super::calls::with_socket;
use crate::edge::user;
use crate::errno::{EINVAL, Result};
use crate::time::{self, MICROSECOND};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::net::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// No option is longer.
const MAX_VALUE: usize = 256;

/// An option's value, from the program's bytes.
pub fn decode<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).map_err(|_| EINVAL)
}

pub fn encode(value: impl IntoBytes + Immutable) -> Result<Vec<u8>> {
    Ok(value.as_bytes().into())
}

pub fn setsockopt(descriptor: i32, level: u32, name: u32, address: u64, len: i32) -> Result {
    with_socket(descriptor, |_, socket| {
        let len = usize::try_from(len).map_err(|_| EINVAL)?;
        let value = user::readable(address, len.min(MAX_VALUE))?;
        let timeout = || time::duration(decode(value)?, MICROSECOND);
        match (level, name) {
            (SOL_SOCKET, SO_RCVTIMEO_OLD) => socket.receive_timeout.store(timeout()?, Relaxed),
            (SOL_SOCKET, SO_SNDTIMEO_OLD) => socket.send_timeout.store(timeout()?, Relaxed),
            _ => socket.family().set_option(level, name, value)?,
        }
        Ok(0)
    })
}

pub fn getsockopt(
    descriptor: i32,
    level: u32,
    name: u32,
    address: u64,
    len_address: u64,
) -> Result {
    with_socket(descriptor, |_, socket| {
        let identity = socket.family().identity();
        let [receive_timeout, send_timeout] = socket.timeouts();
        let value = match (level, name) {
            (SOL_SOCKET, SO_RCVTIMEO_OLD) => encode(time::split(receive_timeout, MICROSECOND)),
            (SOL_SOCKET, SO_SNDTIMEO_OLD) => encode(time::split(send_timeout, MICROSECOND)),
            (SOL_SOCKET, SO_DOMAIN) => encode(identity.domain),
            (SOL_SOCKET, SO_TYPE) => encode(identity.kind),
            (SOL_SOCKET, SO_PROTOCOL) => encode(identity.protocol),
            _ => socket.family().option(level, name),
        }?;
        user::write(len_address, address::write_limited(&value, address, len_address)?).and(Ok(0))
    })
}
