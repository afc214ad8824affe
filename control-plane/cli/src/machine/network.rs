//! What is at the other end of the network card's wire.

use super::Qemu;
use crate::gateway::Ports;
use crate::options::Run;
use crate::plan::{Plan, protocol_name};
use anyhow::{Context, Result};
use std::fs::File;
use std::os::{fd::OwnedFd, unix::net::UnixStream};
use std::thread::JoinHandle;

pub enum Network {
    Tap(String),
    Socket(UnixStream),
    /// QEMU's user network.
    BuiltIn,
    /// The same behind our gateway, and a line for each port that says where it is.
    Published(Ports, Vec<String>),
}

impl Network {
    pub fn open(plan: &Plan, options: &Run) -> Result<Self> {
        if let Some(path) = &options.testing.wire {
            let socket = UnixStream::connect(path);
            return Ok(Self::Socket(
                socket.with_context(|| format!("cannot connect to {}", path.display()))?,
            ));
        }
        if let Some(name) = &plan.tap {
            // Given an unknown name, QEMU would make a device that leads nowhere.
            let (any_socket, _) = UnixStream::pair()?;
            rustix::net::netdevice::name_to_index(any_socket, name).ok().with_context(|| {
                format!("there is no tap device `{name}`; `ip tuntap add NAME mode tap user $USER` makes one")
            })?;
            return Ok(Self::Tap(name.clone()));
        }
        let (mut ports, mut notices) = (Ports::new()?, Vec::new());
        for application in &plan.applications {
            for &publish in &application.published {
                let address = ports.publish(publish, application.address)?;
                let (name, protocol) = (&application.grant.name, protocol_name(publish.protocol));
                notices.push(format!("{name}: {}/{protocol} is at {address}", publish.port));
            }
        }
        Ok(if notices.is_empty() { Self::BuiltIn } else { Self::Published(ports, notices) })
    }

    /// Returns the gateway's thread, which ends soon after QEMU.
    pub fn attach(self, qemu: &mut Qemu, options: &Run) -> Result<Option<JoinHandle<()>>> {
        if let Some(path) = &options.pcap {
            let file =
                File::create(path).with_context(|| format!("cannot make {}", path.display()))?;
            let file = qemu.inherit_as_path(file);
            qemu.option("-object", format!("filter-dump,id=pcap,netdev=wire,file={file}"));
        }
        match self {
            Self::Tap(name) => {
                let name = name.replace(',', ",,");
                qemu.option(
                    "-netdev",
                    format!("tap,id=wire,ifname={name},script=no,downscript=no"),
                );
            }
            Self::Socket(socket) => add_socket(qemu, "wire", socket.into()),
            Self::BuiltIn => add_user_network(qemu, "wire", options),
            Self::Published(ports, notices) => {
                let (wires, gateway) = ports.start()?;
                add_socket(qemu, "wire", wires.card);
                add_socket(qemu, "uplink", wires.uplink);
                add_user_network(qemu, "router", options);
                for end in ["uplink", "router"] {
                    qemu.option("-netdev", format!("hubport,id={end}-port,hubid=0,netdev={end}"));
                }
                notices.iter().for_each(crate::say);
                return Ok(Some(gateway));
            }
        }
        Ok(None)
    }
}

fn add_socket(qemu: &mut Qemu, id: &str, socket: OwnedFd) {
    let socket = qemu.inherit(socket);
    qemu.option("-netdev", format!("socket,id={id},fd={socket}"));
}

fn add_user_network(qemu: &mut Qemu, id: &str, options: &Run) {
    let restrict = if options.testing.restrict { "on" } else { "off" };
    qemu.option("-netdev", format!("user,id={id},ipv6=off,restrict={restrict}"));
}
