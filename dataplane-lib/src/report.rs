//! This instance's part in what `arrakis status` shows.

use crate::system::REPORT;
use arrakis_abi::report::Counters;

/// The counts of one queue, volume or stack, as the report last had them.
#[derive(Debug, Default)]
pub struct Published(Counters);

impl Published {
    #[inline]
    pub fn update(&mut self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.0;
        change(&mut counters);
        if counters != self.0
            && let Some(report) = *REPORT
        {
            report.publish(counters, &mut self.0);
        }
    }
}
