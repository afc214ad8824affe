//! The Arrakis kernel: memory, threads, signals and the handing out of devices.
//!
//! It runs with interrupts off, under one lock, on one stack for each CPU. Nothing sleeps inside it:
//! a call that cannot finish is noted in its thread and tried again when the thread wakes.

#![no_std]
#![no_main]

extern crate alloc;

mod application;
mod arch;
mod boot;
mod calls;
mod clock;
mod console;
mod doorbell;
mod errno;
mod firmware;
mod holds;
mod io;
mod kernel;
mod loader;
mod memory;
mod operator;
mod signal;
mod supervision;
mod task;

use freestanding as _;

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    match info.location() {
        Some(location) => fail!("kernel bug at {location}: {}", info.message()),
        None => fail!("kernel bug: {}", info.message()),
    }
}
