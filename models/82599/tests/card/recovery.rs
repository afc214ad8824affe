use crate::bench::{Bench, Pair, View, mac};
use crate::frames::{OUTSIDE, plain};
use arrakis_82599::{Defect, Function};
use arrakis_drivers::hal::{Clock, Mmio};
use arrakis_drivers::intel::ixgbe::{Flow, Limit, Medium, PhysicalFunction};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::transmit::Part;
use arrakis_drivers::intel::vf::Fault;
use arrakis_drivers::platform::Error;
use std::time::Duration;

#[track_caller]
fn carries_traffic(bench: &Bench, vf: usize, pair: &mut Pair) {
    bench.card().receive(&plain(mac(vf), OUTSIDE, 60));
    pair.send(&plain(OUTSIDE, mac(vf), 60));
    assert_eq!((pair.frames().len(), bench.take_wire().len()), (1, 1));
}

#[test]
fn a_lost_link_is_named_and_frames_wait_for_its_return() {
    let bench = Bench::new(1);
    let (watch, mut pair) = bench.vf(0);
    assert_eq!(watch.check(&bench), Ok(()));
    bench.board().accesses = (0, 0);
    assert_eq!(watch.check(&bench), Ok(()));
    assert_eq!(bench.board().accesses, (1, 0));

    bench.card().set_link(false);
    bench.now();
    pair.send(&plain(OUTSIDE, mac(0), 60));
    assert_eq!((watch.check(&bench), bench.take_wire().len()), (Err(Fault::NoLink), 0));
    bench.card().set_link(true);
    bench.now();
    assert_eq!((watch.check(&bench), watch.epoch(), bench.take_wire().len()), (Ok(()), 0, 1));
}

#[test]
fn a_function_comes_back_after_its_port_is_reset_and_wakes_both_queues() {
    let bench = Bench::new(1);
    let (watch, mut pair) = bench.vf(0);
    let (sibling, pf) = (watch.clone(), bench.registers(Function::Physical));
    pf.write(0, 4u32);
    pf.write(0, 1u32 << 26);
    bench.board().now += Duration::from_millis(2);
    assert_eq!(watch.check(&bench), Err(Fault::Resetting));

    bench.start(Medium::Backplane).unwrap();
    assert_eq!((watch.check(&bench), sibling.check(&bench), sibling.epoch()), (Ok(()), Ok(()), 1));
    let woken =
        [0, 1].map(|vector| bench.board().interrupts.contains(&(Function::Virtual(0), vector)));
    assert_eq!(woken, [true; 2]);
    pair.restart();
    carries_traffic(&bench, 0, &mut pair);
}

#[test]
fn resetting_a_function_that_stalls_the_port_frees_the_others_and_then_itself() {
    let bench = Bench::new(2);
    let ((watch, mut stray), (_, mut neighbour)) = (bench.vf(0), bench.vf(1));
    stray.transmit.push(
        60,
        Offload::NONE,
        [Part { address: 0x30_0000, len: 60, buffer: 0 }].into_iter(),
    );
    stray.transmit.announce();
    neighbour.send(&plain(OUTSIDE, mac(1), 60));
    assert!(bench.take_wire().is_empty());

    bench.card().reset_function(Function::Virtual(0));
    assert_eq!(watch.check(&bench), Err(Fault::Vanished));
    bench.now();
    bench.enable(Function::Virtual(0));
    assert_eq!(bench.take_wire().len(), 1);
    bench.pf().notify(0);
    assert_eq!((watch.check(&bench), watch.epoch()), (Ok(()), 1));
    stray.restart();
    carries_traffic(&bench, 0, &mut stray);
}

/// A VF's owner that is woken for news which is still on its way finds none, and sleeps for good.
#[test]
fn the_physical_function_leaves_no_write_on_its_way() {
    const FLOW: Flow = Flow { is_udp: true, port: None, peer: None, peer_port: None };
    let bench = Bench::new(1);
    let _running = bench.vf(0);
    let operations: [fn(&mut PhysicalFunction<View>); 9] = [
        |pf| pf.serve().unwrap(),
        |pf| pf.forget(0),
        |pf| pf.notify(0),
        |pf| pf.steer(0, 1, 0, FLOW),
        |pf| pf.unsteer(0, None),
        |pf| pf.set_limit(0, Limit::default()),
        |pf| pf.set_receiving(0, false),
        |pf| pf.close(0),
        |pf| pf.open(0, mac(0)),
    ];
    for (index, operation) in operations.into_iter().enumerate() {
        operation(&mut bench.pf());
        assert!(!bench.board().is_posted, "operation {index}");
    }
}

#[test]
fn a_silent_mailbox_is_named_in_time_and_tried_again_later() {
    let bench = Bench::new(1);
    let (watch, mut pair) = bench.vf(0);
    bench.card().set_defect(Some(Defect::SilentMailbox));
    bench.pf().forget(0);
    bench.pf().notify(0);
    let start = bench.now();
    assert_eq!([(); 5].map(|()| watch.check(&bench)), [Err(Fault::SilentMailbox); 5]);
    assert!(bench.now() - start < Duration::from_secs(3));

    bench.card().set_defect(None);
    bench.board().now += Duration::from_secs(10);
    assert_eq!(watch.check(&bench), Ok(()));
    pair.restart();
    carries_traffic(&bench, 0, &mut pair);
}

#[test]
fn a_card_that_vanishes_is_named_by_both_drivers() {
    let bench = Bench::new(1);
    let (watch, _) = bench.vf(0);
    bench.card().set_defect(Some(Defect::VanishesAfter(0)));
    assert_eq!(
        (watch.check(&bench), bench.join(0).err()),
        (Err(Fault::Vanished), Some(Fault::Vanished))
    );
    assert_eq!(bench.pf().serve(), Err(Error::Vanished));
    assert!(!bench.pf().has_link());
    bench.pf().close(0);
    assert_eq!(bench.start(Medium::Backplane), Err(Error::Vanished));
}
