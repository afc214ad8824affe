//! PCI, SR-IOV, VT-d, Intel NICs and NVMe, written over the small traits in [`hal`].

#![no_std]

pub mod hal;
