//! Running the program's handlers: a frame as Linux lays it out, on the stack that Linux would choose.

use super::{Action, DEFAULT, HARMLESS, IGNORE, POKE, RESERVED, bit, is_fault, record_mask, state};
use crate::edge::frame::{self, Context, Frame};
use crate::edge::host::SignalInfo;
use crate::edge::{entry, user};
use crate::errno::{EFAULT, Result, require};
use crate::memory::rewrite;
use crate::process::{self, exit};
use arrakis_abi::call::BUS_NO_MEMORY;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;

const RED_ZONE: u64 = 128;
const DIRECTION_AND_TRAP_FLAGS: u64 = 0x500;

/// Acts on a signal that arrived, or else on the held one. `frame` holds the program's registers, and the
/// thread is not in the library.
pub fn deliver(arrived: Option<SignalInfo>, mut frame: Frame) {
    exit::obey_requests();
    let mask_before = state().saved_mask.take().unwrap_or(state().mask.get());
    let info = arrived.or_else(|| state().held.take());
    let mask = match info.and_then(|info| Some((info, choose_action(&info)?))) {
        None => mask_before,
        Some((info, action)) => {
            if enter_handler(&info, &action, mask_before, &mut frame).is_err() {
                exit::obey_requests();
                exit::by_signal(SIGSEGV);
            }
            let itself = if action.has(SA_NODEFER) { 0 } else { bit(info.signal) };
            state().mask.get() | action.mask | itself
        }
    };
    frame.0.mask = mask & !RESERVED;
    record_mask(mask);
}

/// The handler to run, if there is one. Does not return if the signal ends the process.
fn choose_action(info: &SignalInfo) -> Option<Action> {
    let signal = info.signal;
    match (signal, info.code) {
        (SIGSYS, POKE) => return None,
        (SIGBUS, BUS_NO_MEMORY) => {
            exit::note_lack_of_memory();
            exit::by_signal(SIGKILL)
        }
        _ => {}
    }
    let is_blocked = bit(signal) & state().mask.get() != 0;
    if is_blocked && bit(signal) & RESERVED != 0 && !is_fault(info) {
        state().postponed.fetch_or(bit(signal), Relaxed);
        return None;
    }
    let action = {
        let mut actions = process::current().actions.lock();
        let slot = &mut actions[signal as usize - 1];
        let action = *slot;
        if action.has(SA_RESETHAND) && action.handler > IGNORE {
            slot.handler = DEFAULT;
            slot.install(signal);
        }
        action
    };
    match action.handler {
        handler if is_fault(info) && (is_blocked || handler == IGNORE) => exit::by_signal(signal),
        DEFAULT if bit(signal) & HARMLESS == 0 => exit::by_signal(signal),
        DEFAULT | IGNORE => None,
        _ => Some(action),
    }
}

/// The alternate stack's `stack_t`, as seen from the stack pointer `rsp`.
pub(super) fn describe_stack(rsp: u64) -> [u64; 3] {
    let (start, len) = state().stack.get();
    let flags = match len {
        0 => SS_DISABLE,
        _ if rsp > start && rsp - start <= len => SS_ONSTACK,
        _ => 0,
    };
    [start, flags.into(), len]
}

fn enter_handler(info: &SignalInfo, action: &Action, mask: u64, frame: &mut Frame) -> Result<()> {
    require(action.has(SA_RESTORER), EFAULT)?;
    let mut context = Context::clone(frame.0);
    context.registers.rip = rewrite::original_place(context.registers.rip);
    context.stack = describe_stack(context.registers.rsp);
    context.mask = mask;

    let top = match context.stack {
        [start, 0, len] if action.has(SA_ONSTACK) => start.wrapping_add(len),
        _ => context.registers.rsp.wrapping_sub(RED_ZONE),
    };
    let vector_state = frame.vector_state();
    context.vector_state = top.wrapping_sub(vector_state.len() as u64) & !63;
    let info_address = context.vector_state.wrapping_sub(size_of::<SignalInfo>() as u64);
    let context_address = info_address.wrapping_sub(size_of::<Context>() as u64);
    let rsp = context_address.wrapping_sub(8);
    user::write_bytes(context.vector_state, vector_state)?;
    user::write(info_address, *info)?;
    user::write(context_address, context)?;
    user::write(rsp, action.restorer)?;

    let registers = &mut frame.0.registers;
    (registers.rip, registers.rsp, registers.rax) = (action.handler, rsp, 0);
    (registers.rdi, registers.rsi, registers.rdx) =
        (info.signal.into(), info_address, context_address);
    registers.flags &= !DIRECTION_AND_TRAP_FLAGS;
    frame.reset_vector_state();
    Ok(())
}

pub fn rt_sigreturn() -> Result {
    let address = entry::current().registers.get().rsp;
    if user::writable(address, size_of::<Context>()).is_err() {
        exit::by_signal(SIGSEGV);
    }
    let mut context: Context = user::read(address)?;
    super::block_all()?;
    record_mask(context.mask);
    context.mask &= !RESERVED;
    match frame::resume(address, context)? {}
}
