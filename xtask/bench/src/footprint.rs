//! `cargo xtask bench footprint`: how soon a program starts, and how little it takes.

use crate::Plan;
use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Load};
use crate::machine::Machine;
use crate::ours;
use crate::report::{Measure, Target};
use crate::system::System::Arrakis;
use crate::testbed::{Testbed, output, wait_for};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const LEAST_MEMORY: &str = "32MiB";
/// Where `first.c` begins, in the words of QEMU's trace.
const PROGRAM: &str = "pc:0x401";
/// No new code runs for this many milliseconds only while the kernel waits for the card.
const STANDSTILL: f64 = 8.0;

pub fn run(testbed: &Testbed, plan: &Plan) -> Result<()> {
    start(testbed, plan)?;
    let echo = compile(testbed, "../../examples/c/echo.c")?;
    size(testbed, &echo)?;
    in_little_memory(testbed, "echo.c", &echo)?;
    in_little_memory(testbed, "udp-echo", &testbed.stage.join("static/udp-echo"))
}

/// Builds a program that has no C library.
fn compile(testbed: &Testbed, source: &str) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let program = testbed.scratch.join(source.file_stem().unwrap_or_default());
    let mut cc = Command::new("cc");
    output(cc.args(["-O2", "-static", "-nostdlib", "-o"]).args([&program, &source]))?;
    Ok(program)
}

fn boot(testbed: &Testbed, program: &Path, keys: &str, options: &[&str]) -> Result<Machine> {
    let program = serde_json::to_string(program)?;
    testbed.erase(Arrakis)?;
    let manifest = format!("[[app]]\nname = 'small'\ncommand = [{program}]\n{keys}");
    let mut command = ours::manifest(testbed, &manifest, 1)?;
    command.args(options);
    Machine::start(Arrakis, command)
}

fn network(testbed: &Testbed) -> String {
    format!("address = '{}/24'\nports = ['7/udp']\n", testbed.wire.address(Arrakis))
}

fn start(testbed: &Testbed, plan: &Plan) -> Result<()> {
    let program = compile(testbed, "programs/first.c")?;
    let run = |options: &[&str]| {
        let options: Vec<_> = options.iter().map(|word| format!("--qemu-arg={word}")).collect();
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        let mut machine = boot(testbed, &program, &network(testbed), &options)?;
        let ([entry], [block]) = (machine.answer()?, machine.answer()?);
        anyhow::Ok([entry / 1e6, block / 1e6])
    };
    let log = testbed.scratch.join("translated");
    let tracing =
        ["-msg", "timestamp=on", "-d", "trace:translate_block", "-D", &log.to_string_lossy()];
    let [mut time, mut floor, mut translating, mut card, mut counted] = <[Measure; 5]>::default();
    let mut blocks = 0;
    for _ in 0..plan.rounds {
        let [entry, block] = run(&[])?;
        run(&tracing)?;
        let times = first_runs(&fs::read_to_string(&log)?);
        let gaps = times.windows(2).map(|pair| pair[1] - pair[0]);
        let standstill: f64 = gaps.filter(|&gap| gap > STANDSTILL).sum();
        blocks = times.len();
        time.add(Arrakis, entry);
        translating.add(Arrakis, blocks as f64 * block);
        card.add(Arrakis, standstill);
        floor.add(Arrakis, blocks as f64 * block + standstill);
        counted.add(Arrakis, run(&crate::isolation::COUNTING)?[0]);
    }
    time.show_own("From the kernel's entry to the program's, ms", Target::Under(100.0));
    floor.show("  floor: the emulator and the card");
    floor.show_over("  as a share of our time", &time, Target::NEAR_FLOOR);
    translating.show(&format!("  running {blocks} short blocks of code once"));
    card.show("  resetting the card, and making its virtual functions");
    counted.show("  at an instruction a nanosecond, with the waits for hardware");
    Ok(())
}

/// The millisecond at which QEMU translated each of our blocks of code, until the program's first.
fn first_runs(trace: &str) -> Vec<f64> {
    // The firmware's addresses are short.
    let is_ours = |line: &&str| line.contains("pc:0xffff") || line.contains("pc:0x6000000");
    let time = |line: &str| Some(1e3 * line.split(['@', ':']).nth(1)?.parse::<f64>().ok()?);
    trace
        .lines()
        .take_while(|line| !line.contains(PROGRAM))
        .filter(is_ours)
        .filter_map(time)
        .collect()
}

fn size(testbed: &Testbed, echo: &Path) -> Result<()> {
    let stripped = |path: &Path| {
        let copy = testbed.scratch.join("stripped");
        output(Command::new("strip").arg("-o").args([&copy, path]))?;
        anyhow::Ok(fs::metadata(copy)?.len() as f64 / 1e3)
    };
    let staged = |name| stripped(&testbed.stage.join(name));
    let (kernel, loader) = (staged("arrakis-kernel")?, staged("arrakis-loader")?);
    Measure::ours(kernel + loader + stripped(echo)?)
        .show_own("The kernel, the loader and echo.c, stripped, kB", Target::Under(2000.0));
    Measure::ours(kernel).show("  the kernel");
    Measure::ours(loader).show("  the loader");
    Measure::ours(staged("static/udp-echo")?)
        .show("udp-echo, with Rust's std and glibc inside, kB");
    Ok(())
}

fn in_little_memory(testbed: &Testbed, name: &str, program: &Path) -> Result<()> {
    let keys = network(testbed) + "memory = '16MiB'";
    let mut machine = boot(testbed, program, &keys, &["--memory", LEAST_MEMORY])?;
    let server = (testbed.wire.address(Arrakis), 7).into();
    let traffic = Traffic::new(Protocol::Echo { work: 0 }, [server], 32);
    let mut load = Load::start(testbed, &load::Traffic::Datagrams(traffic))?;
    let mut rate = || load.run(Duration::from_secs(1)).map(|outcome| outcome.rate());
    wait_for("an echo", || machine.check().and_then(|()| Ok((rate()? > 0.0).then_some(()))))?;
    Measure::ours(machine.during(|_| rate())?)
        .show(&format!("Echoes/s of {name} on a machine of {LEAST_MEMORY}"));
    Ok(())
}
