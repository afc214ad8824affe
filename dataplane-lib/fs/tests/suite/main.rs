//! The file system on a simulated disk.

mod callers;
mod crash;
mod damage;
mod data;
mod fuzz;
mod model;
mod mounting;
mod names;
mod space;
mod support;
mod workload;
