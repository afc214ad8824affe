//! A link between Linux and a guest, in a network namespace that leads nowhere else.

#![allow(unsafe_code)]

use crate::{Launch, PATIENCE, eventually, is_long};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

/// For `--tap`.
pub const TAP: &str = "guest";
/// Linux's addresses, and those that manifests give the guest.
pub const LINUX: [IpAddr; 2] = addresses(2, 2);
pub const GUEST: [IpAddr; 2] = addresses(15, 0x15);

const IS_INSIDE: &str = "ARRAKIS_OWN_LINK";

const fn addresses(v4: u8, v6: u16) -> [IpAddr; 2] {
    [
        IpAddr::V4(Ipv4Addr::new(10, 0, 2, v4)),
        IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, v6)),
    ]
}

/// Runs `ip` with the words of `line`.
#[track_caller]
pub fn ip(line: &str) {
    Command::new("ip").args(line.split(' ')).finish().succeeded();
}

/// Runs the calling test in a new network namespace, where Linux is at [`LINUX`] on [`TAP`].
///
/// Only a process with one thread can make a user namespace, so the test starts again in a child.
pub fn on_own_link(test: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
        again
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env(IS_INSIDE, "1");
        let output =
            again.start().finish_within(PATIENCE * if is_long() { 30 } else { 5 }).succeeded();
        assert!(output.contains(" 1 passed"), "{output}");
        return print!("{output}");
    }
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    ip("link set lo up");
    ip(&format!("tuntap add {TAP} mode tap"));
    raise(TAP, &LINUX);
    test();
}

fn raise(device: &str, addresses: &[IpAddr]) {
    for address in addresses {
        let prefix = if address.is_ipv4() { "24" } else { "64 nodad" };
        ip(&format!("address add dev {device} {address}/{prefix}"));
    }
    ip(&format!("link set {device} txqueuelen 10000 up"));
}

/// Connects as soon as something listens there.
#[track_caller]
pub fn connect(to: impl Into<SocketAddr>) -> TcpStream {
    let to = to.into();
    let attempt = || TcpStream::connect_timeout(&to, Duration::from_secs(5)).ok();
    let stream = eventually("a connection", attempt);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Stands between Linux and a guest's tap for as long as the process lives, and loses frames each way.
#[derive(Default)]
pub struct Relay {
    pub percent_lost: AtomicU32,
    pub frames_lost: AtomicU32,
}

impl Relay {
    /// Moves Linux's `addresses` from `tap` to a new tap, and carries frames between the two.
    pub fn interpose(
        tap: &str,
        addresses: &[IpAddr],
        mut random: fastrand::Rng,
    ) -> io::Result<Arc<Self>> {
        ip(&format!("address flush dev {tap}"));
        ip(&format!("link set {tap} arp off"));
        fs::write(format!("/proc/sys/net/ipv6/conf/{tap}/disable_ipv6"), "1")?;
        let name = format!("to-{tap}");
        let (linux, guest) = (Arc::new(make_tap(&name)?), Arc::new(packet_socket(tap)?));
        raise(&name, addresses);
        let relay = Arc::<Self>::default();
        for (from, to) in [(linux.clone(), guest.clone()), (guest, linux)] {
            let (relay, random) = (relay.clone(), random.fork());
            thread::spawn(move || relay.carry(&from, &to, random));
        }
        Ok(relay)
    }

    fn carry(&self, mut from: &File, mut to: &File, mut random: fastrand::Rng) {
        let mut frame = [0; 2048];
        while let Ok(len) = from.read(&mut frame) {
            if random.u32(..100) < self.percent_lost.load(Relaxed) {
                self.frames_lost.fetch_add(1, Relaxed);
            } else {
                // With no guest on the tap, the frame is lost too.
                let _ = to.write(&frame[..len]);
            }
        }
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn make_tap(name: &str) -> io::Result<File> {
    let tap = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the request is as long as the `ifreq` that the kernel reads and writes.
    checked(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
    Ok(tap)
}

/// Reads the frames that a device receives, and writes frames for it to send.
fn packet_socket(device: &str) -> io::Result<File> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
    let socket = unsafe {
        File::from_raw_fd(checked(libc::socket(
            libc::AF_PACKET,
            libc::SOCK_RAW | libc::SOCK_CLOEXEC,
            0,
        ))?)
    };
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: rustix::net::netdevice::name_to_index(&socket, device)? as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as u32;
    // SAFETY: the pointer and the length are those of a whole address.
    checked(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) })?;
    Ok(socket)
}
