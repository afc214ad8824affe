//! Where the guest's CPUs are, by QEMU's monitor.

use anyhow::{Context, Result};
use arrakis::qmp::Qmp;
use serde_json::json;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

/// The loader's code.
pub const LOADER: Range<u64> = 0x6000_0000_0000..0x6000_1000_0000;
/// Its vDSO is the only code in this range.
const VDSO: Range<u64> = LOADER.end..0x6300_0000_0000;
/// Long enough for the guest to have caught up with the last stop.
const GAP_MICROS: Range<u64> = 2_000..6_000;
const MAX_DEPTH: usize = 32;

pub enum Sample {
    Halted,
    Kernel,
    Outside(u64),
    Loader {
        at: u64,
        /// The caller, if the function is one in assembly, which makes no frame.
        top_of_stack: u64,
        callers: Vec<u64>,
    },
}

impl Sample {
    pub fn is_in_program(&self) -> bool {
        matches!(self, Self::Outside(at) if !VDSO.contains(at))
    }
}

pub struct Sampler {
    qmp: Qmp,
    cpus: usize,
    /// The one that is being sampled.
    cpu: usize,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn connect(path: &Path) -> Result<Self> {
        let socket = UnixStream::connect(path).context("cannot reach QEMU's monitor")?;
        let mut qmp = Qmp::new(socket)?;
        let cpus = qmp.execute("query-cpus-fast", json!({}))?.as_array().map_or(1, Vec::len);
        Ok(Self { qmp, cpus, cpu: 0, random: fastrand::Rng::with_seed(0) })
    }

    pub fn run(&mut self, duration: Duration) -> Result<Vec<Sample>> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        loop {
            std::thread::sleep(Duration::from_micros(self.random.u64(GAP_MICROS)));
            if start.elapsed() > duration {
                return Ok(samples);
            }
            self.cpu = samples.len() % self.cpus;
            self.qmp.execute("stop", json!({}))?;
            let sample = self.sample();
            self.qmp.execute("cont", json!({}))?;
            samples.push(sample?);
        }
    }

    fn sample(&mut self) -> Result<Sample> {
        let text = self.human("info registers")?;
        let register = |name: &str| {
            let digits =
                text.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            anyhow::Ok(u64::from_str_radix(
                digits.with_context(|| format!("QEMU shows no {name}"))?,
                16,
            )?)
        };
        let at = register("RIP")?;
        if register("HLT")? == 1 {
            return Ok(Sample::Halted);
        } else if register("CPL")? == 0 {
            return Ok(Sample::Kernel);
        } else if !LOADER.contains(&at) {
            return Ok(Sample::Outside(at));
        }
        let (mut frame, mut callers) = (register("RBP")?, Vec::new());
        while callers.len() < MAX_DEPTH
            && let [next, caller] = self.read(frame)?[..]
            && LOADER.contains(&caller)
        {
            callers.push(caller);
            frame = next;
        }
        let top_of_stack = self.read(register("RSP")?)?.first().copied().unwrap_or(0);
        Ok(Sample::Loader { at, top_of_stack, callers })
    }

    /// Two words, or none if they are not mapped.
    fn read(&mut self, address: u64) -> Result<Vec<u64>> {
        let text = self.human(&format!("x /2gx {address:#x}"))?;
        let words = text.rsplit(':').next().unwrap_or_default().split_whitespace();
        Ok(words
            .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
            .collect())
    }

    fn human(&mut self, line: &str) -> Result<String> {
        let arguments = json!({ "command-line": line, "cpu-index": self.cpu });
        Ok(serde_json::from_value(self.qmp.execute("human-monitor-command", arguments)?)?)
    }
}
