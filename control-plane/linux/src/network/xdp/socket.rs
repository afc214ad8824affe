//! An AF_XDP socket on one of an interface's queues, with its buffers and its four rings.

use crate::memory::{Mapped, Piece};
use arrakis_queue::ring::Shared;
use rustix::net::xdp::*;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const BUFFER: u64 = 2048;
/// The first buffers are for receiving, and the rest for sending.
const RECEIVING: u32 = 1024;
const SENDING: u32 = 512;

pub struct Socket {
    socket: Rc<File>,
    buffers: Mapped,
    fill: Ring,
    receive: Ring,
    transmit: Ring,
    completion: Ring,
    /// Buffers to send from.
    idle: Vec<u64>,
}

/// Each ring has room for every buffer that can be in it.
struct Ring {
    memory: Shared,
    offsets: XdpRingOffset,
    entries: u32,
    entry_size: usize,
    /// Our end: the producer's position or the consumer's.
    own: u32,
}

impl Ring {
    fn next(&mut self) -> usize {
        let index = (self.own % self.entries) as usize;
        self.own = self.own.wrapping_add(1);
        self.offsets.desc as usize + index * self.entry_size
    }

    /// How many entries there are to consume.
    fn waiting(&self) -> u32 {
        self.memory.u32(self.offsets.producer as usize).load(Acquire).wrapping_sub(self.own)
    }

    fn push(&mut self, address: u64) -> usize {
        let at = self.next();
        self.memory.u64(at).store(address, Relaxed);
        at
    }

    fn publish(&self, position: u64) {
        self.memory.u32(position as usize).store(self.own, Release);
    }
}

impl Socket {
    pub fn open(interface: u32, queue: u32) -> io::Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::XDP,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let socket = Rc::new(File::from(socket));
        let buffers =
            Mapped::new(Piece::new("arrakis-xdp", u64::from(RECEIVING + SENDING) * BUFFER)?)?;
        let (addr, len, flags) = (buffers.address(), buffers.piece.len, XdpUmemRegFlags::empty());
        let area = XdpUmemReg {
            addr,
            len,
            chunk_size: BUFFER as u32,
            headroom: 0,
            flags,
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&socket, area)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, RECEIVING)?;
        sockopt::set_xdp_rx_ring_size(&socket, RECEIVING)?;
        sockopt::set_xdp_tx_ring_size(&socket, SENDING)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, SENDING)?;
        let address = SocketAddrXdp::new(SocketAddrXdpFlags::empty(), interface, queue);
        rustix::net::bind(&socket, &address)?;

        let ring = |offset, offsets: XdpRingOffset, entries: u32, entry_size: usize| {
            let len = offsets.desc + u64::from(entries) * entry_size as u64;
            let memory = Mapped::for_good(&Piece { file: socket.clone(), offset, len })?;
            io::Result::Ok(Ring { memory, offsets, entries, entry_size, own: 0 })
        };
        let (all, descriptor) = (sockopt::xdp_mmap_offsets(&socket)?, size_of::<XdpDesc>());
        let mut fill = ring(XDP_UMEM_PGOFF_FILL_RING, all.fr, RECEIVING, size_of::<u64>())?;
        (0..RECEIVING).for_each(|buffer| _ = fill.push(u64::from(buffer) * BUFFER));
        fill.publish(fill.offsets.producer);
        Ok(Self {
            fill,
            receive: ring(XDP_PGOFF_RX_RING, all.rx, RECEIVING, descriptor)?,
            transmit: ring(XDP_PGOFF_TX_RING, all.tx, SENDING, descriptor)?,
            completion: ring(XDP_UMEM_PGOFF_COMPLETION_RING, all.cr, SENDING, size_of::<u64>())?,
            idle: (RECEIVING..RECEIVING + SENDING)
                .map(|buffer| u64::from(buffer) * BUFFER)
                .collect(),
            buffers,
            socket,
        })
    }

    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.socket)
            .is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// Copies up to `most` frames to `room` in turn. One that does not fit is dropped.
    pub fn receive(&mut self, most: usize, room: &mut [u8], mut take: impl FnMut(&mut [u8])) {
        let count = most.min(self.receive.waiting() as usize);
        for _ in 0..count {
            let at = self.receive.next();
            let (address, len) = (
                self.receive.memory.u64(at).load(Relaxed),
                self.receive.memory.u32(at + 8).load(Relaxed),
            );
            if let Some(frame) = room.get_mut(..len as usize) {
                self.buffers.read(address as usize, frame);
                take(frame);
            }
            self.fill.push(address - address % BUFFER);
        }
        if count > 0 {
            self.receive.publish(self.receive.offsets.consumer);
            self.fill.publish(self.fill.offsets.producer);
        }
    }

    pub fn has_room(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.idle.len() < SENDING as usize
    }

    pub fn send(&mut self, frame: &[u8]) {
        let Some(address) = self.idle.pop() else { return };
        self.buffers.write(address as usize, frame);
        let at = self.transmit.push(address);
        self.transmit.memory.u64(at + 8).store(frame.len() as u64, Relaxed);
    }

    pub fn flush(&mut self) {
        if !self.is_sending() {
            return;
        }
        self.transmit.publish(self.transmit.offsets.producer);
        // Where Linux copies, it takes a few frames for each call, and asks for another.
        let kick = || rustix::net::send(&self.socket, &[], SendFlags::DONTWAIT);
        _ = (0..SENDING / 16).find(|_| kick() != Err(rustix::io::Errno::AGAIN));
        for _ in 0..self.completion.waiting() {
            let at = self.completion.next();
            self.idle.push(self.completion.memory.u64(at).load(Relaxed));
        }
        self.completion.publish(self.completion.offsets.consumer);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
