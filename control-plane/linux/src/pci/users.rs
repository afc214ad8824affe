//! What Linux would lose with a function: its mounts, its swap and its routes.

use super::{Function, names, read};
use anyhow::{Result, bail, ensure};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

impl Function<'_> {
    pub(super) fn check_unused(&self) -> Result<()> {
        let count = self.virtual_functions();
        ensure!(count == 0, "Linux would remove its {count} virtual functions; {}", self.advice());
        let interfaces = self.interfaces();
        // The folder shows only this namespace's.
        ensure!(
            !interfaces.is_empty() || !self.path("net").exists(),
            "its interface is in another network namespace; move it back first"
        );
        interfaces.iter().try_for_each(|name| self.check_interface(name))?;
        self.block_devices().iter().try_for_each(|name| self.check_block_device(name))
    }

    fn check_interface(&self, name: &str) -> Result<()> {
        let lists = |table: &str| {
            read(self.system.path(table)).split_whitespace().any(|field| field == name)
        };
        let remedy = format!("if nothing needs it, run `sudo ip link set {name} down`");
        ensure!(!lists("proc/net/route"), "{name} carries this machine's routes; {remedy}");
        // That file has only IPv4's main table, but an interface that is down is in none.
        ensure!(!self.is_up(name), "{name} is up, and may carry this machine's routes; {remedy}");
        let links = names(&self.path(&format!("net/{name}")));
        match links.iter().find_map(|link| link.strip_prefix("upper_")) {
            Some(upper) => bail!("{upper} is built on {name}; take that apart first"),
            None => Ok(()),
        }
    }

    /// A drive's namespaces, each after its partitions.
    fn block_devices(&self) -> Vec<String> {
        let controllers = names(&self.path("nvme")).into_iter();
        let entries = controllers.flat_map(|name| names(&self.path("nvme").join(name)));
        let disks = entries.filter(|name| name.starts_with("nvme")).map(|name| {
            // With multipath a controller has only `nvme0c1n2`, a hidden way to `nvme0n2`.
            match name.split_once('c').zip(name.rsplit_once('n')) {
                Some(((subsystem, _), (_, namespace))) => format!("{subsystem}n{namespace}"),
                None => name,
            }
        });
        let with_partitions = |disk: String| {
            let mut all = names(&self.system.path("sys/class/block").join(&disk));
            all.retain(|name| name.starts_with(&disk));
            all.into_iter().chain([disk])
        };
        disks.flat_map(with_partitions).collect()
    }

    fn check_block_device(&self, name: &str) -> Result<()> {
        let (system, path) = (self.system, format!("/dev/{name}"));
        let folder = system.path("sys/class/block").join(name);
        let number = read(folder.join("dev"));
        for mount in read(system.path("proc/self/mountinfo")).lines() {
            // Btrfs shows a number of its own, and the root may show no name.
            if let [_, _, device, _, place, rest @ ..] = &mount.split(' ').collect::<Vec<_>>()[..]
                && (*device == number || rest.contains(&&*path))
            {
                bail!("{path} is mounted on {place}; unmount it first");
            }
        }
        let is_swap = read(system.path("proc/swaps")).split_whitespace().any(|field| field == path);
        ensure!(!is_swap, "{path} is swap space; run `sudo swapoff {path}` first");
        if let Some(holder) = names(&folder.join("holders")).first() {
            bail!("{holder} is built on {path}; take that apart first");
        }
        let backs = |other: &String| {
            read(system.path(format!("sys/class/block/{other}/loop/backing_file"))) == path
        };
        if let Some(other) = names(&system.path("sys/class/block")).into_iter().find(backs) {
            bail!("{other} is built on {path}; take that apart first");
        }
        Ok(())
    }

    /// Linux knows of more users than it shows, such as mounts in other namespaces, and ZFS.
    pub(super) fn check_unclaimed(&self) -> Result<()> {
        for name in self.block_devices() {
            let path = self.system.path("dev").join(&name);
            match File::options().read(true).custom_flags(libc::O_EXCL).open(path) {
                Ok(_) => {}
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                    bail!("/dev/{name} is in use, perhaps by a container's mount; end that first")
                }
                Err(error) => {
                    bail!("cannot tell whether /dev/{name} is in use: {error}; run this as root")
                }
            }
        }
        Ok(())
    }
}
