//! A persistent log and queue.

#![no_std]

pub mod device;
