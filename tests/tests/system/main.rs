//! Tests of the whole system, as its users meet it. Each module is one topic.

mod applications;
mod bad_input;
mod command;
mod compatibility;
mod corners;
mod devices;
mod drives;
mod entry;
mod file_oracle;
mod intel_82599;
mod kernel;
mod link;
mod linking;
mod linux;
mod mediator;
mod native;
mod network;
mod posix;
mod power_cut;
mod protection;
mod publish;
mod redis;
mod servers;
mod sharing;
mod sqlite;
mod virtio;
