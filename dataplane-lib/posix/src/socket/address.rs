//! A `sockaddr` of any family, on its way from or to the program.

use crate::edge::user;
use crate::errno::{EINVAL, Result, require};

/// The size of `sockaddr_storage`.
const MAX_LEN: usize = 128;

#[derive(Clone)]
pub struct Address {
    bytes: [u8; MAX_LEN],
    len: usize,
}

impl Address {
    /// The family, and then `parts` one after another.
    #[inline(always)]
    pub fn new(family: u32, parts: &[&[u8]]) -> Self {
        let mut address = Self { bytes: [0; MAX_LEN], len: 2 };
        address.bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        for part in parts {
            address.bytes[address.len..][..part.len()].copy_from_slice(part);
            address.len += part.len();
        }
        address
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[inline]
pub fn read<'a>(address: u64, len: u32) -> Result<&'a [u8]> {
    require(len as usize <= MAX_LEN, EINVAL)?;
    user::readable(address, len as usize)
}

/// An address's family, and what follows it.
#[inline]
pub fn split(address: &[u8]) -> Result<(u32, &[u8])> {
    let (family, rest) = address.split_first_chunk().ok_or(EINVAL)?;
    Ok((u16::from_ne_bytes(*family).into(), rest))
}

/// Writes as much of `bytes` as the length at `len_address` allows, and returns how much that is.
#[inline(always)]
pub fn write_limited(bytes: &[u8], address: u64, len_address: u64) -> Result<u32> {
    #[cold]
    #[inline(never)]
    fn cut_short(bytes: &[u8], address: u64, room: i32) -> Result<u32> {
        let room = u32::try_from(room).map_err(|_| EINVAL)?;
        user::write_bytes(address, &bytes[..room as usize]).and(Ok(room))
    }
    match user::read::<i32>(len_address)? {
        room if room < bytes.len() as i32 => cut_short(bytes, address, room),
        _ => user::write_bytes(address, bytes).and(Ok(bytes.len() as u32)),
    }
}

/// Writes as much as fits, and the whole length.
#[inline(always)]
pub fn write(bytes: &[u8], address: u64, len_address: u64) -> Result<()> {
    write_limited(bytes, address, len_address)?;
    user::write(len_address, bytes.len() as u32)
}
