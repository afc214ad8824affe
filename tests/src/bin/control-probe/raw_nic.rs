//! A NIC function's first queue pair, driven by hand.

use crate::raw::{Memory, eventually, map};
use arrakis_abi::control::NicModel;
use arrakis_abi::filter::Filter;
use arrakis_drivers::hal::{Clock, Mmio, Window};
use arrakis_drivers::intel::{vf::Model, watch::Watch};
use arrakis_queue::host::{self, OwnedHandle};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// Where a card has its registers.
pub struct Layout {
    pub model: &'static Model,
    receive: usize,
    pub transmit: usize,
    buffer_control: usize,
    mailbox: usize,
    mailbox_control: usize,
}

const INTEL_82576: Layout = Layout {
    model: &Model::INTEL_82576,
    receive: 0x2800,
    transmit: 0x3800,
    buffer_control: 0x280c,
    mailbox: 0x800,
    mailbox_control: 0xc40,
};
const INTEL_82576_UNDER_LINUX: Layout =
    Layout { model: &Model::INTEL_82576_UNDER_LINUX, ..INTEL_82576 };
const INTEL_82599: Layout = Layout {
    model: &Model::INTEL_82599,
    receive: 0x1000,
    transmit: 0x2000,
    buffer_control: 0x1014,
    mailbox: 0x200,
    mailbox_control: 0x2fc,
};

// Among a queue's registers.
const BASE: usize = 0x00;
const LENGTH: usize = 0x08;
const HEAD: usize = 0x10;
pub const TAIL: usize = 0x18;
const CONTROL: usize = 0x28;

const ENABLE: u32 = 1 << 25;
const MAILBOX_REQUEST: u32 = 1;
const MAILBOX_TAKE: u32 = 4;

const ENTRIES: usize = 256;
const FRAME_LEN: u64 = 64;
/// An advanced data descriptor that ends its frame.
const WHOLE_FRAME: u64 = FRAME_LEN << 46 | 0x2b << 24 | 3 << 20 | FRAME_LEN;

/// Sends and receives broadcasts that carry one word. A function hears its own.
pub struct Vnic {
    pub handle: OwnedHandle,
    pub registers: Window,
    pub layout: &'static Layout,
    watch: Watch<Window>,
    /// The receive ring, the transmit ring, the frame being sent and the latest one received.
    pages: [Memory; 4],
    sent: usize,
    received: usize,
}

impl Vnic {
    pub fn new() -> Self {
        let (handle, info) = host::create_vnic(host::grant().unwrap().addresses[0].ip).unwrap();
        let registers = map(info.handle, info.registers_len as usize).unwrap();
        let (layout, is_scrubbed) = match info.model {
            NicModel::Intel82599 => (&INTEL_82599, true),
            NicModel::Intel82576UnderLinux => (&INTEL_82576_UNDER_LINUX, false),
            _ => (&INTEL_82576, true),
        };
        for queue in [layout.receive, layout.transmit].into_iter().filter(|_| is_scrubbed) {
            for register in [BASE, BASE + 4, LENGTH, HEAD, TAIL, CONTROL].map(|at| queue + at) {
                let value: u32 = registers.read(register);
                assert_eq!(value, 0, "in register {register:#x} of a newly lent function");
            }
        }
        let pages = [1; 4].map(Memory::new);
        pages[2].window.write(0, [[0xff; 6], info.mac]);
        pages[2].window.write(12, 0x88b5u16.to_be());
        let watch = Watch::start(layout.model, registers, info.mac, &Monotonic).unwrap();
        let mut vnic = Self { handle, registers, layout, watch, pages, sent: 0, received: 0 };
        vnic.start();
        vnic
    }

    fn start(&mut self) {
        let Self { registers, layout, pages, .. } = self;
        (0..ENTRIES).for_each(|entry| pages[0].window.write(16 * entry, [pages[3].address, 0]));
        // Advanced descriptors, with buffers of 2 KiB.
        registers.write(layout.buffer_control, 1u32 << 25 | 2);
        for (queue, ring) in [layout.receive, layout.transmit].into_iter().zip(pages) {
            registers.write(queue + BASE, ring.address as u32);
            registers.write(queue + BASE + 4, (ring.address >> 32) as u32);
            registers.write(queue + LENGTH, 16 * ENTRIES as u32);
            [HEAD, TAIL].into_iter().for_each(|end| registers.write(queue + end, 0u32));
            registers.write(queue + CONTROL, ENABLE);
            eventually(|| (registers.read::<u32>(queue + CONTROL) & ENABLE != 0).then_some(()));
        }
        registers.write(layout.receive + TAIL, ENTRIES as u32 - 1);
        (self.sent, self.received) = (0, 0);
    }

    pub fn set_source(&self, mac: [u8; 6]) {
        self.pages[2].window.write(6, mac);
    }

    /// Assigns a wildcard filter, which lasts as long as the result.
    pub fn allow(&self, receive: bool) -> OwnedHandle {
        let (peers, services) = (vec![], vec![]);
        let filter = Filter { receive, transmit: true, protocol: None, peers, services };
        let filter = host::create_filter(filter).unwrap();
        host::assign_filter(self.handle.handle(), 0, filter.handle()).unwrap();
        filter
    }

    pub fn send(&mut self, word: u64) {
        self.pages[2].window.write(16, word);
        self.send_from(self.pages[2].address);
    }

    /// An 82599 function that cannot read the frame is reset, and is then started again.
    pub fn send_from(&mut self, address: u64) {
        self.pages[1].window.write(16 * self.sent, [address, WHOLE_FRAME]);
        self.sent = (self.sent + 1) % ENTRIES;
        self.registers.write(self.layout.transmit + TAIL, self.sent as u32);
        let epoch = self.watch.epoch();
        let was_reset = eventually(|| {
            let has_left =
                self.registers.read::<u32>(self.layout.transmit + HEAD) == self.sent as u32;
            let was_reset = self.watch.check(&Monotonic).is_ok() && self.watch.epoch() != epoch;
            (has_left || was_reset).then_some(was_reset)
        });
        if was_reset {
            self.start();
        }
    }

    /// Points the next receive descriptor at any device address.
    pub fn receive_next_at(&self, address: u64) {
        self.pages[0].window.write(16 * self.arrivals(), address);
    }

    /// Sends the physical function a message.
    pub fn post(&self, message: [u32; 3]) {
        eventually(|| {
            self.registers.write(self.layout.mailbox_control, MAILBOX_TAKE);
            (self.registers.read::<u32>(self.layout.mailbox_control) & MAILBOX_TAKE != 0)
                .then_some(())
        });
        (self.layout.mailbox..)
            .step_by(4)
            .zip(message)
            .for_each(|(at, word)| self.registers.write(at, word));
        self.registers.write(self.layout.mailbox_control, MAILBOX_REQUEST);
    }

    /// How many frames have come, up to a ringful.
    pub fn arrivals(&self) -> usize {
        self.registers.read::<u32>(self.layout.receive + HEAD) as usize
    }

    pub fn latest_destination(&self) -> [u8; 6] {
        self.pages[3].window.read(0)
    }

    /// The word in the latest frame, if any has come since the last call.
    pub fn latest(&mut self) -> Option<u64> {
        let head = self.arrivals();
        (std::mem::replace(&mut self.received, head) != head).then(|| self.pages[3].window.read(16))
    }
}
