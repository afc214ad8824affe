//! Copying from a file to a descriptor.

use super::buffers::{Buffers, MAX_TRANSFER};
use super::io::write_to;
use super::{File, Object};
use crate::edge::user;
use crate::errno::{EBADF, EINVAL, Result, require};
use crate::memory::{SCRATCH, with_scratch};
use crate::vfs::{Kind, open::OpenNode};
use linux_raw_sys::general::*;

fn regular(file: &File) -> Result<&OpenNode> {
    match &file.object {
        Object::Node(open) if open.kind == Kind::File => Ok(open),
        _ => Err(EINVAL),
    }
}

fn position(address: u64) -> Result<Option<u64>> {
    let position = user::read_optional::<u64>(address)?;
    require(position.is_none_or(|position| position < 1 << 63), EINVAL).and(Ok(position))
}

/// Each position is the address of an offset, or null for the description's own.
fn copy(from: &File, from_position: u64, to: &File, to_position: u64, count: u64) -> Result {
    require(from.can_read() && to.can_write(), EBADF)?;
    require(!to.has(O_APPEND), EINVAL)?;
    let (source, target) = (regular(from)?, position(to_position)?);
    let start = position(from_position)?.map_or_else(|| source.seek(0, SEEK_CUR), Ok)?;
    let count = (count as usize).min(MAX_TRANSFER) as u64;
    let done = with_scratch(|scratch| {
        let mut done = 0;
        while done < count {
            let mut room = Buffers::one(scratch, SCRATCH.min((count - done) as usize));
            let step = source.read(&mut room, Some(start + done)).and_then(|len| {
                let at = target.map(|target| target + done);
                Ok((len as u64, write_to(to, Buffers::one(scratch, len), at)?))
            });
            let (read, written) = if done > 0 { step.unwrap_or_default() } else { step? };
            done += written;
            if written == 0 || written < read {
                break;
            }
        }
        Ok(done)
    })?;
    if from_position == 0 {
        source.seek((start + done) as i64, SEEK_SET)?;
    }
    user::write_optional(from_position, start + done)?;
    user::write_optional(to_position, target.unwrap_or(0) + done).and(Ok(done))
}

pub fn sendfile(to: i32, from: i32, position: u64, count: u64) -> Result {
    copy(&*super::get(from)?, position, &*super::get(to)?, 0, count)
}

pub fn copy_file_range(
    from: i32,
    from_position: u64,
    to: i32,
    to_position: u64,
    count: u64,
    flags: u32,
) -> Result {
    let (from, to) = (super::get(from)?, super::get(to)?);
    require(flags == 0 && regular(&from)?.inode.node() != regular(&to)?.inode.node(), EINVAL)?;
    require(!to.has(O_APPEND), EBADF)?;
    copy(&from, from_position, &to, to_position, count)
}
