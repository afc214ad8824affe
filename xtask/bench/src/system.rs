//! What is measured: Arrakis, and its rivals.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Arrakis,
    /// Linux, tuned
    Linux,
    /// Tuned, and polling the card from its socket calls
    Polling,
    /// As Debian ships it
    Stock,
    /// DPDK's testpmd, where an experiment has it
    Dpdk,
    /// Arrakis's devices with no server on them. It takes turns too, but has no column.
    #[value(skip)]
    Floor,
}

impl System {
    pub const LINUXES: [Self; 3] = [Self::Linux, Self::Polling, Self::Stock];

    pub fn name(self) -> &'static str {
        ["arrakis", "linux", "polling", "stock", "dpdk", "floor"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["Arrakis", "Linux", "Busy-polling", "Stock", "DPDK", "the devices"][self as usize]
    }
}
