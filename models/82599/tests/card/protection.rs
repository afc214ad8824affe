use crate::bench::{Bench, ENTRIES, MODEL, mac};
use crate::frames::{OUTSIDE, plain, tagged};
use arrakis_82599::Function;
use arrakis_drivers::hal::{Clock, Mmio};
use arrakis_drivers::intel::ixgbe::{LEAST_RATE, Limit};
use arrakis_drivers::intel::vf::Fault;
use arrakis_drivers::intel::watch::Watch;
use fastrand::Rng;
use std::time::Duration;

#[test]
fn a_function_sends_from_its_own_address_alone_and_on_no_vlan() {
    let bench = Bench::new(2);
    let ((_, mut sender), (_, mut neighbour)) = (bench.vf(0), bench.vf(1));
    for to in [OUTSIDE, mac(1), [0xff; 6]] {
        sender.send(&plain(to, mac(1), 60));
        sender.send(&plain(to, OUTSIDE, 60));
        sender.send(&tagged(&plain(to, mac(0), 60), 5));
    }
    assert_eq!((bench.take_wire(), neighbour.frames()), (vec![], vec![]));
    let registers = bench.registers(Function::Virtual(0));
    assert_eq!(
        Watch::start(MODEL, registers, mac(1), &bench).err(),
        Some(Fault::Refused("its MAC address"))
    );
}

#[test]
fn a_function_hears_only_its_own_frames_and_only_while_it_may() {
    let bench = Bench::new(2);
    let (_, mut pair) = bench.vf(0);
    let wanted = [mac(0), [0xff; 6], [0x33, 0x33, 0, 0, 0, 1]].map(|to| plain(to, OUTSIDE, 60));
    let others = [plain(mac(1), OUTSIDE, 60), plain([2; 6], OUTSIDE, 60), tagged(&wanted[0], 5)];
    for is_receiving in [true, false] {
        bench.pf().set_receiving(0, is_receiving);
        wanted.iter().chain(&others).for_each(|frame| bench.card().receive(frame));
        assert_eq!(pair.frames(), if is_receiving { &wanted[..] } else { &[] });
    }
}

#[test]
fn a_full_ring_drops_its_own_frames_whatever_its_owner_asks() {
    let bench = Bench::new(1);
    let (_, mut pair) = bench.vf(0);
    bench.registers(Function::Virtual(0)).write(0x1014, 1u32 << 25 | 2);
    (0..2 * ENTRIES).for_each(|_| bench.card().receive(&plain(mac(0), OUTSIDE, 60)));
    assert_eq!(pair.frames().len(), ENTRIES - 1);
}

#[test]
fn a_rate_holds_over_both_queues_and_through_a_reset() {
    for (rate, is_shared) in [(LEAST_RATE, false), (12_500_000, false), (12_500_000, true)] {
        let bench = Bench::new(1);
        bench.pf().set_limit(0, Limit { rate: Some(rate), is_shared });
        let mut pairs = [bench.vf(0).1, bench.pair(0, 1)];
        let mut sent_in = |time: Duration| {
            let end = bench.now() + time;
            while bench.now() < end {
                bench.card().transmit();
                for pair in &mut pairs {
                    while pair.transmit.reclaim(drop).is_ok() && pair.transmit.has_room(1) {
                        pair.send(&plain(OUTSIDE, mac(0), 1250));
                    }
                }
            }
            bench.take_wire().len() as u64 * 1250
        };
        sent_in(Duration::from_millis(10));
        let measured = sent_in(Duration::from_millis(100)) * 10;
        assert!(measured.abs_diff(rate) <= 25_000, "{measured} for {rate}");
    }
}

#[test]
fn a_closed_function_keeps_nothing_and_gets_no_service() {
    let bench = Bench::new(1);
    let (_, mut first) = bench.vf(0);
    let (_second, function) = (bench.pair(0, 1), Function::Virtual(0));
    first.send(&plain(OUTSIDE, mac(0), 60));
    bench.pf().close(0);
    bench.card().reset_function(function);
    bench.enable(function);
    let registers = bench.registers(function);
    for offset in (0x100..0x4000).step_by(4) {
        assert_eq!(registers.read::<u32>(offset), 0, "at {offset:#x}");
    }
    assert_eq!(bench.join(0).err(), Some(Fault::SilentMailbox));
}

#[test]
fn nothing_that_a_function_writes_harms_its_neighbour() {
    let (bench, mut rng) = (Bench::new(2), Rng::with_seed(6));
    let (hostile, (watch, mut pair)) = (bench.registers(Function::Virtual(0)), bench.vf(1));
    for _ in 0..3000 {
        hostile.write(0x2fc, 4u32);
        hostile
            .write(0x200, rng.u32(..0x14) | rng.u32(..) & rng.u32(..) & rng.u32(..) & 0xffff_0000);
        (1..4).for_each(|word| hostile.write(0x200 + 4 * word, rng.u32(..) >> rng.u32(..32)));
        hostile.write(0x2fc, rng.u32(..8));
        let block = *rng.choice(&[0, 0x100, 0x1000, 0x2000]).unwrap();
        hostile.write(block + 4 * rng.usize(..32), rng.u32(..) >> rng.u32(..32));
        bench.now();
        bench.card().receive(&plain(mac(0), OUTSIDE, 60));
    }
    bench.card().reset_function(Function::Virtual(0));
    bench.board().complaints.clear();
    assert_eq!((watch.check(&bench), watch.epoch()), (Ok(()), 0));
    bench.card().receive(&plain(mac(1), OUTSIDE, 60));
    pair.send(&plain(OUTSIDE, mac(1), 60));
    assert_eq!((pair.frames().len(), bench.take_wire().len()), (1, 1));
}
