//! What a process that has given up root may do to a file.

use super::path::Found;
use super::{Kind, Node, Stat};
use crate::errno::{EACCES, EPERM, Result, require};
use crate::process::users::{Credentials, credentials};
use arrakis_fs::Attributes;
use linux_raw_sys::general::{S_ISVTX, W_OK, X_OK};

/// `wanted` is as for `access`.
pub fn allows(who: &Credentials, stat: &Stat, wanted: u32) -> bool {
    let mode = u32::from(stat.mode);
    if who.is_root() {
        return wanted & X_OK == 0 || stat.kind == Kind::Directory || mode & 0o111 != 0;
    }
    let class = if stat.uid == who.user.effective { 6 } else { 3 * u32::from(who.is_in(stat.gid)) };
    wanted & !(mode >> class) == 0
}

/// For reading, writing and searching, which root may always do.
pub fn check(node: Node, wanted: u32) -> Result<()> {
    let who = credentials();
    require(who.is_root() || allows(&who, &node.stat()?, wanted), EACCES)
}

/// Whether a name may be made, removed or replaced.
pub fn check_name(found: &Found) -> Result<()> {
    let who = credentials();
    if who.is_root() {
        return Ok(());
    }
    let directory = found.parent.stat()?;
    require(allows(&who, &directory, W_OK | X_OK), EACCES)?;
    let is_guarded =
        u32::from(directory.mode) & S_ISVTX != 0 && directory.uid != who.user.effective;
    match found.target {
        Some((node, _)) if is_guarded => require(node.stat()?.uid == who.user.effective, EPERM),
        _ => Ok(()),
    }
}

/// `is_touch` says that the change only sets the times to now, which any writer may.
pub fn check_attributes(node: Node, new: &Attributes, is_touch: bool) -> Result<()> {
    let who = credentials();
    if who.is_root() {
        return Ok(());
    }
    let stat = node.stat()?;
    let is_owner = stat.uid == who.user.effective;
    if is_touch {
        return require(is_owner || allows(&who, &stat, W_OK), EACCES);
    }
    let keeps_owner = new.uid.is_none_or(|uid| uid == stat.uid);
    let has_group = new.gid.is_none_or(|gid| gid == stat.gid || who.is_in(gid));
    require(is_owner && keeps_owner && has_group, EPERM)
}
