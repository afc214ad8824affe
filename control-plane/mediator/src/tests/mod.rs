mod fakes;
mod fuzz;
mod network;
mod storage;

use crate::{Mediator, Next};
use arrakis_abi::Handle;
use arrakis_abi::control::Extent;
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::{Address, Ipv6Address, Rate};
use arrakis_abi::mediator::{Notice, Reach, Slot, TRANSMIT_RING, Vic, Vsa, board};
use arrakis_queue::disk::Operation;
use arrakis_queue::link::{Checksums, MAX_FRAME};
use arrakis_queue::ring::Shared;
use arrakis_queue::ring::blocks::{self, Request};
use arrakis_queue::ring::packets::{Consumer, Producer};
use caladan_log::device::DeviceError;
use core::sync::atomic::Ordering::SeqCst;
use fakes::*;
use std::{vec, vec::Vec};

const SECOND: u64 = 1_000_000_000;
const PEER: u8 = 2;

struct Rig {
    mediator: Mediator<Plane, Cable, Medium>,
    board: Shared,
    now: u64,
}

struct Vnic {
    slot: Slot,
    memory: Shared,
    transmit: Producer,
    receive: Consumer,
}

struct Vsic {
    slot: Slot,
    memory: Shared,
    ring: blocks::Client,
}

impl Rig {
    fn new() -> Self {
        Self::with(Plane::default(), Medium::default(), SECOND)
    }

    fn with(plane: Plane, drive: Medium, now: u64) -> Self {
        let board = Shared::leak(board::LEN);
        let mediator =
            Mediator::new(plane, board.clone(), Some(Cable::default()), Some(drive), now);
        Self { mediator, board, now }
    }

    /// Replaces the mediator, as if it had died. Commands that the drive had not carried out are lost.
    fn restart(&mut self) {
        let plane = Plane { lent: [].into(), ..self.plane().clone() };
        *self = Self::with(plane.clone(), self.drive().reset(), self.now);
        plane.vics.into_keys().for_each(|slot| self.post(Notice::Change(slot)));
    }

    fn plane(&mut self) -> &mut Plane {
        &mut self.mediator.control
    }

    fn wire(&mut self) -> &mut Cable {
        self.mediator.wire().unwrap()
    }

    fn drive(&mut self) -> &mut Medium {
        self.mediator.drive().unwrap()
    }

    fn post(&self, notice: Notice) {
        let (word, bit) = notice.place();
        self.board.u64(board::NOTICES + 8 * word).fetch_or(bit, SeqCst);
        self.board.u64(board::SUMMARY).fetch_or(1 << word, SeqCst);
    }

    fn refused(&self, slot: Slot) -> u64 {
        self.board.u64(board::REFUSED + 8 * usize::from(slot)).load(SeqCst)
    }

    fn change(&mut self, slot: Slot, change: impl FnOnce(&mut Vic)) {
        change(self.plane().vics.get_mut(&slot).unwrap());
        self.post(Notice::Change(slot));
    }

    fn open(&mut self, slot: Slot, app: u16, len: usize, reach: Reach) -> Shared {
        let (plane, memory) = (self.plane(), Shared::leak(len));
        let handle = Handle(plane.memories.len() as u64);
        plane.memories.push(memory.clone());
        let (rate, granted) = (Rate::default(), Rate::default());
        let vic = Vic { app, memory: Some((handle, len as u64)), rate, granted, reach };
        plane.vics.insert(slot, vic);
        self.post(Notice::Change(slot));
        memory
    }

    /// For 10.0.2.`host`, in the slot and the application of that number.
    fn vnic(&mut self, host: u8) -> Vnic {
        let ipv6 = Ipv6Address { ip: ipv6(host).into(), prefix_len: 64, gateway: None };
        let address = Address {
            ip: [10, 0, 2, host].into(),
            prefix_len: 24,
            gateway: None,
            ipv6: Some(ipv6),
        };
        let reach = Reach::Network { address, filters: vec![Filter::EVERYTHING] };
        let memory = self.open(host.into(), host.into(), 2 * TRANSMIT_RING, reach);
        let transmit = Producer::new(memory.part(0, TRANSMIT_RING));
        let receive = Consumer::new(memory.part(TRANSMIT_RING, TRANSMIT_RING));
        Vnic { slot: host.into(), memory, transmit, receive }
    }

    fn vsic(&mut self, slot: Slot, app: u16, vsas: Vec<Vsa>) -> Vsic {
        let memory = self.open(slot, app, blocks::DATA + (256 << 10), Reach::Storage(vsas));
        Vsic { slot, ring: blocks::Client::new(memory.clone()), memory }
    }

    fn step(&mut self) -> Next {
        self.plane().now = self.now;
        self.mediator.step(self.now).unwrap()
    }

    /// Runs the mediator until it would sleep, and returns until when.
    fn run(&mut self) -> u64 {
        let mut is_resting = false;
        for _ in 0..100_000 {
            match self.step() {
                Next::Now => is_resting = false,
                Next::At(time) if is_resting => return time,
                Next::At(_) => {
                    self.mediator.rest();
                    is_resting = true;
                }
            }
        }
        panic!("the mediator never sleeps")
    }

    /// Runs the mediator and the drive until neither has work.
    fn settle(&mut self) {
        while (self.run(), self.drive().queued.len()).1 > 0 {
            self.drive().work(usize::MAX);
        }
    }
}

impl Vnic {
    fn send(&mut self, rig: &Rig, frame: &[u8]) -> bool {
        let fits = self.transmit.push(frame, Checksums::Good);
        if self.transmit.publish() {
            rig.post(Notice::Knock(self.slot));
        }
        fits
    }

    fn received(&mut self) -> Vec<Vec<u8>> {
        let (mut frames, mut buffer) = (Vec::new(), [0; MAX_FRAME]);
        while self.receive.look() {
            let (len, _) = self.receive.pop(&mut buffer).unwrap().unwrap();
            frames.push(buffer[..len].to_vec());
        }
        self.receive.release();
        frames
    }
}

impl Vsic {
    fn submit(&mut self, rig: &Rig, request: Request) -> bool {
        let fits = self.ring.submit(request).is_some();
        if self.ring.publish() {
            rig.post(Notice::Knock(self.slot));
        }
        fits
    }

    fn call(&mut self, rig: &mut Rig, request: Request) -> Result<(), DeviceError> {
        assert!(self.submit(rig, request));
        rig.settle();
        self.ring.poll().unwrap().1
    }

    fn stage(&self, bytes: &[u8]) {
        self.memory.write(blocks::DATA, bytes);
    }

    fn staged(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read(blocks::DATA, &mut bytes);
        bytes
    }
}

fn vsa(handle: u64, extents: &[(u32, u64, u64)]) -> Vsa {
    let extents = extents.iter().map(|&(namespace, offset, len)| Extent { namespace, offset, len });
    Vsa {
        handle: Handle(handle),
        read_only: false,
        sector_size: SECTOR as u32,
        extents: extents.collect(),
    }
}

fn request(operation: Operation, vsa: u64, offset: u64, len: u32) -> Request {
    Request { operation, vsa: Handle(vsa), offset, len, staged: 0 }
}

fn mac_of(host: u8) -> [u8; 6] {
    match host {
        PEER => [0x52; 6],
        255 => [255; 6],
        _ => MAC,
    }
}

/// Between two hosts of 10.0.2.0/24, from and to [`PORT`].
fn udp(from: u8, to: u8, len: usize) -> Vec<u8> {
    let [high, low] = (len as u16 - 14).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 2, from, 10, 0, 2, to];
    let port = PORT.to_be_bytes();
    let mut frame = [&mac_of(to)[..], &mac_of(from), &[8, 0], &ip, &port, &port].concat();
    frame.resize(len, 0);
    frame
}

fn arp(from: u8, to: u8) -> Vec<u8> {
    let (mac, kind) = (mac_of(from), [8, 6, 0, 1, 8, 0, 6, 4, 0, 1]);
    [&[255; 6][..], &mac, &kind, &mac, &[10, 0, 2, from], &[0; 6], &[10, 0, 2, to]].concat()
}

fn with(mut frame: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    frame[at] = byte;
    frame
}

fn ipv6(host: u8) -> [u8; 16] {
    (0xfd << 120 | u128::from(host)).to_be_bytes()
}
