//! Reading and changing a file's attributes.

use super::memory::tree::Special;
use super::path::{self, Follow};
use super::{Inode, Kind, Node, permission};
use crate::edge::user;
use crate::errno::*;
use crate::file::{self, File, Object, console, pipe};
use crate::time::{self, file_time};
use alloc::sync::Arc;
use arrakis_fs::{Attributes, BLOCK_SIZE, MAX_NAME, Time};
use linux_raw_sys::general::*;
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// Linux's `struct stat`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Status {
    device: u64,
    ino: u64,
    links: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    padding: u32,
    special_device: u64,
    size: u64,
    block_size: u64,
    sectors: u64,
    /// Access, modification and change.
    times: [[i64; 2]; 3],
    reserved: [u64; 3],
}

/// Linux's `struct statx`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Extended {
    mask_and_block_size: [u32; 2],
    attributes: u64,
    links_uid_gid_mode: [u32; 4],
    ino_size_sectors: [u64; 3],
    attributes_mask: u64,
    /// Access, birth, change and modification.
    times: [[i64; 2]; 4],
    /// Major and minor, of the special device and then of the volume.
    devices: [u32; 4],
    reserved: [u64; 14],
}

/// What a call names: a file in the tree, or a descriptor of something that is in none.
enum Subject {
    Node(Arc<Inode>),
    Nameless(Arc<File>),
}

impl Subject {
    fn of(file: Arc<File>) -> Self {
        match &file.object {
            Object::Node(open) => Self::Node(open.inode.clone()),
            Object::Pipe(pipe::End { inode: Some(inode), .. }) => Self::Node(inode.clone()),
            _ => Self::Nameless(file),
        }
    }

    fn at(directory: i32, name: u64, flags: u32) -> Result<Self> {
        let may_be_empty = flags & AT_EMPTY_PATH != 0;
        let name = if name == 0 && may_be_empty { Default::default() } else { path::read(name)? };
        let follow = if flags & AT_SYMLINK_NOFOLLOW == 0 { Follow::Yes } else { Follow::No };
        match directory {
            _ if !name.is_empty() || !may_be_empty => {
                Ok(Self::Node(path::open(directory, &name, follow)?.0))
            }
            AT_FDCWD => Ok(Self::Node(path::working_directory().open())),
            _ => file::get_any(directory).map(Self::of),
        }
    }

    fn status(&self) -> Result<Status> {
        let blank = Status { links: 1, block_size: BLOCK_SIZE as u64, ..Status::new_zeroed() };
        let device = |device| Status {
            mode: S_IFCHR | 0o666,
            special_device: 1 << 8 | device as u64,
            ..blank
        };
        let node = match self {
            Self::Node(inode) => inode.node(),
            Self::Nameless(file) => {
                let (mode, ino) = match &file.object {
                    Object::Device(which) => return Ok(device(*which)),
                    _ if console::is_terminal(file) => (S_IFCHR | 0o620, 0),
                    Object::Doorbell(_) => (S_IFCHR | 0o666, 0),
                    Object::Socket(_) => (S_IFSOCK | 0o777, Arc::as_ptr(file).addr() as u64),
                    Object::Pipe(end) => (S_IFIFO | 0o600, end.id()),
                    Object::Console(stream) => (S_IFIFO | 0o600, *stream as u64),
                    _ => (0o600, 0),
                };
                return Ok(Status { mode, ino, ..blank });
            }
        };
        match node.special() {
            Some(Special::Device(which)) => return Ok(device(which)),
            Some(Special::Descriptor(descriptor)) => {
                return Self::of(file::get_any(descriptor)?).status();
            }
            _ => {}
        }
        let stat = node.stat()?;
        Ok(Status {
            device: node.volume as u64 + 1,
            ino: stat.ino,
            links: stat.links.into(),
            mode: type_bits(node, stat.kind) | u32::from(stat.mode),
            uid: stat.uid,
            gid: stat.gid,
            size: stat.size,
            sectors: stat.blocks * (BLOCK_SIZE as u64 / 512),
            times: [stat.atime, stat.mtime, stat.ctime]
                .map(|time| [time.seconds, time.nanos.into()]),
            ..blank
        })
    }

    fn change(&self, attributes: Attributes) -> Result {
        self.change_or_touch(attributes, false)
    }

    fn change_or_touch(&self, attributes: Attributes, is_touch: bool) -> Result {
        let Self::Node(inode) = self else { return Err(EPERM) };
        let node = inode.node();
        permission::check_attributes(node, &attributes, is_touch)?;
        node.volume().set_attributes(node.ino, attributes).and(Ok(0))
    }
}

pub(super) fn type_bits(node: Node, kind: Kind) -> u32 {
    match kind {
        Kind::File if matches!(node.special(), Some(Special::Device(_) | Special::Doorbell(_))) => {
            S_IFCHR
        }
        Kind::File => S_IFREG,
        Kind::Directory => S_IFDIR,
        Kind::Symlink => S_IFLNK,
        Kind::Socket => S_IFSOCK,
        Kind::Fifo => S_IFIFO,
    }
}

pub fn newfstatat(directory: i32, name: u64, answer: u64, flags: u32) -> Result {
    require(flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0, EINVAL)?;
    user::write(answer, Subject::at(directory, name, flags)?.status()?).and(Ok(0))
}

pub fn stat(name: u64, answer: u64) -> Result {
    newfstatat(AT_FDCWD, name, answer, 0)
}

pub fn lstat(name: u64, answer: u64) -> Result {
    newfstatat(AT_FDCWD, name, answer, AT_SYMLINK_NOFOLLOW)
}

pub fn fstat(descriptor: i32, answer: u64) -> Result {
    user::write(answer, Subject::of(file::get_any(descriptor)?).status()?).and(Ok(0))
}

pub fn statx(directory: i32, name: u64, flags: u32, _wanted: u32, answer: u64) -> Result {
    let status = Subject::at(directory, name, flags)?.status()?;
    let ([accessed, modified, changed], special) = (status.times, status.special_device as u32);
    let extended = Extended {
        mask_and_block_size: [STATX_BASIC_STATS, status.block_size as u32],
        links_uid_gid_mode: [status.links as u32, status.uid, status.gid, status.mode],
        ino_size_sectors: [status.ino, status.size, status.sectors],
        times: [accessed, [0; 2], changed, modified],
        devices: [special >> 8, special & 0xff, 0, status.device as u32],
        ..Extended::new_zeroed()
    };
    user::write(answer, extended).and(Ok(0))
}

pub fn faccessat2(directory: i32, name: u64, wanted: u32, flags: u32) -> Result {
    require(wanted < 8, EINVAL)?;
    let Subject::Node(inode) = Subject::at(directory, name, flags)? else {
        return require(wanted & X_OK == 0, EACCES).and(Ok(0));
    };
    let (node, who) = (inode.node(), crate::process::users::credentials());
    let stat = node.stat()?;
    if wanted & W_OK != 0
        && matches!(stat.kind, Kind::File | Kind::Directory)
        && node.special().is_none()
    {
        node.check_writable()?;
    }
    let who = if flags & AT_EACCESS == 0 { who.into_real() } else { who };
    require(permission::allows(&who, &stat, wanted), EACCES).and(Ok(0))
}

pub fn faccessat(directory: i32, name: u64, wanted: u32) -> Result {
    faccessat2(directory, name, wanted, 0)
}

pub fn access(name: u64, wanted: u32) -> Result {
    faccessat(AT_FDCWD, name, wanted)
}

fn with_mode(mode: u32) -> Attributes {
    Attributes { mode: Some(mode as u16 & 0o7777), ..Attributes::default() }
}

pub fn fchmodat(directory: i32, name: u64, mode: u32) -> Result {
    Subject::at(directory, name, 0)?.change(with_mode(mode))
}

pub fn chmod(name: u64, mode: u32) -> Result {
    fchmodat(AT_FDCWD, name, mode)
}

pub fn fchmod(descriptor: i32, mode: u32) -> Result {
    Subject::of(file::get(descriptor)?).change(with_mode(mode))
}

fn with_owner(uid: u32, gid: u32) -> Attributes {
    let given = |id| (id != u32::MAX).then_some(id);
    Attributes { uid: given(uid), gid: given(gid), ..Attributes::default() }
}

pub fn fchownat(directory: i32, name: u64, uid: u32, gid: u32, flags: u32) -> Result {
    Subject::at(directory, name, flags)?.change(with_owner(uid, gid))
}

pub fn chown(name: u64, uid: u32, gid: u32) -> Result {
    fchownat(AT_FDCWD, name, uid, gid, 0)
}

pub fn lchown(name: u64, uid: u32, gid: u32) -> Result {
    fchownat(AT_FDCWD, name, uid, gid, AT_SYMLINK_NOFOLLOW)
}

pub fn fchown(descriptor: i32, uid: u32, gid: u32) -> Result {
    Subject::of(file::get(descriptor)?).change(with_owner(uid, gid))
}

pub fn utimensat(directory: i32, name: u64, times: u64, flags: u32) -> Result {
    set_times(directory, name, user::read_optional(times)?, flags)
}

pub fn futimesat(directory: i32, name: u64, times: u64) -> Result {
    let in_nanos = |[seconds, micros]: [i64; 2]| [seconds, micros.saturating_mul(1000)];
    let times = user::read_optional::<[[i64; 2]; 2]>(times)?;
    set_times(directory, name, times.map(|times| times.map(in_nanos)), 0)
}

pub fn utimes(name: u64, times: u64) -> Result {
    futimesat(AT_FDCWD, name, times)
}

pub fn utime(name: u64, times: u64) -> Result {
    let times = user::read_optional::<[i64; 2]>(times)?;
    set_times(AT_FDCWD, name, times.map(|times| times.map(|seconds| [seconds, 0])), 0)
}

fn set_times(directory: i32, name: u64, times: Option<[[i64; 2]; 2]>, flags: u32) -> Result {
    let subject = if name == 0 {
        Subject::of(file::get(directory)?)
    } else {
        Subject::at(directory, name, flags)?
    };
    let (times, now) = (times.unwrap_or([[0, UTIME_NOW.into()]; 2]), file_time());
    let [atime, mtime] = times.map(|[seconds, nanos]| match nanos {
        _ if nanos == UTIME_NOW.into() => Ok(Some(now)),
        _ if nanos == UTIME_OMIT.into() => Ok(None),
        _ => time::duration([0, nanos], 1).map(|nanos| Some(Time { seconds, nanos: nanos as u32 })),
    });
    let is_touch = times.iter().all(|&[_, nanos]| nanos == UTIME_NOW.into());
    subject.change_or_touch(
        Attributes { atime: atime?, mtime: mtime?, ..Attributes::default() },
        is_touch,
    )
}

fn describe_volume(subject: Subject, answer: u64) -> Result {
    const STORE_MAGIC: u64 = u32::from_le_bytes(*b"ARKS") as u64;
    let node = if let Subject::Node(inode) = &subject { inode.node() } else { Node::ROOT };
    let (space, block) = (node.volume().statfs()?, BLOCK_SIZE as u64);
    let (magic, free) =
        (if node.volume == 0 { TMPFS_MAGIC.into() } else { STORE_MAGIC }, space.free_blocks);
    // Inodes are limited only by space.
    let counts = [magic, block, space.blocks, free, free, space.inodes + free, free];
    let rest = [node.volume as u64 + 1, MAX_NAME as u64, block, 0, 0, 0, 0, 0];
    user::write_bytes(answer, [&counts[..], &rest].concat().as_bytes()).and(Ok(0))
}

pub fn statfs(name: u64, answer: u64) -> Result {
    describe_volume(Subject::at(AT_FDCWD, name, 0)?, answer)
}

pub fn fstatfs(descriptor: i32, answer: u64) -> Result {
    describe_volume(Subject::of(file::get_any(descriptor)?), answer)
}
