//! Linux's `rt_sigframe`, which handlers are entered on and return through.

use super::{Action, FullInfo, Info};
use crate::arch::cpu::{USER_CODE, USER_DATA};
use crate::arch::fpu;
use crate::arch::trap::General;
use crate::errno::{EFAULT, EINVAL, ENOMEM, EPERM, Errno};
use crate::task::Thread;
use core::mem::offset_of;
use linux_raw_sys::general::{MINSIGSTKSZ, SA_ONSTACK, SA_RESTORER, SS_DISABLE, SS_ONSTACK};
use x86_64::registers::rflags::RFlags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const RED_ZONE: u64 = 128;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// One marks a [`Description`], and the other follows the XSAVE image that it describes.
const FIRST_MAGIC: u32 = 0x4650_5853;
const SECOND_MAGIC: u32 = 0x4650_5845;
const DESCRIPTION_OFFSET: u64 = 464;

/// Linux's `stack_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AltStack {
    base: u64,
    flags: u32,
    _padding: u32,
    len: u64,
}

impl Default for AltStack {
    fn default() -> Self {
        Self { base: 0, flags: SS_DISABLE, _padding: 0, len: 0 }
    }
}

impl AltStack {
    fn holds(&self, rsp: u64) -> bool {
        rsp > self.base && rsp - self.base <= self.len
    }

    /// As `sigaltstack` reports it to a thread whose stack is at `rsp`.
    pub fn seen_from(self, rsp: u64) -> Self {
        Self { flags: if self.holds(rsp) { SS_ONSTACK } else { self.flags }, ..self }
    }

    pub fn replace(&mut self, new: Self, rsp: u64) -> Result<(), Errno> {
        *self = match new.flags {
            _ if self.holds(rsp) => return Err(EPERM),
            SS_DISABLE => Self::default(),
            0 | SS_ONSTACK if new.len < MINSIGSTKSZ.into() => return Err(ENOMEM),
            0 | SS_ONSTACK => Self { flags: 0, ..new },
            _ => return Err(EINVAL),
        };
        Ok(())
    }
}

/// Linux's `struct ucontext`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    stack: AltStack,
    general: General,
    rsp: u64,
    rip: u64,
    rflags: u64,
    cs_gs_fs_ss: [u16; 4],
    error: u64,
    vector: u64,
    old_mask: u64,
    fault_address: u64,
    fpu_image: u64,
    reserved: [u64; 8],
    mask: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: Context,
    info: FullInfo,
}

const _: () = assert!(size_of::<Frame>() == 440);

/// Linux's `_fpx_sw_bytes`, in the part of an image that the CPU leaves to software.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Description {
    magic: u32,
    extended_len: u32,
    features: u64,
    len: u32,
    padding: [u32; 7],
}

impl Thread {
    /// Saves this CPU's thread on its stack, and points it at a handler.
    pub(super) fn push_frame(&mut self, action: &Action, info: Info) -> Result<(), Errno> {
        let (registers, signals) = (&mut self.registers, &mut self.signals);
        let (stack, len) = (signals.alt_stack, fpu::len() as u64);
        let mut top = registers.rsp.wrapping_sub(RED_ZONE);
        let switches = action.has(SA_ONSTACK) && stack.len > 0 && !stack.holds(top);
        if switches {
            top = stack.base.wrapping_add(stack.len);
        }
        let fpu_image = top.checked_sub(len + 4).ok_or(EFAULT)? & !63;
        let address = (fpu_image.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        let overflows = (switches || stack.holds(registers.rsp)) && !stack.holds(address);
        if overflows || !action.has(SA_RESTORER) {
            return Err(EFAULT);
        }

        let mask = signals.suspended_mask.unwrap_or(signals.blocked);
        let context = Context {
            flags: CONTEXT_FLAGS,
            link: 0,
            stack,
            general: registers.general,
            rsp: registers.rsp,
            rip: registers.rip,
            rflags: registers.rflags,
            cs_gs_fs_ss: [USER_CODE as u16, 0, 0, USER_DATA as u16],
            error: signals.last_exception.error,
            vector: signals.last_exception.vector.into(),
            old_mask: mask,
            fault_address: signals.last_exception.address,
            fpu_image,
            reserved: [0; _],
            mask,
        };
        let description = Description {
            magic: FIRST_MAGIC,
            extended_len: len as u32 + 4,
            features: fpu::features(),
            len: len as u32,
            padding: [0; _],
        };
        let space = self.space.borrow();
        self.fpu.save();
        space.write(fpu_image, self.fpu.export(&registers.xmm))?;
        space.write(fpu_image + DESCRIPTION_OFFSET, &description)?;
        space.write(fpu_image + len, &SECOND_MAGIC)?;
        space.write(
            address,
            &Frame { return_address: action.restorer, context, info: info.in_full() },
        )?;

        signals.suspended_mask = None;
        (registers.rip, registers.rsp, registers.xmm) = (action.handler, address, [0; _]);
        registers.rflags &=
            !(RFlags::DIRECTION_FLAG | RFlags::TRAP_FLAG | RFlags::RESUME_FLAG).bits();
        registers.general.rax = 0;
        registers.general.rdi = info.signal().number().into();
        registers.general.rsi = address + offset_of!(Frame, info) as u64;
        registers.general.rdx = address + offset_of!(Frame, context) as u64;
        self.fpu.reset();
        self.fpu.restore();
        Ok(())
    }

    /// Restores this CPU's thread from the frame that it has returned from, and gives the frame's mask.
    pub fn pop_frame(&mut self) -> Result<u64, Errno> {
        let context: Context = self.space.borrow().read(self.registers.rsp)?;
        self.registers.xmm = self.load_fpu(context.fpu_image)?;
        self.fpu.restore();
        let registers = &mut self.registers;
        (registers.general, registers.rflags) = (context.general, context.rflags);
        (registers.rip, registers.rsp) = (context.rip, context.rsp);
        // As on Linux, a stack that cannot be set is left as it is.
        let _ = self.signals.alt_stack.replace(context.stack, context.rsp);
        Ok(context.mask)
    }

    /// A null image stands for the initial state, and one without both magic numbers is FXSAVE's.
    fn load_fpu(&mut self, image: u64) -> Result<[u128; 16], Errno> {
        if image == 0 {
            self.fpu.reset();
            return Ok([0; _]);
        }
        let space = self.space.borrow();
        let described: Description = space.read(image.saturating_add(DESCRIPTION_OFFSET))?;
        let extended = described.magic == FIRST_MAGIC
            && (fpu::MIN_LEN..=fpu::len()).contains(&(described.len as usize))
            && described.len <= described.extended_len
            && space.read::<u32>(image + u64::from(described.len))? == SECOND_MAGIC;
        let (len, features) = match extended {
            true => (described.len as usize, described.features),
            false => (fpu::LEGACY_LEN, fpu::LEGACY_FEATURES),
        };
        let mut bytes = [0; arrakis_abi::PAGE_SIZE];
        space.read_bytes(image, &mut bytes[..len])?;
        Ok(self.fpu.import(&bytes[..len], features))
    }
}
