//! The calls that make, move and remove names, and the working directory.

use super::open::create;
use super::path::{self, Follow, resolve_at};
use super::{Kind, Node, permission, vfs};
use crate::edge::user;
use crate::errno::*;
use crate::file::{self, Object};
use crate::process;
use arrakis_fs::{New, Rename};
use linux_raw_sys::general::*;

pub fn mkdirat(directory: i32, name: u64, mode: u32) -> Result {
    create(&resolve_at(directory, name, Follow::Never)?, New::Directory, mode & 0o1777).and(Ok(0))
}

pub fn mkdir(name: u64, mode: u32) -> Result {
    mkdirat(AT_FDCWD, name, mode)
}

/// A path that is to become the name of something other than a directory.
fn new_name(directory: i32, name: u64) -> Result<path::Found> {
    let found = resolve_at(directory, name, Follow::Never)?;
    require(found.target.is_none(), EEXIST)?;
    require(!found.ends_with_slash, ENOENT).and(Ok(found))
}

pub fn mknodat(directory: i32, name: u64, mode: u32) -> Result {
    let new = match mode & S_IFMT {
        0 | S_IFREG => New::File,
        S_IFIFO => New::Fifo,
        S_IFSOCK => New::Socket,
        S_IFCHR | S_IFBLK | S_IFDIR => return Err(EPERM),
        _ => return Err(EINVAL),
    };
    create(&new_name(directory, name)?, new, mode).and(Ok(0))
}

pub fn mknod(name: u64, mode: u32) -> Result {
    mknodat(AT_FDCWD, name, mode)
}

pub fn symlinkat(target: u64, directory: i32, name: u64) -> Result {
    let target = path::read(target)?;
    require(!target.is_empty(), ENOENT)?;
    create(&new_name(directory, name)?, New::Symlink(&target), 0o777).and(Ok(0))
}

pub fn symlink(target: u64, name: u64) -> Result {
    symlinkat(target, AT_FDCWD, name)
}

pub fn linkat(old_directory: i32, old: u64, directory: i32, name: u64, flags: u32) -> Result {
    require(flags & !AT_SYMLINK_FOLLOW == 0, EINVAL)?;
    let node = resolve_at(old_directory, old, if flags == 0 { Follow::No } else { Follow::Yes })?
        .node()?;
    let new = new_name(directory, name)?;
    require(node.volume == new.parent.volume, EXDEV)?;
    permission::check_name(&new)?;
    node.volume().link(node.ino, new.parent.ino, &new.name).and(Ok(0))
}

pub fn link(old: u64, name: u64) -> Result {
    linkat(AT_FDCWD, old, AT_FDCWD, name, 0)
}

pub fn unlinkat(directory: i32, name: u64, flags: u32) -> Result {
    require(flags & !AT_REMOVEDIR == 0, EINVAL)?;
    let found = resolve_at(directory, name, Follow::Never)?;
    let (volume, parent) = (found.parent.volume(), found.parent.ino);
    if flags == 0 {
        require(!found.is_fixed(), EISDIR)?;
        found.node()?;
        permission::check_name(&found)?;
        return volume.unlink(parent, &found.name).and(Ok(0));
    }
    require(found.name != b".", EINVAL)?;
    require(found.name != b"..", ENOTEMPTY)?;
    require(!found.is_fixed(), EBUSY)?;
    permission::check_name(&found)?;
    volume.rmdir(parent, &found.name).and(Ok(0))
}

pub fn unlink(name: u64) -> Result {
    unlinkat(AT_FDCWD, name, 0)
}

pub fn rmdir(name: u64) -> Result {
    unlinkat(AT_FDCWD, name, AT_REMOVEDIR)
}

pub fn renameat2(old_directory: i32, old: u64, directory: i32, name: u64, flags: u32) -> Result {
    require(flags & !RENAME_NOREPLACE == 0, EINVAL)?;
    let how = if flags == 0 { Rename::Replace } else { Rename::NoReplace };
    let (from, to) = (
        resolve_at(old_directory, old, Follow::Never)?,
        resolve_at(directory, name, Follow::Never)?,
    );
    require(from.parent.volume == to.parent.volume, EXDEV)?;
    require(!from.is_fixed(), EBUSY)?;
    require(!to.is_fixed(), if flags == 0 { EBUSY } else { EEXIST })?;
    let (_, kind) = from.target.ok_or(ENOENT)?;
    require(flags == 0 || to.target.is_none(), EEXIST)?;
    require(kind == Kind::Directory || !(from.ends_with_slash || to.ends_with_slash), ENOTDIR)?;
    permission::check_name(&from).and(permission::check_name(&to))?;
    from.parent
        .volume()
        .rename((from.parent.ino, &from.name), (to.parent.ino, &to.name), how)
        .and(Ok(0))
}

pub fn renameat(old_directory: i32, old: u64, directory: i32, name: u64) -> Result {
    renameat2(old_directory, old, directory, name, 0)
}

pub fn rename(old: u64, name: u64) -> Result {
    renameat(AT_FDCWD, old, AT_FDCWD, name)
}

pub fn readlinkat(directory: i32, name: u64, buffer: u64, capacity: i32) -> Result {
    require(capacity > 0, EINVAL)?;
    let (inode, _) = path::open(directory, &path::read(name)?, Follow::No)?;
    let node = inode.node();
    let mut target = node.volume().readlink(node.ino)?;
    target.truncate(capacity as usize);
    user::write_bytes(buffer, &target).and(Ok(target.len() as u64))
}

pub fn readlink(name: u64, buffer: u64, capacity: i32) -> Result {
    readlinkat(AT_FDCWD, name, buffer, capacity)
}

pub fn truncate(name: u64, size: i64) -> Result {
    let size = u64::try_from(size).map_err(|_| EINVAL)?;
    let (inode, _) = path::open(AT_FDCWD, &path::read(name)?, Follow::Yes)?;
    permission::check(inode.node(), W_OK)?;
    inode.check_growth(size)?;
    inode.truncate(size).and(Ok(0))
}

pub fn sync() -> Result {
    vfs().sync_all().and(Ok(0))
}

pub fn syncfs(descriptor: i32) -> Result {
    file::get(descriptor).and_then(|_| sync())
}

fn enter(directory: Node) -> Result {
    permission::check(directory, X_OK)?;
    let inode = directory.open();
    let left = process::current().settings.lock().directory.replace(inode);
    drop(left);
    Ok(0)
}

pub fn change_directory(name: &[u8]) -> Result {
    enter(path::resolve(AT_FDCWD, name, Follow::Yes)?.directory()?)
}

pub fn chdir(name: u64) -> Result {
    change_directory(&path::read(name)?)
}

pub fn fchdir(descriptor: i32) -> Result {
    match &file::get_any(descriptor)?.object {
        Object::Node(open) if open.kind == Kind::Directory => enter(open.inode.node()),
        _ => Err(ENOTDIR),
    }
}

pub fn chroot(name: u64) -> Result {
    let inode = resolve_at(AT_FDCWD, name, Follow::Yes)?.directory()?.open();
    require(process::users::credentials().is_root(), EPERM)?;
    let left = process::current().settings.lock().root.replace(inode);
    drop(left);
    Ok(0)
}

pub fn getcwd(buffer: u64, capacity: usize) -> Result {
    let mut location = path::working_directory().location()?;
    location.push(0);
    require(location.len() <= capacity, ERANGE)?;
    user::write_bytes(buffer, &location).and(Ok(location.len() as u64))
}
