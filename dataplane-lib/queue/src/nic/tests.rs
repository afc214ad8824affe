use super::intel::*;
use super::*;
use crate::testing::{handle, pinned};
use alloc::vec;
use arrakis_drivers::hal::{Mmio, Window};
use arrakis_drivers::intel::{receive::BUFFER_SIZE, vf::Model};

const POOL: u64 = 0x100_0000;
const RDT: usize = 0x2818;
const RECEIVE_RING: usize = RECEIVE_ENTRIES * 16;
const HEAD_WORD: usize = RECEIVE_RING + TRANSMIT_ENTRIES * 16;
const TDT: usize = 0x3818;
/// The registers that clear the cause, arm and disarm.
const INTERRUPT: [usize; 3] = [0x1580, 0x1524, 0x1528];

struct Card {
    registers: Window,
    rings: Window,
    buffers: Window,
    receive_head: usize,
    transmit_head: usize,
}

fn connect() -> (Nic, Card) {
    let (function, registers) = pinned(0x4000, 0);
    let (descriptors, rings) = pinned(RINGS, 0x1000);
    let (memory, buffers) = pinned(BUFFERS * BUFFER_SIZE, POOL);
    let function = Function::new(&Model::INTEL_82576, function.mapping, [2; 6], Now(|| 0)).unwrap();
    let (card, pool) =
        (Intel::start(function, 0, descriptors).unwrap(), Pool::new(memory, BUFFERS));
    let mut nic = Nic::new(Handle(0), [2; 6], handle(), Backend::Intel(card), pool);
    nic.flush();
    (nic, Card { registers, rings, buffers, receive_head: 0, transmit_head: 0 })
}

impl Card {
    /// Returns the buffer's address, or `None` if the frame found none.
    fn deliver(&mut self, frame: [u8; 60]) -> Option<u64> {
        (self.receive_head as u32 != self.registers.read::<u32>(RDT)).then(|| {
            let address: u64 = self.rings.read(self.receive_head * 16);
            self.buffers.write((address - POOL) as usize, frame);
            self.rings.write(self.receive_head * 16, [0u32, 0, 3, 60]);
            self.receive_head = (self.receive_head + 1) % RECEIVE_ENTRIES;
            address
        })
    }

    /// The address and length of each buffer sent.
    fn transmit(&mut self) -> Vec<(u64, u16)> {
        let mut sent = Vec::new();
        while self.transmit_head as u32 != self.registers.read::<u32>(TDT) {
            let at = RECEIVE_RING + self.transmit_head * 16;
            let [address, command]: [u64; 2] = self.rings.read(at);
            if command >> 20 & 0xf == 3 {
                sent.push((address, command as u16));
            }
            self.transmit_head = (self.transmit_head + 1) % TRANSMIT_ENTRIES;
            if command & 1 << 27 != 0 {
                self.rings.write(HEAD_WORD, self.transmit_head as u32);
            }
        }
        sent
    }
}

#[test]
fn a_request_from_each_of_1600_connections_fits_at_any_moment() {
    let (mut nic, mut card) = connect();
    for burst in [1600, 63, 1600, 1, 1600] {
        (0..burst).for_each(|index| assert!(card.deliver([index as u8; 60]).is_some()));
        for index in 0..burst {
            let (frame, _) = nic.receive().unwrap();
            assert_eq!(*frame, [index as u8; 60]);
            nic.recycle(frame);
        }
        assert!(!nic.has_frames());
        nic.flush();
    }
}

#[test]
fn a_received_buffer_is_sent_again_without_its_padding_and_never_lost() {
    let (mut nic, mut card) = connect();
    let mut padded = [0; 60];
    padded[12..18].copy_from_slice(&[8, 0, 0x45, 0, 0, 29]);
    for _ in 0..3 * BUFFERS {
        let address = card.deliver(padded).unwrap();
        let (frame, _) = nic.receive().unwrap();
        assert!(nic.send_one(frame));
        nic.flush();
        assert_eq!(card.transmit(), [(address, 43)]);
    }
}

#[test]
fn a_full_transmit_ring_drops_and_recovers() {
    let (mut nic, mut card) = connect();
    while nic.can_transmit() {
        nic.transmit(60, |frame| frame.fill(0));
    }
    assert_eq!(nic.transmit(60, |frame| frame.len()), 60);
    assert_eq!(nic.counters().dropped, 1);
    assert_eq!(card.transmit().len() as u64, nic.counters().sent);
    assert!(nic.can_transmit());
}

#[test]
fn a_wild_head_restarts_the_rings_and_loses_no_buffer() {
    let (mut nic, mut card) = connect();
    nic.transmit(60, |frame| frame.fill(0));
    card.rings.write(HEAD_WORD, 77u32);
    nic.flush();
    assert!(nic.has_frames() && nic.receive().is_none() && !nic.has_frames());
    assert_eq!((card.transmit(), nic.pool.idle()), (vec![], BUFFERS - (RECEIVE_ENTRIES - 1)));
    card.deliver([0; 60]).unwrap();
    let (frame, _) = nic.receive().unwrap();
    assert!(nic.send_one(frame));
    nic.flush();
    assert_eq!(card.transmit().len(), 1);
}

#[test]
fn tails_that_are_put_off_reach_the_card_only_when_written() {
    let (mut nic, mut card) = connect();
    let (tails, _) = nic.share().unwrap();
    while card.deliver([0; 60]).is_some() {
        let (frame, _) = nic.receive().unwrap();
        nic.recycle(frame);
    }
    for len in [60, 61] {
        nic.transmit(len, |frame| frame.fill(0));
        nic.flush();
    }
    assert_eq!((card.transmit(), card.deliver([0; 60])), (vec![], None));
    assert!(tails.write());
    assert_eq!(Vec::from_iter(card.transmit().iter().map(|sent| sent.1)), [60, 61]);
    assert!(card.deliver([0; 60]).is_some());
}

#[test]
fn the_tail_of_a_full_ring_is_not_put_off() {
    let (mut nic, mut card) = connect();
    nic.share().unwrap();
    while nic.can_transmit() {
        nic.transmit(60, |frame| frame.fill(0));
    }
    assert_eq!(card.transmit().len() as u64, nic.counters().sent);
}

#[test]
fn a_tail_from_before_a_restart_is_never_written() {
    let (mut nic, mut card) = connect();
    let (tails, _) = nic.share().unwrap();
    nic.transmit(60, |frame| frame.fill(0));
    card.rings.write(HEAD_WORD, 77u32);
    nic.flush();
    assert!(nic.receive().is_none());
    assert!(tails.write());
    assert_eq!(card.transmit(), []);
    assert!(card.deliver([0; 60]).is_some());
}

#[test]
fn a_shared_interrupt_is_its_holders_alone_and_outlasts_a_restart() {
    let (mut nic, card) = connect();
    let (_tails, mut interrupt) = nic.share().unwrap();
    assert!(nic.share().is_none());
    let take_writes = || {
        INTERRUPT.map(|at| {
            let written = card.registers.read::<u32>(at);
            card.registers.write(at, 0u32);
            written
        })
    };
    take_writes();
    nic.note_armed(interrupt.arm());
    assert_eq!(take_writes(), [1, 1, 0]);
    nic.disarm();
    assert_eq!(take_writes(), [0, 0, 0]);

    nic.transmit(60, |frame| frame.fill(0));
    card.rings.write(HEAD_WORD, 77u32);
    nic.flush();
    assert!(nic.receive().is_none());
    assert_eq!(take_writes(), [0, 1, 0], "a thread may be asleep on it");
    interrupt.disarm();
    assert_eq!(take_writes(), [0, 0, 1]);
}

#[test]
fn threads_that_write_tails_at_once_leave_the_newest() {
    extern crate std;
    const ROUNDS: usize = 2000;
    const THREADS: usize = 3;
    let (mut nic, card) = connect();
    let (tails, _) = nic.share().unwrap();
    let (shared, barrier) = (std::sync::Mutex::new((nic, card)), std::sync::Barrier::new(THREADS));
    let whole_rounds = std::sync::atomic::AtomicUsize::new(0);
    let send = || {
        for _ in 0..ROUNDS {
            let mut guard = shared.lock().unwrap();
            guard.0.transmit(60, |frame| frame.fill(0));
            guard.0.flush();
            drop(guard);
            assert!(tails.write());
            if barrier.wait().is_leader() {
                let whole = shared.lock().unwrap().1.transmit().len() == THREADS;
                whole_rounds.fetch_add(whole.into(), std::sync::atomic::Ordering::Relaxed);
            }
            barrier.wait();
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(send)));
    assert_eq!(whole_rounds.into_inner(), ROUNDS);
}

#[test]
fn impossible_frames_are_dropped_and_their_buffers_kept() {
    let (mut nic, mut card) = connect();
    let idle = nic.pool.idle();
    for lens in [vec![], vec![16], vec![1515], vec![1000, 1000], vec![60, 0], vec![20; 17]] {
        let mut parts = lens.iter().map(|&len| nic.allocate(len).unwrap()).collect();
        assert!(!nic.send(&mut parts), "{lens:?}");
    }
    nic.flush();
    assert_eq!((card.transmit(), nic.pool.idle()), (vec![], idle));
}

#[test]
fn a_program_that_hoards_frames_can_still_answer() {
    let (mut nic, mut card) = connect();
    let mut hoard = Vec::new();
    while card.deliver([0; 60]).is_some() {
        hoard.push(nic.receive().unwrap().0);
        nic.flush();
    }
    assert!(nic.can_transmit());
    hoard.into_iter().for_each(|frame| nic.recycle(frame));
    nic.flush();
    assert!(card.deliver([0; 60]).is_some());
}

#[test]
#[should_panic = "belongs to another VNIC"]
fn another_cards_buffer_is_refused() {
    let ((mut one, _), (mut other, _)) = (connect(), connect());
    one.recycle(other.allocate(60).unwrap());
}
