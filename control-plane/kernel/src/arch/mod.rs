//! The x86-64 machine, behind interfaces that the rest of the kernel can use safely.

#![allow(unsafe_code)]

pub mod apic;
pub mod cpu;
pub mod fpu;
pub mod power;
pub mod serial;
pub mod smp;
mod start;
pub mod tlb;
pub mod trap;
pub mod vector;
