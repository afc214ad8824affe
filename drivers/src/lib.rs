//! PCI, SR-IOV, VT-d, Intel NICs, NVMe and virtio, written over the small traits in [`hal`].

#![no_std]

extern crate alloc;

pub mod firmware;
pub mod hal;
pub mod intel;
pub mod nvme;
pub mod pci;
pub mod platform;
pub mod virtio;
pub mod vtd;
