//! Uses the native API inside the machine, for the tests in `tests/system/native.rs`.
//!
//!     native-probe poll|adaptive|interrupt SCENARIO
//!
//! A scenario that ends prints `passed`; one that serves prints `serving`.

mod agent;
mod intruder;
mod packets;
mod sockets;
mod storage;
mod tasks;

use dataplane_lib::{WaitMode, set_wait_mode};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [mode, scenario] = &arguments[..] else { return Err("expected MODE SCENARIO".into()) };
    set_wait_mode(match mode.as_str() {
        "poll" => WaitMode::Poll,
        "adaptive" => WaitMode::Adaptive,
        "interrupt" => WaitMode::Interrupt,
        _ => return Err("unknown mode".into()),
    });
    match scenario.as_str() {
        "obey" => agent::obey()?,
        "packets" => packets::send_to_self()?,
        "echo" => sockets::echo()?,
        "echo-in-tasks" => tasks::echo()?,
        "write-and-doze" => sockets::write_and_doze()?,
        "talk-to-self" => sockets::talk_to_self()?,
        "scribble" => storage::scribble()?,
        "shrink" => storage::shrink()?,
        "shrink-files" => storage::shrink_files()?,
        "proofread" => storage::proofread()?,
        _ => return Err("unknown scenario".into()),
    }
    println!("passed");
    Ok(())
}
