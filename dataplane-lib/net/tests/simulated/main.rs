//! Stacks on a simulated wire, with a simulated clock. A failure names the seed that replays it.

mod addressing;
mod calls;
mod conversations;
mod datagrams;
mod fuzz;
mod hardship;
mod ipv6;
mod mangled;
mod memory;
mod streams;
mod support;
mod timing;
