//! The network between the guests and their load: taps in a namespace of the run's own, or real cards.

use crate::Plan;
use crate::system::System;
use crate::testbed::{output, utility};
use anyhow::{Context, Result, ensure};
use arrakis::hardware;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getgid, getuid};
use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;

const FIRST_HOST: u8 = 15;
const FURTHER_HOSTS: u8 = 100;

#[derive(Clone)]
pub enum Wire {
    /// Each system has a tap and a /24 to itself.
    Taps,
    /// Each has a virtual function, in the /24 of the load generator.
    Cards { functions: BTreeMap<System, String>, generator: Ipv4Addr },
}

impl Wire {
    pub fn lay(plan: &Plan, systems: &[System]) -> Result<Self> {
        if let Some(generator) = plan.generator {
            let names: Vec<_> = systems.iter().map(|system| system.name()).collect();
            ensure!(
                plan.vfio.len() == systems.len(),
                "--vfio needs a function for each of {}",
                names.join(", ")
            );
            let functions = systems.iter().copied().zip(plan.vfio.iter().cloned()).collect();
            return Ok(Self::Cards { functions, generator });
        }
        let (uid, gid) = (getuid(), getgid());
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)
            .context("cannot make a user namespace, which the taps need")?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
        let ip = |line: &str| output(utility("ip")?.args(line.split(' ')));
        ip("link set lo up")?;
        for &system in systems.iter().chain([&System::Floor]) {
            let (tap, gateway) = (system.name(), Self::Taps.gateway(system));
            ip(&format!("tuntap add {tap} mode tap"))?;
            ip(&format!("address add {gateway}/24 dev {tap}"))?;
            // Room for a request from every connection at once.
            ip(&format!("link set {tap} txqueuelen 10000 up"))?;
        }
        Ok(Self::Taps)
    }

    /// Where a system's load comes from.
    pub fn gateway(&self, system: System) -> Ipv4Addr {
        match self {
            Self::Taps => Ipv4Addr::new(10, 0, 2 + system as u8, 2),
            Self::Cards { generator, .. } => *generator,
        }
    }

    pub fn address(&self, system: System) -> Ipv4Addr {
        let [a, b, c, _] = self.gateway(system).octets();
        Ipv4Addr::new(a, b, c, FIRST_HOST + system as u8)
    }

    /// For a machine with several servers. The first has the system's own address.
    pub fn address_at(&self, system: System, place: usize) -> Ipv4Addr {
        let [a, b, c, own] = self.address(system).octets();
        Ipv4Addr::new(a, b, c, if place == 0 { own } else { FURTHER_HOSTS + place as u8 })
    }

    pub fn arrakis_options(&self, system: System) -> [&str; 2] {
        match self {
            Self::Taps => ["--tap", system.name()],
            Self::Cards { functions, .. } => {
                ["--vfio", functions.get(&system).map_or("", String::as_str)]
            }
        }
    }

    /// On the emulated card, the physical function comes first.
    pub fn linux_interface(&self) -> &'static str {
        if matches!(self, Self::Taps) { "eth1" } else { "eth0" }
    }

    pub fn iommu(&self) -> &'static str {
        if matches!(self, Self::Taps) { hardware::IOMMU } else { hardware::CACHING_IOMMU }
    }

    /// What gives a rival's guest its card.
    pub fn qemu_options(&self, system: System) -> Vec<String> {
        match self {
            Self::Taps => {
                let tap = format!("tap,id=wire,ifname={},script=no,downscript=no", system.name());
                vec!["-device".into(), hardware::IGB.into(), "-netdev".into(), tap]
            }
            Self::Cards { functions, .. } => {
                vec![
                    "-device".into(),
                    format!("vfio-pci,bus=network-port,host={}", functions[&system]),
                ]
            }
        }
    }
}
