//! A client scribbles on its rings, even while the mediator reads them, beside an honest one.

use super::*;
use core::sync::atomic::AtomicBool;
use fastrand::Rng;

const OWN: (u32, u64, u64) = (2, 1 << 20, 256 << 10);
const NEIGHBOURS: (u32, u64, u64) = (2, OWN.1 + OWN.2, 4096);

/// Writes one word where a ring keeps its positions, requests or first records.
fn scribble(rng: &mut Rng, memory: &Shared, base: usize) {
    let offset = match rng.u8(..4) {
        0 => rng.usize(1..5) * 128,
        _ => 2048 + rng.usize(..512) * 4,
    };
    let word = memory.u32(base + offset);
    let value = match rng.u8(..4) {
        0 => rng.u32(..),
        1 => rng.u32(..4),
        2 => rng.u32(..1024) * 512,
        _ => word.load(SeqCst) ^ 1 << rng.u32(..32),
    };
    word.store(value, SeqCst);
}

fn scribble_on_all(rng: &mut Rng, packets: &Shared, blocks: &Shared) {
    scribble(rng, packets, 0);
    scribble(rng, packets, TRANSMIT_RING);
    scribble(rng, blocks, 0);
}

/// Returns how much of the hostile client's work passed, and how much was refused.
fn fuzz(seed: u64, is_racing: bool) -> (usize, u64) {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
    let (mut nic, mut honest_nic) = (rig.vnic(10), rig.vnic(11));
    let mut honest = rig.vsic(1, 11, vec![vsa(1, &[NEIGHBOURS])]);
    let mut disk = rig.vsic(0, 10, vec![vsa(1, &[OWN])]);
    let (packets, blocks, is_over) =
        (nic.memory.clone(), disk.memory.clone(), AtomicBool::new(false));
    let race = || {
        let mut rng = Rng::with_seed(!seed);
        for _ in (0..2_000_000).take_while(|_| is_racing && !is_over.load(SeqCst)) {
            scribble_on_all(&mut rng, &packets, &blocks);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(race);
        for round in 0..=255 {
            for _ in 0..rng.u8(..8) {
                nic.send(&rig, &[udp(10, PEER, 60), arp(10, PEER)][rng.usize(..2)]);
                let operation = [Operation::Read, Operation::Write][rng.usize(..2)];
                disk.submit(&rig, request(operation, 1, rng.u64(..512) * 512, 512));
                disk.ring.poll();
            }
            (0..rng.u8(..12)).for_each(|_| scribble_on_all(&mut rng, &packets, &blocks));
            [0, 10].into_iter().for_each(|slot| rig.post(Notice::Knock(slot)));
            rig.wire().incoming.extend([udp(PEER, 10, 1000), udp(PEER, 11, 60)]);

            honest.stage(&[round; 4096]);
            honest.submit(&rig, request(Operation::Write, 1, 0, 4096));
            // However much the other asks for, this takes a few steps.
            for _ in 0..40 {
                rig.step();
                rig.drive().work(usize::MAX);
                if honest.ring.has_completion() {
                    break;
                }
            }
            assert_eq!(honest.ring.poll().map(|(_, result)| result), Some(Ok(())), "seed {seed}");
            assert!(honest_nic.received().contains(&udp(PEER, 11, 60)), "seed {seed}");
        }
        is_over.store(true, SeqCst);
    });

    let is_own =
        |extent: &Extent| extent.offset >= OWN.1 && extent.offset + extent.len <= OWN.1 + OWN.2;
    let transfers =
        rig.drive().history.iter().filter(|(operation, _)| *operation != Operation::Flush);
    let (own, others): (Vec<&(_, _)>, Vec<_>) = transfers.partition(|(_, extent)| is_own(extent));
    let honest_write = (Operation::Write, vsa(1, &[NEIGHBOURS]).extents[0]);
    assert_eq!(others, [&honest_write; 256], "seed {seed}");
    let passed = own.len().min(rig.wire().sent.len());
    for frame in &rig.wire().sent {
        let is_arp = frame[12..14] == [8, 6];
        let sender = if is_arp { &frame[28..32] } else { &frame[26..30] };
        assert!(frame[6..12] == MAC && sender == [10, 0, 2, 10], "seed {seed}: {frame:x?}");
        assert!(if is_arp { frame[22..28] == MAC } else { frame[12..14] == [8, 0] }, "seed {seed}");
    }
    (passed, rig.refused(0).min(rig.refused(10)))
}

#[test]
fn nothing_written_to_a_ring_gets_past_the_checks_or_holds_up_a_neighbour() {
    let seeds = if std::env::var_os("ARRAKIS_LONG").is_some() { 500 } else { 4 };
    for seed in 0..seeds {
        let (passed, refused) = fuzz(seed, false);
        assert!(passed > 0 && refused > 0, "seed {seed}: {passed} passed, {refused} refused");
        fuzz(seed, true);
    }
}
