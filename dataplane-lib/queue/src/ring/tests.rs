use super::blocks::{self, Client, Request, Server};
use super::packets::{Consumer, OVERHEAD, Producer};
use super::*;
use crate::disk::Operation;
use crate::link::{Checksums, MAX_FRAME};
use alloc::{collections::VecDeque, vec};
use arrakis_abi::Handle;
use arrakis_drivers::virtio::{block, net};
use caladan_log::device::DeviceError;
use fastrand::Rng;

#[test]
fn frames_arrive_whole_and_in_order_through_restarts_of_either_end() {
    carry_frames(Consumer::has_frames, Consumer::look);
    carry_frames(Consumer::sees_frames, |consumer| consumer.watch() || consumer.watch());
}

fn carry_frames(has_frames: fn(&Consumer) -> bool, look: fn(&mut Consumer) -> bool) {
    let (memory, mut rng) = (Shared::leak(8192 + OVERHEAD), Rng::with_seed(1));
    let (mut producer, mut consumer) =
        (Producer::new(memory.clone()), Consumer::new(memory.clone()));
    let (mut expected, mut buffer, mut refused) = (VecDeque::new(), [0; MAX_FRAME], 0);
    for _ in 0..2000 {
        for _ in 0..rng.usize(..8) {
            let mut frame = vec![0; rng.usize(14..=MAX_FRAME)];
            rng.fill(&mut frame);
            let checksums = if rng.bool() { Checksums::Good } else { Checksums::Unchecked };
            match producer.push(&frame, checksums) {
                true => expected.push_back((frame, checksums)),
                false => refused += 1,
            }
        }
        assert!(!producer.publish());
        for _ in 0..rng.usize(..8) {
            assert_eq!([has_frames(&consumer), look(&mut consumer)], [!expected.is_empty(); 2]);
            let popped = consumer.pop(&mut buffer).map(Result::unwrap);
            let popped = popped.map(|(len, checksums)| (buffer[..len].to_vec(), checksums));
            assert_eq!(popped, expected.pop_front());
        }
        consumer.release();
        match rng.u8(..16) {
            0 => producer = Producer::new(memory.clone()),
            1 => consumer = Consumer::new(memory.clone()),
            _ => {}
        }
    }
    assert!(refused > 0);
}

#[test]
fn a_producer_that_dies_between_its_header_and_its_tail_leaves_a_sound_ring() {
    for (burst, expected) in [(1, &[1, 2][..]), (3, &[2])] {
        let (memory, mut buffer) = (Shared::leak(4096 + OVERHEAD), [0; MAX_FRAME]);
        let (mut producer, mut consumer) =
            (Producer::new(memory.clone()), Consumer::new(memory.clone()));
        assert!(!consumer.watch());
        (0..burst).for_each(|_| assert!(producer.push(&[1; 100], Checksums::Good)));
        assert!(!producer.publish());
        memory.u32(APART).store(0, Relaxed);

        let mut seen = vec![];
        let mut take = || {
            while consumer.watch() {
                consumer.pop(&mut buffer).unwrap().unwrap();
                seen.push(buffer[0]);
            }
        };
        take();
        let mut producer = Producer::new(memory);
        assert!(producer.push(&[2; 60], Checksums::Good) && !producer.publish());
        take();
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_sleeper_is_woken_once_and_a_poller_never() {
    let memory = Shared::leak(4096 + OVERHEAD);
    let (mut producer, consumer) = (Producer::new(memory.clone()), Consumer::new(memory));
    for wish in [true, false] {
        consumer.arm(wish);
        assert!(!producer.publish());
        for expected in [wish, false] {
            assert!(producer.push(&[0; 60], Checksums::Good));
            assert_eq!(producer.publish(), expected);
        }
    }
}

#[test]
fn a_restarted_server_finds_exactly_the_unanswered_requests() {
    let memory = Shared::leak(2 * blocks::DATA);
    let (mut client, mut server) = (Client::new(memory.clone()), Server::new(memory.clone()));
    let request =
        |offset| Request { operation: Operation::Read, vsa: Handle(7), offset, len: 1, staged: 2 };
    (0..64).for_each(|slot| assert_eq!(client.submit(request(slot)), Some(slot as usize)));
    assert_eq!((client.submit(request(0)), server.look()), (None, false));
    assert!(!client.publish() && server.look());
    (0..3).for_each(|slot| assert_eq!(server.take(), Some((slot, Some(request(slot as u64))))));
    client.arm();
    assert!(server.complete(1, Err(DeviceError::NoSpace)));

    let mut server = Server::new(memory);
    assert!(server.look());
    let slots = core::iter::from_fn(|| server.take()).map(|(slot, _)| slot);
    assert!(slots.eq((0..64).filter(|&slot| slot != 1)));
    assert_eq!((client.poll(), client.poll()), (Some((1, Err(DeviceError::NoSpace))), None));
}

/// A program that linked the first release meets later mediators and neighbours in these rings.
#[test]
fn the_layouts_are_frozen() {
    let words = |memory: &Shared| -> alloc::vec::Vec<_> {
        let all = (0..memory.size()).step_by(4).map(|at| (at, memory.u32(at).load(Relaxed)));
        all.filter(|&(_, word)| word != 0).collect()
    };
    let memory = Shared::leak(8192);
    let (mut producer, mut consumer) =
        (Producer::new(memory.clone()), Consumer::new(memory.clone()));
    let mut frame = [0; MAX_FRAME];
    frame[0] = 9;
    assert!(producer.push(&frame[..61], Checksums::Good) && !producer.publish());
    assert!(consumer.look() && consumer.pop(&mut frame).is_some());
    consumer.release();
    consumer.arm(true);
    assert_eq!(words(&memory), [(128, 128), (256, 128), (384, 1), (2048, 0x3_003d), (2052, 9)]);

    let memory = Shared::leak(8192);
    let (mut client, mut server) = (Client::new(memory.clone()), Server::new(memory.clone()));
    let operation = Operation::Read;
    client.submit(Request { operation, vsa: Handle(7), offset: 8, len: 9, staged: 10 });
    assert!(!client.publish() && server.look() && server.take().is_some());
    assert!(!server.complete(0, Err(DeviceError::NoSpace)));
    server.data().write(0, &[11]);
    server.hold_until(12);
    server.arm(true);
    client.arm();
    let control = [(128, 1), (256, 1), (264, 12), (384, 1), (512, 1), (1024, 3)];
    let request = [(2048, 2), (2056, 7), (2064, 8), (2072, 10), (2076, 9), (4096, 11)];
    assert_eq!(words(&memory), [control, request].concat());

    // The control plane tells a virtio device where the program has laid its rings out.
    assert_eq!([net::ENTRIES, net::RINGS_LEN], [256, 24576]);
    assert_eq!([block::ENTRIES, block::RINGS_LEN], [128, 12288]);
}
