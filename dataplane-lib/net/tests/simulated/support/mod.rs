pub mod frames;
pub mod meters;
mod world;

pub use world::*;
