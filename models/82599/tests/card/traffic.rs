use crate::bench::{Bench, MODEL, mac};
use crate::frames::{OUTSIDE, PEER, PEER_PORT, plain, tcp, udp};
use arrakis_82599::Function;
use arrakis_drivers::intel::ixgbe::{Flow, Medium};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::Received;
use arrakis_drivers::intel::transmit::Part;
use arrakis_drivers::intel::vf::Interrupt;
use fastrand::Rng;

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

#[test]
fn each_of_63_functions_has_its_own_traffic() {
    let bench = Bench::bare(63, None);
    bench.start(Medium::Sfp).unwrap();
    let mut pairs: Vec<_> = (0..63).map(|vf| bench.vf(vf).1).collect();
    let frames_of = |vf| [plain(mac(vf), OUTSIDE, 60), plain(mac(vf), mac((vf + 1) % 63), 1514)];
    for vf in 0..63 {
        let [from_wire, from_neighbour] = frames_of(vf);
        bench.card().receive(&from_wire);
        pairs[(vf + 1) % 63].send(&from_neighbour);
        pairs[vf].send(&plain(OUTSIDE, mac(vf), 60));
        assert_eq!(bench.take_wire(), [plain(OUTSIDE, mac(vf), 60)]);
    }
    pairs.iter_mut().enumerate().for_each(|(vf, pair)| assert_eq!(pair.frames(), frames_of(vf)));
}

#[test]
fn the_card_fills_in_checksums_over_any_number_of_buffers() {
    let (bench, mut rng) = (Bench::new(1), Rng::with_seed(1));
    let (_, mut pair) = bench.vf(0);
    for _ in 0..300 {
        let (len, macs) = (rng.usize(18..=1460), [OUTSIDE, mac(0)]);
        let data = noise(&mut rng, len);
        let expected = match rng.u8(..3) {
            0 => tcp(macs, 1, 0, true, &data),
            1 => udp(macs, 7, &data),
            _ => plain(OUTSIDE, mac(0), 60 + len / 2),
        };
        let mut frame = expected.clone();
        let offload = Offload::checksums(&mut frame, expected.len()).unwrap_or(Offload::NONE);
        pair.send_as(&frame, offload, rng.usize(100..1600));
        assert_eq!(bench.take_wire(), [expected]);
    }
}

#[test]
fn the_card_cuts_a_long_packet_into_segments() {
    let (bench, mut rng) = (Bench::new(1), Rng::with_seed(2));
    let ((_, mut pair), macs) = (bench.vf(0), [OUTSIDE, mac(0)]);
    for (len, size) in [(32_000, 1460), (2920, 1460), (5001, 537), (10, 1460)] {
        let data = noise(&mut rng, len);
        let mut frame = tcp(macs, 0, 0, true, &data);
        let offload = Offload::segments(&mut frame, 54 + len, size as u16).unwrap();
        pair.send_as(&frame, offload, 2048);
        let segment = |(n, piece)| tcp(macs, n as u16, n * size, (n + 1) * size >= len, piece);
        assert_eq!(
            bench.take_wire(),
            data.chunks(size).enumerate().map(segment).collect::<Vec<_>>()
        );
    }
    assert_eq!(Offload::segments(&mut tcp(macs, 0, 0, true, &[0; 3000]), 3054, 1461), None);
}

#[test]
fn only_right_checksums_are_vouched_for() {
    let bench = Bench::new(1);
    let (_, mut pair) = bench.vf(0);
    let sound = udp([mac(0), OUTSIDE], 7, &[1; 100]);
    let [mut bad_ip, mut bad_data, mut unsummed] = [(); 3].map(|()| sound.clone());
    bad_ip[22] ^= 1;
    bad_data[99] ^= 1;
    unsummed[40..42].fill(0);
    let expected = [(sound, true), (bad_ip, false), (bad_data, false), (unsummed, false)];
    expected.iter().for_each(|(frame, _)| bench.card().receive(frame));
    assert_eq!(pair.checked(), expected);
}

#[test]
fn flows_go_to_the_second_queue_and_ring_its_vector() {
    let bench = Bench::new(3);
    let ((watch, mut first), mut second) = (bench.vf(2), bench.pair(2, 1));
    let (_, mut neighbour) = bench.vf(1);
    assert_eq!((watch.queues(), bench.pf().spare_flows(2)), (2, 42));
    bench.pf().steer(2, 1, 10, Flow { is_udp: true, port: Some(7), peer: None, peer_port: None });
    bench.pf().steer(
        2,
        1,
        11,
        Flow { is_udp: false, port: None, peer: Some(PEER), peer_port: Some(PEER_PORT) },
    );
    let function = Function::Virtual(2);
    let mut interrupts =
        [0, 1].map(|queue| Interrupt::new(MODEL, bench.registers(function), queue));
    interrupts[1].arm();

    let macs = [mac(2), OUTSIDE];
    let frames = [udp(macs, 7, &[0; 20]), tcp(macs, 0, 0, true, &[0; 20]), udp(macs, 8, &[0; 20])];
    frames.iter().for_each(|frame| bench.card().receive(frame));
    bench.card().receive(&udp([mac(1), OUTSIDE], 7, &[0; 20]));
    assert_eq!((second.frames(), first.frames()), (frames[..2].into(), frames[2..].into()));
    assert_eq!(neighbour.frames().len(), 1);
    let raised: Vec<_> =
        bench.board().interrupts.extract_if(.., |(by, _)| *by == function).collect();
    assert_eq!(raised, [(function, 1); 2]);

    bench.pf().unsteer(2, Some(10));
    frames.iter().for_each(|frame| bench.card().receive(frame));
    assert_eq!(
        (second.frames().len(), first.frames().len(), bench.pf().spare_flows(2)),
        (1, 2, 41)
    );
}

#[test]
fn a_burst_of_32_costs_no_register_read_and_one_write_each_way() {
    let bench = Bench::new(1);
    let (_, mut pair) = bench.vf(0);
    let frame = udp([mac(0), OUTSIDE], 7, &[0; 64]);
    for _ in 0..10 {
        (0..32).for_each(|_| bench.card().receive(&frame));
        bench.board().accesses = (0, 0);
        while let Some((address, Received::Frame { len, .. })) = pair.receive.receive() {
            let mut board = bench.board();
            let bytes = board.bytes(address, len).unwrap();
            bytes[..12].rotate_left(6);
            let offload = Offload::checksums(bytes, len).unwrap();
            drop(board);
            pair.transmit.push(
                len,
                offload,
                [Part { address, len: len as u16, buffer: address }].into_iter(),
            );
        }
        pair.transmit.announce();
        pair.transmit.reclaim(|address| pair.receive.post(address, address)).unwrap();
        pair.receive.announce();
        assert_eq!(bench.take_wire(), vec![udp([OUTSIDE, mac(0)], 7, &[0; 64]); 32]);
        assert_eq!(bench.board().accesses, (0, 2));
    }
}
