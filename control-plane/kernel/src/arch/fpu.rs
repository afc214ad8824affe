//! A thread's x87, SSE and AVX state.
//!
//! Kernel code uses xmm0-15, so their true values are in the thread's `Registers` and not here.

use crate::memory::{Account, Frame, OutOfMemory};
use core::arch::{asm, x86_64::__cpuid_count};
use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use x86_64::registers::xcontrol::XCr0;
use zerocopy::{FromBytes, IntoBytes};

/// x87, SSE, AVX and AVX-512, which fit in a page.
const WANTED: u64 = 0xe7;
pub const LEGACY_FEATURES: u64 = 3;
const SSE: u64 = 2;

// The layout of an XSAVE image.
const CONTROL_WORD: Range<usize> = 0..2;
const STATUS_WORD: Range<usize> = 2..4;
const MXCSR: Range<usize> = 24..28;
const MXCSR_MASK: Range<usize> = 28..32;
const XMM: Range<usize> = 160..416;
pub const LEGACY_LEN: usize = 512;
const HEADER: Range<usize> = LEGACY_LEN..LEGACY_LEN + 64;
const PRESENT: Range<usize> = LEGACY_LEN..LEGACY_LEN + 8;
pub const MIN_LEN: usize = HEADER.end;

static FEATURES: AtomicU64 = AtomicU64::new(0);
static LEN: AtomicUsize = AtomicUsize::new(0);
static VALID_MXCSR: AtomicU32 = AtomicU32::new(0);

pub(super) fn init() {
    let features = u64::from(__cpuid_count(0xd, 0).eax) & WANTED;
    let mut probe = [0u128; LEGACY_LEN / 16];
    // SAFETY: the CPU offers these features, and `probe` has the size and alignment for `fxsave`.
    unsafe {
        XCr0::write_raw(features);
        core::arch::x86_64::_fxsave64(probe.as_mut_ptr().cast());
    }
    FEATURES.store(features, Relaxed);
    LEN.store(__cpuid_count(0xd, 0).ebx as usize, Relaxed);
    VALID_MXCSR.store(field(probe.as_bytes(), MXCSR_MASK), Relaxed);
}

pub fn features() -> u64 {
    FEATURES.load(Relaxed)
}

/// The length of an image.
pub fn len() -> usize {
    LEN.load(Relaxed)
}

fn field<T: FromBytes>(image: &[u8], range: Range<usize>) -> T {
    T::read_from_bytes(&image[range]).expect("the field has its type's size")
}

/// Always holds an image that `xrstor` accepts.
pub struct Fpu(Frame);

impl Fpu {
    pub fn new(account: &Account) -> Result<Self, OutOfMemory> {
        let mut fpu = Self(Frame::new(account)?);
        fpu.reset();
        Ok(fpu)
    }

    /// Becomes the state that programs and signal handlers start with.
    pub fn reset(&mut self) {
        let image = self.0.bytes_mut();
        image[..MIN_LEN].fill(0);
        image[CONTROL_WORD].copy_from_slice(0x37fu16.as_bytes());
        image[MXCSR].copy_from_slice(0x1f80u32.as_bytes());
    }

    /// Takes the CPU's state.
    pub fn save(&mut self) {
        let image = self.0.bytes_mut().as_mut_ptr();
        // SAFETY: the frame is aligned, and large enough for the enabled features.
        unsafe {
            asm!("xsave64 [{}]", in(reg) image, in("eax") -1, in("edx") -1, options(nostack))
        };
    }

    /// Gives the CPU this state.
    pub fn restore(&mut self) {
        let image = self.0.bytes_mut().as_ptr();
        // SAFETY: the image is valid, and the registers that it replaces are declared.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) image, in("eax") -1, in("edx") -1, clobber_abi("C"));
        }
    }

    /// The exception flags in the saved state that are raised and not masked, for SSE or for x87.
    pub fn unmasked_exceptions(&mut self, sse: bool) -> u32 {
        let image = self.0.bytes_mut();
        match (sse, field::<u32>(image, MXCSR)) {
            (true, mxcsr) => mxcsr & !(mxcsr >> 7),
            (false, _) => {
                (field::<u16>(image, STATUS_WORD) & !field::<u16>(image, CONTROL_WORD)).into()
            }
        }
    }

    /// The saved state as an XSAVE image.
    pub fn export(&mut self, xmm: &[u128; 16]) -> &[u8] {
        let image = self.0.bytes_mut();
        image[XMM].copy_from_slice(xmm.as_bytes());
        image[PRESENT.start] |= LEGACY_FEATURES as u8;
        &image[..len()]
    }

    /// Becomes a program's XSAVE or FXSAVE image, less what is not among `features` or is invalid.
    /// Returns its xmm registers.
    pub fn import(&mut self, source: &[u8], features: u64) -> [u128; 16] {
        let image = self.0.bytes_mut();
        image[..source.len()].copy_from_slice(source);
        image[source.len()..len()].fill(0);
        let present = if source.len() < MIN_LEN { LEGACY_FEATURES } else { field(image, PRESENT) };
        let present = present & features & self::features();
        let mxcsr = field::<u32>(image, MXCSR) & VALID_MXCSR.load(Relaxed);
        image[HEADER].fill(0);
        image[PRESENT].copy_from_slice(present.as_bytes());
        image[MXCSR].copy_from_slice(mxcsr.as_bytes());
        if present & SSE == 0 { [0; 16] } else { field(image, XMM) }
    }
}
