//! What only the 82599 does, for `tests/system/intel_82599.rs`.

use crate::raw::{self, Vnic};
use crate::raw_nic::Monotonic;
use crate::{WORD, pause};
use arrakis_drivers::hal::Mmio;
use arrakis_queue::{Nic, host, link::Link, memory::PlainMapper};
use dataplane_lib::*;

pub fn run() {
    two_queues().unwrap();
    forgery();
    let address = host::grant().unwrap().addresses[0].ip;
    let mut nic = Nic::open(address, &mut PlainMapper, &Monotonic).unwrap();
    for round in 0..std::env::var("STALLS").unwrap().parse().unwrap() {
        println!("stall {round}");
        stall(&mut nic);
        broadcast(&mut nic);
    }
}

/// Each queue sleeps until it has the datagram for its own port, and sends it back.
fn two_queues() -> Result<(), Error> {
    let mut vnic = create_vnic()?;
    let queues = [vnic.queue(0)?, vnic.queue(1)?];
    assert!([1, 2].into_iter().all(|index| matches!(vnic.queue(index), Err(Error::NoQueue))));
    let both_ways = Flags::RECEIVE | Flags::TRANSMIT;
    let vague = create_filter(both_ways, &[], &[])?;
    assert!(assign_filter(&queues[1], &vague).is_err());
    for (queue, port) in queues.iter().zip([7, 40_000]) {
        assign_filter(
            queue,
            &create_filter(both_ways | Flags::UDP, &[], &[Endpoint::port(port)])?,
        )?;
    }
    let limit = |bits| set_rate(&queues[0], Rate::GRANTED.bits_per_second(bits));
    assert_eq!([limit(19_000_000)?, limit(20_000_000)?], [Enforcer::Library, Enforcer::Device]);

    println!("at queues");
    for queue in queues.iter().rev() {
        let doorbell = create_doorbell(queue);
        let mut packet = raw::eventually(|| {
            doorbell.wait(None);
            receive_packet(queue)
        });
        [0..12, 26..34, 34..38]
            .into_iter()
            .for_each(|pair| packet[pair.clone()].rotate_left(pair.len() / 2));
        send_packet(queue, [packet])?;
    }
    pause("echoed");
    Ok(())
}

fn forgery() {
    let mut vnic = Vnic::new();
    let _filter = vnic.allow(true);
    vnic.set_source([2, 0x41, 10, 0, 2, 16]);
    vnic.send(WORD);
    assert_eq!(vnic.latest(), None);
}

fn sleep(nic: &mut Nic) {
    nic.arm();
    while !nic.has_frames() {
        host::wait(&[nic.doorbell()], None, None).unwrap();
        nic.arm();
    }
    nic.disarm();
}

/// Has the function read memory that it may not, behind the back of the library's driver.
fn stall(nic: &mut Nic) {
    let registers = raw::map(nic.handle(), 0x4000).unwrap();
    // The second transmit queue's base, length, tail, control and tail again.
    let writes =
        [(0x2040, 0x30_0000), (0x2048, 128), (0x2058, 0), (0x2068, 1 << 25), (0x2058, 1u32)];
    for (register, value) in writes {
        registers.write(register, value);
    }
    sleep(nic);
    assert!(nic.receive().is_none());
}

fn broadcast(nic: &mut Nic) {
    let header = [[0xff; 6], nic.mac()];
    nic.transmit(60, |frame| {
        frame.fill(0x99);
        frame[..12].copy_from_slice(header.as_flattened());
    });
    nic.flush();
    sleep(nic);
    assert_eq!(nic.receive().unwrap().0[12..], [0x99; 48]);
}
