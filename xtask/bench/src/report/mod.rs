//! Results: each figure beside its rivals' and its target.

mod figure;
mod plot;
pub mod sheet;

use crate::system::System;
use figure::Figure;
use sheet::{Row, Verdict};
use std::collections::BTreeMap;
use std::ops::Div;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    /// For a rate as a share of its floor's: the time is within 25%.
    pub const NEAR_FLOOR: Self = Self::AtLeast(0.8);

    fn judge(self, value: Option<f64>, unit: &str) -> Verdict {
        let (sign, limit, met) = match self {
            Self::AtLeast(limit) => (">=", limit, value.map(|value| value >= limit)),
            Self::AtMost(limit) => ("<=", limit, value.map(|value| value <= limit)),
            Self::Under(limit) => ("<", limit, value.map(|value| value < limit)),
        };
        Verdict { text: format!("{sign} {limit}{unit}"), met }
    }
}

/// One measure, on any of the systems.
#[derive(Clone, Default)]
pub struct Measure(BTreeMap<System, Figure>);

impl Measure {
    /// One that is taken once, on Arrakis alone.
    pub fn ours(sample: f64) -> Self {
        let mut measure = Self::default();
        measure.add(System::Arrakis, sample);
        measure
    }

    pub fn add(&mut self, system: System, sample: f64) {
        self.0.entry(system).or_default().0.push(sample);
    }

    pub fn median(&self, system: System) -> Option<f64> {
        self.0.get(&system)?.median()
    }

    /// Takes the rivals' figures from a measure that ours is to be compared with.
    pub fn beside(mut self, other: &Self) -> Self {
        let rivals = other.0.iter().filter(|(system, _)| **system != System::Arrakis);
        self.0.extend(rivals.map(|(system, figure)| (*system, figure.clone())));
        self
    }

    /// Prints a row with no target.
    pub fn show(&self, measure: &str) {
        self.row(measure, self.ratio(System::Linux), None);
    }

    /// Prints a row whose target is for our own figure.
    pub fn show_own(&self, measure: &str, target: Target) {
        let verdict = target.judge(self.median(System::Arrakis), "");
        self.row(measure, self.ratio(System::Linux), Some(verdict));
    }

    /// Prints a row whose target is for our figure as a multiple of the best Linux's.
    pub fn show_against_linux(&self, measure: &str, target: Target) {
        self.show_against(measure, self.best_linux(target), target);
    }

    pub fn show_against(&self, measure: &str, rival: System, target: Target) {
        let ratio = self.ratio(rival);
        self.row(measure, ratio, Some(target.judge(ratio, &format!("x {}", rival.title()))));
    }

    /// Prints each system's figure as a multiple of its own in `base`, with a target for ours.
    pub fn show_over(&self, measure: &str, base: &Self, target: Target) {
        self.over(base).show_own(measure, target);
    }

    /// Prints how near our rate comes to its `floor`. That is judged only if it misses `target` against Linux.
    pub fn show_share(&self, floor: &Self, target: Target) {
        let (share, measure) = (self.over(floor), "  as a share of that floor");
        match target.judge(self.ratio(self.best_linux(target)), "").met {
            Some(true) => share.show(measure),
            _ => share.show_own(measure, Target::NEAR_FLOOR),
        }
    }

    fn over(&self, base: &Self) -> Self {
        let over =
            |(&system, own): (_, &Figure)| Some((system, own.with(base.0.get(&system)?, f64::div)));
        Self(self.0.iter().filter_map(over).collect())
    }

    /// The one against which `target` is hardest to meet.
    pub fn best_linux(&self, target: Target) -> System {
        let sign = if matches!(target, Target::AtLeast(_)) { 1.0 } else { -1.0 };
        let scored = System::LINUXES.map(|linux| Some((sign * self.median(linux)?, linux)));
        let best = scored.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(System::Linux, |(_, linux)| linux)
    }

    fn ratio(&self, rival: System) -> Option<f64> {
        self.0.get(&System::Arrakis)?.with(self.0.get(&rival)?, f64::div).median()
    }

    fn row(&self, measure: &str, ratio: Option<f64>, target: Option<Verdict>) {
        if !self.0.is_empty() {
            sheet::add(Row { measure: measure.into(), figures: self.0.clone(), ratio, target });
        }
    }
}

/// The p50, p99 and p99.9 of each round, in microseconds.
#[derive(Clone, Default)]
pub struct Latencies(pub [Measure; 3]);

impl Latencies {
    pub fn add(&mut self, system: System, percentiles: [f64; 3]) {
        self.0.iter_mut().zip(percentiles).for_each(|(measure, time)| measure.add(system, time));
    }

    pub fn show(&self) {
        for (measure, name) in self.0.iter().zip(["p50", "p99", "p99.9"]) {
            measure.show(&format!("  {name}, us"));
        }
    }
}

#[test]
fn the_best_linux_is_the_fastest_for_a_rate_and_the_quickest_for_a_time() {
    let mut measure = Measure::default();
    assert_eq!(measure.best_linux(Target::AtLeast(1.0)), System::Linux);
    for (system, sample) in System::LINUXES.into_iter().zip([2.0, 3.0, 1.0]) {
        measure.add(system, sample);
    }
    measure.add(System::Dpdk, 9.0);
    assert_eq!(measure.best_linux(Target::AtLeast(1.0)), System::Polling);
    assert_eq!(measure.best_linux(Target::AtMost(1.0)), System::Stock);
}
