//! Virtual interface cards, as an application sees them.

#![no_std]

pub mod link;
