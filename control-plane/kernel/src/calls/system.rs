//! Calls about the machine, a thread's place in it, and what has been used of it.

use super::Outcome;
use super::time::timeval;
use crate::arch::cpu::{self, Bases};
use crate::clock::{self, SECOND};
use crate::errno::{EINVAL, EPERM, ESRCH, Errno};
use crate::kernel::Kernel;
use crate::memory::{PAGE, USER_END};
use crate::task::{Id, Usage};
use linux_raw_sys::general::{
    GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM, RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD,
};
use rand_chacha::rand_core::RngCore;
use zerocopy::{FromZeros, Immutable, IntoBytes};

const ARCH_SET_GS: u32 = 0x1001;
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_GS: u32 = 0x1004;

/// The most that one `getrandom` gives, which bounds its time in the kernel.
const MAX_RANDOM: u64 = 1 << 20;

/// Linux's `struct rusage`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct ResourceUsage {
    user_time: [u64; 2],
    system_time: [u64; 2],
    peak_kibibytes: u64,
    _sizes: [u64; 3],
    minor_faults: u64,
    _io: [u64; 7],
    voluntary_switches: u64,
    involuntary_switches: u64,
}

/// Linux's `struct sysinfo`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct SystemInfo {
    uptime: u64,
    _loads: [u64; 3],
    total_memory: u64,
    free_memory: u64,
    _shared_buffers_swap: [u64; 4],
    /// A `u16` and its padding, as `memory_unit` is a `u32`.
    threads: u64,
    _high_memory: [u64; 2],
    memory_unit: u64,
}

impl Kernel {
    pub(super) fn arch_prctl(&mut self, id: Id, code: u32, address: u64) -> Outcome {
        let bases = Bases::read();
        match code {
            ARCH_SET_FS | ARCH_SET_GS if address >= USER_END => return Err(EPERM.into()),
            ARCH_SET_FS => Bases { fs: address, ..bases }.write(),
            ARCH_SET_GS => Bases { gs: address, ..bases }.write(),
            ARCH_GET_FS => self.space(id).write(address, &bases.fs)?,
            ARCH_GET_GS => self.space(id).write(address, &bases.gs)?,
            _ => return Err(EINVAL.into()),
        }
        Ok(0)
    }

    pub(super) fn sched_getaffinity(
        &mut self,
        id: Id,
        thread: u32,
        len: u32,
        address: u64,
    ) -> Outcome {
        if len == 0 || !len.is_multiple_of(8) {
            return Err(EINVAL.into());
        }
        if thread != 0 && self.threads.get(id.sibling(thread)).is_none() {
            return Err(ESRCH.into());
        }
        self.space(id).write(address, &self.scheduler.cpus_of(id.app))?;
        Ok(size_of::<u64>() as u64)
    }

    pub(super) fn getcpu(&mut self, id: Id, cpu: u64, node: u64) -> Outcome {
        self.space(id).write_optional(cpu, &(cpu::index() as u32))?;
        self.space(id).write_optional(node, &0u32)?;
        Ok(0)
    }

    pub(super) fn getrusage(&mut self, id: Id, who: i32, address: u64) -> Outcome {
        let process = self.threads[id].process;
        let usage = match who as u32 {
            RUSAGE_SELF => self.process_usage(process),
            RUSAGE_THREAD => self.thread_usage(id),
            _ if who == RUSAGE_CHILDREN => self.processes[process].children_usage,
            _ => return Err(EINVAL.into()),
        };
        self.write_usage(id, address, usage)?;
        Ok(0)
    }

    /// All time counts as user time, and the peak size is the whole application's.
    pub(super) fn write_usage(&mut self, id: Id, address: u64, usage: Usage) -> Result<(), Errno> {
        let usage = ResourceUsage {
            user_time: timeval(usage.time),
            peak_kibibytes: self.application(id).account.peak() / 1024,
            minor_faults: usage.faults,
            voluntary_switches: usage.sleeps,
            involuntary_switches: usage.preemptions,
            ..ResourceUsage::new_zeroed()
        };
        self.space(id).write(address, &usage)
    }

    pub(super) fn getrandom(&mut self, id: Id, address: u64, len: u64, flags: u32) -> Outcome {
        if flags & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) != 0 {
            return Err(EINVAL.into());
        }
        let (mut done, len, mut buffer) = (0, len.min(MAX_RANDOM), [0; PAGE as usize]);
        while done < len {
            let at = address.saturating_add(done);
            let piece = &mut buffer[..(len - done).min(PAGE - at % PAGE) as usize];
            self.random.fill_bytes(piece);
            match self.space(id).write(at, piece) {
                Ok(()) => done += piece.len() as u64,
                Err(errno) if done == 0 => return Err(errno.into()),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    pub(super) fn sysinfo(&mut self, id: Id, address: u64) -> Outcome {
        let app = &self.applications[usize::from(id.app)];
        let info = SystemInfo {
            uptime: clock::now().div_ceil(SECOND),
            total_memory: app.grant.memory,
            free_memory: app.account.available(),
            threads: self.threads.of(id.app).count().min(u16::MAX.into()) as u64,
            memory_unit: 1,
            ..SystemInfo::new_zeroed()
        };
        self.space(id).write(address, &info)?;
        Ok(0)
    }
}
