//! What holds on a machine that is not the kernel behind an IOMMU, where that differs.

use super::report::Rule;

fn rule((name, description, enforcer): (&str, &str, &str)) -> Rule {
    Rule { name: name.into(), description: description.into(), enforcer: enforcer.into() }
}

pub fn without_iommu() -> Vec<Rule> {
    vec![rule(("dma", "with no IOMMU, DMA reaches no application's memory", "mediator"))]
}

/// docs/linux.md explains each rule.
pub fn on_linux(has_devices: bool) -> Vec<Rule> {
    // Linux exempts root from its limit on threads.
    let threads = if rustix::process::getuid().is_root() { "nobody" } else { "linux" };
    let rules = [
        ("neighbours", "applications cannot read or signal each other", "linux"),
        ("host", "applications cannot reach this machine's files or sockets", "linux"),
        ("vsas", "a direct VSIC's block I/O reaches no other VSA", "linux"),
        ("cpus", "an application keeps to its CPUs", "linux"),
        ("threads", "the quota of threads", threads),
        ("handles", "the quota of handles", "control-plane"),
        ("pinned", "the quota of pinned memory", "control-plane"),
        ("memory", "the memory grant, checked each second", "control-plane"),
        ("processes", "the quota of processes", "nobody"),
        ("cpu-share", "a fair share of CPU", "nobody"),
        ("same-user", "this user's other programs cannot read applications", "nobody"),
    ];
    let with_devices = [
        ("dma", "a real device reaches only its holder's pinned memory", "iommu"),
        (
            "pci",
            "a holder cannot reach configuration space, the IOMMU or another's function",
            "linux",
        ),
        ("msi-x", "a holder keeps out of its function's MSI-X table", "nobody"),
        ("mac", "a holder keeps to its MAC address, where `ip link` has not fixed it", "nobody"),
    ];
    rules.into_iter().chain(with_devices.into_iter().filter(|_| has_devices)).map(rule).collect()
}
