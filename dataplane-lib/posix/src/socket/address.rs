//! `sockaddr_in`.

use crate::edge::user;
use crate::errno::{EAFNOSUPPORT, EINVAL, Result, require};
use core::net::{Ipv4Addr, SocketAddr};
use linux_raw_sys::net::{AF_INET, AF_UNSPEC};

const LEN: usize = 16;

/// `None` is `AF_UNSPEC`.
pub fn read(address: u64, len: u32) -> Result<Option<SocketAddr>> {
    require((2..=128).contains(&len), EINVAL)?;
    let family = u32::from(user::read::<u16>(address)?);
    if family == AF_UNSPEC {
        return Ok(None);
    }
    require(len as usize >= LEN, EINVAL)?;
    require(family == AF_INET, EAFNOSUPPORT)?;
    let [_, _, high, low, ip @ ..] = user::read::<[u8; 8]>(address)?;
    Ok(Some((Ipv4Addr::from(ip), u16::from_be_bytes([high, low])).into()))
}

/// Writes as much of `bytes` as the length at `len_address` allows, and returns how much that is.
pub fn write_limited(bytes: &[u8], address: u64, len_address: u64) -> Result<u32> {
    let room = usize::try_from(user::read::<i32>(len_address)?).map_err(|_| EINVAL)?;
    let bytes = &bytes[..bytes.len().min(room)];
    user::write_bytes(address, bytes).and(Ok(bytes.len() as u32))
}

/// Writes an address, or the lack of one, unless the program passed null.
pub fn write(value: Option<SocketAddr>, address: u64, len_address: u64) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let Some(SocketAddr::V4(value)) = value else { return user::write(len_address, 0u32) };
    let mut bytes = [0; LEN];
    bytes[0] = AF_INET as u8;
    bytes[2..4].copy_from_slice(&value.port().to_be_bytes());
    bytes[4..8].copy_from_slice(&value.ip().octets());
    write_limited(&bytes, address, len_address)?;
    user::write(len_address, LEN as u32)
}
