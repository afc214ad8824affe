//! NVMe controllers and their queues.

pub mod controller;
pub mod io;
pub mod primary;
pub mod queue;
pub mod quirks;
