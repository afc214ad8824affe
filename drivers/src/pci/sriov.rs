//! Virtual functions: making them, waking them and resetting them.

use super::{Address, Bar, DEVICE_CONTROL, EXPRESS, Endpoint, Function, Regions, STATUS, regions};
use crate::hal::{Clock, Mmio};
use crate::platform::{Error, PAGE, Platform};
use alloc::vec::Vec;
use core::time::Duration;

const SRIOV: u16 = 0x10;
const SRIOV_LEN: usize = 0x40;
const CONTROL: usize = 0x08;
const TOTAL_VFS: usize = 0x0e;
const NUM_VFS: usize = 0x10;
const FIRST_OFFSET: usize = 0x14;
const STRIDE: usize = 0x16;
const SYSTEM_PAGE_SIZE: usize = 0x20;
const VF_BARS: usize = 0x24;

const VF_ENABLE: u16 = 1 << 0;
const VF_MEMORY_SPACE: u16 = 1 << 3;
const ARI_HIERARCHY: u16 = 1 << 4;

const RECEIVED_MASTER_ABORT: u16 = 1 << 13;

const ARI: u16 = 0x0e;

// In the PCI Express capability.
const DEVICE_STATUS: usize = 0x0a;
const DEVICE_CAPABILITIES_2: usize = 0x24;
const DEVICE_CONTROL_2: usize = 0x28;
const START_RESET: u16 = 1 << 15;
const TRANSACTIONS_PENDING: u16 = 1 << 5;
const ARI_FORWARDING: u16 = 1 << 5;

/// How long a function must be left alone after it is made or reset.
const SETTLE: Duration = Duration::from_millis(100);
/// How much longer one may take to answer again.
const RESET_PATIENCE: Duration = Duration::from_secs(1);

/// Turns a function's VFs off, and returns the BARs that they share.
pub(super) fn probe<R: Mmio>(function: &Function<R>) -> Vec<Bar> {
    let sriov = function.extended_capability(SRIOV, SRIOV_LEN);
    let Some(sriov) = sriov.filter(|_| total_vfs(function) > 0) else { return Vec::new() };
    let config = &function.config;
    config.write(sriov + CONTROL, config.read::<u16>(sriov + CONTROL) & ARI_HIERARCHY);
    config.write(sriov + SYSTEM_PAGE_SIZE, 1u32);
    function.bars(sriov + VF_BARS, 6).collect()
}

pub(super) fn total_vfs<R: Mmio>(function: &Function<R>) -> u16 {
    let sriov = function.extended_capability(SRIOV, SRIOV_LEN);
    sriov.map_or(0, |sriov| function.config.read(sriov + TOTAL_VFS))
}

impl<R: Mmio> Endpoint<R> {
    pub fn has_sriov(&self) -> bool {
        !self.vf_bars.is_empty()
    }

    /// Makes up to `most` virtual functions, and returns without waiting for them to settle.
    pub fn enable_vfs(
        &self,
        platform: &impl Platform<Registers = R>,
        most: u16,
    ) -> Result<Vec<VirtualFunction<R>>, Error> {
        let Function { address, ecam, ref config } = self.function;
        let sriov = self.function.extended_capability(SRIOV, SRIOV_LEN);
        let sriov = sriov.ok_or(Error::Lacks("SR-IOV"))?;
        if self.vf_bars.is_empty() {
            return Err(Error::Lacks("addresses for its VFs; turn SR-IOV on in the firmware"));
        }
        if self.vf_bars.iter().any(|bar| bar.size < PAGE as u64) {
            return Err(Error::Lacks("VF registers in pages of their own"));
        }
        // The VFs' addresses depend on both of these.
        let control = if self.forward_ari() { ARI_HIERARCHY } else { 0 };
        let count = most.min(config.read(sriov + TOTAL_VFS));
        // Of a card's functions, only the first has that bit.
        let first = Function::at(platform, ecam, Address(address.0 & !7));
        if let Some(sriov) = first.extended_capability(SRIOV, SRIOV_LEN) {
            first.set_bits(sriov + CONTROL, control);
        }
        config.write(sriov + CONTROL, control);
        config.write(sriov + NUM_VFS, count);

        let [offset, stride] = [FIRST_OFFSET, STRIDE].map(|at| config.read::<u16>(sriov + at));
        let buses = self.place().buses;
        let vf = |nth: u16| {
            let id = nth.checked_mul(stride)?.checked_add(offset)?.checked_add(address.0)?;
            buses.contains(&Address(id).bus()).then(|| VirtualFunction {
                function: Function::at(platform, ecam, Address(id)),
                regions: regions(&self.vf_bars, nth),
                settled_at: Duration::ZERO,
                is_whole: false,
            })
        };
        let vfs: Option<Vec<_>> = (0..count).map(vf).collect();
        let mut vfs =
            vfs.ok_or(Error::Lacks("bus numbers for its VFs; turn SR-IOV on in the firmware"))?;
        config.write(sriov + CONTROL, control | VF_ENABLE | VF_MEMORY_SPACE);
        let settled_at = platform.now() + SETTLE;
        vfs.iter_mut().for_each(|vf| vf.settled_at = settled_at);
        Ok(vfs)
    }

    /// Lets the port above reach more than eight functions, if both ends can.
    fn forward_ari(&self) -> bool {
        let Some(port) = self.bridges.last() else { return false };
        let Some(express) = port.capability(EXPRESS) else { return false };
        let able = port.config.read::<u16>(express + DEVICE_CAPABILITIES_2) & ARI_FORWARDING != 0
            && self.function.extended_capability(ARI, 8).is_some();
        if able {
            port.set_bits(express + DEVICE_CONTROL_2, ARI_FORWARDING);
        }
        able
    }
}

#[derive(Debug)]
pub struct VirtualFunction<R> {
    pub function: Function<R>,
    pub regions: Regions,
    settled_at: Duration,
    is_whole: bool,
}

impl<R: Mmio> VirtualFunction<R> {
    /// One that a hypervisor shows as an ordinary function.
    pub fn ready_made(endpoint: Endpoint<R>) -> Self {
        endpoint.function.disable();
        Self {
            regions: endpoint.regions(),
            function: endpoint.function,
            settled_at: Duration::ZERO,
            is_whole: false,
        }
    }

    /// A whole device, lent as if it were one. Its driver resets it: a function-level reset is optional
    /// there, erases its BARs, and hangs some drives.
    pub fn whole(endpoint: Endpoint<R>) -> Self {
        Self { is_whole: true, ..Self::ready_made(endpoint) }
    }

    /// Whether a read of its own has been refused since it was last reset.
    pub fn has_aborted(&self) -> bool {
        let status: u16 = self.function.config.read(STATUS);
        status != u16::MAX && status & RECEIVED_MASTER_ABORT != 0
    }

    /// From when [`enable`](Self::enable) need not wait.
    pub fn settled_at(&self) -> Duration {
        self.settled_at
    }

    /// Lets the function answer at its BARs and do DMA.
    pub fn enable(&self, clock: &impl Clock) {
        clock.wait_for(SETTLE, || (clock.now() >= self.settled_at).then_some(()));
        clock.wait_for(RESET_PATIENCE, || self.function.check_presence().ok());
        self.function.enable();
    }

    /// Stops the function's DMA and starts a function-level reset, which every VF supports.
    pub fn reset(&mut self, clock: &impl Clock) {
        let function = &self.function;
        function.disable();
        if self.is_whole {
            return;
        }
        if let Some(express) = function.capability(EXPRESS) {
            // A function that never goes quiet is reset all the same.
            let status = || function.config.read::<u16>(express + DEVICE_STATUS);
            clock.wait_for(SETTLE, || (status() & TRANSACTIONS_PENDING == 0).then_some(()));
            function.set_bits(express + DEVICE_CONTROL, START_RESET);
        }
        self.settled_at = clock.now() + SETTLE;
    }
}
