//! The C symbols that Rust's precompiled `core` expects, for programs with no libc.
//!
//! A binary gets them with `use freestanding as _;` and the `symbols` feature, which must stay off in
//! anything that links a libc.

#![no_std]
#![allow(unsafe_code)]

#[cfg(all(feature = "symbols", not(test)))]
core::arch::global_asm!(
    ".macro routine name; .globl \\name; .type \\name, @function; \\name: ; .endm",
    include_str!("routines.s"),
);

#[cfg(test)]
mod tests;
