use super::*;
use arrakis_abi::call::FOREVER;

#[test]
fn each_of_64_vnics_gets_its_own_frames_and_no_others() {
    let mut rig = Rig::new();
    let mut vnics: Vec<_> = (10..74).map(|host| rig.vnic(host)).collect();
    let (to_all, announcement) = (udp(PEER, 255, 60), arp(PEER, PEER));
    let closed_port = with(udp(PEER, 10, 60), 37, 8);
    let own = |host| [udp(PEER, host, 100), arp(PEER, host)];
    let echo = udp(10, 255, 60);
    let incoming = &mut rig.wire().incoming;
    incoming.extend((3..80).flat_map(own));
    incoming.extend([to_all.clone(), announcement.clone(), closed_port, echo, vec![255; 13]]);
    assert_eq!(rig.run(), FOREVER);
    for (host, vnic) in (10..).zip(&mut vnics) {
        assert_eq!(vnic.received(), [own(host), [to_all.clone(), announcement.clone()]].concat());
    }
}

#[test]
fn neighbours_talk_without_the_wire_and_a_sleeper_is_rung() {
    let mut rig = Rig::new();
    let (mut one, mut other) = (rig.vnic(10), rig.vnic(11));
    rig.run();
    rig.plane().rung.clear();
    other.receive.arm(true);
    let frames = [arp(10, 11), udp(10, 11, 1514), udp(10, PEER, 60)];
    frames.iter().for_each(|frame| assert!(one.send(&rig, frame)));
    rig.run();
    assert_eq!((one.received(), &other.received()[..]), (vec![], &frames[..2]));
    assert_eq!(rig.wire().sent, [frames[0].clone(), frames[2].clone()]);
    assert_eq!(rig.plane().rung, [Handle(1)]);
}

#[test]
fn a_frame_is_sent_only_as_its_own_vnic_and_within_its_filters() {
    let mut rig = Rig::new();
    let (mut sender, mut victim) = (rig.vnic(10), rig.vnic(11));
    let honest = udp(10, PEER, 60);
    let forgeries = [
        udp(11, PEER, 60),
        udp(12, 11, 60),
        arp(11, PEER),
        arp(11, 11),
        with(arp(10, PEER), 27, 99),
        with(honest.clone(), 11, 99),
        with(honest.clone(), 35, 8),
        with(honest.clone(), 12, 0x88),
        honest[..30].to_vec(),
    ];
    forgeries.iter().for_each(|frame| assert!(sender.send(&rig, frame)));
    sender.send(&rig, &honest);
    rig.run();
    assert_eq!(rig.refused(10), forgeries.len() as u64);

    rig.change(10, |vic| {
        let Reach::Network { filters, .. } = &mut vic.reach else { unreachable!() };
        filters.clear();
    });
    sender.send(&rig, &honest);
    rig.run();
    assert_eq!((&rig.wire().sent[..], victim.received()), (&[honest][..], vec![]));
}

/// Keeps every ring full for a second, on a wire that takes 40 frames a millisecond. Returns the bytes
/// that each sent.
fn compete(rig: &mut Rig, senders: &mut [(Vnic, usize)]) -> Vec<usize> {
    rig.wire().sent.clear();
    for _ in 0..1000 {
        for (vnic, len) in senders.iter_mut() {
            while vnic.send(rig, &udp(vnic.slot as u8, PEER, *len)) {}
        }
        (rig.wire().room, rig.now) = (40, rig.now + SECOND / 1000);
        assert!(rig.run() < FOREVER);
    }
    let sent = |(vnic, _): &(Vnic, usize)| {
        rig.wire().sent.iter().filter(|frame| frame[29] == vnic.slot as u8).map(Vec::len).sum()
    };
    senders.iter().map(sent).collect()
}

#[test]
fn a_limit_holds_and_changes_and_the_rest_is_shared_equally() {
    let mut rig = Rig::new();
    let mut senders: Vec<_> = (10..15).map(|host| (rig.vnic(host), 1000)).collect();
    rig.change(10, |vic| vic.granted.bytes = Some(1_000_000));
    compete(&mut rig, &mut senders);
    let sent = compete(&mut rig, &mut senders);
    assert!(sent[0].abs_diff(1_000_000) < 10_000, "{sent:?}");
    assert!(sent[1..].iter().all(|&bytes| bytes.abs_diff(9_750_000) < 100_000), "{sent:?}");

    rig.change(10, |vic| vic.rate.operations = Some(100));
    rig.change(11, |vic| vic.granted.bytes = Some(2_000_000));
    let sent = compete(&mut rig, &mut senders);
    assert!(sent[0].abs_diff(100_000) <= 5000 && sent[1].abs_diff(2_000_000) < 100_000, "{sent:?}");
}

#[test]
fn a_new_mediator_carries_on_where_the_old_one_stopped() {
    let mut rig = Rig::new();
    let mut vnic = rig.vnic(10);
    (60..70).for_each(|len| assert!(vnic.send(&rig, &udp(10, PEER, len))));
    rig.wire().room = 4;
    rig.wire().incoming.push_back(udp(PEER, 10, 60));
    rig.run();
    rig.restart();
    rig.wire().incoming.push_back(udp(PEER, 10, 61));
    rig.run();
    assert!(rig.wire().sent.iter().map(Vec::len).eq(64..70));
    assert!(vnic.received().iter().map(Vec::len).eq(60..62));
}

#[test]
fn ipv6_is_switched_and_checked_as_ipv4_is() {
    let mut rig = Rig::new();
    let (mut one, mut other) = (rig.vnic(10), rig.vnic(11));
    let over_ipv6 = |from: u8, to: u8| {
        let old = udp(from, to, 60);
        let to = if to == 255 { [0xff; 16] } else { ipv6(to) };
        [&old[..12], &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 26, 17, 64], &ipv6(from), &to, &old[34..]]
            .concat()
    };
    let (outward, across) = (over_ipv6(10, PEER), over_ipv6(10, 11));
    let from_closed_port = with(outward.clone(), 55, 8);
    for frame in [&over_ipv6(11, PEER), &from_closed_port, &outward, &across] {
        assert!(one.send(&rig, frame));
    }
    rig.run();
    assert_eq!((rig.refused(10), &rig.wire().sent[..]), (2, &[outward][..]));

    let (inward, to_all) = (over_ipv6(PEER, 10), over_ipv6(PEER, 255));
    let to_closed_port = with(inward.clone(), 57, 8);
    rig.wire().incoming.extend([
        inward.clone(),
        to_closed_port,
        over_ipv6(PEER, 12),
        to_all.clone(),
    ]);
    rig.run();
    assert_eq!([one.received(), other.received()], [[inward, to_all.clone()], [across, to_all]]);
}

#[test]
fn a_stall_within_a_step_adds_nothing_to_a_burst() {
    let mut rig = Rig::new();
    let mut vnic = rig.vnic(10);
    rig.change(10, |vic| vic.rate.operations = Some(100));
    rig.run();
    assert!((0..30).all(|_| vnic.send(&rig, &udp(10, PEER, 100))));
    let before_the_stall = rig.now;
    rig.now += SECOND / 10;
    rig.plane().now = rig.now;
    rig.mediator.step(before_the_stall).unwrap();
    rig.run();
    assert_eq!(rig.wire().sent.len(), 5, "the first is free, and 40 ms are saved up");
}
