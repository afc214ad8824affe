//! Honest users of mediated VICs and rates, for `tests/system/mediator.rs`.
//!
//! Each prints `passed` if all went as it should. Then it stays, so that its status can be read.

mod rates;
pub mod rings;
mod tenant;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub fn run() -> ! {
    let arguments: Vec<String> = std::env::args().skip(2).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tenant", neighbour] => tenant::run(neighbour.parse().unwrap()),
        ["reader", vsa] => tenant::read_only(vsa),
        ["rates", enforcer] => rates::run(enforcer),
        _ => panic!("no scenario {arguments:?}"),
    };
    outcome.unwrap();
    println!("passed");
    loop {
        std::thread::park();
    }
}
