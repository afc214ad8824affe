//! The samples of one figure, one from each round.

use std::fmt::{self, Display};

/// In rising order.
#[derive(Clone, Default)]
pub struct Figure(pub(super) Vec<f64>);

impl Figure {
    pub fn add(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|&other| other < sample), sample);
    }

    pub fn median(&self) -> Option<f64> {
        let upper = self.0.get(self.0.len() / 2)?;
        Some((self.0[(self.0.len() - 1) / 2] + upper) / 2.0)
    }

    /// Half the range, as a percentage of the median.
    pub fn spread(&self) -> Option<f64> {
        let [least, .., most] = self.0[..] else { return None };
        self.median().filter(|&median| median > 0.0).map(|median| 50.0 * (most - least) / median)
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
    let mut figure = Figure::default();
    assert_eq!(figure.to_string(), "");
    [300.0, 100.0, 200.0].into_iter().for_each(|sample| figure.add(sample));
    assert_eq!(figure.to_string(), "200 ±50% ");
    figure.add(900.0);
    assert_eq!(figure.median(), Some(250.0));
}
