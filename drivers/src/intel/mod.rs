//! Intel Ethernet controllers: the 82576 and the 82599.
//!
//! [`igb`] and [`ixgbe`] run their physical functions. The rest drives a virtual function of either.

pub mod igb;
pub mod ixgbe;
mod mailbox;
mod message;
pub mod offload;
pub mod receive;
mod registers;
pub mod transmit;
pub mod vf;
pub mod watch;
