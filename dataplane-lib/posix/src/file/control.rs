//! `fcntl` and `ioctl`.

use super::{File, Object, console, pipe, table};
use crate::edge::user;
use crate::errno::{EINVAL, ENODEV, ENOTTY, Result};
use crate::process;
use crate::vfs::locks;
use crate::wait::Watcher;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;

/// The status flags that can change after `open`.
const CHANGEABLE: u32 = FASYNC | O_APPEND | O_NONBLOCK | O_NOATIME;

fn set_flags(file: &File, which: u32, to: u32) -> Result {
    let can_signal = matches!(file.object, Object::Socket(_) | Object::Pipe(_));
    let which = if can_signal { which } else { which & !FASYNC };
    let before = file.flags.update(Relaxed, Relaxed, |flags| flags & !which | to & which);
    if (before ^ to) & which & FASYNC != 0 {
        set_owner(file, file.owner.load(Relaxed))
    } else {
        Ok(0)
    }
}

fn set_owner(file: &File, owner: i32) -> Result {
    let mut watchers = file.watchers.0.lock();
    file.owner.store(owner, Relaxed);
    watchers.retain(|watcher| !matches!(watcher, Watcher::Signal(_)));
    watchers.extend(file.has(FASYNC).then_some(Watcher::Signal(owner)));
    Ok(0)
}

fn set_close_on_exec(descriptor: i32, on: bool) -> Result {
    process::current().files.lock().get(descriptor)?.close_on_exec = on;
    Ok(0)
}

pub fn fcntl(descriptor: i32, command: u32, argument: u64) -> Result {
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            table::duplicate(descriptor, argument as u32 as usize, command != F_DUPFD)
        }
        F_GETFD => Ok(process::current().files.lock().get(descriptor)?.close_on_exec.into()),
        F_SETFD => set_close_on_exec(descriptor, argument as u32 & FD_CLOEXEC != 0),
        F_GETFL => Ok(super::get_any(descriptor)?.flags.load(Relaxed).into()),
        F_SETFL => set_flags(&*super::get(descriptor)?, CHANGEABLE, argument as u32),
        F_SETOWN => set_owner(&*super::get(descriptor)?, argument as i32),
        F_GETOWN => Ok(super::get(descriptor)?.owner.load(Relaxed) as u64),
        F_GETOWN_EX => {
            let owner = super::get(descriptor)?.owner.load(Relaxed);
            let kind = if owner < 0 { F_OWNER_PGRP } else { F_OWNER_PID };
            user::write(argument, [kind, owner.unsigned_abs()]).and(Ok(0))
        }
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            locks::fcntl(&*super::get(descriptor)?, command, argument)
        }
        F_GETPIPE_SZ if matches!(super::get(descriptor)?.object, Object::Pipe(_)) => {
            Ok(pipe::CAPACITY as u64)
        }
        _ => super::get(descriptor).and(Err(EINVAL)),
    }
}

pub fn ioctl(descriptor: i32, request: u32, argument: u64) -> Result {
    let file = super::get(descriptor)?;
    match request {
        FIONBIO | FIOASYNC => {
            let flag = if request == FIONBIO { O_NONBLOCK } else { FASYNC };
            set_flags(&file, flag, if user::read::<i32>(argument)? == 0 { 0 } else { !0 })
        }
        FIOCLEX | FIONCLEX => set_close_on_exec(descriptor, request == FIOCLEX),
        FIONREAD => {
            let readable = match &file.object {
                Object::Socket(socket) => socket.bytes_readable()?,
                Object::Pipe(end) => end.len(),
                Object::Node(open) => open.bytes_ahead()?,
                _ => return Err(ENOTTY),
            };
            user::write(argument, readable as i32).and(Ok(0))
        }
        SIOCGIFINDEX if matches!(file.object, Object::Socket(_)) => {
            let name = user::read::<[u8; 16]>(argument)?;
            let index = [&b"lo\0"[..], b"eth0\0"].iter().position(|known| name.starts_with(known));
            user::write(argument + 16, index.ok_or(ENODEV)? as i32 + 1).and(Ok(0))
        }
        TCGETS if console::is_terminal(&file) => {
            user::write(argument, console::LINE_MODE).and(Ok(0))
        }
        _ => Err(ENOTTY),
    }
}
