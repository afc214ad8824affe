//! From a thread's registers to the function that [`crate::table`] names, and back.

use crate::edge::arena::application;
use crate::edge::entry::{Block, Registers};
use crate::edge::host;
use crate::errno::{ALWAYS_RESTART, EINTR, Errno, RESTART, Result};
use crate::{memory, signal, table, trace};
use arrakis_abi::{Error, call};
use linux_raw_sys::general::*;

const SYSCALL_LEN: u64 = 2;

/// Serves the call in the thread's registers, and leaves its result there.
#[inline]
pub fn serve(block: &Block) {
    let (number, _) = block.call();
    if block.bounced.get() {
        bounced(block);
    }
    let traced = application().launch.trace.then(|| block.call().1);
    let result = table::dispatch(number, block);
    if let Some(arguments) = traced {
        trace::call(number, arguments, result);
    }
    match result {
        Err(errno @ (RESTART | ALWAYS_RESTART)) => interrupted(block, errno),
        Err(EINTR) if !call::NUMBERS.contains(&number) => interrupted(block, EINTR),
        _ => block.set_result(Errno::encode(result)),
    }
}

#[cold]
#[inline(never)]
fn bounced(block: &Block) {
    block.bounced.set(false);
    let Registers { rax: number, rip, .. } = block.registers.get();
    if may_rewrite(number) {
        memory::rewrite::trapped(rip - SYSCALL_LEN);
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

/// Passes on a call from a library instance that the program links. Its errors are [`Error`]'s.
#[inline(never)]
pub fn control_plane(block: &Block) -> Result {
    let (number, arguments) = block.call();
    application().network.flush();
    match number {
        call::DISPATCH | call::REEXEC => Errno::decode(Error::encode(Err(Error::Denied))),
        _ => host::forward_arrakis(number, arguments).map_or(Err(ALWAYS_RESTART), Errno::decode),
    }
}

/// Passes on a call that the host serves as it is.
#[inline(never)]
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
            // Inlined, the handlers would give every call the largest one's prologue.
            #[inline(never)]
            fn handle(self, _block: &Block) -> Result {
                self($($type::from_register(_block.call().1[$index])),*)
            }
        }
    )*};
}

handlers!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 G 5));

/// Turns the table into `dispatch` and `NAMES`. Its handlers are paths from the crate's root.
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

        #[inline]
        #[allow(non_upper_case_globals)]
        pub fn dispatch(number: u64, block: &edge::entry::Block) -> errno::Result {
            match u32::try_from(number).unwrap_or(u32::MAX) {
                $($($($served)|+ => $handler.handle(block),)*)*
                $($($forwarded)|+)|* => dispatch::forward(block),
                $($($declined)|+ => Err(errno::$errno),)*
                _ if arrakis_abi::call::NUMBERS.contains(&number) => {
                    dispatch::control_plane(block)
                }
                _ => trace::unserved(number),
            }
        }

        /// Each call's number, and the name of its constant.
        pub const NAMES: &[(u32, &str)] = &[
            $($($(($served, stringify!($served)),)+)*)*
            $($(($forwarded, stringify!($forwarded)),)+)*
            $($(($declined, stringify!($declined)),)+)*
            $($(($refused, stringify!($refused)),)+)*
        ];
    };
}
