//! A program's exceptions: page faults to serve, and the rest as signals.

use super::{Info, Signal};
use crate::arch::trap::Exception;
use crate::arch::vector;
use crate::kernel::Kernel;
use crate::memory::{Access, Fault};
use crate::task::{Id, Thread};
use arrakis_abi::call::BUS_NO_MEMORY;
use linux_raw_sys::general::*;

// Bits of a page fault's error code.
const WRITE: u64 = 1 << 1;
const FETCH: u64 = 1 << 4;

impl Kernel {
    pub fn exception(&mut self, id: Id, exception: Exception) {
        let thread = &mut self.threads[id];
        let rip = thread.registers.rip;
        let at = |signal, code: u32, address| Info::new(signal, code as i32, address);
        let info = match exception.vector {
            vector::PAGE_FAULT => {
                thread.usage.faults += 1;
                let Exception { address, error, .. } = exception;
                let access = match error {
                    _ if error & FETCH != 0 => Access::Execute,
                    _ if error & WRITE != 0 => Access::Write,
                    _ => Access::Read,
                };
                match self.retrying(id, |kernel| kernel.space(id).fault(address, access)) {
                    Ok(()) => return,
                    Err(Fault::Unmapped) => at(Signal::SEGV, SEGV_MAPERR, address),
                    Err(Fault::Forbidden) => at(Signal::SEGV, SEGV_ACCERR, address),
                    Err(Fault::PastEnd) => at(Signal::BUS, BUS_ADRERR, address),
                    Err(Fault::NoMemory) => Info::new(Signal::BUS, BUS_NO_MEMORY, address),
                }
            }
            vector::DIVIDE => at(Signal::FPE, FPE_INTDIV, rip),
            vector::DEBUG => at(Signal::TRAP, TRAP_TRACE, rip),
            vector::BREAKPOINT => Info::from_kernel(Signal::TRAP),
            vector::INVALID_OPCODE => at(Signal::ILL, ILL_ILLOPN, rip),
            vector::STACK_FAULT => Info::from_kernel(Signal::BUS),
            vector::ALIGNMENT => at(Signal::BUS, BUS_ADRALN, 0),
            vector::X87_ERROR | vector::SIMD_ERROR => {
                at(Signal::FPE, floating_point_code(thread, exception.vector), rip)
            }
            _ => Info::from_kernel(Signal::SEGV),
        };
        self.threads[id].signals.last_exception = exception;
        self.force_signal(id, info);
    }
}

fn floating_point_code(thread: &mut Thread, vector: u8) -> u32 {
    thread.fpu.save();
    let raised = thread.fpu.unmasked_exceptions(vector == vector::SIMD_ERROR);
    let codes = [(1, FPE_FLTINV), (4, FPE_FLTDIV), (8, FPE_FLTOVF), (0x12, FPE_FLTUND)];
    codes.into_iter().find(|(flags, _)| raised & flags != 0).map_or(FPE_FLTRES, |(_, code)| code)
}
