//! Each case breaks one rule, in what is otherwise a sound use of the card.

use crate::bench::{Bench, mac};
use crate::frames::{OUTSIDE, tcp};
use arrakis_82599::Function;
use arrakis_drivers::hal::{Dma, Mmio};
use arrakis_drivers::intel::offload::Offload;

#[track_caller]
fn complains(bench: &Bench, of: &str) {
    let complaints = std::mem::take(&mut bench.board().complaints);
    assert!(
        complaints.first().is_some_and(|first| first.contains(of)),
        "{complaints:?}, and not `{of}`"
    );
}

const ENABLE: u32 = 1 << 25;

#[test]
fn registers_must_be_written_in_order() {
    let receive = [(0x1000, 0x1000), (0x1008, 128), (0x1014, ENABLE | 2)];
    let transmit = [(0x2000, 0x1000), (0x2008, 128)];
    let cases: [(&[(usize, u32)], &str); 13] = [
        (&[(0x1018, 1)], "before starting"),
        (&[(0x1028, ENABLE), (0x1018, 1)], "before seeing"),
        (&[(0x1000, 0x1040), (0x1028, ENABLE)], "not aligned"),
        (&[(0x1008, 144), (0x1028, ENABLE)], "length"),
        (&[(0x1010, 1), (0x1028, ENABLE)], "head or tail"),
        (&[(0x1014, 2), (0x1028, ENABLE)], "other than advanced"),
        (&[(0x2028, ENABLE), (0x2018, 8)], "past the end"),
        (&[(0x2028, ENABLE), (0x2008, 256)], "while its queue was running"),
        (&[(0x2038, 0x2001), (0x2028, ENABLE | 1 << 16)], "WTHRESH"),
        (&[(0x2038, 0x2001), (0x2028, ENABLE)], "pass earlier ones"),
        (&[(0x20a8, ENABLE)], "its pool lacks"),
        (&[(0x200, 1)], "does not own"),
        (&[(0x3818, 1)], "VF lacks"),
    ];
    let bench = Bench::new(cases.len());
    for (vf, (writes, offence)) in cases.into_iter().enumerate() {
        let registers = bench.registers(Function::Virtual(vf));
        receive
            .iter()
            .chain(&transmit)
            .chain(writes)
            .for_each(|&(at, value)| registers.write(at, value));
        complains(&bench, offence);
    }
}

#[test]
fn so_must_the_physical_functions() {
    let cases: [(&[(usize, u32)], &str); 9] = [
        (&[(0, 1 << 26)], "DMA running"),
        (&[(0, 4), (0, 1 << 26), (0x888, !0)], "within 1 ms"),
        (&[(0x8120, 6)], "arbiter"),
        (&[(0x3000, 1)], "security block"),
        (&[(0x8d00, 2), (0x3000, 1)], "at odds"),
        (&[(0x4984, 1 << 31 | 1 << 20)], "RTTBCNRM"),
        (&[(0x8110, 1)], "64 pools"),
        (&[(0x1_0160, 8)], "semaphores"),
        (&[(0x6100, 0x1000), (0x6108, 128), (0x6128, ENABLE)], "DMATXCTL"),
    ];
    for (writes, offence) in cases {
        let bench = Bench::bare(1, None);
        writes.iter().for_each(|&(at, value)| bench.registers(Function::Physical).write(at, value));
        complains(&bench, offence);
    }
}

#[test]
fn descriptors_must_describe_their_frame() {
    // Which word of the context and the data descriptor has which bits flipped, or else which byte of the frame.
    let cases = [
        (Ok((0, 0)), ""),
        (Ok((0, 1 << 9)), "MACLEN"),
        (Ok((2, 1 << 11)), "L4T"),
        (Ok((2, 1 << 10)), "without IPv4"),
        (Ok((3, 1 << 4)), "never set"),
        (Ok((6, 1 << 29)), "not advanced"),
        (Ok((6, 1 << 25)), "check sequence"),
        (Ok((6, 9 << 24)), "middle of a frame"),
        (Ok((6, 100)), "empty buffer"),
        (Ok((7, 1 << 14)), "PAYLEN"),
        (Err(24), "did not clear"),
        (Err(50), "did not seed"),
    ];
    let bench = Bench::new(cases.len());
    for (vf, (flaw, offence)) in cases.into_iter().enumerate() {
        bench.join(vf).unwrap();
        let sound = tcp([OUTSIDE, mac(vf)], 0, 0, true, &[0; 46]);
        let mut frame = sound.clone();
        Offload::checksums(&mut frame, 100).unwrap();
        let mut words =
            [14 << 9 | 20, 0, 0x2020_0c00, 0, 0, 1, 0x2b30_0000 | 100, 100 << 14 | 0x380];
        match flaw {
            Ok((word, bits)) => words[word] ^= bits,
            Err(byte) => frame[byte] ^= 1,
        }
        words[4] = bench.store(&frame) as u32;
        let (ring, registers) = (bench.allocate(128), bench.registers(Function::Virtual(vf)));
        ring.write(0, words);
        let start = [
            (0x2000, ring.device_address() as u32),
            (0x2004, 1),
            (0x2008, 128),
            (0x2028, ENABLE),
            (0x2018, 2),
        ];
        start.into_iter().for_each(|(at, value)| registers.write(at, value));
        assert_eq!(bench.take_wire(), Vec::from_iter(offence.is_empty().then_some(sound)));
        if !offence.is_empty() {
            complains(&bench, offence);
        }
    }
}
