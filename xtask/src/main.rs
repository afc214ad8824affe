//! `cargo xtask`: set-up, build, run, test and bench.

mod build;
mod command;
mod dist;
mod hosts;
mod lint;
mod paths;
mod run;
mod setup;
mod test;

use anyhow::{Result, bail};
use pico_args::Arguments;
use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  run [ARGS]              Fetch and build what is missing, then `arrakis run ARGS`.
                          With no manifest or program, run examples/redis.toml.
  arrakis ARGS            The same, for any subcommand of `arrakis`.
  build [--bare]          Build the system into target/stage, or only its freestanding programs.
  dist                    Build an archive to install from.
  lint                    Check formatting, warnings and documentation.
  test [--long] [FILTER]  Lint and run every test, or only the tests that FILTER names.
                          With --system, run only whole-system tests.
  bench [EXPERIMENT]      Measure beside Linux and DPDK; --help lists the experiments.
";

fn main() -> ExitCode {
    let Err(error) = dispatch(Arguments::from_env()) else { return ExitCode::SUCCESS };
    eprintln!("xtask: {error:#}");
    ExitCode::FAILURE
}

fn dispatch(mut arguments: Arguments) -> Result<()> {
    match arguments.subcommand()?.as_deref() {
        Some("run") => run::run(arguments.finish()),
        Some("arrakis") => run::arrakis(arguments.finish()),
        Some("bench") => run::bench(arguments.finish()),
        _ if arguments.contains(["-h", "--help"]) => {
            print!("{USAGE}");
            Ok(())
        }
        Some("build") if arguments.contains("--bare") => {
            no_more(arguments).and_then(|()| build::bare().map(drop))
        }
        Some("dist") => {
            no_more(arguments)?;
            dist::archive().map(|archive| println!("{}", archive.display()))
        }
        Some("build") => no_more(arguments).and_then(|()| build::all()),
        Some("lint") => no_more(arguments).and_then(|()| lint::lint()),
        Some("test") => {
            let (long, system_only) =
                (arguments.contains("--long"), arguments.contains("--system"));
            let filter: Option<String> = arguments.opt_free_from_str()?;
            no_more(arguments)?;
            test::test(test::Selection { long, system_only, filter })
        }
        Some(other) => bail!("there is no command `{other}`; try --help"),
        None => bail!("name a command\n\n{USAGE}"),
    }
}

fn no_more(arguments: Arguments) -> Result<()> {
    match arguments.finish().first() {
        Some(extra) => bail!("unexpected argument `{}`; try --help", extra.display()),
        None => Ok(()),
    }
}
