//! The POSIX layer.

#![no_std]
