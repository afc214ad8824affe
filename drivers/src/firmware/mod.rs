//! What firmware says about the machine. Nothing here trusts a length or a pointer that it reads.

pub mod acpi;
pub mod dmar;
pub mod pvh;
pub mod uefi;

use zerocopy::FromBytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the firmware's ACPI tables lack {0}")]
    Lacks(&'static str),
    #[error("the firmware's {0} table is malformed")]
    Malformed(&'static str),
}

/// Physical memory that firmware wrote, by address and length.
pub trait Memory<'a>: Fn(u64, usize) -> Option<&'a [u8]> + Copy {}

impl<'a, F: Fn(u64, usize) -> Option<&'a [u8]> + Copy> Memory<'a> for F {}

fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(T::read_from_prefix(bytes.get(offset..)?).ok()?.0)
}

/// Splits records that hold their length, an `L`, at `offset`. Stops at the first that is malformed.
fn records<L: FromBytes + Into<usize>>(
    mut bytes: &[u8],
    offset: usize,
) -> impl Iterator<Item = &[u8]> + Clone {
    core::iter::from_fn(move || {
        let len = field::<L>(bytes, offset)?.into();
        let (record, rest) =
            bytes.split_at_checked(len).filter(|_| len >= offset + size_of::<L>())?;
        bytes = rest;
        Some(record)
    })
}

/// Whether [`records`] reaches the end.
fn is_whole<L: FromBytes + Into<usize>>(bytes: &[u8], offset: usize) -> bool {
    records::<L>(bytes, offset).map(<[u8]>::len).sum::<usize>() == bytes.len()
}
