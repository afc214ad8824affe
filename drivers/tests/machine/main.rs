//! The control plane's drivers, on firmware tables and hardware that QEMU cannot imitate.

mod firmware;
mod nvme;
mod pci;
mod tables;
mod virtio;
mod vtd;
