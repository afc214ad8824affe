//! What is at the other end of the network card's wire.

use super::Qemu;
use crate::options::Run;
use crate::plan::{Plan, protocol_name};
use anyhow::{Context, Result};
use std::fs::File;
use std::os::unix::net::UnixStream;

pub enum Network {
    Tap(String),
    Socket(UnixStream),
    BuiltIn(String),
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
        let mut forwards = String::new();
        for application in &plan.applications {
            for publish in &application.published {
                let protocol = protocol_name(publish.protocol);
                forwards += &format!(
                    ",hostfwd={protocol}:127.0.0.1:{}-{}:{}",
                    publish.host_port, application.address, publish.port
                );
            }
        }
        Ok(Self::BuiltIn(forwards))
    }

    pub fn attach(self, qemu: &mut Qemu, options: &Run) -> Result<()> {
        match self {
            Self::Tap(name) => {
                let name = name.replace(',', ",,");
                qemu.option(
                    "-netdev",
                    format!("tap,id=wire,ifname={name},script=no,downscript=no"),
                );
            }
            Self::Socket(socket) => add_socket(qemu, "wire", socket),
            Self::BuiltIn(forwards) => {
                let restrict = if options.testing.restrict { "on" } else { "off" };
                qemu.option(
                    "-netdev",
                    format!("user,id=wire,ipv6=off,restrict={restrict}{forwards}"),
                );
            }
        }
        if let Some(path) = &options.pcap {
            let file =
                File::create(path).with_context(|| format!("cannot make {}", path.display()))?;
            let file = qemu.inherit_as_path(file);
            qemu.option("-object", format!("filter-dump,id=pcap,netdev=wire,file={file}"));
        }
        Ok(())
    }
}

fn add_socket(qemu: &mut Qemu, id: &str, socket: UnixStream) {
    let socket = qemu.inherit(socket);
    qemu.option("-netdev", format!("socket,id={id},fd={socket}"));
}
