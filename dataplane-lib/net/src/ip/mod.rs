//! Everything between the link and the transport protocols.

mod arp;
mod discovery;
pub mod icmp;
mod neighbours;
mod output;
mod packets;
mod reassembly;
mod routes;

pub use output::Output;
pub use reassembly::Reassembly;
pub use routes::Routes;
