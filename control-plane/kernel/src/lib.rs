//! The Arrakis kernel.

#![no_std]
