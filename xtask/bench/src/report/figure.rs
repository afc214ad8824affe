//! The samples of one figure, one from each round.

use std::fmt::{self, Display};

/// In the order of the rounds.
#[derive(Clone, Default)]
pub struct Figure(pub(super) Vec<f64>);

impl Figure {
    pub fn median(&self) -> Option<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let upper = sorted.get(sorted.len() / 2)?;
        Some((sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
    }

    pub fn range(&self) -> [f64; 2] {
        [f64::min, f64::max].map(|pick| self.0.iter().copied().reduce(pick).unwrap_or_default())
    }

    /// Half the range, as a percentage of the median.
    pub fn spread(&self) -> Option<f64> {
        let [least, most] = self.range();
        let median = self.median().filter(|&median| median > 0.0 && self.0.len() > 1)?;
        Some(50.0 * (most - least) / median)
    }

    /// Combines two figures round by round, so that a change in the host's speed falls on both alike. If they
    /// did not share their rounds, it combines their medians.
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(match self.0.len() == other.0.len() {
            true => self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect(),
            false => Vec::from_iter(self.median().zip(other.median()).map(|(a, b)| combine(a, b))),
        })
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(median) = self.median() else { return f.pad("") };
        let spread = self.spread().map(|spread| format!("±{spread:.0}%")).unwrap_or_default();
        f.pad(&format!("{} {spread:<5}", rounded(median)))
    }
}

pub fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| number.abs() < limit).count();
    format!("{number:.decimals$}")
}

#[test]
fn a_figure_is_its_median_and_spread() {
    assert_eq!(Figure::default().to_string(), "");
    assert_eq!(Figure(vec![300.0, 100.0, 200.0]).to_string(), "200 ±50% ");
    assert_eq!(Figure(vec![300.0, 100.0, 900.0, 200.0]).median(), Some(250.0));
}

#[test]
fn a_ratio_is_taken_within_each_round() {
    let ours = Figure(vec![40.0, 20.0, 30.0]);
    assert_eq!(ours.with(&Figure(vec![20.0, 10.0, 5.0]), |a, b| a / b).0, [2.0, 2.0, 6.0]);
    assert_eq!(ours.with(&Figure(vec![10.0]), |a, b| a / b).0, [3.0]);
}
