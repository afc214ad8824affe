//! What holds on a machine that is not the kernel behind an IOMMU, where that differs.

use super::report::Rule;

pub fn without_iommu() -> Vec<Rule> {
    let rule = "with no IOMMU, DMA reaches no application's memory";
    vec![Rule { rule: rule.into(), enforcer: "mediator".into() }]
}

/// docs/linux.md explains each rule.
pub fn on_linux(has_devices: bool) -> Vec<Rule> {
    // Linux exempts root from its limit on threads.
    let threads = if rustix::process::getuid().is_root() { "nobody" } else { "linux" };
    let rules = [
        ("applications cannot read or signal each other", "linux"),
        ("applications cannot reach this machine's files or sockets", "linux"),
        ("block I/O reaches no other VSA", "linux, or the mediator"),
        ("an application keeps to its CPUs", "linux"),
        ("the quota of threads", threads),
        ("the quotas of handles and pinned memory", "control plane"),
        ("the memory grant", "control plane, each second"),
        ("the quota of processes", "nobody"),
        ("a fair share of CPU", "nobody"),
        ("this user's other programs cannot read applications", "nobody"),
    ];
    let with_devices = [
        ("a real device reaches only its holder's pinned memory", "iommu"),
        ("a holder cannot reach configuration space, the IOMMU or another's function", "linux"),
        ("a holder keeps out of its function's MSI-X table", "nobody"),
        ("a holder keeps to its MAC address", "nobody, unless `ip link` has fixed it"),
    ];
    let all = rules.into_iter().chain(with_devices.into_iter().filter(|_| has_devices));
    all.map(|(rule, enforcer)| Rule { rule: rule.into(), enforcer: enforcer.into() }).collect()
}
