//! `cargo xtask`: set-up, build, run, test and bench.

mod build;
mod command;
mod paths;

fn main() -> anyhow::Result<()> {
    anyhow::ensure!(std::env::args().skip(1).eq(["build"]), "usage: cargo xtask build");
    build::all()
}
