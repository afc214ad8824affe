//! `AF_PACKET`: whole Ethernet frames. Such a socket takes the application's VNIC in place of the stack,
//! as if it were bound to an interface that has no address.

use super::address::{self, Address};
use super::message::{Incoming, Outgoing};
use super::{Call, Endpoint, Family, Identity, Opened};
use crate::edge::arena::application;
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::process::users;
use crate::wait::Watchers;
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use arrakis_queue::Nic;
use arrakis_queue::link::{Link, MAX_FRAME};
use arrakis_queue::nic::Frame;
use linux_raw_sys::net::*;

/// The one interface besides loopback.
pub const INTERFACE: u32 = 2;
const HEADER: usize = 14;
const SHORTEST: usize = 60;
const EVERY_TYPE: u16 = 3;
const ETHERNET: u16 = 1;
/// The frames that wait are still in the card's buffers, and some must be left to it.
const MAX_QUEUED: usize = 256;
/// Frames leave together, up to this many, while more wait to be read.
const BURST: u32 = 32;

/// The VNIC, and what it has received. It is kept with the stack, whose waits drive it.
pub struct Frames {
    pub nic: Nic,
    queue: VecDeque<Frame>,
    watchers: Arc<Watchers>,
    ether_type: u16,
    /// Frames sent and buffers freed since the card was last told.
    unsent: u32,
    is_full: bool,
}

impl Frames {
    #[inline(never)]
    pub fn poll(&mut self) {
        let before = self.queue.len();
        for _ in 0..2 * BURST {
            let Some((frame, _)) = self.nic.receive() else { break };
            let is_wanted = |kind| [EVERY_TYPE, kind].contains(&self.ether_type);
            if ether_type(&frame).is_some_and(is_wanted) && self.queue.len() < MAX_QUEUED {
                self.queue.push_back(frame);
            } else {
                self.nic.recycle(frame);
                self.unsent += 1;
            }
        }
        if self.unsent >= BURST {
            self.flush();
        }
        if self.queue.len() > before {
            self.watchers.notify_later(READABLE);
        }
        if self.is_full && self.nic.can_transmit() {
            self.is_full = false;
            self.watchers.notify_later(WRITABLE);
        }
    }

    #[inline(never)]
    pub fn flush(&mut self) {
        if core::mem::take(&mut self.unsent) > 0 {
            self.nic.flush();
        }
    }

    /// A card does not say when it has room again, so it must be asked soon.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    fn address(&self, mac: &[u8], ether_type: u16, kind: u8) -> Address {
        let (ether_type, index, hardware) =
            (ether_type.to_be_bytes(), INTERFACE.to_ne_bytes(), ETHERNET.to_ne_bytes());
        Address::new(AF_PACKET, &[&ether_type, &index, &hardware, &[kind, 6], mac])
    }

    /// Its sender, and whether it was for us, for everyone, for a group or for another host.
    fn sender(&self, frame: &[u8]) -> Address {
        let kind = match &frame[..6] {
            to if *to == self.nic.mac() => 0,
            [0xff, 0xff, 0xff, 0xff, 0xff, 0xff] => 1,
            to if to[0] & 1 != 0 => 2,
            _ => 3,
        };
        self.address(&frame[6..12], ether_type(frame).unwrap_or(0), kind)
    }

    fn into_nic(mut self) -> Nic {
        self.flush();
        self.queue.drain(..).for_each(|frame| self.nic.recycle(frame));
        self.nic
    }
}

fn ether_type(frame: &[u8]) -> Option<u16> {
    frame.first_chunk::<HEADER>().map(|header| u16::from_be_bytes([header[12], header[13]]))
}

pub struct Socket(());

pub(super) fn open(kind: u32, protocol: u32) -> Result<Opened> {
    require(users::credentials().is_root(), EPERM)?;
    require(kind == SOCK_RAW, ESOCKTNOSUPPORT)?;
    let (network, watchers) = (&application().network, Arc::<Watchers>::default());
    let frames = Frames {
        nic: network.with(|state| network.open_nic(state))?,
        queue: VecDeque::with_capacity(MAX_QUEUED),
        watchers: watchers.clone(),
        ether_type: u16::from_be(protocol as u16),
        unsent: 0,
        is_full: false,
    };
    network.with(|state| state.frames = Some(frames));
    Ok((Endpoint::Packet(Socket(())), watchers))
}

#[inline]
fn with<T>(work: impl FnOnce(&mut Frames) -> Result<T>) -> Result<T> {
    application().network.with(|state| work(state.frames.as_mut().ok_or(ENETDOWN)?))
}

/// The EtherType in a `sockaddr_ll`, whose interface must be ours, or any.
fn decode(bytes: &[u8]) -> Result<u16> {
    let (family, rest) = address::split(bytes)?;
    let &[high, low, a, b, c, d] =
        rest.first_chunk().filter(|_| family == AF_PACKET).ok_or(EINVAL)?;
    require([0, INTERFACE].contains(&u32::from_ne_bytes([a, b, c, d])), ENODEV)?;
    Ok(u16::from_be_bytes([high, low]))
}

impl Family for Socket {
    fn identity(&self) -> Identity {
        Identity { domain: AF_PACKET, kind: SOCK_RAW, protocol: 0 }
    }

    fn readiness(&self) -> u32 {
        let ready = |frames: &mut Frames| {
            Ok(u32::from(!frames.queue.is_empty()) * READABLE
                + u32::from(!frames.is_full) * WRITABLE)
        };
        with(ready).unwrap_or(0)
    }

    fn bytes_readable(&self) -> Result<usize> {
        with(|frames| Ok(frames.queue.front().map_or(0, |frame| frame.len())))
    }

    fn bind(&self, address: &[u8]) -> Result<()> {
        let ether_type = decode(address)?;
        with(|frames| {
            frames.ether_type = if ether_type == 0 { frames.ether_type } else { ether_type };
            Ok(())
        })
    }

    fn connect(&self, _: Call, _: &[u8]) -> Result<()> {
        Err(EOPNOTSUPP)
    }

    fn local_address(&self) -> Result<Address> {
        with(|frames| Ok(frames.address(&frames.nic.mac(), frames.ether_type, 0)))
    }

    fn peer_address(&self) -> Result<Address> {
        Err(EOPNOTSUPP)
    }

    fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize> {
        (!message.to.is_empty()).then(|| decode(message.to)).transpose()?;
        let len = from.remaining();
        require(len <= MAX_FRAME, EMSGSIZE)?;
        require(len >= HEADER && message.controls().next().is_none(), EINVAL)?;
        let network = &application().network;
        call.persist(WRITABLE, || {
            network.with(|state| {
                let frames = state.frames.as_mut().ok_or(ENETDOWN)?;
                // Only a poll clears this, and wakes whoever waits.
                let has_room = frames.nic.can_transmit();
                frames.is_full |= !has_room;
                require(has_room, EAGAIN)?;
                let mut frame = frames.nic.allocate(len.max(SHORTEST)).ok_or(ENOBUFS)?;
                frame[len..].fill(0);
                if from.take(&mut frame[..len]) != Ok(len) {
                    frames.nic.recycle(frame);
                    return Err(EFAULT);
                }
                frames.nic.send_one(frame);
                frames.unsent += 1;
                let ends_burst = frames.queue.is_empty() || frames.unsent >= 2 * BURST;
                network.transmit(state, ends_burst);
                Ok(len)
            })
        })
    }

    fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize> {
        call.persist(READABLE, || {
            with(|frames| {
                let frame = frames.queue.front().ok_or(EAGAIN)?;
                let (len, copied) = (frame.len(), to.put(frame)?);
                message.set_sender(frames.sender(frame).bytes())?;
                message.flags |= if copied < len { MSG_TRUNC } else { 0 };
                if !call.has(MSG_PEEK)
                    && let Some(frame) = frames.queue.pop_front()
                {
                    frames.nic.recycle(frame);
                    frames.unsent += 1;
                }
                Ok(if call.has(MSG_TRUNC) { len } else { copied })
            })
        })
    }

    fn set_option(&self, _: u32, _: u32, _: &[u8]) -> Result<()> {
        Err(ENOPROTOOPT)
    }

    fn option(&self, _: u32, _: u32) -> Result<Vec<u8>> {
        Err(ENOPROTOOPT)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        application().network.with(|state| state.spare = state.frames.take().map(Frames::into_nic));
    }
}
