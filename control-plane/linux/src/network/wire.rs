//! What lies beyond the switch.

use super::xdp::{Claim, Xdp};
use crate::stream::Stream;
use anyhow::{Result, anyhow};
use arrakis_queue::link::MAX_FRAME;
use rustix::event::{PollFd, PollFlags};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

/// The most frames read from a tap before anything else gets a turn.
const BURST: usize = 64;

pub enum Wire {
    /// A stream socket, on which each frame follows its length in four big-endian bytes.
    Socket(OwnedFd),
    /// From [`open_tap`].
    Tap(OwnedFd),
    /// An interface to share with Linux, by its name.
    Xdp(String),
}

pub enum Medium {
    Socket(Stream),
    /// `None` once the device has been deleted.
    Tap(Option<File>),
    Xdp(Box<Xdp>),
}

/// Attaches to a tap device that exists.
#[allow(unsafe_code)]
pub fn open_tap(name: &str) -> Result<OwnedFd> {
    let open = || {
        let tap = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")?;
        // SAFETY: zeros are a valid request, and each call reads at most one.
        let failed = unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
            room.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
            request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
            // An earlier user may have left offloads on, and they bring frames that no wire carries.
            libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) < 0
                || libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, 0usize) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(tap.into()) }
    };
    open().map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EBUSY) => "another program has it".into(),
            Some(libc::EINVAL) => "it is not a tap with one queue".into(),
            _ => error.to_string(),
        };
        anyhow!("cannot use the tap device `{name}`: {cause}; `ip tuntap add NAME mode tap user $USER` makes one")
    })
}

impl Medium {
    /// Also returns lines for the operator.
    pub fn new(
        wire: Wire,
        claims: impl Iterator<Item = Result<Claim>>,
    ) -> Result<(Self, Vec<String>)> {
        Ok(match wire {
            Wire::Socket(socket) => (Self::Socket(Stream::new(socket)), Vec::new()),
            Wire::Tap(tap) => (Self::Tap(Some(tap.into())), Vec::new()),
            Wire::Xdp(name) => {
                let (xdp, notices) = Xdp::open(&name, claims.collect::<Result<_>>()?)?;
                (Self::Xdp(xdp.into()), notices)
            }
        })
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        match self {
            Self::Socket(stream) => stream.interest(),
            Self::Tap(tap) => tap.as_ref().map(|tap| PollFd::new(tap, PollFlags::IN)),
            Self::Xdp(xdp) => Some(PollFd::new(xdp, PollFlags::IN)),
        }
    }

    pub fn has_room(&self) -> bool {
        match self {
            Self::Socket(stream) => !stream.is_congested(),
            Self::Tap(_) => true,
            Self::Xdp(xdp) => xdp.has_room(),
        }
    }

    /// Whether it must be flushed again soon, though nothing will say so.
    pub fn needs_tending(&self) -> bool {
        matches!(self, Self::Xdp(xdp) if xdp.is_sending())
    }

    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) {
        match self {
            Self::Socket(stream) => {
                stream.receive();
                let mut rest = &stream.inbox[..];
                while let Some((len, after)) = rest.split_first_chunk()
                    && let Some((frame, after)) =
                        after.split_at_checked(u32::from_be_bytes(*len) as usize)
                {
                    take(frame);
                    rest = after;
                }
                stream.inbox.drain(..stream.inbox.len() - rest.len());
            }
            Self::Xdp(xdp) => xdp.receive(take),
            Self::Tap(slot) => {
                // A byte more than any frame has, so that one which is cut short shows.
                let mut frame = [0; MAX_FRAME + 1];
                for _ in 0..BURST {
                    match slot.as_mut().map(|tap| tap.read(&mut frame)) {
                        Some(Ok(len)) => take(&frame[..len]),
                        Some(Err(error)) if error.raw_os_error() == Some(libc::EBADFD) => {
                            *slot = None
                        }
                        _ => break,
                    }
                }
            }
        }
    }

    /// A frame that finds a tap down is lost, as on a cut wire.
    pub fn send(&mut self, frame: &mut [u8]) {
        match self {
            Self::Socket(stream) => {
                stream.outbox.extend((frame.len() as u32).to_be_bytes());
                stream.outbox.extend(&*frame);
            }
            Self::Tap(tap) => _ = tap.as_mut().map(|tap| tap.write(frame)),
            Self::Xdp(xdp) => xdp.send(frame),
        }
    }

    pub fn flush(&mut self) {
        match self {
            Self::Socket(stream) => stream.flush(),
            Self::Tap(_) => {}
            Self::Xdp(xdp) => xdp.flush(),
        }
    }
}

/// A pcap file.
pub struct Capture(File);

impl Capture {
    pub fn new(mut file: File) -> io::Result<Self> {
        const VERSION: u32 = 4 << 16 | 2;
        const ETHERNET: u32 = 1;
        file.write_all(
            [0xa1b2_c3d4, VERSION, 0, 0, 1 << 16, ETHERNET].map(u32::to_le_bytes).as_flattened(),
        )?;
        Ok(Self(file))
    }

    pub fn record(&mut self, frame: &[u8]) -> io::Result<()> {
        let (time, len) =
            (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), frame.len() as u32);
        let header = [time.as_secs() as u32, time.subsec_micros(), len, len].map(u32::to_le_bytes);
        self.0.write_all(&[header.as_flattened(), frame].concat())
    }
}
