//! A real interface as the wire, shared with Linux through AF_XDP.
//!
//! A [`program`] in the driver gives us the packets that a grant covers, and Linux all the rest. ARP goes to
//! both. On the wire every application has the interface's own MAC address, so the card need not be
//! promiscuous, and no switch or cloud sees a stranger.

mod bpf;
mod claim;
mod frames;
mod program;
mod socket;

pub use claim::Claim;

use anyhow::{Context, Result, anyhow};
use arrakis_queue::link::MAX_FRAME;
use rustix::event::epoll;
use rustix::net::{RecvFlags, recv};
use socket::Socket;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The most frames taken from one queue before the next gets a turn.
const BURST: usize = 64;
/// How such a MAC address starts.
const IPV6_MULTICAST: [u8; 2] = [0x33, 0x33];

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
    /// These only keep the interface in multicast groups.
    _memberships: Vec<UdpSocket>,
}

impl Xdp {
    /// Also returns lines for the operator.
    pub fn open(name: &str, claims: Vec<Claim>) -> Result<(Self, Vec<String>)> {
        let any = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let index = rustix::net::netdevice::name_to_index(any, name);
        let index = index
            .ok()
            .with_context(|| format!("there is no interface `{name}`; `ip link` lists them"))?;
        let memberships = join_groups(index, &claims).map_err(|error| {
            anyhow!("cannot use IPv6 on `{name}`: {error}; set net.ipv6.conf.{name}.disable_ipv6 to 0 with sysctl")
        })?;
        let this = Self::attach(index, claims, memberships).map_err(|error| {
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

    fn attach(index: u32, claims: Vec<Claim>, memberships: Vec<UdpSocket>) -> io::Result<Self> {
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
        Ok(Self {
            claims,
            mac,
            _attachment: attachment,
            sockets,
            arp,
            ready,
            _memberships: memberships,
        })
    }

    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) {
        let mut readdress = |frame: &mut [u8]| {
            let to = frames::addressee(frame);
            if let Some(claim) = self.claims.iter().find(|claim| Some(claim.address) == to) {
                // The mediator knows a solicitation by its multicast address.
                if frame[..2] != IPV6_MULTICAST {
                    frame[..6].copy_from_slice(&claim.mac);
                }
                take(frame);
            }
        };
        let mut frame = [0; MAX_FRAME];
        for socket in &mut self.sockets {
            socket.receive(BURST, &mut frame, &mut readdress);
        }
        for _ in 0..BURST {
            let Ok((len, _)) = recv(&self.arp, &mut frame, RecvFlags::DONTWAIT) else { break };
            readdress(&mut frame[..len]);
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
        frames::disguise(frame, self.mac);
        self.sockets[0].send(frame);
    }

    pub fn flush(&mut self) {
        self.sockets[0].flush();
    }
}

/// Has the card, and any switch that snoops, let in the questions about each IPv6 address.
fn join_groups(interface: u32, claims: &[Claim]) -> io::Result<Vec<UdpSocket>> {
    const SOLICITED: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    let mut sockets = Vec::new();
    for claim in claims {
        if let IpAddr::V6(address) = claim.address {
            let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
            let group = SOLICITED | address & Ipv6Addr::from_bits(0xff_ffff);
            socket.join_multicast_v6(&group, interface)?;
            sockets.push(socket);
        }
    }
    Ok(sockets)
}

impl AsFd for Xdp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
