//! The grant that a manifest's entry stands for, with its defaults.

use super::GATEWAY;
use super::manifest::App;
use super::values::{Interface, Ports};
use crate::size::GIB;
use arrakis_abi::filter::PortRange;
use arrakis_abi::grant::{Address, Doorbells, Grant, Ipv6Address, Quotas, Rates, Share, VsaGrant};
use std::net::Ipv4Addr;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

/// `place` is the entry's among the applications.
pub fn of(app: &App, place: usize) -> Grant {
    let only = |port| PortRange { first: port, last: port };
    let share = |name: &String, writable| Share { name: name.clone(), writable };
    let usual = Quotas::default();
    Grant {
        name: app.name.clone(),
        addresses: vec![address(app, interface(app, place))],
        ports: match &app.ports {
            Some(ports) => ports.iter().map(|&Ports(protocol, range)| (protocol, range)).collect(),
            None => app.publish.iter().map(|one| (one.protocol, only(one.port))).collect(),
        },
        vsas: (app.vsa.iter())
            .map(|vsa| {
                let read_only = vsa.writable == Some(false);
                let size = vsa.size.filter(|_| !read_only).map_or(0, |size| size.0);
                VsaGrant { name: vsa.name.clone(), size, read_only }
            })
            .collect(),
        memory: app.memory.map_or(GIB, |memory| memory.0),
        cpus: app.cpus.clone().map_or(Vec::new(), |cpus| cpus.0),
        quotas: Quotas {
            threads: app.quota.threads.unwrap_or(usual.threads),
            processes: app.quota.processes.unwrap_or(usual.processes),
            handles: app.quota.handles.unwrap_or(usual.handles),
            pinned: app.quota.pinned.map_or(usual.pinned, |pinned| pinned.0),
        },
        rates: Rates { network: app.rate.network.0, storage: app.rate.storage.0 },
        enforce: app.enforce,
        doorbells: Doorbells { wait: app.doorbells.wait.clone(), ring: app.doorbells.ring.clone() },
        exports: app.export.iter().map(|export| share(&export.name, export.writable)).collect(),
        imports: app.import.iter().map(|import| share(&import.name, import.writable)).collect(),
    }
}

pub fn interface(app: &App, place: usize) -> Interface {
    let ip = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + place as u32);
    app.address.unwrap_or(Interface { ip, prefix_len: 24 })
}

fn address(app: &App, interface: Interface) -> Address {
    let reaches_gateway = interface.reaches(GATEWAY) && interface.ip != GATEWAY;
    Address {
        ip: interface.ip.into(),
        prefix_len: interface.prefix_len,
        gateway: app.gateway.or(reaches_gateway.then_some(GATEWAY)).map(Into::into),
        ipv6: app.ipv6.as_ref().map(|ipv6| Ipv6Address {
            ip: ipv6.address.ip,
            prefix_len: ipv6.address.prefix_len,
            gateway: ipv6.gateway,
        }),
    }
}
