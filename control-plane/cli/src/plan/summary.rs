//! How a manifest was read, as `arrakis check` prints it.

use super::{Application, Plan, protocol_name};
use crate::rate::Limits;
use crate::size::Size;
use arrakis_abi::boot::Restart;
use arrakis_abi::grant::{Quotas, Share};
use arrakis_policy::placement::Placement;
use std::path::PathBuf;

impl Plan {
    pub fn summary(&self, machine_memory: u64, placements: &[Placement]) -> String {
        let mut text =
            format!("machine\n  cpus      {}\n  memory    {}\n", self.cpus, Size(machine_memory));
        for (application, &placement) in self.applications.iter().zip(placements) {
            text += &format!("\napplication {}\n", application.grant.name);
            for (key, values) in application.rows(placement) {
                if !values.is_empty() {
                    text += &format!("  {key:<9} {}\n", values.join("; "));
                }
            }
        }
        text
    }
}

fn each<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> Vec<String> {
    items.into_iter().map(show).collect()
}

fn access(writable: bool) -> &'static str {
    if writable { "writable" } else { "read-only" }
}

impl Application {
    fn rows(&self, placement: Placement) -> [(&'static str, Vec<String>); 15] {
        let grant = &self.grant;
        let Quotas { threads, processes, handles, pinned } = grant.quotas;
        let pinned = Size(pinned.min(grant.memory));
        let restart = match self.restart {
            Restart::Never => "never",
            Restart::OnFailure => "on failure",
            Restart::Always => "always",
        };
        let addresses = each(&grant.addresses, |one| {
            let ipv6 = one.ipv6.map(|ipv6| format!(", {}/{}", ipv6.ip, ipv6.prefix_len));
            format!("{}/{}{}", one.ip, one.prefix_len, ipv6.unwrap_or_default())
        });
        let ports = each(&grant.ports, |&(protocol, range)| match protocol_name(protocol) {
            name if range.first == range.last => format!("{}/{name}", range.first),
            name => format!("{}-{}/{name}", range.first, range.last),
        });
        let published = each(&self.published, |one| {
            format!("{}/{} at 127.0.0.1:{}", one.port, protocol_name(one.protocol), one.host_port)
        });
        let rates = [("network", grant.rates.network), ("storage", grant.rates.storage)];
        let rates = rates.into_iter().filter(|(_, rate)| rate.is_limited());
        let mediated = [("network", placement.network), ("storage", placement.storage)];
        let mediated = mediated.into_iter().filter_map(|(kind, reason)| Some((kind, reason?)));
        let vsas = each(&grant.vsas, |vsa| {
            let size = if vsa.read_only { "read-only".into() } else { Size(vsa.size).to_string() };
            let mount = self.mounts.iter().find(|(name, _)| *name == vsa.name);
            let mount = mount.map(|(_, path)| format!(", at {}", path.display()));
            format!("{}, {size}{}", vsa.name, mount.unwrap_or_default())
        });
        let share = |(share, path): (&Share, &PathBuf)| {
            format!("{}, {}, at {}", share.name, access(share.writable), path.display())
        };
        let waits = each(&grant.doorbells.wait, |name| format!("waits on {name}"));
        let rings = each(&grant.doorbells.ring, |name| format!("rings {name}"));
        [
            ("command", vec![format!("{:?}", self.command)]),
            ("restart", vec![restart.into()]),
            ("address", addresses),
            ("ports", ports),
            ("publish", published),
            ("memory", vec![Size(grant.memory).to_string()]),
            ("cpus", each(&grant.cpus, u16::to_string)),
            (
                "quota",
                vec![format!(
                    "{threads} threads, {processes} processes, {handles} handles, {pinned} pinned"
                )],
            ),
            ("rate", each(rates, |(kind, rate)| format!("{kind}, {}", Limits(rate)))),
            ("enforce", each(grant.enforce.then_some(true), |on| on.to_string())),
            ("mediated", each(mediated, |(kind, reason)| format!("{kind}, as {reason}"))),
            ("vsa", vsas),
            ("export", each(grant.exports.iter().zip(&self.exported), share)),
            ("import", each(grant.imports.iter().zip(&self.imported), share)),
            ("doorbells", [waits, rings].concat()),
        ]
    }
}
