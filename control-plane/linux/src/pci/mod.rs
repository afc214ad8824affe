//! This machine's PCI functions, as `/sys` shows them: which can be passed to a machine, and why not.

mod binding;
mod readiness;
#[cfg(test)]
mod tests;
mod users;

pub use readiness::check_locked_memory;

use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// The locked memory that a holder needs for a NIC function's first queue pair, and for a VSIC.
pub const NIC_MEMORY: u64 = 7 << 20;
pub const VSIC_MEMORY: u64 = 3 << 20;

const INTEL: u32 = 0x8086;
const NVME: u32 = 0x01_08_02;
const VFIO: &str = "vfio-pci";

/// In the form that Linux names a function by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(String);

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |digits: &str, most: u32| {
            let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|&number| is_plain && number <= most)
        };
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let (domain, bus) = (number(domain, u32::MAX)?, number(bus, 0xff)?);
            let (device, function) = (number(device, 0x1f)?, number(function, 7)?);
            Some(Self(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")))
        };
        parse().ok_or("a PCI address is like 0000:01:10.0; `arrakis doctor` lists this machine's")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A network card whose virtual functions we can drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    Intel82576,
    Intel82599,
}

impl Card {
    fn of_vf(vendor: u32, device: u32) -> Option<Self> {
        match (vendor, device) {
            (INTEL, 0x10ca) => Some(Self::Intel82576),
            (INTEL, 0x10ed) => Some(Self::Intel82599),
            _ => None,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Intel82576 { "82576" } else { "82599" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Nic(Card),
    Drive,
}

/// The functions that a machine is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passed {
    pub nics: Vec<(Address, Card)>,
    pub drive: Option<Address>,
}

/// The folder that holds `sys`, `proc` and `dev`.
#[derive(Clone, Copy)]
pub struct System<'a>(&'a Path);

pub struct Function<'a> {
    system: System<'a>,
    pub address: Address,
}

impl<'a> System<'a> {
    pub fn this() -> Self {
        Self(Path::new("/"))
    }

    fn path(self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn functions(self) -> impl Iterator<Item = Function<'a>> {
        self.functions_in(&self.path("sys/bus/pci/devices"))
    }

    fn functions_in(self, folder: &Path) -> impl Iterator<Item = Function<'a>> + use<'a> {
        let addresses = names(folder).into_iter().filter_map(|name| name.parse().ok());
        addresses.map(move |address| Function { system: self, address })
    }

    pub fn function(self, address: &Address) -> Result<Function<'a>> {
        let function = Function { system: self, address: address.clone() };
        ensure!(
            function.path("").exists(),
            "there is no PCI function {address}; `arrakis doctor` lists those that can be used"
        );
        Ok(function)
    }

    /// Sorts the functions that the operator names, and refuses any that cannot be used as it is.
    pub fn pass(self, addresses: &[Address]) -> Result<Passed> {
        let (mut passed, mut groups) = (Passed::default(), Vec::new());
        for address in addresses {
            let function = self.function(address)?;
            let kind = function.kind().with_context(|| address.clone())?;
            if let Some(fault) = function.faults().into_iter().next() {
                return Err(fault.context(address.clone()));
            }
            let group = function.group()?;
            if let Some(&(other, _)) = groups.iter().find(|&&(_, taken)| taken == group) {
                ensure!(other != address, "{address} is given twice");
                bail!(
                    "{other} and {address} share IOMMU group {group}, so they cannot be kept apart; \
                     give only one, or {}",
                    readiness::OWN_GROUP
                );
            }
            groups.push((address, group));
            match kind {
                Kind::Nic(card) => passed.nics.push((address.clone(), card)),
                Kind::Drive => {
                    if let Some(other) = passed.drive.replace(address.clone()) {
                        bail!("{other} and {address} are both drives, and a machine has one");
                    }
                }
            }
        }
        Ok(passed)
    }
}

impl<'a> Function<'a> {
    pub fn path(&self, file: &str) -> PathBuf {
        self.system.path("sys/bus/pci/devices").join(&self.address.0).join(file)
    }

    fn hexadecimal(&self, file: &str) -> u32 {
        u32::from_str_radix(read(self.path(file)).trim_start_matches("0x"), 16).unwrap_or(0)
    }

    /// Its vendor's number, and its own.
    pub fn id(&self) -> (u16, u16) {
        (self.hexadecimal("vendor") as u16, self.hexadecimal("device") as u16)
    }

    pub fn driver(&self) -> Option<String> {
        target(self.path("driver"))
    }

    pub fn is_bound(&self) -> bool {
        self.driver().is_some_and(|driver| driver == VFIO)
    }

    /// If this is the physical function of a card whose virtual ones we can drive, that card.
    pub fn card(&self) -> Option<Card> {
        Card::of_vf(self.hexadecimal("vendor"), self.hexadecimal("sriov_vf_device"))
    }

    pub fn virtual_functions(&self) -> u32 {
        read(self.path("sriov_numvfs")).parse().unwrap_or(0)
    }

    /// How to get virtual functions of a physical one.
    pub fn advice(&self) -> String {
        match target(self.path("virtfn0")) {
            Some(first) => format!("give one of its virtual functions, such as {first}"),
            None => format!(
                "make virtual functions with `echo 2 | sudo tee /sys/bus/pci/devices/{}/sriov_numvfs`",
                self.address
            ),
        }
    }

    pub fn kind(&self) -> Result<Kind> {
        let (vendor, device) = (self.hexadecimal("vendor"), self.hexadecimal("device"));
        match (Card::of_vf(vendor, device), self.card()) {
            (Some(card), _) => Ok(Kind::Nic(card)),
            (_, Some(card)) => {
                bail!("it is an {card}'s physical function, which stays Linux's; {}", self.advice())
            }
            _ if self.hexadecimal("class") == NVME => Ok(Kind::Drive),
            _ => bail!(
                "Arrakis has no driver for {vendor:04x}:{device:04x}, only for NVMe and the virtual \
                 functions of Intel's 82576 and 82599; any other network card works with --host linux \
                 --xdp, and any other disk with --state"
            ),
        }
    }

    /// Its interfaces in this network namespace.
    fn interfaces(&self) -> Vec<String> {
        names(&self.path("net"))
    }

    fn is_up(&self, interface: &str) -> bool {
        self.hexadecimal(&format!("net/{interface}/flags")) & libc::IFF_UP as u32 != 0
    }
}

/// A file that is missing says nothing.
fn read(path: PathBuf) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().into()
}

/// The last part of a link's target.
fn target(link: PathBuf) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into())
}

/// What a folder holds, in order.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}
