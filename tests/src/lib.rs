//! What the whole-system tests share. `cargo xtask test` builds the product and sets their environment.
//!
//! A test makes a [`Sandbox`], gets commands from it, and runs them through [`Launch`], which puts a
//! time limit on every wait and kills whatever is left. Anything unexpected panics, with the
//! command's output.

pub mod link;
mod process;
pub mod redis;
mod sandbox;

pub use process::{Finished, Launch, Running, is_alive};
pub use rustix::process::Signal;
pub use sandbox::{Sandbox, same_as_linux, staged, workspace};

use std::time::{Duration, Instant};

/// The limit on any one wait. It only catches hangs, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Whether `ARRAKIS_LONG=1` asks for the long form of each test.
pub fn is_long() -> bool {
    std::env::var_os("ARRAKIS_LONG").is_some_and(|value| value == "1")
}

/// Whether `ARRAKIS_HOST=linux` has this run of the tests use that host.
pub fn is_on_linux() -> bool {
    std::env::var_os("ARRAKIS_HOST").is_some_and(|host| host == "linux")
}

/// Whether `ARRAKIS_NIC` puts every machine of this run on the model of the 82599.
pub fn is_on_82599() -> bool {
    std::env::var_os("ARRAKIS_NIC").is_some_and(|value| value == "82599")
}

/// A generator with a fixed seed, or that of `ARRAKIS_SEED`. A failing test shows which.
pub fn seeded(default: u64) -> fastrand::Rng {
    let seed =
        std::env::var("ARRAKIS_SEED").map_or(default, |seed| seed.parse().expect("a number"));
    println!("ARRAKIS_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match within(PATIENCE, attempt) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        match attempt() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}
