//! Physical memory, who pays for it, and the address spaces made of it.

mod account;
mod fault;
pub mod frames;
pub mod heap;
mod host;
mod object;
pub mod physical;
mod ram;
mod region;
mod space;
mod table;
mod user;

pub use account::{Account, Charge, OutOfMemory};
pub use fault::{Access, Fault};
pub use frames::Frame;
pub use object::{MemoryObject, Pinned};
pub use physical::map_registers;
pub use ram::Ram;
pub use region::{Backing, Protection};
pub use space::{AddressSpace, Dispatch};

pub const PAGE: u64 = arrakis_abi::PAGE_SIZE as u64;
/// The bounds of what a program can map.
pub const USER_START: u64 = 0x1_0000;
pub const USER_END: u64 = (1 << 47) - PAGE;

pub fn init(mut ram: Ram) {
    heap::init(&mut ram);
    ram.ranges().for_each(physical::map_ram);
    frames::init(ram);
}

pub fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}
