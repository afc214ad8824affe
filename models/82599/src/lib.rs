//! A model of one port of the Intel 82599, with its virtual functions.
//!
//! It is strict: what Linux's and DPDK's drivers take care never to do, it [complains](Board::complain) of.
//! It is written from those drivers, and shares no definition with ours, so that one mistake cannot hide
//! in both. [`Card`] is the device, on any [`Board`]; [`Server`] plugs it into QEMU.

mod card;
mod server;

pub use card::{Board, Card, Defect, Function, MAX_VFS, Usage};
pub use server::{Host, Server};
