//! Which whole-system tests run a second time, on another host or card.

/// The tests whose names hold any of these run only with the kernel.
pub const KERNEL_ONLY: &[&str] = &[
    // These choose their own hosts.
    "linux::",
    "selftest::",
    // These are about the kernel, QEMU, or the emulated devices and what they record.
    "devices::",
    "image::",
    "intel_82599::",
    "power_cut::",
    "virtio::",
    "protection::direct",
    "qemu",
    "a_cpu_without_x2apic",
    "a_drive_that_holds_foreign_data",
    "a_machine_that_falls_short",
    "a_machine_with_no_iommu",
    "each_acknowledged_set_has_a_flush",
    "status_describes_a_running_machine",
    "the_kernels_log",
    // Linux is not held to the memory grant call by call.
    "running_past_the_grant",
    "the_end_of_the_grant",
];

/// With `--long`, these run again on each of the other cards.
pub const OTHER_CARDS: &[(&str, &[&str])] =
    &[("82599", &["redis::", "protection::"]), ("virtio", &["redis::"])];
