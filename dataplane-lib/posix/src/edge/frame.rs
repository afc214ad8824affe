//! The host's signal frames, and the one handler that the library gives it.

use super::entry::{self, Place, Registers};
use super::host::{self, SignalInfo, linux};
use super::{arena, user};
use crate::errno::Result;
use crate::signal::{self, RESERVED};
use arrakis_abi::call::BUS_NO_MEMORY;
use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Linux's `ucontext`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Context {
    flags_and_link: [u64; 2],
    pub stack: [u64; 3],
    pub registers: Registers,
    fault: [u64; 5],
    pub vector_state: u64,
    reserved: [u64; 8],
    pub mask: u64,
}

/// A frame that the host built, while its handler runs.
pub struct Frame<'a>(pub &'a mut Context);

const LEGACY_STATE: usize = 512;

impl Frame<'_> {
    /// The interrupted `xsave` image, with its trailer.
    pub fn vector_state(&self) -> &[u8] {
        const EXTENDED: u32 = 0x4650_5853;
        let state = self.0.vector_state as *const u8;
        // SAFETY: the host wrote an image there, which says how long it is in its reserved bytes.
        unsafe {
            let [magic, len] = state.add(464).cast::<[u32; 2]>().read();
            core::slice::from_raw_parts(
                state,
                if magic == EXTENDED { len as usize } else { LEGACY_STATE },
            )
        }
    }

    /// Has the thread go on with the vector state that a handler starts with.
    pub fn reset_vector_state(&mut self) {
        self.0.vector_state = 0;
    }
}

/// What the host does with a signal.
#[derive(Clone, Copy)]
pub enum Disposition {
    Default,
    Ignore,
    Catch,
}

/// `child_flags` are `SA_NOCLDSTOP` and `SA_NOCLDWAIT`.
pub fn set_disposition(signal: u32, disposition: Disposition, child_flags: u64) {
    let handler = match disposition {
        Disposition::Default => 0,
        Disposition::Ignore => 1,
        Disposition::Catch => on_signal as *const () as u64,
    };
    // Faults stay open in the handler, which probes the program's stack.
    let mask = !signal::PAGE_FAULTS;
    let flags = u64::from(SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTORER) | child_flags;
    let action = [handler, flags, restorer as *const () as u64, mask];
    // SAFETY: the handler and restorer are the library's.
    _ = unsafe { linux(__NR_rt_sigaction, [signal.into(), host::address_of(&action), 0, 8]) };
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const __NR_rt_sigreturn)
}

extern "C" fn on_signal(_: u32, info: &SignalInfo, context: &mut Context) {
    if (info.signal, info.code) == (SIGSYS, SYS_USER_DISPATCH as i32) {
        // Linux's bounce. The other registers are as the instruction left them.
        context.registers.rip = entry::bounce();
        return;
    }
    let block = entry::current();
    let rip = context.registers.rip;
    let is_fault = signal::is_fault(info);
    let lacks_memory = (info.signal, info.code) == (SIGBUS, BUS_NO_MEMORY);
    if is_fault && let Some(next) = user::after_probe(rip) {
        (context.registers.rip, context.registers.rax) = (next, 0);
        if lacks_memory {
            condemn(context);
        }
        return;
    }
    let from_block = |context: &mut Context| {
        let saved = block.registers.get();
        context.registers = Registers { rcx: saved.rip, r11: saved.flags, ..saved };
    };
    match entry::place(rip) {
        Place::Program => signal::deliver(Some(*info), Frame(context)),
        Place::Gate if is_fault => {
            from_block(context);
            block.attention.store(false, Relaxed);
            signal::deliver(None, Frame(context));
        }
        Place::Exit if !block.attention.load(Relaxed) => {
            from_block(context);
            signal::deliver(Some(*info), Frame(context));
        }
        // It may hold a lock, so it must get to the end of its call.
        _ if lacks_memory && arena::drop_ballast() => condemn(context),
        _ if is_fault => panic!("signal {} in the library, at {rip:#x}", info.signal),
        _ if !signal::hold(info) => {}
        place => {
            block.attention.store(true, Relaxed);
            context.mask |= !RESERVED;
            if let Place::BeforeSleep(cancelled) = place {
                context.registers.rip = cancelled;
            }
        }
    }
}

/// Has the process killed for lack of memory, once the thread has left the library.
fn condemn(context: &mut Context) {
    if crate::process::exit::note_lack_of_memory() {
        entry::current().attention.store(true, Relaxed);
        context.mask |= !RESERVED;
    }
}

/// Returns from the program's handler, whose `context` is at `address`. Signals must be blocked.
pub fn resume(address: u64, mut context: Context) -> Result<core::convert::Infallible> {
    context.stack = entry::current().signal_stack();
    user::write(address, context)?;
    // SAFETY: leaves the library for good; the host checks the frame.
    unsafe {
        asm!("mov rsp, {}", "syscall", in(reg) address, in("eax") __NR_rt_sigreturn, options(noreturn))
    }
}
