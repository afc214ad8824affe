//! The native API, for C. `include/dataplane.h` is generated from this crate, and states what every
//! call asks of its caller.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod error;
mod packets;
mod sockets;
mod storage;

use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

/// An IP address and a port, as in `{4, {10, 0, 2, 2}, 53}`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct dp_address {
    /// 4 or 6. In a filter, 0 is any address.
    pub version: u8,
    /// In network order, from the first byte.
    pub ip: [u8; 16],
    /// In host order.
    pub port: u16,
}

impl dp_address {
    fn get(self) -> Result<SocketAddr, error::Failure> {
        let [a, b, c, d, ..] = self.ip;
        match self.version {
            4 => Ok((Ipv4Addr::new(a, b, c, d), self.port).into()),
            6 => Ok((self.ip, self.port).into()),
            _ => Err(error::invalid("an address's version is 4 or 6")),
        }
    }
}

impl From<SocketAddr> for dp_address {
    fn from(address: SocketAddr) -> Self {
        let (mut ip, port) = ([0; 16], address.port());
        match address.ip() {
            IpAddr::V4(v4) => ip[..4].copy_from_slice(&v4.octets()),
            IpAddr::V6(v6) => ip = v6.octets(),
        }
        Self { version: if address.is_ipv4() { 4 } else { 6 }, ip, port }
    }
}

/// Gives C a new object.
fn hand_over<T>(out: &mut MaybeUninit<Box<T>>, object: T) -> i32 {
    out.write(Box::new(object));
    0
}

/// A negative one is for ever.
fn timeout(microseconds: i64) -> Option<Duration> {
    microseconds.try_into().ok().map(Duration::from_micros)
}

/// # Safety
/// Unless `len` is 0, `start` leads to that many values, which nothing changes meanwhile.
unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// Unless `len` is 0, `start` leads to that many values, which nothing else uses meanwhile.
unsafe fn slice_mut<'a, T>(start: *mut T, len: usize) -> &'a mut [T] {
    // SAFETY: passed on to the caller.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } }
}

#[test]
fn the_header_is_current() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let header = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let has_changed = header.generate().unwrap().write_to_file(folder.join("include/dataplane.h"));
    assert!(!has_changed, "include/dataplane.h was stale, and has been rewritten; commit it");
}
