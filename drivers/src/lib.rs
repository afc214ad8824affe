//! PCI, SR-IOV, VT-d, Intel NICs and NVMe, written over the small traits in [`hal`].

#![no_std]

extern crate alloc;

pub mod hal;
pub mod intel;
pub mod nvme;
pub mod pci;
pub mod platform;
pub mod vtd;
