//! virtio-net and virtio-blk on PCI, over the queues of the `virtio-drivers` crate.
//!
//! That crate's own device drivers hold a device's registers and its queues together. Here the control plane
//! has the [`Device`], and an application has only the [queues](queue) and their doorbells.

pub mod block;
pub mod blocking;
mod device;
pub mod net;
pub mod queue;
mod transport;

pub use device::{Device, Features, Model};
