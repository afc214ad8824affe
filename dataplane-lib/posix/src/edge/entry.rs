//! The way into the library and out again, and the per-thread block that GS points at.
//!
//! A rewritten site and the host's bounce both arrive as `syscall` leaves a thread, with the return
//! address in `rcx`. The entry moves to the thread's library stack before it pushes anything, and the exit
//! restores everything but `rax`, `rcx` and `r11`. The library is built for SSE2 and does no floating
//! point, so `xmm0` to `xmm15` are all the vector state that it can disturb.

use super::host::{self, linux};
use super::layout;
use super::stacks::{SIGNAL_STACK, Stacks};
use crate::errno::{Errno, Result};
use crate::process::Thread;
use alloc::boxed::Box;
use arrakis_abi::call;
use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The general registers, in the order of Linux's `sigcontext`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12_to_r15: [u64; 4],
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub flags: u64,
}

/// What one thread owns. It is in the arena with its stacks, so a fork child starts on a block of its own
/// and no library value is ever duplicated.
#[repr(C, align(16))]
pub struct Block {
    vectors: Cell<[u128; 16]>,
    /// The program's, while the thread is in the library.
    pub registers: Cell<Registers>,
    this: Cell<*const Block>,
    entry: u64,
    stack_top: u64,
    /// Something is to be done before the program goes on: a signal is held, or the process is ending.
    pub attention: AtomicBool,
    /// The call came by the host's bounce, from a site that is not rewritten.
    pub bounced: Cell<bool>,
    /// 0 until the thread has begun.
    pub tid: AtomicU32,
    /// The thread has ended and will not touch this block again.
    retired: AtomicBool,
    stacks: Stacks,
    pub thread: Thread,
}

/// The offset in GS of the entry's address.
pub const ENTRY_OFFSET: u32 = offset_of!(Block, entry) as u32;

/// Keeps a block alive until its thread has ended. Other threads learn only that from it.
pub struct Owner(*mut Block);

// SAFETY: `Owner` reads only atomic fields while the thread lives.
unsafe impl Send for Owner {}

impl Owner {
    /// A block that will enter the program with `registers`.
    pub fn new(thread: Thread, registers: Registers) -> Result<Self> {
        let stacks = Stacks::new()?;
        let block = Box::new(Block {
            vectors: Cell::default(),
            registers: Cell::new(registers),
            this: Cell::new(core::ptr::null()),
            entry: arrakis_entry as *const () as u64,
            stack_top: stacks.top(),
            attention: AtomicBool::new(false),
            bounced: Cell::new(false),
            tid: AtomicU32::new(0),
            retired: AtomicBool::new(false),
            stacks,
            thread,
        });
        Ok(Self(Box::into_raw(block)))
    }

    pub fn has_ended(&self) -> bool {
        // SAFETY: the block lives as long as `self`.
        unsafe { (*self.0).retired.load(Acquire) }
    }

    pub fn tid(&self) -> u32 {
        // SAFETY: as above.
        unsafe { (*self.0).tid.load(Acquire) }
    }

    /// Records that the host has reaped the thread's process.
    pub fn mark_ended(&self) {
        // SAFETY: as above.
        unsafe { (*self.0).retired.store(true, Release) }
    }

    pub fn launcher(&self) -> Launcher {
        Launcher(self.0)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.has_ended() {
            // SAFETY: made by `new`, and its thread is done with it.
            drop(unsafe { Box::from_raw(self.0) });
        }
    }
}

/// Starts the thread of a block that has none yet.
pub struct Launcher(*mut Block);

impl Launcher {
    /// Linux's `clone`. The child runs `crate::process::begin` and then the program.
    pub fn spawn(self, flags: u64, parent_tid: u64, child_tid: u64, tls: u64) -> Result {
        super::loan::check_idle();
        // SAFETY: the block is alive until its thread ends, and no thread uses it yet.
        let block = unsafe { &*self.0 };
        block.vectors.set(current().vectors.get());
        if flags & u64::from(CLONE_VFORK) != 0 {
            super::linux::settle_disks();
        }
        let arguments = [flags, block.stack_top, parent_tid, child_tid, tls, self.0 as u64];
        // SAFETY: the child leaves for its own stack and block at once. The caller has blocked signals.
        Errno::decode(unsafe { arrakis_clone(&arguments) })
            .inspect_err(|_| block.retired.store(true, Release))
    }

    /// Makes the calling thread the block's, and runs `work` on its stack.
    pub(super) fn adopt(self, work: extern "C" fn() -> !) -> ! {
        // SAFETY: the block has no other thread, and nothing returns to the old stack.
        unsafe {
            install(&*self.0);
            restart_stack(work)
        }
    }
}

fn install(block: &Block) {
    const ARCH_SET_GS: u64 = 0x1001;
    block.this.set(block);
    block.stacks.guard();
    block.tid.store(host::gettid(), Release);
    let signal_stack = [block.stack_top, 0, SIGNAL_STACK];
    // SAFETY: both are this thread's for its life.
    unsafe {
        // The frame of a fault for lack of memory must not itself need a page table.
        ((block.stack_top + SIGNAL_STACK - 1) as *mut u8).write_volatile(0);
        linux(__NR_arch_prctl, [ARCH_SET_GS, host::address_of(block)]).expect("GS can be set");
        linux(__NR_sigaltstack, [host::address_of(&signal_stack)])
            .expect("signal stacks can be set");
    }
}

/// Where a `syscall` that the host has caught goes on.
pub(super) fn bounce() -> u64 {
    arrakis_bounce as *const () as u64
}

/// Has the host send the program's `syscall` instructions to the entry.
pub(super) fn catch_calls() {
    let image = layout::IMAGE;
    let arguments = [image.start, image.end - image.start, bounce()];
    // SAFETY: the library's own calls are within the image.
    assert_eq!(unsafe { host::raw(call::DISPATCH, arguments) }, 0, "the host dispatches calls");
}

#[inline]
pub fn current() -> &'static Block {
    let block: *const Block;
    // SAFETY: GS points at the thread's block, which outlives the thread. `Block` is not `Sync`, so the
    // reference stays on this thread.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) block, const offset_of!(Block, this),
            options(nostack, pure, readonly, preserves_flags));
        &*block
    }
}

impl Block {
    /// The number of the call, and its arguments.
    #[inline]
    pub fn call(&self) -> (u64, [u64; 6]) {
        let Registers { rax, rdi, rsi, rdx, r10, r8, r9, .. } = self.registers.get();
        (rax, [rdi, rsi, rdx, r10, r8, r9])
    }

    #[inline]
    pub fn set_result(&self, result: u64) {
        // SAFETY: the cell is this thread's, and no reference into it exists.
        unsafe { (*self.registers.as_ptr()).rax = result }
    }

    /// The `stack_t` that the host has for this thread.
    pub(super) fn signal_stack(&self) -> [u64; 3] {
        [self.stack_top, 0, SIGNAL_STACK]
    }
}

/// Abandons whatever is on the library stack, and runs `work` there.
pub fn restart_stack(work: extern "C" fn() -> !) -> ! {
    current().thread.lent.set(core::ptr::null());
    // SAFETY: the stack is this thread's, and no frame on it is returned to.
    unsafe {
        asm!("mov rsp, {}", "call {}", in(reg) current().stack_top, in(reg) work, options(noreturn))
    }
}

/// Enters a new program with the block's registers.
pub fn enter_program() -> ! {
    current().vectors.take();
    // SAFETY: leaves the library for good, by its usual exit.
    unsafe { asm!("jmp arrakis_first_exit", options(noreturn)) }
}

/// Makes a call that ends this thread, and lets its block be freed. No handler may run from here on.
pub fn end_with(number: u32, [first, second, third]: [u64; 3]) -> ! {
    // SAFETY: nothing touches the block or its stacks after the store.
    unsafe {
        asm!("mov byte ptr gs:[{}], 1", "syscall", "ud2", const offset_of!(Block, retired),
            in("eax") number, in("rdi") first, in("rsi") second, in("rdx") third, options(noreturn))
    }
}

/// Makes a call, unless the thread's attention is wanted before the host has begun it.
///
/// # Safety
/// As for [`host::raw`].
pub(super) unsafe fn interruptible_call(number: u64, arguments: [u64; 6]) -> Option<u64> {
    // SAFETY: passed on to the caller.
    unsafe {
        let sleep = |number, arguments| {
            let outcome = arrakis_interruptible(&arguments, number);
            (outcome.made != 0).then_some(outcome.result)
        };
        match super::linux::is_host() {
            true => super::linux::sleeping_call(number, arguments, &sleep),
            false => sleep(number, arguments),
        }
    }
}

#[repr(C)]
struct Outcome {
    result: u64,
    made: u64,
}

/// Where a signal found the thread.
pub(super) enum Place {
    Program,
    /// On the way out: the program's registers are those in the block.
    Exit,
    /// At the exit's `hlt`, whose fault asks for a signal frame.
    Gate,
    /// About to sleep in the host; it must go on from this address instead.
    BeforeSleep(u64),
    Library,
}

pub(super) fn place(rip: u64) -> Place {
    let at = |label: unsafe extern "C" fn()| label as *const () as u64;
    if !layout::IMAGE.contains(&rip) {
        Place::Program
    } else if rip == at(arrakis_gate) {
        Place::Gate
    } else if (at(arrakis_exit)..at(arrakis_gate)).contains(&rip) {
        Place::Exit
    } else if (at(arrakis_sleep_check)..at(arrakis_sleep_made)).contains(&rip) {
        Place::BeforeSleep(at(arrakis_sleep_cancelled))
    } else {
        Place::Library
    }
}

unsafe extern "C" {
    fn arrakis_bounce();
    fn arrakis_entry();
    fn arrakis_exit();
    fn arrakis_gate();
    fn arrakis_sleep_check();
    fn arrakis_sleep_made();
    fn arrakis_sleep_cancelled();
    fn arrakis_interruptible(arguments: &[u64; 6], number: u64) -> Outcome;
    fn arrakis_clone(arguments: &[u64; 6]) -> u64;
}

extern "C" fn serve(block: &'static Block) {
    crate::dispatch::serve(block);
}

extern "C" fn begin(block: &'static Block) {
    install(block);
    if super::linux::is_host() {
        // There no child inherits it.
        catch_calls();
    }
    crate::process::begin();
}

global_asm!(
    include_str!("entry.s"),
    serve = sym serve,
    begin = sym begin,
    clone = const __NR_clone,
    this = const offset_of!(Block, this),
    stack_top = const offset_of!(Block, stack_top),
    bounced = const offset_of!(Block, bounced),
    attention = const offset_of!(Block, attention),
    registers = const offset_of!(Block, registers),
);
