//! Our drivers on the model, and the model's own strictness, with simulated time.

mod bench;
mod frames;
mod protection;
mod recovery;
mod strictness;
mod traffic;
