//! From a thread's registers to the function that [`crate::table`] names, and back.

use crate::edge::arena::application;
use crate::edge::entry::{Block, Registers};
use crate::edge::host;
use crate::errno::{ALWAYS_RESTART, EINTR, Errno, RESTART, Result};
use crate::{memory, signal, table, trace};
use arrakis_abi::{Error, call};
use linux_raw_sys::general::*;

const SYSCALL_LEN: u64 = 2;

pub type Call = fn(&Block) -> Result;

/// Serves the call in the thread's registers, and leaves its result there.
#[inline]
pub fn serve(block: &Block) {
    if block.bounced.get() | application().launch.trace {
        return serve_slowly(block);
    }
    finish(block, call(block));
}

#[cold]
#[inline(never)]
fn serve_slowly(block: &Block) {
    let ((number, arguments), rip) = (block.call(), block.registers.get().rip);
    if block.bounced.replace(false) && may_rewrite(number) {
        memory::rewrite::trapped(rip - SYSCALL_LEN);
    }
    let result = call(block);
    if application().launch.trace {
        trace::call(number, arguments, result);
    }
    finish(block, result);
}

#[inline(always)]
fn call(block: &Block) -> Result {
    table::HANDLERS.get(block.call().0 as usize).unwrap_or(&(other as Call))(block)
}

#[inline(always)]
fn finish(block: &Block, result: Result) {
    match result {
        Err(errno @ (RESTART | ALWAYS_RESTART)) => interrupted(block, errno),
        Err(EINTR) if !call::NUMBERS.contains(&block.call().0) => interrupted(block, EINTR),
        _ => block.set_result(Errno::encode(result)),
    }
}

#[cold]
#[inline(never)]
fn interrupted(block: &Block, errno: Errno) {
    if errno == ALWAYS_RESTART || !signal::is_held() || (errno == RESTART && signal::restarts()) {
        block
            .registers
            .update(|registers| Registers { rip: registers.rip - SYSCALL_LEN, ..registers });
    } else {
        block.set_result(Errno::encode(Err(EINTR)));
    }
}

/// Debuggers and unwinders know these sites by their bytes, and none is hot.
fn may_rewrite(number: u64) -> bool {
    ![__NR_clone, __NR_clone3, __NR_vfork, __NR_execve, __NR_rt_sigreturn]
        .contains(&(number as u32))
}

/// Passes on a call from a library instance that the program links, whose errors are [`Error`]'s, and refuses
/// any other that the table does not serve.
pub fn other(block: &Block) -> Result {
    let (number, arguments) = block.call();
    if !call::NUMBERS.contains(&number) {
        return trace::unserved(number);
    }
    application().network.flush();
    match number {
        call::DISPATCH | call::REEXEC => Errno::decode(Error::encode(Err(Error::Denied))),
        _ => host::forward_arrakis(number, arguments).map_or(Err(ALWAYS_RESTART), Errno::decode),
    }
}

/// Passes on a call that the host serves as it is.
pub fn forward(block: &Block) -> Result {
    let (number, arguments) = block.call();
    host::forward_now(number as u32, arguments)
}

/// An argument, narrowed from its register as C would.
pub trait Argument {
    fn from_register(register: u64) -> Self;
}

macro_rules! arguments {
    ($($type:ty)*) => {$(
        impl Argument for $type {
            fn from_register(register: u64) -> Self {
                register as Self
            }
        }
    )*};
}

arguments!(u64 i64 usize u32 i32);

/// A function of up to six [`Argument`]s.
pub trait Handler<Signature> {
    fn handle(self, block: &Block) -> Result;
}

macro_rules! handlers {
    ($(($($type:ident $index:tt)*))*) => {$(
        impl<F: FnOnce($($type),*) -> Result, $($type: Argument),*> Handler<($($type,)*)> for F {
            #[inline(always)]
            fn handle(self, _block: &Block) -> Result {
                self($($type::from_register(_block.call().1[$index])),*)
            }
        }
    )*};
}

handlers!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 G 5));

/// Turns the table into `HANDLERS` and `NAMES`. Its handlers are paths from the crate's root.
#[macro_export]
macro_rules! table {
    (
        $($area:literal { $($($served:ident)|+ => $handler:expr $(, but $lack:literal)?;)* })*
        forwarded { $($($forwarded:ident)+ $(, but $host_lack:literal)?;)* }
        declined { $($($declined:ident)+ => $errno:ident, $excuse:literal;)* }
        refused { $($reason:literal: $($refused:ident)+;)* }
    ) => {
        use linux_raw_sys::general::*;
        use $crate::dispatch::Handler;
        use $crate::*;

        /// By number.
        pub static HANDLERS: [dispatch::Call; 512] = {
            let mut handlers = [dispatch::other as dispatch::Call; 512];
            $($(
                let handler: dispatch::Call = |block| $handler.handle(block);
                $(handlers[$served as usize] = handler;)+
            )*)*
            $($(handlers[$forwarded as usize] = dispatch::forward;)+)*
            $($(handlers[$declined as usize] = |_| Err(errno::$errno);)+)*
            handlers
        };

        /// Each call's number, and the name of its constant.
        pub const NAMES: &[(u32, &str)] = &[
            $($($(($served, stringify!($served)),)+)*)*
            $($(($forwarded, stringify!($forwarded)),)+)*
            $($(($declined, stringify!($declined)),)+)*
            $($(($refused, stringify!($refused)),)+)*
        ];
    };
}
