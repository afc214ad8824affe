use super::*;
use crate::link::Link;
use crate::nic::Nic;
use crate::nic::card::{Backend, Other};
use crate::testing::{VirtioRings, handle, pinned};
use alloc::{vec, vec::Vec};
use arrakis_abi::Handle;
use arrakis_drivers::hal::{Mmio, Window};

const POOL: u64 = 0x1_0000_0000;
const SILENT: [u16; 2] = [0xffff; 2];

struct Device {
    doorbells: Window,
    buffers: Window,
    receive: VirtioRings,
    transmit: VirtioRings,
}

fn connect() -> (Nic, Device) {
    let (function, doorbells) = pinned(4, 0);
    let (rings, view) = pinned(RINGS_LEN, 0x1000);
    let (memory, buffers) = pinned(BUFFERS * (HEADROOM + BUFFER_SIZE), POOL);
    let card = Backend::Other(Other::Virtio(Virtio::new(function.mapping, [0, 2], rings).unwrap()));
    let pool = Pool::with_headroom(memory, BUFFERS, HEADROOM);
    let mut nic = Nic::new(Handle(0), [2; 6], handle(), card, pool);
    nic.flush();
    let [receive, transmit] =
        [0, Rings::len(ENTRIES)].map(|at| VirtioRings::new(view, at, ENTRIES));
    (nic, Device { doorbells, buffers, receive, transmit })
}

impl Device {
    fn deliver(&mut self, frame: &[u8], claimed: usize) {
        let (token, chain) = self.receive.take().expect("there is a buffer");
        let [(address, 2060, true)] = chain[..] else { panic!("{chain:?}") };
        let bytes = [0xaa; HEADER].iter().chain(frame);
        (address - POOL..).zip(bytes).for_each(|(at, &byte)| self.buffers.write(at as usize, byte));
        self.receive.give_back(token, claimed as u32);
    }

    fn sent(&mut self) -> Option<Vec<u8>> {
        let (token, chain) = self.transmit.take()?;
        let [(address, len, false)] = chain[..] else { panic!("{chain:?}") };
        let start = (address - POOL) as usize;
        let mut bytes: Vec<u8> = (start..start + len).map(|at| self.buffers.read(at)).collect();
        self.transmit.give_back(token, 0);
        assert_eq!(bytes[..HEADER], [0; HEADER]);
        Some(bytes.split_off(HEADER))
    }
}

#[test]
fn frames_are_sent_back_with_one_doorbell_a_burst_until_the_indices_wrap() {
    let (mut nic, mut device) = connect();
    for burst in 0..2100u32 {
        device.doorbells.write(0, SILENT);
        let frame = burst.to_le_bytes().repeat(5);
        (0..32).for_each(|_| device.deliver(&frame, HEADER + frame.len()));
        while let Some((frame, _)) = nic.receive() {
            assert!(nic.send_one(frame));
        }
        assert_eq!(device.doorbells.read::<[u16; 2]>(0), SILENT);
        nic.flush();
        assert_eq!(device.doorbells.read::<[u16; 2]>(0), [RECEIVE, TRANSMIT]);
        assert_eq!(core::iter::from_fn(|| device.sent()).collect::<Vec<_>>(), vec![frame; 32]);
    }
}

#[test]
fn a_frame_in_parts_leaves_whole_and_checksums_are_made_and_checked() {
    let (mut nic, mut device) = connect();
    let frame = |ip: [u8; 2], udp: [u8; 2]| {
        let start = [8, 0, 0x45, 0, 0, 31, 0, 0, 0, 0, 64, 17];
        let addresses = [10, 0, 2, 15, 10, 0, 2, 2, 0, 7, 0, 9, 0, 11];
        [&[2; 12][..], &start, &ip, &addresses, &udp, b"odd"].concat()
    };
    let part = |bytes: &[u8]| {
        let mut part = nic.allocate(bytes.len()).unwrap();
        part.copy_from_slice(bytes);
        part
    };
    let mut parts = frame([0; 2], [0; 2]).chunks(20).map(part).collect();
    assert!(nic.send(&mut parts));
    let sound = frame([0x62, 0xbe], [0x14, 0x53]);
    assert_eq!(device.sent().unwrap(), sound);

    for (place, value) in (12..sound.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
        let mut padded = [&sound[..], &[7; 15]].concat();
        padded[place] = value;
        device.deliver(&padded, HEADER + padded.len());
        let (received, checksums) = nic.receive().unwrap();
        assert_eq!(checksums == Checksums::Good, padded.starts_with(&sound), "{padded:?}");
        nic.recycle(received);
        nic.flush();
    }
}

#[test]
fn wild_lengths_are_counted_and_a_wild_token_stops_the_queue() {
    for wild in [ENTRIES as u32, 0xffff, 0] {
        let (mut nic, mut device) = connect();
        for claimed in [0, HEADER, HEADER + MAX_FRAME + 1, u32::MAX as usize, HEADER + 60] {
            device.deliver(&[7; 60], claimed);
        }
        assert_eq!(*nic.receive().unwrap().0, [7; 60]);
        assert_eq!(nic.counters().malformed, 4);
        device.receive.give_back(wild, 100);
        device.deliver(&[7; 60], HEADER + 60);
        assert!(nic.receive().is_none() && !nic.has_frames());
    }
}
