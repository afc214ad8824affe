//! Extaris, the network stack.

#![no_std]
