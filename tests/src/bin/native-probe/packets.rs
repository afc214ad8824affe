//! Raw packets, which the card's switch brings back to their sender.

use crate::Outcome;
use dataplane_lib::*;
use std::time::Duration;

const ADDRESS: [u8; 4] = [10, 0, 2, 15];
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// The headers of a datagram between two of our own ports, without checksums.
fn headers(mac: [u8; 6], from: u16, to: u16, payload: u16) -> Vec<u8> {
    let words =
        |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let ip = words(&[0x0800, 0x4500, 28 + payload, 0, 0, 0x4011, 0]);
    [&mac[..], &mac, &ip, &ADDRESS, &ADDRESS, &words(&[from, to, 8 + payload, 0])].concat()
}

fn packet<'a>(queue: &'a Queue, bytes: &[u8]) -> Packet<'a> {
    let mut packet = allocate_packet(queue, bytes.len()).unwrap();
    packet.copy_from_slice(bytes);
    packet
}

/// The next IPv4 packet.
fn next(queue: &Queue) -> Packet<'_> {
    loop {
        assert!(create_doorbell(queue).wait(PATIENCE), "no packet came");
        if let Some(packet) = receive_packet(queue).filter(|packet| packet[12..14] == [8, 0]) {
            return packet;
        }
    }
}

fn refusal<T>(result: Result<T, Error>) -> Option<Refusal> {
    if let Err(Error::Refused { cause, .. }) = result { Some(cause) } else { None }
}

pub fn send_to_self() -> Outcome {
    // More rounds than there are functions, so each must really go back.
    for _ in 0..10 {
        let _vnic = create_vnic()?;
        assert_eq!(refusal(create_vnic()), Some(Refusal::InUse));
    }
    assert_eq!(create_vnic_at([10, 0, 2, 16].into()).err(), Some(Error::NoAddress));
    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP;
    assert_eq!(refusal(create_filter(flags, &[], &[Endpoint::port(8)])), Some(Refusal::Denied));

    in_one_batch()?;

    let mut vnic = create_vnic()?;
    let (mac, queue) = (vnic.mac(), &vnic.queue(0)?);
    assert_eq!(vnic.queue(0).err(), Some(Error::NoQueue));
    let empty = |from, to| [packet(queue, &headers(mac, from, to, 0))];
    assert_eq!(send_packet(queue, empty(7, 7)), Err(Error::Filtered));
    let filter = create_filter(flags, &[], &[Endpoint::port(7)])?;
    assert_eq!(assign_filter(queue, &filter)?, Enforcer::Library);
    drop(filter);
    assert_eq!(send_packet(queue, empty(40000, 7)), Err(Error::Filtered));
    assert_eq!(send_packet(queue, [packet(queue, &[0; 16])]), Err(Error::BadPacket));

    // The first goes out, but may not come in.
    send_packet(queue, empty(7, 40000))?;
    let parts = [&headers(mac, 7, 7, 1003)[..], b"odd", &[0x5a; 1000]];
    send_packet(queue, parts.map(|bytes| packet(queue, bytes)))?;
    let gathered = next(queue);
    assert!(gathered.checksums_verified() && gathered[40..42] != [0, 0]);
    assert_eq!(gathered[42..], parts[1..].concat());

    let inner = gathered.to_vec();
    send_packet(queue, [packet(queue, &headers(mac, 7, 7, 1045)), gathered])?;
    let wrapped = next(queue);
    assert!(wrapped.checksums_verified() && wrapped[42..] == inner);
    packet_done(wrapped);

    // Twice round the receive ring, with 1,600 packets waiting at a time.
    for _ in 0..3 {
        let numbered = |index: u16| [&headers(mac, 7, 7, 2)[..], &index.to_be_bytes()].concat();
        let burst = (0..1600).map(|index| [packet(queue, &numbered(index))]);
        assert_eq!(send_packets(queue, burst), 1600);
        (0..1600u16).for_each(|index| assert_eq!(next(queue)[42..44], index.to_be_bytes()));
    }
    assert!(!create_doorbell(queue).wait(Some(Duration::from_millis(20))));
    Ok(())
}

fn in_one_batch() -> Outcome {
    const EXPERIMENT: u16 = 0x88b5;
    let both = Flags::RECEIVE | Flags::TRANSMIT;
    let plan = |second: Traffic| {
        let mut batch = Batch::new()?;
        let vnic = batch.create_vnic()?;
        let peers = [Endpoint::ANY.within([10, 0, 2, 10].into()..=[10, 0, 2, 20].into())];
        let filters = [
            batch.create_filter(both | Flags::UDP, &peers, &[]),
            batch.create_filter(second, &[], &[]),
        ];
        let [enforcer, _] = filters.map(|filter| batch.assign_filter(&vnic, &filter));
        batch.commit().map(|mut results| (results.take(vnic), results.take(enforcer)))
    };
    let overlap = Error::Refused { call: "assign_filter", cause: Refusal::InUse };
    assert_eq!(plan(both.with_ether_type(0x0800)).err(), Some(overlap));
    // That gave the address back.
    let (mut vnic, enforcer) = plan(both.with_ether_type(EXPERIMENT))?;
    let (mac, queue) = (vnic.mac(), &vnic.queue(0)?);
    assert_eq!(enforcer, Enforcer::Library);

    let mut datagram = headers(mac, 7, 7, 0);
    let raw = |kind: u16| [&mac[..], &mac, &kind.to_be_bytes(), &[7; 46]].concat();
    for frame in [&datagram, &raw(EXPERIMENT)] {
        send_packet(queue, [packet(queue, frame)])?;
        loop {
            assert!(create_doorbell(queue).wait(PATIENCE), "no packet came");
            if receive_packet(queue).is_some_and(|packet| packet[..24] == frame[..24]) {
                break;
            }
        }
    }
    datagram[33] = 21;
    for frame in [&datagram, &raw(EXPERIMENT + 1)] {
        assert_eq!(send_packet(queue, [packet(queue, frame)]), Err(Error::Filtered));
    }
    Ok(())
}
