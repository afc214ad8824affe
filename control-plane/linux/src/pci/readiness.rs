//! What VFIO needs of a machine and of a function. Each complaint ends in its remedy.

use super::{Function, System, VFIO, names, read, target};
use anyhow::{Context, Error, Result, bail, ensure};
use rustix::fs::Access;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use std::path::PathBuf;

const NO_IOMMU: &str = "turn on VT-d or AMD-Vi in the firmware's settings, and boot Linux with \
                        intel_iommu=on on an Intel machine";
pub const OWN_GROUP: &str = "move the card to a slot whose port has ACS, as the processor's own do";
/// These do no DMA, so VFIO lets them share a group with its own.
const HARMLESS: [&str; 3] = [VFIO, "pci-stub", "pcieport"];

impl System<'_> {
    pub fn check_iommu(self) -> Result<()> {
        let has_groups = !names(&self.path("sys/kernel/iommu_groups")).is_empty();
        ensure!(has_groups, "Linux has no IOMMU; {NO_IOMMU}");
        Ok(())
    }

    pub fn check_driver(self) -> Result<()> {
        let is_loaded = self.path("sys/bus/pci/drivers").join(VFIO).exists();
        ensure!(is_loaded, "Linux has no {VFIO} driver loaded; run `sudo modprobe {VFIO}`");
        Ok(())
    }

    /// Without interrupt remapping, whoever drives a function can interrupt the machine as any device.
    fn check_interrupts(self) -> Result<()> {
        let waiver = "sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts";
        ensure!(
            read(self.path(waiver)) != "Y",
            "Linux would let a device forge interrupts; run `echo 0 | sudo tee /{waiver}`"
        );
        Ok(())
    }
}

impl Function<'_> {
    /// All that keeps a function of a known [kind](Self::kind) from being passed to a machine.
    pub fn faults(&self) -> Vec<Error> {
        let access = self.check_bound().and_then(|()| self.check_access());
        let checks = match self.group() {
            Err(error) => vec![Err(error)],
            Ok(_) => vec![self.check_group(&[]), access, self.system.check_interrupts()],
        };
        checks.into_iter().chain([self.check_physical()]).filter_map(Result::err).collect()
    }

    pub fn group(&self) -> Result<u32> {
        // VFIO makes such groups up when it is told to do without an IOMMU.
        let is_real = read(self.path("iommu_group/name")) != "vfio-noiommu";
        let number = target(self.path("iommu_group")).and_then(|name| name.parse().ok());
        number.filter(|_| is_real).with_context(|| format!("no IOMMU guards it; {NO_IOMMU}"))
    }

    pub(super) fn group_file(&self) -> Result<PathBuf> {
        Ok(self.system.path(format!("dev/vfio/{}", self.group()?)))
    }

    /// `leaving` are about to be bound too.
    pub(super) fn check_group(&self, leaving: &[Function]) -> Result<()> {
        let group = self.group()?;
        for other in self.system.functions_in(&self.path("iommu_group/devices")) {
            let stays = !leaving.iter().chain([self]).any(|one| one.address == other.address);
            if let Some(driver) = other.driver().filter(|it| stays && !HARMLESS.contains(&&**it)) {
                // Only of a NIC or an NVMe drive can we tell that nothing depends on it.
                let is_known = driver == "nvme" || !other.interfaces().is_empty();
                let (is_spare, other) = (is_known && other.check_unused().is_ok(), other.address);
                let cause = format!(
                    "it shares IOMMU group {group} with {other}, which Linux's {driver} drives; {OWN_GROUP}"
                );
                ensure!(is_spare, cause);
                bail!(
                    "{cause}, or give that function up with `echo {other} | sudo tee \
                     /sys/bus/pci/drivers/{driver}/unbind`"
                );
            }
        }
        Ok(())
    }

    fn check_bound(&self) -> Result<()> {
        if self.is_bound() {
            return Ok(());
        }
        self.check_unused()?;
        let (address, driver) = (&self.address, self.driver().unwrap_or("no driver".into()));
        bail!("it is bound to {driver}, and not {VFIO}; run `sudo arrakis bind {address}`")
    }

    fn check_access(&self) -> Result<()> {
        for file in [self.system.path("dev/vfio/vfio"), self.group_file()?] {
            let name = file.display();
            match rustix::fs::access(&file, Access::READ_OK | Access::WRITE_OK) {
                Ok(()) => {}
                Err(rustix::io::Errno::NOENT) => {
                    bail!("{name} is missing; in a container, add it with `--device {name}`")
                }
                Err(_) => bail!("you may not use {name}; run `sudo chown $USER {name}`"),
            }
        }
        Ok(())
    }

    /// Linux's driver answers a virtual function's mailbox only while its own interface is up.
    fn check_physical(&self) -> Result<()> {
        let address = target(self.path("physfn")).and_then(|name| name.parse().ok());
        let Some(physical) = address.map(|address| Function { address, ..*self }) else {
            return Ok(());
        };
        match physical.interfaces().into_iter().find(|name| !physical.is_up(name)) {
            Some(name) => bail!("its physical function is down; run `sudo ip link set {name} up`"),
            None => Ok(()),
        }
    }
}

/// Makes sure that this process, and each of its children, may lock `bytes` for devices to reach.
pub fn check_locked_memory(bytes: u64) -> Result<()> {
    let most = getrlimit(Resource::Memlock).maximum;
    setrlimit(Resource::Memlock, Rlimit { current: most, maximum: most })?;
    let is_exempt = capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
    if let Some(most) = most.filter(|&most| most < bytes && !is_exempt) {
        bail!(
            "devices need {} MiB of locked memory, and the limit is {} KiB; run `sudo prlimit \
             --memlock=unlimited --pid $$`, or raise `memlock` in /etc/security/limits.conf or a \
             service's LimitMEMLOCK",
            bytes.div_ceil(1 << 20),
            most >> 10
        );
    }
    Ok(())
}
