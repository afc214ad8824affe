//! Entering and leaving the kernel, and the lock that is held in between.

use super::cpu::{KERNEL_CODE, KERNEL_DATA, USER_CODE, USER_DATA};
use super::{apic, tlb, vector};
use crate::kernel::Kernel;
use crate::memory::USER_END;
use spin::{Once, mutex::SpinMutex};
use x86_64::VirtAddr;
use x86_64::instructions::tables::lidt;
use x86_64::registers::{control::Cr2, rflags::RFlags};
use x86_64::structures::DescriptorTablePointer;
use zerocopy::{FromBytes, Immutable, IntoBytes};

core::arch::global_asm!(
    include_str!("entry.s"),
    trap = sym trap,
    syscall = const SYSCALL,
    user_code = const USER_CODE,
    user_data = const USER_DATA,
    options(att_syntax),
);

unsafe extern "C" {
    fn interrupt_stubs();
    fn debug_entry();
    fn ignore_entry();
    fn syscall_entry();
    pub(super) safe fn idle_loop() -> !;
}

// Places in the interrupt stack table. The last two serve events that can interrupt the kernel.
pub(super) const MAIN_STACK: usize = 0;
pub(super) const DEBUG_STACK: usize = 1;
pub(super) const NMI_STACK: usize = 2;

/// Stands for `syscall` in [`Registers::vector`].
const SYSCALL: u64 = 256;
/// The flags that a program may set: arithmetic, trap, direction, resume, alignment check and ID.
const USER_FLAGS: u64 = 0x25_0dd5;
const ALWAYS_SET: u64 = 2 | RFlags::INTERRUPT_FLAG.bits();

/// The general registers, in the order of Linux's `sigcontext`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct General {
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
}

/// The state that kernel code would clobber, as `entry.s` lays it out.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    pub xmm: [u128; 16],
    pub general: General,
    vector: u64,
    error: u64,
    pub rip: u64,
    cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    ss: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Exception {
    pub vector: u8,
    pub error: u64,
    /// What a page fault was after.
    pub address: u64,
}

#[derive(Clone, Copy)]
pub enum Cause {
    Call,
    Exception(Exception),
    Interrupt(u8),
}

struct Locked(Option<Kernel>);

// SAFETY: the kernel's `Rc`s are reachable only through the lock, so one CPU at a time uses them.
unsafe impl Send for Locked {}

static KERNEL: SpinMutex<Locked> = SpinMutex::new(Locked(None));

pub fn install(kernel: Kernel) {
    KERNEL.lock().0 = Some(kernel);
}

/// Gives up the current stack and waits for interrupts.
pub fn idle() -> ! {
    idle_loop()
}

/// Returns whether `sysret` can restore the registers, which is quicker than `iret`.
extern "C" fn trap(registers: &mut Registers) -> bool {
    tlb::enter_kernel();
    let cause = cause(registers);
    let mut locked = loop {
        tlb::serve_peers();
        match KERNEL.try_lock() {
            Some(locked) => break locked,
            None => core::hint::spin_loop(),
        }
    };
    if !locked.0.as_mut().is_some_and(|kernel| kernel.handle(cause, registers)) {
        (registers.rip, registers.rflags) = (idle_loop as *const () as u64, 2);
        (registers.cs, registers.ss, registers.rsp) = (KERNEL_CODE, KERNEL_DATA, 0);
        return false;
    }
    // Returning to an address that is not canonical would fault in the kernel; this one faults outside.
    registers.rip = registers.rip.min(USER_END);
    registers.rflags = registers.rflags & USER_FLAGS | ALWAYS_SET;
    (registers.cs, registers.ss) = (USER_CODE, USER_DATA);
    registers.general.rcx == registers.rip
        && registers.general.r11 == registers.rflags
        && registers.rflags & (RFlags::TRAP_FLAG | RFlags::RESUME_FLAG).bits() == 0
}

fn cause(registers: &Registers) -> Cause {
    let Ok(number) = u8::try_from(registers.vector) else { return Cause::Call };
    if number >= vector::FIRST_INTERRUPT || apic::is_in_service(number) {
        apic::acknowledge();
        return Cause::Interrupt(number);
    }
    let exception = Exception { vector: number, error: registers.error, address: Cr2::read_raw() };
    let fatal = matches!(number, vector::DOUBLE_FAULT | vector::MACHINE_CHECK);
    assert!(registers.cs == USER_CODE && !fatal, "{exception:x?} at {:#x}", registers.rip);
    Cause::Exception(exception)
}

pub(super) fn syscall_address() -> VirtAddr {
    VirtAddr::from_ptr(syscall_entry as *const ())
}

pub(super) fn load_table() {
    static TABLE: Once<[u128; 256]> = Once::new();
    let table = TABLE.call_once(|| core::array::from_fn(|number| gate(number as u8)));
    let limit = size_of_val(table) as u16 - 1;
    // SAFETY: the table is static, and each gate leads into `entry.s`.
    unsafe { lidt(&DescriptorTablePointer { limit, base: VirtAddr::from_ptr(table) }) };
}

fn gate(number: u8) -> u128 {
    let stub = interrupt_stubs as *const () as usize + 16 * usize::from(number);
    let (entry, stack) = match number {
        vector::DEBUG => (debug_entry as *const () as usize, DEBUG_STACK),
        vector::NMI => (ignore_entry as *const () as usize, NMI_STACK),
        _ => (stub, MAIN_STACK),
    };
    // A present interrupt gate, which only `int3` may take from ring 3.
    let kind: u128 = if number == vector::BREAKPOINT { 0xee } else { 0x8e };
    let (entry, stack) = (entry as u128, stack as u128 + 1);
    entry & 0xffff | u128::from(KERNEL_CODE) << 16 | stack << 32 | kind << 40 | (entry >> 16) << 48
}
