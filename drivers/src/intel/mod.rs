//! Intel Ethernet controllers.

pub mod igb;
pub mod offload;
pub mod receive;
pub mod transmit;
pub mod vf;
