//! Ethernet frames, sent and received in the buffers that the card uses.

pub mod batch;
pub mod filter;
pub mod link;
mod precedents;
pub mod queue;
pub mod vnic;
