//! Each CPU's features, descriptor tables and stacks.

use super::{fpu, trap};
use crate::fail;
use crate::memory::{frames, physical};
use alloc::boxed::Box;
use core::arch::{asm, x86_64::__cpuid_count};
use x86_64::VirtAddr;
use x86_64::instructions::random::RdRand;
use x86_64::instructions::segmentation::{FS, GS, Segment64};
use x86_64::instructions::tables::load_tss;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::model_specific::{KernelGsBase, LStar, Msr, SFMask, Star};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

pub const MAX_CPUS: usize = 64;

// The selectors are Linux's, since programs see them in signal frames.
pub const KERNEL_CODE: u64 = 0x10;
pub const KERNEL_DATA: u64 = 0x18;
pub const USER_DATA: u64 = 0x2b;
pub const USER_CODE: u64 = 0x33;
const FIRST_TSS: usize = 7;

const STACK_LEN: u64 = 64 << 10;
const TSC_AUX: u32 = 0xc000_0103;
const HYPERVISOR_NAME: u32 = 0x4000_0000;

/// Sets up the CPU that calls it.
pub fn init(index: usize) {
    require_features();
    let stack = |len| VirtAddr::from_ptr(physical::pointer::<u8>(frames::carve(len) + len));
    let mut tss = TaskStateSegment::new();
    let main_stack = stack(STACK_LEN);
    tss.interrupt_stack_table[trap::MAIN_STACK] = main_stack;
    tss.interrupt_stack_table[trap::DEBUG_STACK] = stack(STACK_LEN);
    tss.interrupt_stack_table[trap::NMI_STACK] = stack(4096);
    // What `syscall` finds through GS: the stack, and a place to put the user's.
    let syscall_area = Box::leak(Box::new([main_stack.as_u64(), 0]));

    let gdt = Box::leak(Box::new(GlobalDescriptorTable::<{ FIRST_TSS + MAX_CPUS + 1 }>::empty()));
    let unused = Descriptor::UserSegment(0);
    let kernel = [unused, Descriptor::kernel_code_segment(), Descriptor::kernel_data_segment()];
    let user = [unused, Descriptor::user_data_segment(), Descriptor::user_code_segment()];
    // The gap makes the task register tell which CPU this is.
    for descriptor in kernel.into_iter().chain(user).chain((0..index).map(|_| unused)) {
        gdt.append(descriptor);
    }
    let selector = gdt.append(Descriptor::tss_segment(Box::leak(Box::new(tss))));
    gdt.load();

    // SAFETY: the features exist, the tables and stacks live for ever, and the selectors in use
    // since boot mean the same in the new table.
    unsafe {
        load_tss(selector);
        Star::write_raw(USER_DATA as u16 - 8, KERNEL_CODE as u16);
        Msr::new(TSC_AUX).write(index as u64);
        Cr4::update(|flags| {
            *flags |= Cr4Flags::FSGSBASE
                | Cr4Flags::OSXSAVE
                | Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION
                | Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION
        });
    }
    KernelGsBase::write(VirtAddr::from_ptr(syscall_area));
    LStar::write(trap::syscall_address());
    SFMask::write(
        RFlags::INTERRUPT_FLAG
            | RFlags::TRAP_FLAG
            | RFlags::DIRECTION_FLAG
            | RFlags::ALIGNMENT_CHECK
            | RFlags::NESTED_TASK,
    );
    trap::load_table();
    fpu::init();
}

fn require_features() {
    let (basic, extended) = (__cpuid_count(1, 0), __cpuid_count(7, 0));
    let features = [
        ("XSAVE", basic.ecx, 26),
        ("RDRAND", basic.ecx, 30),
        ("FSGSBASE", extended.ebx, 0),
        ("SMEP", extended.ebx, 7),
        ("SMAP", extended.ebx, 20),
        ("RDTSCP", __cpuid_count(0x8000_0001, 0).edx, 27),
    ];
    for (name, register, bit) in features {
        if register & (1 << bit) == 0 {
            fail!("the CPU lacks {name}");
        }
    }
}

/// Whether QEMU emulates the CPUs, with no hypervisor. Asking one is slow, so the answer is kept.
pub fn is_emulated() -> bool {
    static ANSWER: spin::Once<bool> = spin::Once::new();
    *ANSWER.call_once(|| __cpuid_count(HYPERVISOR_NAME, 0).ebx.to_le_bytes() == *b"TCGT")
}

/// The number of the CPU that calls it.
pub fn index() -> usize {
    let selector: u16;
    // SAFETY: it only reads the task register.
    unsafe { asm!("str {:x}", out(reg) selector, options(nomem, nostack, preserves_flags)) };
    usize::from(selector >> 3) - FIRST_TSS
}

pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has a TSC.
    unsafe { core::arch::x86_64::_rdtsc() }
}

pub fn random_seed() -> [u8; 32] {
    let word = |_| (0..100).find_map(|_| RdRand::new()?.get_u64());
    zerocopy::transmute!([0; 4].map(word).map(|w| w.unwrap_or_else(|| fail!("RDRAND fails"))))
}

/// The FS and GS bases, which belong to the running thread: the kernel uses neither.
#[derive(Clone, Copy, Default)]
pub struct Bases {
    pub fs: u64,
    pub gs: u64,
}

impl Bases {
    pub fn read() -> Self {
        Self { fs: FS::read_base().as_u64(), gs: GS::read_base().as_u64() }
    }

    pub fn write(self) {
        // SAFETY: no kernel code addresses memory through them.
        unsafe {
            FS::write_base(VirtAddr::new_truncate(self.fs));
            GS::write_base(VirtAddr::new_truncate(self.gs));
        }
    }
}
