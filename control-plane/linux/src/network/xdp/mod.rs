//! A real interface as the wire, shared with Linux through AF_XDP.
//!
//! A [`program`] in the driver gives us the packets that a grant covers, and Linux all the rest. ARP goes to
//! both. On the wire every application has the interface's own MAC address, so the card need not be
//! promiscuous, and no switch or cloud sees a stranger.

mod bpf;
mod program;
mod socket;

use anyhow::{Context, Result, anyhow, ensure};
use arrakis_abi::filter::{PortRange, Protocol, ether_type};
use arrakis_abi::grant::{Address, EPHEMERAL_PORTS, Grant};
use arrakis_queue::link::MAX_FRAME;
use rustix::event::epoll;
use rustix::net::{RecvFlags, recv};
use socket::Socket;
use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The most frames taken from one queue before the next gets a turn.
const BURST: usize = 64;

/// What is steered to one address.
pub struct Claim {
    address: Ipv4Addr,
    ports: Vec<(Protocol, PortRange)>,
    /// Whether Linux has the address too, and so keeps all but the `ports`.
    is_shared: bool,
    /// Of the switch's port that serves it.
    mac: [u8; 6],
}

impl Claim {
    pub fn new(grant: &Grant, address: &Address, mac: [u8; 6]) -> Result<Self> {
        let (IpAddr::V4(address), None) = (address.ip, address.ipv6) else {
            anyhow::bail!(
                "{} has an IPv6 address, and --xdp steers only IPv4; use --tap",
                grant.name
            )
        };
        let (mut ports, is_shared) = (grant.ports.clone(), UdpSocket::bind((address, 0)).is_ok());
        let PortRange { first, last } = EPHEMERAL_PORTS;
        if is_shared {
            ensure!(
                ports.iter().all(|(_, range)| range.last < first || range.first > last),
                "{} would take ports {first} to {last} of {address} from Linux, which needs them for its own \
                 connections; give it another `address`, or fewer `ports`",
                grant.name
            );
        } else {
            ports
                .extend([Protocol::Tcp, Protocol::Udp].map(|protocol| (protocol, EPHEMERAL_PORTS)));
        }
        Ok(Self { address, ports, is_shared, mac })
    }
}

pub struct Xdp {
    claims: Vec<Claim>,
    mac: [u8; 6],
    /// Linux takes the program off the interface when this is closed, however that comes about.
    _attachment: OwnedFd,
    /// One for each of the interface's queues. The first also sends.
    sockets: Vec<Socket>,
    arp: OwnedFd,
    /// An epoll of all those.
    ready: OwnedFd,
}

impl Xdp {
    /// Also returns lines for the operator.
    pub fn open(name: &str, claims: Vec<Claim>) -> Result<(Self, Vec<String>)> {
        let any = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let index = rustix::net::netdevice::name_to_index(any, name);
        let index = index
            .ok()
            .with_context(|| format!("there is no interface `{name}`; `ip link` lists them"))?;
        let this = Self::attach(index, claims).map_err(|error| {
            let remedy = match error.raw_os_error() {
                Some(libc::EPERM | libc::EACCES) => "run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON",
                Some(libc::ENOBUFS | libc::ENOMEM) => "raise the locked-memory limit (`ulimit -l`) to 3 MiB for each of its queues",
                Some(libc::EBUSY | libc::EEXIST) => "another program has its XDP hook or its queues; `ip link show` names it",
                Some(libc::EAFNOSUPPORT) => "use a Linux with CONFIG_XDP_SOCKETS, or --tap",
                _ => "it must be an Ethernet interface that is up, with an MTU that its driver allows for XDP; or use --tap",
            };
            anyhow!("cannot use AF_XDP on `{name}`: {error}; {remedy}")
        })?;
        let shared = this.claims.iter().filter(|claim| claim.is_shared);
        let mut notices: Vec<_> = shared
            .map(|claim| {
                format!(
                    "Linux has {} too, so its application can serve its ports but not connect out",
                    claim.address
                )
            })
            .collect();
        if !this.sockets[0].is_zero_copy() {
            notices.push(format!(
                "the driver of `{name}` has no zero-copy AF_XDP, so Linux copies each frame"
            ));
        }
        Ok((this, notices))
    }

    fn attach(index: u32, claims: Vec<Claim>) -> io::Result<Self> {
        let (arp, mac) = bpf::listen_for_arp(index)?;
        let mut sockets = vec![Socket::open(index, 0)?];
        loop {
            match Socket::open(index, sockets.len() as u32) {
                // There is no such queue.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
                socket => sockets.push(socket?),
            }
        }
        let ready = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for file in sockets.iter().map(AsFd::as_fd).chain([arp.as_fd()]) {
            epoll::add(&ready, file, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        let map = bpf::map_of(sockets.iter().map(AsFd::as_fd))?;
        let attachment = bpf::attach(&program::steering(&claims, map.as_fd()), index)?;
        Ok(Self { claims, mac, _attachment: attachment, sockets, arp, ready })
    }

    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) {
        let mut readdress = |frame: &mut [u8], address_at: usize| {
            let to = frame.get(address_at..address_at + 4);
            if let Some(claim) =
                self.claims.iter().find(|claim| Some(&claim.address.octets()[..]) == to)
            {
                frame[..6].copy_from_slice(&claim.mac);
                take(frame);
            }
        };
        let mut frame = [0; MAX_FRAME];
        for socket in &mut self.sockets {
            socket.receive(BURST, &mut frame, |frame| readdress(frame, 30));
        }
        for _ in 0..BURST {
            let Ok((len, _)) = recv(&self.arp, &mut frame, RecvFlags::DONTWAIT) else { break };
            readdress(&mut frame[..len], 38);
        }
    }

    pub fn has_room(&self) -> bool {
        self.sockets[0].has_room()
    }

    /// Whether frames are on their way out, for which only [`flush`](Self::flush) gives the room back.
    pub fn is_sending(&self) -> bool {
        self.sockets[0].is_sending()
    }

    pub fn send(&mut self, frame: &mut [u8]) {
        frame[6..12].copy_from_slice(&self.mac);
        if frame[12..14] == ether_type::ARP.to_be_bytes()
            && let Some(sender) = frame.get_mut(22..28)
        {
            sender.copy_from_slice(&self.mac);
        }
        self.sockets[0].send(frame);
    }

    pub fn flush(&mut self) {
        self.sockets[0].flush();
    }
}

impl AsFd for Xdp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
