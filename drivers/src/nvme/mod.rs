//! NVMe controllers and their queues.

pub mod io;
pub mod queue;
