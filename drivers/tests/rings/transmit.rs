use crate::{Access, Memory, Ticking};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::transmit::{Part, TransmitRing};
use arrakis_drivers::intel::vf::{Fault, Model};
use fastrand::Rng;

const ENTRIES: usize = 64;
const HEAD_WORD: usize = ENTRIES * 16;
const TDT: usize = 0x3818;
const END_OF_PACKET: u32 = 1 << 24;
const REPORT_STATUS: u32 = 1 << 27;
const TCP: u8 = 6;
const UDP: u8 = 17;

struct Card {
    registers: Memory,
    descriptors: Memory,
    head: usize,
}

fn connect() -> (TransmitRing<Memory, Memory, u32, ENTRIES>, Card) {
    let (registers, descriptors) = (Memory::new(0x4000), Memory::new(HEAD_WORD + 4));
    let (model, clock) = (&Model::INTEL_82576, Ticking::default());
    let ring = TransmitRing::new(model, registers.clone(), 0, descriptors.clone(), &clock);
    (ring.unwrap(), Card { registers, descriptors, head: 0 })
}

impl Iterator for Card {
    type Item = [u32; 4];

    /// Takes the next descriptor, and writes the head back if it asks for that.
    fn next(&mut self) -> Option<[u32; 4]> {
        (self.head as u32 != self.registers.read::<u32>(TDT)).then(|| {
            let words: [u32; 4] = self.descriptors.read(self.head * 16);
            self.head = (self.head + 1) % ENTRIES;
            if words[2] & REPORT_STATUS != 0 {
                self.descriptors.write(HEAD_WORD, self.head as u32);
            }
            words
        })
    }
}

fn part(buffer: u32, len: u16) -> Part<u32> {
    Part { address: buffer.into(), len, buffer }
}

/// A frame with junk in its checksum fields, and everywhere after the IP header.
fn frame(protocol: u8, len: u16) -> Vec<u8> {
    let [high, low] = (len - 14).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0xee, 0xee];
    let mut frame = [&[0; 12][..], &[8, 0], &ip, &[192, 168, 255, 1, 192, 168, 255, 2]].concat();
    frame.resize(len.into(), 0xee);
    frame
}

#[test]
fn descriptors_have_the_advanced_layout_and_a_context_is_sent_only_on_change() {
    let (mut ring, card) = connect();
    let offload = |protocol| Offload::checksums(&mut frame(protocol, 100), 100).unwrap();
    ring.push(100, offload(TCP), [part(0xa, 54), part(0xb, 46)].into_iter());
    ring.push(100, offload(TCP), [part(0xb, 100)].into_iter());
    ring.push(42, Offload::NONE, [part(0xc, 42)].into_iter());
    ring.push(100, offload(TCP), [part(0xd, 100)].into_iter());
    ring.push(100, offload(UDP), [part(0xe, 100)].into_iter());
    card.registers.accesses();
    ring.announce();
    ring.announce();
    ring.reclaim(|_| panic!("the card has read nothing")).unwrap();
    assert_eq!(card.registers.accesses(), [Access::Write(TDT)]);

    let (lengths, options) = (14 << 9 | 20, 100 << 14 | 0x300);
    let expected = [
        [lengths, 0, 0x2020_0c00, 0],
        [0xa, 0, 0x2230_0000 | 54, options],
        [0xb, 0, 0x2330_0000 | 46, options],
        [0xb, 0, 0x2330_0000 | 100, options],
        [14 << 9, 0, 0x2020_0000, 0],
        [0xc, 0, 0x2330_0000 | 42, 42 << 14],
        [lengths, 0, 0x2020_0c00, 0],
        [0xd, 0, 0x2330_0000 | 100, options],
        [lengths, 0, 0x2020_0400, 0],
        [0xe, 0, 0x2b30_0000 | 100, options],
    ];
    assert_eq!(card.collect::<Vec<_>>(), expected);
}

#[test]
fn buffers_come_back_in_order_and_only_once_the_card_has_read_them() {
    let (mut ring, mut card) = connect();
    let mut rng = Rng::with_seed(4);
    let (mut pushed, mut read, mut released) = (0, 0, 0);
    for step in 0..5000 {
        let (count, winding_down) = (rng.u32(1..=16), step > 4900);
        if rng.bool() && !winding_down && ring.has_room(count as usize) {
            let offload =
                Offload::checksums(&mut frame(*rng.choice(&[TCP, UDP, 1]).unwrap(), 60), 60);
            ring.push(60, offload.unwrap(), (pushed..pushed + count).map(|buffer| part(buffer, 1)));
            pushed += count;
        }
        if rng.u8(..8) == 0 {
            ring.announce();
        }
        for words in card.by_ref().take(rng.usize(..12)).filter(|words| words[2] >> 20 & 0xf == 3) {
            assert!(words[2] & REPORT_STATUS == 0 || words[2] & END_OF_PACKET != 0);
            assert_eq!(words[0], read);
            read += 1;
        }
        ring.reclaim(|buffer| {
            assert!(buffer == released && buffer < read);
            released += 1;
        })
        .unwrap();
    }
    assert!(pushed > 1000 && released == pushed && ring.held() == 0);
}

#[test]
fn a_wild_head_releases_nothing() {
    let (mut ring, card) = connect();
    ring.push(60, Offload::NONE, [part(1, 60)].into_iter());
    ring.announce();
    ring.push(60, Offload::NONE, [part(2, 60)].into_iter());
    for head in [3, 63, 64, 66, u32::MAX] {
        card.descriptors.write(HEAD_WORD, head);
        assert_eq!(ring.reclaim(|_| panic!("released at {head}")), Err(Fault::WildHead));
    }
}

#[test]
fn the_transport_checksum_is_seeded_with_the_pseudo_header() {
    // 0xc0a8 + 0xff01 + 0xc0a8 + 0xff02 + 66 bytes, folded, before the protocol is added.
    const SUM: u16 = 0x7f98;
    for (protocol, field) in [(TCP, 50), (UDP, 40)] {
        let (mut seen, mut expected) = (frame(protocol, 100), frame(protocol, 100));
        assert!(Offload::checksums(&mut seen, 100).is_some());
        expected[24..26].fill(0);
        expected[field..][..2].copy_from_slice(&(SUM + u16::from(protocol)).to_be_bytes());
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_fragment_gets_only_its_header_checksum() {
    let mut fragment = frame(UDP, 100);
    fragment[20] = 0x20;
    assert_eq!(Offload::checksums(&mut fragment, 100), Offload::checksums(&mut frame(1, 100), 100));
    assert_eq!(fragment[34..], [0xee; 66]);
}

#[test]
fn a_frame_that_gets_no_offload_is_left_alone() {
    let mut rng = Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut start = frame(*rng.choice(&[TCP, UDP]).unwrap(), 100);
        start[rng.usize(12..24)] = rng.u8(..);
        start.truncate(rng.usize(..=100));
        let before = start.clone();
        let mut other = start.clone();
        other.get_mut(46).into_iter().for_each(|offset| *offset = rng.u8(..));
        let untouched = other.clone();
        assert!(
            Offload::segments(&mut other, 100, rng.u16(..2000)).is_some() || other == untouched
        );
        if Offload::checksums(&mut start, 100).is_none() {
            assert_eq!(start, before);
            refused += 1;
        }
    }
    assert!((5000..19_000).contains(&refused));
}
