//! The file system on a simulated disk.

mod data;
mod support;
