use crate::{Access, Memory, Ticking};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::vf::{Fault, Interrupt, Model};
use fastrand::Rng;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MODEL: &Model = &Model::INTEL_82576;
const ENTRIES: usize = 8;
const RDT: usize = 0x2818;
/// Done, end of packet, and both checksums checked.
const WHOLE: u32 = 0x63;

struct Card {
    registers: Memory,
    descriptors: Memory,
    head: usize,
}

fn connect() -> (ReceiveRing<Memory, Memory, u64, ENTRIES>, Card) {
    let (registers, descriptors) = (Memory::new(0x4000), Memory::new(ENTRIES * 16));
    let clock = Ticking::default();
    let ring = ReceiveRing::new(MODEL, registers.clone(), 0, descriptors.clone(), &clock);
    (ring.unwrap(), Card { registers, descriptors, head: 0 })
}

impl Card {
    /// Fills the next buffer if the card has one, and returns its address.
    fn deliver(&mut self, status: u32, len: u16) -> Option<u64> {
        (self.head as u32 != self.registers.read::<u32>(RDT)).then(|| {
            let address = self.descriptors.read(self.head * 16);
            self.descriptors.write(self.head * 16, [!0, !0, status, len.into()]);
            self.head = (self.head + 1) % ENTRIES;
            address
        })
    }
}

/// What the driver makes of these write-backs, in turn.
fn outcomes<const N: usize>(write_backs: [(u32, u16); N]) -> [Received; N] {
    let (mut ring, mut card) = connect();
    write_backs.map(|(status, len)| {
        ring.post(0x800, 0);
        ring.announce();
        card.deliver(status, len).unwrap();
        ring.receive().unwrap().1
    })
}

#[test]
fn the_queue_is_set_up_as_the_82576_expects() {
    let (_ring, card) = connect();
    assert_eq!(card.registers.read::<[u32; 4]>(0x2800), [0x2345_6000, 1, 128, 0x8200_0002]);
    // Enabled, with the write-back threshold that an erratum demands.
    assert_eq!(card.registers.read::<u32>(0x2828) >> 16, 0x201);
}

#[test]
fn a_function_that_has_gone_is_not_waited_for() {
    struct Gone;
    impl Mmio for Gone {
        fn read<T: FromBytes>(&self, _: usize) -> T {
            T::read_from_prefix(&[0xff; 8]).ok().unwrap().0
        }
        fn write<T: IntoBytes + Immutable>(&self, _: usize, _: T) {}
    }
    let ring =
        ReceiveRing::<_, _, (), 8>::new(MODEL, Gone, 0, Memory::new(128), &Ticking::default());
    assert_eq!(ring.err(), Some(Fault::Vanished));
}

#[test]
fn a_burst_costs_one_register_write() {
    let (mut ring, mut card) = connect();
    (1..8).for_each(|buffer| ring.post(buffer, buffer));
    ring.announce();
    while card.deliver(WHOLE, 60).is_some() {}
    card.registers.accesses();
    for expected in 1..8 {
        assert_eq!(ring.receive(), Some((expected, Received::Frame { len: 60, verified: true })));
        ring.post(expected, expected);
    }
    assert_eq!(ring.receive(), None);
    ring.announce();
    ring.announce();
    assert_eq!(card.registers.accesses(), [Access::Write(RDT)]);
}

#[test]
fn checksums_are_vouched_for_only_if_both_were_checked_and_right() {
    let statuses = [0x03, 0x23, 0x43, WHOLE | 1 << 29, WHOLE | 1 << 30];
    let seen = outcomes(statuses.map(|status| (status, 60)));
    assert_eq!(seen, [Received::Frame { len: 60, verified: false }; 5]);
}

#[test]
fn every_part_of_an_overlong_frame_is_unusable() {
    let [parts @ .., next] = outcomes([(1, 2048), (1, 2048), (WHOLE, 100), (WHOLE, 100)]);
    assert_eq!(parts, [Received::Unusable; 3]);
    assert_eq!(next, Received::Frame { len: 100, verified: true });
}

#[test]
fn an_impossible_length_is_named() {
    assert_eq!(outcomes([(WHOLE, 13), (WHOLE, 2049)]), [Received::Wild; 2]);
}

#[test]
fn wild_write_backs_lose_no_buffer_and_claim_no_more_than_it_holds() {
    let (mut ring, mut card) = connect();
    let mut rng = Rng::with_seed(3);
    for buffer in 0..5000 {
        ring.post(buffer, buffer);
        ring.announce();
        let len = rng.u16(..) >> rng.u8(..16);
        assert_eq!(card.deliver(rng.u32(..) | 1, len), Some(buffer));
        let (returned, received) = ring.receive().unwrap();
        assert_eq!(returned, buffer);
        if let Received::Frame { len, .. } = received {
            assert!((14..=BUFFER_SIZE).contains(&len));
        }
        assert_eq!(ring.receive(), None);
    }
}

#[test]
fn arming_touches_the_card_only_when_it_changes_something() {
    let registers = Memory::new(0x4000);
    let mut interrupt = Interrupt::new(MODEL, registers.clone(), 0);
    assert_eq!(registers.read::<u32>(0x1700), 0x80);
    registers.accesses();
    interrupt.disarm();
    interrupt.arm();
    interrupt.arm();
    interrupt.disarm();
    assert_eq!(registers.accesses(), [0x1580, 0x1524, 0x1528].map(Access::Write));
}
