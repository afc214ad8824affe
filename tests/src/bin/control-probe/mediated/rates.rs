//! Rates, under a grant of 1,000 operations and 2 MB a second on each kind of VIC.
//!
//! A busy machine may be slower than a limit, so only the least time that work can take is checked.

use super::Outcome;
use arrakis_queue::host;
use dataplane_lib::*;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const LEN: usize = 1024;
const IN_FLIGHT: u32 = 8;

struct Vics {
    queue: Queue,
    /// A datagram to ourselves.
    frame: Vec<u8>,
    storage: Storage,
}

pub fn run(enforcer: &str) -> Outcome {
    let mut vics = Vics::open()?;
    let refusal = |rate| match (set_rate(&vics.queue, rate), set_rate(&vics.storage, rate)) {
        (Err(one @ Error::Refused { cause, .. }), Err(other)) if one == other => cause,
        outcomes => panic!("{outcomes:?}"),
    };
    assert_eq!(refusal(Rate::GRANTED.operations_per_second(1001)), Refusal::Denied);
    assert_eq!(refusal(Rate::GRANTED.bits_per_second(16_000_008)), Refusal::Denied);
    assert_eq!(refusal(Rate::GRANTED.bits_per_second(0)), Refusal::Invalid);
    vics.work(300, 1000)?;

    for rate in [Rate::GRANTED.bits_per_second(100 * 8 * LEN as u64), Rate::GRANTED] {
        for named in [set_rate(&vics.queue, rate)?, set_rate(&vics.storage, rate)?] {
            assert_eq!(format!("{named:?}"), enforcer);
        }
        vics.work(30, if rate == Rate::GRANTED { 1000 } else { 100 })?;
    }

    println!("awaiting a lower rate");
    while host::grant()?.rates.storage.operations != Some(2) {
        std::thread::sleep(Duration::from_millis(20));
    }
    vics.work(2, 2)?;
    // This would outlast the test's patience, if the operator did not lift the limit.
    println!("crawling");
    vics.work(500, u32::MAX)
}

impl Vics {
    fn open() -> Outcome<Self> {
        let mut vnic = create_vnic()?;
        let (queue, mac, IpAddr::V4(ip)) = (vnic.queue(0)?, vnic.mac(), vnic.address()) else {
            unreachable!()
        };
        assign_filter(
            &queue,
            &create_filter(Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP, &[], &[])?,
        )?;
        let ([total, payload], ip) =
            ([LEN as u16 - 14, LEN as u16 - 34].map(u16::to_be_bytes), ip.octets());
        let (start, rest, ports) = ([8, 0, 0x45, 0], [0, 0, 0, 0, 64, 17, 0, 0], [0, 7, 0, 7]);
        let mut frame =
            [&mac[..], &mac, &start, &total, &rest, &ip, &ip, &ports, &payload].concat();
        frame.resize(LEN, 0);

        let mut vsa = acquire_vsa(&host::grant()?.vsas[0].name)?;
        resize_vsa(&mut vsa, 1 << 20)?;
        Ok(Self { queue, frame, storage: Storage::new(assign_vsa(create_vsic()?, vsa)?) })
    }

    /// Does `count` operations on each VIC, and checks that they came at no more than `per_second`.
    fn work(&mut self, count: u32, per_second: u32) -> Outcome {
        // The first is free, and a meter saves 40 ms up.
        let least = (Duration::from_secs(1) * (count - 1) / per_second)
            .saturating_sub(Duration::from_millis(41));
        for work in [Self::send, Self::write] {
            let start = Instant::now();
            work(self, count)?;
            assert!(
                start.elapsed() >= least,
                "{count} at {per_second}/s took {:?}",
                start.elapsed()
            );
        }
        Ok(())
    }

    fn send(&mut self, count: u32) -> Outcome {
        let (mut sent, mut received) = (0, 0);
        while received < count {
            while sent < count.min(received + IN_FLIGHT) {
                let mut packet = allocate_packet(&self.queue, LEN)?;
                packet.copy_from_slice(&self.frame);
                match send_packet(&self.queue, [packet]) {
                    Err(Error::QueueFull) => break,
                    outcome => sent += outcome.map(|()| 1)?,
                }
            }
            create_doorbell(&self.queue).wait(Some(Duration::from_millis(5)));
            received +=
                receive_packets(&self.queue).filter(|packet| packet.len() == LEN).count() as u32;
        }
        Ok(())
    }

    fn write(&mut self, count: u32) -> Outcome {
        // The gaps keep them from being merged.
        for index in 0..u64::from(count) {
            self.storage.write(2 * LEN as u64 * index, vec![vec![1; LEN]]);
        }
        Ok(std::iter::from_fn(|| self.storage.wait()).try_for_each(|done| done.result)?)
    }
}
