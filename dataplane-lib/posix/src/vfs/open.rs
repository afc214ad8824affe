//! Opening a file or directory, and the calls on what that gives.

use super::memory::tree::Special;
use super::path::{self, Follow, Found};
use super::{Inode, Kind, Mounted, Node, permission, vfs};
use crate::edge::{arena::application, lock::Lock, user};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{self, File, Object};
use crate::process::{self, limits};
use alloc::{sync::Arc, vec::Vec};
use arrakis_fs::{Access, Allocate, New};
use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

/// The most that one step of a read touches, so that a huge buffer is not faulted in for a small file.
const READ_STEP: usize = 256 << 10;

pub struct OpenNode {
    pub inode: Arc<Inode>,
    pub kind: Kind,
    /// Held through a call that uses it. For a directory it is a cookie.
    offset: Lock<u64>,
    /// The contents of a generated file.
    snapshot: Option<Vec<u8>>,
}

impl OpenNode {
    /// Runs `transfer` from `at`, or else from the description's offset, which it then moves.
    #[inline]
    fn positioned(
        &self,
        at: Option<u64>,
        transfer: impl FnOnce(&mut u64) -> Result<usize>,
    ) -> Result<usize> {
        match at {
            Some(mut at) => transfer(&mut at),
            None => transfer(&mut self.offset.lock()),
        }
    }

    pub fn read(&self, to: &mut Buffers, at: Option<u64>) -> Result<usize> {
        require(self.kind != Kind::Directory, EISDIR)?;
        self.positioned(at, |offset| {
            let available = self.size()?.saturating_sub(*offset) as usize;
            let mut left = available.min(to.remaining());
            to.drain(|to| {
                let read = match &self.snapshot {
                    Some(bytes) => to.put(&bytes[bytes.len() - available..][..left])?,
                    None => to.each(left.min(READ_STEP), |address, done, len| {
                        user::fill(address, len, |buffer| {
                            self.inode.read(*offset + done as u64, buffer)
                        })
                    })?,
                };
                *offset += read as u64;
                left -= read;
                Ok(read)
            })
        })
    }

    pub fn write(&self, file: &File, from: &mut Buffers, at: Option<u64>) -> Result<usize> {
        let (node, appends) = (self.inode.node(), file.has(O_APPEND));
        let written = self.positioned(at, |offset| {
            require(
                offset.checked_add(from.remaining() as u64).is_some_and(|end| end < 1 << 63),
                EINVAL,
            )?;
            let pages = self.inode.pages.lock();
            if let Some(limit) = limits::file_size().filter(|_| from.remaining() > 0) {
                let start = if appends { self.size()? } else { *offset };
                limits::check_file_size(start + 1)?;
                from.truncate(limit.saturating_sub(start));
            }
            from.drain(|from| {
                from.each(READ_STEP * 16, |address, _, len| {
                    let data = user::readable(address, len)?;
                    let mut done = 0;
                    while done < len {
                        let (written, end) =
                            match pages.write(node, (!appends).then_some(*offset), &data[done..]) {
                                Err(_) if done > 0 => break,
                                outcome => outcome?,
                            };
                        (*offset, done) = (end, done + written);
                    }
                    Ok(done)
                })
            })
        })?;
        if file.has(O_DSYNC) {
            self.inode.sync()?;
        }
        Ok(written)
    }

    pub(super) fn size(&self) -> Result {
        self.snapshot
            .as_ref()
            .map_or_else(|| Ok(self.inode.node().stat()?.size), |bytes| Ok(bytes.len() as u64))
    }

    pub fn bytes_ahead(&self) -> Result<usize> {
        Ok(self.size()?.saturating_sub(*self.offset.lock()) as usize)
    }

    pub fn seek(&self, distance: i64, whence: u32) -> Result {
        let mut offset = self.offset.lock();
        let target = match whence {
            SEEK_SET => Some(distance),
            SEEK_CUR => (*offset as i64).checked_add(distance),
            SEEK_END => (self.size()? as i64).checked_add(distance),
            // Holes are not told apart, which Linux allows of a file system.
            SEEK_DATA | SEEK_HOLE if distance as u64 >= self.size()? => return Err(ENXIO),
            SEEK_DATA => Some(distance),
            SEEK_HOLE => Some(self.size()? as i64),
            _ => None,
        };
        *offset = target.and_then(|target| u64::try_from(target).ok()).ok_or(EINVAL)?;
        Ok(*offset)
    }

    /// Names this description as the owner of locks.
    pub(super) fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl Drop for OpenNode {
    fn drop(&mut self) {
        self.inode.locks.release_description(self.id());
    }
}

impl Node {
    pub(super) fn special(self) -> Option<Special> {
        (self.volume == 0).then(|| vfs().memory.special(self.ino))?
    }

    pub(super) fn check_writable(self) -> Result<()> {
        match self.mounted() {
            None => vfs().memory.check_writable(self.ino),
            Some(Mounted::Store(store)) => require(!store.read_only, EROFS),
            Some(Mounted::Import(import)) => require(import.writable, EROFS),
        }
    }
}

fn own_access(mode: u16) -> Access {
    let who = process::users::credentials();
    Access { mode, uid: who.user.effective, gid: who.group.effective }
}

/// Makes what `found` names, with the permissions that the umask leaves of `mode`.
pub fn create(found: &Found, new: New, mode: u32) -> Result<Node> {
    require(found.target.is_none(), EEXIST)?;
    let umask =
        if matches!(new, New::Symlink(_)) { 0 } else { process::current().settings.lock().umask };
    permission::check_name(found)?;
    let access = own_access(mode as u16 & 0o7777 & !umask);
    let stat = found.parent.volume().create(found.parent.ino, &found.name, new, access)?;
    Ok(Node { ino: stat.ino, ..found.parent })
}

/// Returns the inode, its kind, and whether it is new.
fn find_or_create(
    directory: i32,
    name: &[u8],
    flags: u32,
    mode: u32,
) -> Result<(Arc<Inode>, Kind, bool)> {
    let (creates, exclusive) =
        (flags & O_CREAT != 0, flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL);
    let follow = match (creates, exclusive || flags & O_NOFOLLOW != 0) {
        (false, false) => Follow::Yes,
        (false, true) => Follow::No,
        (true, false) => Follow::ToCreate,
        (true, true) => Follow::Never,
    };
    require(!creates || flags & O_DIRECTORY == 0, EINVAL)?;
    for _ in 0..path::MAX_LOOKS {
        let mut found = path::resolve(directory, name, follow)?;
        require(!creates || !found.ends_with_slash, EISDIR)?;
        let (kind, is_new) = match found.target {
            Some(_) if exclusive => return Err(EEXIST),
            Some((_, Kind::Directory)) if creates => return Err(EISDIR),
            Some((_, kind)) => (kind, false),
            None if !creates => return Err(ENOENT),
            None => match create(&found, New::File, mode) {
                // Another thread made it first.
                Err(EEXIST) if !exclusive => continue,
                made => {
                    found.target = Some((made?, Kind::File));
                    (Kind::File, true)
                }
            },
        };
        if let Some(inode) = found.open()? {
            return Ok((inode, kind, is_new));
        }
    }
    Err(EIO)
}

pub fn openat(directory: i32, name: u64, flags: u32, mode: u32) -> Result {
    let name = path::read(name)?;
    let flags = if flags & O_PATH == 0 {
        flags
    } else {
        flags & (O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW)
    };
    require(flags & __O_TMPFILE == 0, EOPNOTSUPP)?;
    file::install(flags, || {
        let (inode, kind, is_new) = find_or_create(directory, &name, flags, mode)?;
        let node = inode.node();
        let writes = flags & O_ACCMODE != O_RDONLY || flags & O_TRUNC != 0;
        require(kind == Kind::Directory || flags & O_DIRECTORY == 0, ENOTDIR)?;
        require(kind != Kind::Symlink || flags & O_PATH != 0, ELOOP)?;
        require(kind != Kind::Directory || !writes, EISDIR)?;
        if !is_new && flags & O_PATH == 0 {
            let reads = flags & O_ACCMODE != O_WRONLY;
            permission::check(node, if reads { R_OK } else { 0 } | if writes { W_OK } else { 0 })?;
            require(kind != Kind::Socket, ENXIO)?;
        }
        let status = flags & !(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC)
            | if flags & O_PATH == 0 { O_LARGEFILE } else { 0 };
        if kind == Kind::Fifo && flags & O_PATH == 0 {
            return file::pipe::open_fifo(inode, status);
        }
        let snapshot = match node.special() {
            Some(Special::Descriptor(descriptor)) => {
                return file::get(descriptor).map_err(|_| ENOENT);
            }
            Some(Special::Device(device)) => {
                return Ok(File::new(Object::Device(device), status, Arc::default()));
            }
            Some(Special::Doorbell(index)) if flags & O_PATH == 0 => {
                return application().doorbells.open(index, status);
            }
            Some(Special::Generated(generate)) => Some(generate()),
            _ => None,
        };
        if writes {
            node.check_writable()?;
        }
        if flags & O_TRUNC != 0 && !is_new {
            inode.truncate(0)?;
        }
        let open = OpenNode { inode, kind, offset: Lock::new(0), snapshot };
        Ok(File::new(Object::Node(open), status, Arc::default()))
    })
}

pub fn open(name: u64, flags: u32, mode: u32) -> Result {
    openat(AT_FDCWD, name, flags, mode)
}

pub fn creat(name: u64, mode: u32) -> Result {
    open(name, O_CREAT | O_WRONLY | O_TRUNC, mode)
}

pub fn memfd_create(name: u64, flags: u32) -> Result {
    user::read_string(name, 250).map_err(|errno| if errno == EFAULT { errno } else { EINVAL })?;
    require(flags & !MFD_CLOEXEC == 0, EINVAL)?;
    file::install(if flags == 0 { 0 } else { O_CLOEXEC }, || {
        let inode = Node { volume: 0, ino: vfs().memory.create_nameless(own_access(0o777)) }.open();
        let open = OpenNode { inode, kind: Kind::File, offset: Lock::new(0), snapshot: None };
        Ok(File::new(Object::Node(open), O_RDWR | O_LARGEFILE, Arc::default()))
    })
}

/// Works on a descriptor of a file or directory; any other gives `otherwise`.
#[inline]
pub(super) fn with_open(
    descriptor: i32,
    otherwise: Errno,
    work: impl FnOnce(&File, &OpenNode) -> Result,
) -> Result {
    let file = file::get(descriptor)?;
    let Object::Node(open) = &file.object else { return Err(otherwise) };
    work(&file, open)
}

pub fn fsync(descriptor: i32) -> Result {
    with_open(descriptor, EINVAL, |_, open| open.inode.sync().and(Ok(0)))
}

/// Waiting is a sync. Only starting a write promises nothing, and write-back is under way in any case.
pub fn sync_file_range(descriptor: i32, _: u64, _: u64, flags: u32) -> Result {
    const WAIT_AFTER: u32 = 4;
    require(flags < 8, EINVAL)?;
    if flags & WAIT_AFTER != 0 {
        fsync(descriptor)
    } else {
        with_open(descriptor, ESPIPE, |_, _| Ok(0))
    }
}

pub fn fadvise64(descriptor: i32) -> Result {
    with_open(descriptor, ESPIPE, |_, _| Ok(0))
}

pub fn ftruncate(descriptor: i32, size: i64) -> Result {
    let size = u64::try_from(size).map_err(|_| EINVAL)?;
    with_open(descriptor, EINVAL, |file, open| {
        require(file.can_write(), EINVAL)?;
        open.inode.check_growth(size)?;
        open.inode.truncate(size).and(Ok(0))
    })
}

pub fn fallocate(descriptor: i32, mode: u32, offset: i64, len: i64) -> Result {
    const PUNCH: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    with_open(descriptor, ESPIPE, |file, open| {
        require(offset >= 0 && len > 0, EINVAL)?;
        let how = match mode {
            0 => Allocate::Extend,
            FALLOC_FL_KEEP_SIZE => Allocate::KeepSize,
            PUNCH => Allocate::PunchHole,
            _ => return Err(EOPNOTSUPP),
        };
        require(file.can_write(), EBADF)?;
        let end = offset.checked_add(len).ok_or(EFBIG)?;
        if how == Allocate::Extend {
            open.inode.check_growth(end as u64)?;
        }
        open.inode.fallocate(offset as u64, len as u64, how).and(Ok(0))
    })
}

pub fn getdents64(descriptor: i32, address: u64, capacity: u32) -> Result {
    with_open(descriptor, ENOTDIR, |_, open| {
        require(open.kind == Kind::Directory, ENOTDIR)?;
        let (node, mut cookie, mut len) = (open.inode.node(), open.offset.lock(), 0);
        require(node.stat()?.links > 0, ENOENT)?;
        while let Some(entry) = node.volume().readdir(node.ino, *cookie)? {
            let record_len = (19 + entry.name.len() + 1).next_multiple_of(8);
            if len + record_len > capacity as usize {
                require(len > 0, EINVAL)?;
                break;
            }
            let kind = (super::attributes::type_bits(Node { ino: entry.ino, ..node }, entry.kind)
                >> 12) as u8;
            let head = [entry.ino, entry.next];
            let mut record =
                [head.as_bytes(), (record_len as u16).as_bytes(), &[kind], &entry.name].concat();
            record.resize(record_len, 0);
            user::write_bytes(address.wrapping_add(len as u64), &record)?;
            (*cookie, len) = (entry.next, len + record_len);
        }
        Ok(len as u64)
    })
}
