//! Taking functions from Linux's drivers, and giving them back. Neither outlasts a reboot.

use super::{Address, Function, System, VFIO, read};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

impl System<'_> {
    /// Gives functions to VFIO, and their groups to `user`. If one is refused, none is left so.
    pub fn bind(self, addresses: &[Address], user: Option<u32>) -> Result<()> {
        let all = self.find_all(addresses)?;
        each(&all, |one| {
            one.kind()?;
            one.check_group(&all)?;
            one.check_unused()?;
            one.check_unclaimed()
        })?;
        self.check_driver()?;
        let moving: Vec<_> = all.iter().filter(|one| !one.is_bound()).collect();
        let outcome = each(&all, |one| {
            if !one.is_bound() {
                one.move_to(VFIO)?;
            }
            ensure!(one.is_bound(), "{VFIO} refuses it, so it is as it was; `sudo dmesg` says why");
            let file = one.group_file()?;
            std::os::unix::fs::chown(&file, user, None)
                .with_context(|| format!("cannot hand {} over", file.display()))
        });
        if outcome.is_err() {
            let moved = moving.iter().filter(|one| read(one.path("driver_override")) == VFIO);
            // The first failure is the one to report.
            moved.for_each(|one| _ = one.move_to(""));
        }
        outcome
    }

    /// Lets Linux choose the functions' drivers again.
    pub fn unbind(self, addresses: &[Address]) -> Result<()> {
        let all = self.find_all(addresses)?;
        each(&all, |one| {
            ensure!(one.is_bound(), "it is not bound to {VFIO}, so there is nothing to undo");
            // Linux would wait for as long as it is in use. A group can be opened once.
            match File::open(one.group_file()?) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                    bail!("a machine is using it; stop that first")
                }
                _ => Ok(()),
            }
        })?;
        each(&all, |one| one.move_to(""))
    }

    fn find_all(&self, addresses: &[Address]) -> Result<Vec<Function<'_>>> {
        addresses.iter().map(|address| self.function(address)).collect()
    }
}

fn each(all: &[Function], action: impl Fn(&Function) -> Result<()>) -> Result<()> {
    all.iter().try_for_each(|one| action(one).with_context(|| one.address.clone()))
}

impl Function<'_> {
    /// With no name, Linux chooses the driver.
    fn move_to(&self, driver: &str) -> Result<()> {
        write(&self.path("driver_override"), driver)?;
        if self.driver().is_some() {
            write(&self.path("driver/unbind"), &self.address.0)?;
        }
        write(&self.system.path("sys/bus/pci/drivers_probe"), &self.address.0)
    }
}

fn write(path: &Path, line: &str) -> Result<()> {
    let file = File::options().write(true).truncate(true).open(path);
    match file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("only root may change its driver; run this with sudo")
        }
        outcome => outcome.with_context(|| format!("cannot write {}", path.display())),
    }
}
