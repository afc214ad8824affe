//! A process's descriptors.

use super::{File, Object};
use crate::edge::{arena::application, user};
use crate::errno::{EBADF, EINVAL, EMFILE, ENOMEM, Result, require};
use crate::process;
use alloc::{sync::Arc, vec::Vec};
use arrakis_abi::console::Stream;
use linux_raw_sys::general::*;

pub const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(Clone)]
pub struct Slot {
    pub file: Arc<File>,
    pub close_on_exec: bool,
}

/// Files are never dropped under its lock, since closing one may wait for a disk.
#[derive(Default)]
pub struct Table {
    slots: Vec<Option<Slot>>,
    /// Every slot below this is in use.
    first_free: usize,
    /// The soft `RLIMIT_NOFILE`.
    pub limit: usize,
}

impl Table {
    /// With the three standard streams.
    pub fn standard() -> Result<Self> {
        let mut table = Self { limit: 1024, ..Self::default() };
        table.insert(&application().input.open(), 0, false)?;
        for stream in [Stream::Output, Stream::Error] {
            table.insert(
                &File::new(Object::Console(stream), O_WRONLY, Arc::default()),
                0,
                false,
            )?;
        }
        Ok(table)
    }

    pub fn duplicate(&self) -> Result<Self> {
        let mut slots = Vec::new();
        slots.try_reserve_exact(self.slots.len()).map_err(|_| ENOMEM)?;
        slots.extend_from_slice(&self.slots);
        Ok(Self { slots, ..*self })
    }

    #[inline]
    pub fn get(&mut self, descriptor: i32) -> Result<&mut Slot> {
        self.slots.get_mut(descriptor as usize).and_then(Option::as_mut).ok_or(EBADF)
    }

    pub fn lowest_free(&self, from: usize) -> Result<usize> {
        let is_free = |&index: &usize| self.slots.get(index).is_none_or(Option::is_none);
        (from.max(self.first_free)..self.limit).find(is_free).ok_or(EMFILE)
    }

    pub fn insert(&mut self, file: &Arc<File>, from: usize, close_on_exec: bool) -> Result {
        let index = self.lowest_free(from)?;
        self.replace(index, file, close_on_exec)?;
        if from <= self.first_free {
            self.first_free = index + 1;
        }
        Ok(index as u64)
    }

    fn replace(
        &mut self,
        index: usize,
        file: &Arc<File>,
        close_on_exec: bool,
    ) -> Result<Option<Slot>> {
        if index >= self.slots.len() {
            self.slots.try_reserve(index + 1 - self.slots.len()).map_err(|_| ENOMEM)?;
            self.slots.resize(index + 1, None);
        }
        Ok(self.slots[index].replace(Slot { file: file.clone(), close_on_exec }))
    }

    fn take_where(
        &mut self,
        range: [usize; 2],
        wanted: impl Fn(&mut Slot) -> bool,
    ) -> Vec<Arc<File>> {
        self.first_free = self.first_free.min(range[0]);
        let slots = self.slots.iter_mut().take(range[1].saturating_add(1)).skip(range[0]);
        slots.filter_map(|slot| Some(slot.take_if(&wanted)?.file)).collect()
    }

    pub fn take_close_on_exec(&mut self) -> Vec<Arc<File>> {
        self.take_where([0, usize::MAX], |slot| slot.close_on_exec)
    }

    pub fn into_files(self) -> impl Iterator<Item = Arc<File>> {
        self.slots.into_iter().flatten().map(|slot| slot.file)
    }
}

pub fn close(descriptor: i32) -> Result {
    let process = process::current();
    let mut table = process.files.lock();
    let slot = table.slots.get_mut(descriptor as usize).and_then(Option::take).ok_or(EBADF)?;
    table.first_free = table.first_free.min(descriptor as usize);
    drop(table);
    slot.file.close(process);
    Ok(0)
}

pub fn close_range(first: u32, last: u32, flags: u32) -> Result {
    const ON_EXEC: u32 = 4;
    require(first <= last && flags & !ON_EXEC == 0, EINVAL)?;
    let closed =
        process::current().files.lock().take_where([first as usize, last as usize], |slot| {
            slot.close_on_exec = true;
            flags != ON_EXEC
        });
    closed.into_iter().for_each(|file| file.close(process::current()));
    Ok(0)
}

pub fn dup(descriptor: i32) -> Result {
    duplicate(descriptor, 0, false)
}

pub(super) fn duplicate(descriptor: i32, from: usize, close_on_exec: bool) -> Result {
    let file = super::get_any(descriptor)?;
    let mut table = process::current().files.lock();
    require(from == 0 || from < table.limit, EINVAL)?;
    table.insert(&file, from, close_on_exec)
}

pub fn dup2(old: i32, new: i32) -> Result {
    if old == new { super::get_any(old).and(Ok(new as u64)) } else { dup3(old, new, 0) }
}

pub fn dup3(old: i32, new: i32, flags: u32) -> Result {
    require(old != new && flags & !O_CLOEXEC == 0, EINVAL)?;
    let (process, file) = (process::current(), super::get_any(old)?);
    let mut table = process.files.lock();
    require((new as usize) < table.limit, EBADF)?;
    let replaced = table.replace(new as usize, &file, flags != 0)?;
    drop(table);
    if let Some(slot) = replaced {
        slot.file.close(process);
    }
    Ok(new as u64)
}

/// Installs both ends of something, and writes their descriptors to the program's array.
pub fn install_pair([first, second]: [Arc<File>; 2], flags: u32, answer: u64) -> Result {
    user::writable(answer, size_of::<[i32; 2]>())?;
    let first = super::install(flags, || Ok(first))? as i32;
    let second = super::install(flags, || Ok(second)).inspect_err(|_| _ = close(first))? as i32;
    user::write(answer, [first, second]).and(Ok(0))
}
