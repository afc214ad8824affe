//! The native API of Arrakis: a server's own hardware queues, with no kernel between.
//!
//! A program that links this crate is an ordinary Linux binary, started with `arrakis run`. Setting up
//! asks the control plane, and anywhere else gives [`Error::NotOnArrakis`]. Moving data asks nobody.
//!
//! | To | Start from |
//! |---|---|
//! | send and receive Ethernet frames in place | [`create_vnic`], [`create_filter`], [`receive_packet`] |
//! | set a VNIC and its filters up in one call | [`Batch`] |
//! | speak UDP and TCP | [`Network`] |
//! | read and write storage at any offset | [`acquire_vsa`], [`assign_vsa`], [`Storage`] |
//! | keep a durable log or queue | [`caladan`], on a [`Volume`] |
//! | use a VSA through `std::io` | [`Cursor`] |
//! | wake another application, or be woken | [`open_ringer`], [`open_doorbell`] |
//! | limit a VIC's traffic | [`set_rate`] |
//! | wait for any of these | [`create_doorbell`], [`set_wait_mode`] |
//!
//! ```no_run
//! use dataplane_lib::*;
//! use std::io::Write;
//!
//! let queue = create_vnic()?.queue(0)?;
//! let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::TCP;
//! assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(17)])?)?;
//!
//! let listener = Network::new(queue)?.listen(17)?;
//! let (mut stream, _) = listener.accept()?;
//! stream.write_all(b"The spice must flow.\n")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Calls that block have twins whose names end in `_async`, which work under any executor.
//!
//! Every handle gives its resources back when dropped. None may be used in the child of a `fork`.

#![warn(missing_docs)]

mod doorbell;
mod error;
mod named;
mod packets;
mod rate;
mod report;
mod ringing;
mod sockets;
mod storage;
mod system;

// These two are frozen with the control calls, which carry them.
pub use arrakis_abi::Error as Refusal;
pub use arrakis_abi::control::Enforcer;
pub use caladan_log as caladan;
pub use doorbell::{Doorbell, Source, WaitMode, create_doorbell, set_wait_mode, wait_any};
pub use error::Error;
pub use named::{NamedDoorbell, Ringer, open_doorbell, open_ringer};
pub use packets::batch::{Batch, Pending, Results};
pub use packets::filter::{Endpoint, Filter, Flags, Traffic, assign_filter, create_filter};
pub use packets::queue::{
    MAX_PACKET, Packet, Queue, allocate_packet, packet_done, receive_packet, receive_packets,
    send_packet, send_packets,
};
pub use packets::vnic::{Vnic, create_vnic, create_vnic_at};
pub use rate::{Rate, Vic, set_rate};
pub use sockets::{Event, Network, TcpListener, TcpStream, UdpSocket};
pub use storage::volume::{Volume, Vsa, Vsic, acquire_vsa, assign_vsa, create_vsic, resize_vsa};
pub use storage::{Completion, Cursor, RequestId, Storage};
