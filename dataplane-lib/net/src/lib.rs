//! Extaris, the network stack: IPv4, IPv6, UDP and TCP over one [`Link`](arrakis_queue::link::Link).
//!
//! A [`Stack`] is a plain value. It has no threads, locks or clock, and never blocks: its owner passes
//! the time in, and decides when to receive ([`Stack::poll`]) and when to transmit ([`Stack::flush`]).
//! Calls behave as Linux's do on a non-blocking socket.
//!
//! ```
//! use arrakis_net::{Error, Protocol, Result, Stack};
//! use arrakis_queue::link::Link;
//!
//! /// Answers every datagram sent to port 7.
//! fn echo(stack: &mut Stack<impl Link>, now: impl Fn() -> u64) -> Result<()> {
//!     let socket = stack.socket(Protocol::Udp);
//!     stack.bind(socket, ([0, 0, 0, 0], 7).into())?;
//!     let mut buffer = [0; 2048];
//!     loop {
//!         stack.poll(now());
//!         while let Ok(datagram) = stack.recv_slice(socket, &mut buffer) {
//!             match stack.send_slice(socket, datagram.from, &buffer[..datagram.len]) {
//!                 Ok(_) | Err(Error::WouldBlock) => {}
//!                 Err(error) => return Err(error),
//!             }
//!         }
//!         stack.flush(now());
//!     }
//! }
//! ```

#![no_std]

extern crate alloc;

mod buffers;
mod error;
mod ip;
mod memory;
mod ports;
mod random;
mod schedule;
mod socket;
mod stack;
mod tcp;
mod types;
mod udp;
mod wire;

pub use buffers::{RECEIVE_BUFFER, SEND_BUFFER};
pub use error::{Error, Result};
pub use memory::{Heap, Memory};
pub use stack::Stack;
pub use types::{
    Config, Counters, Families, IpConfig, Ipv4Config, Ipv6Config, Nanos, Options, Path, Protocol,
    Readiness, Received, Shutdown, SocketId,
};
pub use udp::Datagram;
pub use wire::{End, Ip};
