//! The table of results: each figure beside Linux's and beside its target.

use crate::machine::System;
use std::fmt::{self, Display};

/// The samples of one figure, one from each round.
#[derive(Clone, Default)]
pub struct Figure(Vec<f64>);

impl Figure {
    pub fn add(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|&other| other < sample), sample);
    }

    pub fn median(&self) -> Option<f64> {
        let upper = self.0.get(self.0.len() / 2)?;
        Some((self.0[(self.0.len() - 1) / 2] + upper) / 2.0)
    }

    /// This median as a multiple of another's.
    pub fn over(&self, other: &Self) -> Option<f64> {
        Some(self.median()? / other.median()?)
    }
}

/// The median, and half the range as a share of it.
impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(median) = self.median() else { return f.pad("") };
        let spread = match self.0[..] {
            [least, .., most] if median > 0.0 => format!("±{:.0}%", 50.0 * (most - least) / median),
            _ => String::new(),
        };
        f.pad(&format!("{} {spread:<5}", rounded(median)))
    }
}

fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| number.abs() < limit).count();
    format!("{number:.decimals$}")
}

/// One measure on both systems; either may have no samples.
#[derive(Clone, Default)]
pub struct Pair {
    pub arrakis: Figure,
    pub linux: Figure,
}

impl Pair {
    pub fn add(&mut self, system: System, sample: f64) {
        match system {
            System::Arrakis => self.arrakis.add(sample),
            System::Linux => self.linux.add(sample),
        }
    }

    /// Prints a row with no target.
    pub fn show(&self, measure: &str) {
        self.row(measure, "");
    }

    /// Prints a row whose target is for our own figure.
    pub fn show_own(&self, measure: &str, target: Target) {
        self.show_judged(measure, self.arrakis.median(), target, "");
    }

    /// Prints a row whose target is for our figure as a multiple of Linux's.
    pub fn show_against_linux(&self, measure: &str, target: Target) {
        self.show_judged(measure, self.arrakis.over(&self.linux), target, "x Linux");
    }

    /// Prints both figures as multiples of those of `base`, with a target for ours.
    pub fn show_over(&self, measure: &str, base: &Self, target: Target) {
        let mut ratios = Self::default();
        ratios.arrakis.0.extend(self.arrakis.over(&base.arrakis));
        ratios.linux.0.extend(self.linux.over(&base.linux));
        ratios.show_own(measure, target);
    }

    fn show_judged(&self, measure: &str, value: Option<f64>, target: Target, unit: &str) {
        let (sign, limit, met) = match target {
            Target::AtLeast(limit) => (">=", limit, value.map(|value| value >= limit)),
            Target::AtMost(limit) => ("<=", limit, value.map(|value| value <= limit)),
            Target::Under(limit) => ("<", limit, value.map(|value| value < limit)),
        };
        let verdict = met.map_or("", |met| if met { ": met" } else { ": MISSED" });
        self.row(measure, &format!("{sign} {limit}{unit}{verdict}"));
    }

    fn row(&self, measure: &str, target: &str) {
        if self.arrakis.median().or(self.linux.median()).is_some() {
            let ratio = self.arrakis.over(&self.linux).map(|ratio| rounded(ratio) + "x");
            line(measure, &self.arrakis, &self.linux, &ratio.unwrap_or_default(), target);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

pub fn heading() {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let models: Vec<_> =
        cpus.lines().filter_map(|line| line.strip_prefix("model name\t: ")).collect();
    println!("Host: {} x {}", models.len(), models.first().unwrap_or(&"unknown CPU"));
    println!("Each figure is the median of the rounds ± half their range.\n");
    line("Measure", &"Arrakis      ", &"Linux      ", "Ratio", "Target");
}

fn line(measure: &str, arrakis: &dyn Display, linux: &dyn Display, ratio: &str, target: &str) {
    println!("{}", format!("{measure:<52}{arrakis:>14}{linux:>14}{ratio:>7}  {target}").trim_end());
}

#[test]
fn a_figure_is_its_median_and_spread() {
    let mut figure = Figure::default();
    assert_eq!(figure.to_string(), "");
    [300.0, 100.0, 200.0].into_iter().for_each(|sample| figure.add(sample));
    assert_eq!(figure.to_string(), "200 ±50% ");
    figure.add(900.0);
    assert_eq!(figure.median(), Some(250.0));
}
