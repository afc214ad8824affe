//! An io_uring that can do nothing but read, write, flush and zero the files that the control plane puts in it.

#![allow(unsafe_code)]

use anyhow::{Result, anyhow};
use arrakis_abi::linux::{RING_DEPTH, Uring};
use linux_raw_sys::io_uring::io_uring_register_op::{self, *};
use linux_raw_sys::io_uring::io_uring_register_restriction_op::*;
use linux_raw_sys::io_uring::{io_uring_op::*, io_uring_sqe_flags_bit::IOSQE_FIXED_FILE_BIT, *};
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub struct Ring {
    ring: OwnedFd,
    pub layout: Uring,
    /// An eventfd, which a completion signals while the application wants that.
    pub interrupt: OwnedFd,
    pub is_lent: bool,
}

impl Ring {
    /// It has room for the files numbered up to `last`. Linux keeps `lock`, as file 0, until the ring has
    /// gone and every command with it.
    pub fn new(lock: BorrowedFd, last: u32) -> Result<Self> {
        Self::create(lock, last).map_err(|error| {
            let remedy = match error.raw_os_error() {
                Some(libc::ENOMEM) => "raise the locked-memory limit, as `ulimit -l 8192` does",
                Some(libc::EPERM) => "set kernel.io_uring_disabled to 0 with sysctl, or let your container use io_uring",
                Some(libc::EMFILE | libc::ENFILE) => "raise `ulimit -n`",
                _ => "use a Linux with CONFIG_IO_URING, or --host kernel",
            };
            anyhow!("Linux refuses an io_uring for its disks: {error}; {remedy}")
        })
    }

    fn create(lock: BorrowedFd, last: u32) -> io::Result<Self> {
        // SAFETY: zeros are valid parameters, which the call fills in. A result is a new descriptor.
        let (ring, given) = unsafe {
            let mut given =
                io_uring_params { flags: IORING_SETUP_R_DISABLED, ..std::mem::zeroed() };
            match libc::syscall(libc::SYS_io_uring_setup, u32::from(RING_DEPTH), &raw mut given) {
                ..0 => return Err(io::Error::last_os_error()),
                ring => (OwnedFd::from_raw_fd(ring as i32), given),
            }
        };
        let layout = Uring {
            index: 0,
            submission_head: given.sq_off.head as u16,
            submission_tail: given.sq_off.tail as u16,
            submission_array: given.sq_off.array as u16,
            completion_head: given.cq_off.head as u16,
            completion_tail: given.cq_off.tail as u16,
            completion_flags: given.cq_off.flags as u16,
            completions: given.cq_off.cqes as u16,
        };
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let this = Self { ring, layout, interrupt, is_lent: false };

        let files: Vec<_> =
            (0..=last).map(|file| if file == 0 { lock.as_raw_fd() } else { -1 }).collect();
        let operations = [IORING_OP_READ, IORING_OP_WRITE, IORING_OP_FSYNC, IORING_OP_FALLOCATE];
        let rules = operations
            .map(|operation| (IORING_RESTRICTION_SQE_OP, operation as u8))
            .into_iter()
            .chain([
                (IORING_RESTRICTION_SQE_FLAGS_REQUIRED, 1 << IOSQE_FIXED_FILE_BIT as u8),
                // An application cannot make that call.
                (IORING_RESTRICTION_REGISTER_OP, IORING_REGISTER_FILES_UPDATE as u8),
            ]);
        let rules = rules.map(|(kind, sqe_op)| io_uring_restriction {
            opcode: kind as u16,
            __bindgen_anon_1: io_uring_restriction__bindgen_ty_1 { sqe_op },
            resv: 0,
            resv2: [0; 3],
        });
        // SAFETY: each list is of the type that its operation reads.
        unsafe {
            this.register(IORING_REGISTER_FILES, &files)?;
            this.register(IORING_REGISTER_EVENTFD, &[this.interrupt.as_raw_fd()])?;
            this.register(IORING_REGISTER_RESTRICTIONS, &rules.collect::<Vec<_>>())?;
            this.register::<u8>(IORING_REGISTER_ENABLE_RINGS, &[])?;
        }
        Ok(this)
    }

    /// Commands that have begun keep the file that they found.
    pub fn set_file(&self, number: u32, file: Option<BorrowedFd>) -> io::Result<()> {
        let file = file.map_or(-1, |file| file.as_raw_fd());
        let update = io_uring_files_update {
            offset: number,
            resv: 0,
            fds: (&raw const file).expose_provenance() as u64,
        };
        // SAFETY: the update points at one descriptor.
        unsafe { self.register(IORING_REGISTER_FILES_UPDATE, &[update]) }
    }

    /// # Safety
    /// The operation must only read `list`, as its type.
    unsafe fn register<T>(&self, operation: io_uring_register_op, list: &[T]) -> io::Result<()> {
        let start = if list.is_empty() { std::ptr::null() } else { list.as_ptr() };
        // SAFETY: passed on to the caller.
        match unsafe {
            libc::syscall(
                libc::SYS_io_uring_register,
                self.ring.as_raw_fd(),
                operation as u32,
                start,
                list.len(),
            )
        } {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
