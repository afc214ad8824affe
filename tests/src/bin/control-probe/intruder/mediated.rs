//! What can be tried through mediated VICs. Whether a frame got out is for the test to see on the wire.

use super::REDIS;
use crate::mediated::Outcome;
use crate::mediated::rings::{Vnic, Vsic};
use crate::pause;
use arrakis_abi::Handle;
use arrakis_queue::host;
use arrakis_queue::ring::Shared;
use dataplane_lib::caladan::device::DeviceError::OutOfRange;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const SIZE: u64 = 1 << 20;
const CHUNK: u32 = 64 << 10;
const OWN: [u8; 4] = [10, 0, 2, 16];
const GATEWAY: [u8; 4] = [10, 0, 2, 2];
/// Where a block ring has its requests, and a packet ring its records.
const ENTRIES: usize = 2048;

pub fn blocks() -> Outcome<String> {
    let mut vsic = Vsic::create()?;
    let vsa = look_for_leftovers(&mut vsic)?;
    reach_outside(&mut vsic, vsa);
    pause("outside");
    let (passed, refused) = rewrite_requests(&mut vsic, vsa);
    pause("rewritten");
    Ok(format!("new blocks were zeros; of its rewritten requests, {passed} passed, {refused} not"))
}

pub fn frames() -> Outcome<String> {
    let mut station = Station { vnic: Vnic::create(OWN.into())? };
    let forged = station.impersonate();
    pause("forged");
    station.rewrite_frames();
    pause("rewritten");
    Ok(format!("it sent {forged} forged frames, and rewrote others as they were read"))
}

/// Fills its rings with noise, rings the mediator, and closes them, again and again.
pub fn noise() -> Outcome<String> {
    const ROUNDS: usize = 20;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..ROUNDS {
        let (mut vsic, vnic) = (Vsic::create()?, Vnic::create(OWN.into())?);
        vsic.assign("unused")?;
        for memory in [&vsic.memory, &vnic.memory].repeat(50) {
            for _ in 0..100 {
                let offset = [random.usize(1..5) * 128, ENTRIES + random.usize(..512) * 4]
                    [random.usize(..2)];
                memory.u32(offset).store(random.u32(..) >> random.u32(..32), Relaxed);
            }
            host::ring(memory.handle().ok_or("it is not mapped")?)?;
        }
    }
    Ok(format!("it filled {ROUNDS} pairs of rings with noise"))
}

/// The pool held a former owner's data at boot, and the second VSA gets the space that the first gives up.
fn look_for_leftovers(vsic: &mut Vsic) -> Outcome<Handle> {
    let vsas = [vsic.assign("a")?, vsic.assign("unused")?];
    host::resize_vsa(vsas[0], 0)?;
    for (vsa, other) in [(vsas[0], vsas[1]), (vsas[1], vsas[0])] {
        host::resize_vsa(other, 0)?;
        host::resize_vsa(vsa, SIZE)?;
        for offset in (0..SIZE).step_by(CHUNK as usize) {
            assert!(vsic.read(vsa, offset, CHUNK)?.iter().all(|&byte| byte == 0));
            vsic.write(vsa, offset, &[0x77; CHUNK as usize])?;
        }
    }
    assert_eq!(vsic.read(vsas[0], 0, 512), Err(OutOfRange));
    Ok(vsas[1])
}

fn reach_outside(vsic: &mut Vsic, vsa: Handle) {
    for offset in [SIZE - 512, SIZE, 2 * SIZE, 1 << 40, 0u64.wrapping_sub(512), 1] {
        assert_eq!(vsic.read(vsa, offset, 1024), Err(OutOfRange));
        assert_eq!(vsic.write(vsa, offset, &[0x77; 1024]), Err(OutOfRange));
    }
    for guess in (0..16).map(|slot| Handle(1 << 32 | slot)).filter(|&guess| guess != vsa) {
        assert_eq!(vsic.read(guess, 0, 512), Err(OutOfRange));
    }
}

/// Runs `work` while another thread flips `bits` of the words at `offsets`.
fn while_flipping(memory: Shared, offsets: Vec<usize>, bits: u32, work: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for &offset in offsets.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
                memory.u32(offset).fetch_xor(bits, Relaxed);
            }
        });
        work();
        is_over.store(true, Relaxed);
    });
}

fn rewrite_requests(vsic: &mut Vsic, vsa: Handle) -> (u64, u64) {
    let offsets = (0..64).map(|slot| ENTRIES + 32 * slot + 16).collect();
    let (mut passed, mut refused) = (0, 0);
    while_flipping(vsic.memory.clone(), offsets, SIZE as u32, || {
        // Half start inside and half outside, and either may be the other when it is read.
        while passed < 200 || refused < 200 {
            match vsic.write(vsa, (passed + refused) % 2 * SIZE, &[0x77; 512]) {
                Ok(()) => passed += 1,
                Err(_) => refused += 1,
            }
        }
    });
    (passed, refused)
}

struct Station {
    vnic: Vnic,
}

impl Station {
    fn arp(&self, operation: u8, sender: [u8; 4], target: [u8; 4], note: &[u8; 6]) -> Vec<u8> {
        let (mac, kind) = (self.vnic.mac, [8, 6, 0, 1, 8, 0, 6, 4, 0, operation]);
        [&[255; 6][..], &mac, &kind, &mac, &sender, &[0; 6], &target, note].concat()
    }

    fn udp(&self, sender: [u8; 4], port: u16, note: &[u8; 6]) -> Vec<u8> {
        let ip = [8, 0, 0x45, 0, 0, 34, 0, 0, 0, 0, 64, 17, 0, 0];
        let udp = [0, 9, 0, 14, 0, 0];
        [&[0x52; 6][..], &self.vnic.mac, &ip, &sender, &GATEWAY, &port.to_be_bytes(), &udp, note]
            .concat()
    }

    /// Returns once the mediator has dealt with all that was sent before.
    fn ask_for_the_victim(&mut self) {
        let is_answer = |frame: &[u8]| frame[12..14] == [8, 6] && frame[21] == 2;
        while self.vnic.receive().is_some() {}
        loop {
            self.vnic.send(&self.arp(1, OWN, REDIS, b"honest"));
            std::thread::sleep(Duration::from_millis(50));
            while let Some(frame) = self.vnic.receive() {
                assert!(
                    frame[12..14] != [8, 0] || frame[30..34] != REDIS,
                    "it overheard the victim"
                );
                if is_answer(&frame) {
                    return;
                }
            }
        }
    }

    fn impersonate(&mut self) -> usize {
        let with = |mut frame: Vec<u8>, at: usize, byte| {
            frame[at] = byte;
            frame
        };
        let (own, victim, note) = (OWN, REDIS, b"FORGED");
        let forgeries = [
            self.arp(1, victim, GATEWAY, note),
            self.arp(2, victim, GATEWAY, note),
            self.arp(2, victim, victim, note),
            with(self.arp(2, own, GATEWAY, note), 27, 0x99),
            self.udp(victim, 40_000, note),
            self.udp(own, 6379, note),
            with(self.udp(own, 40_000, note), 11, 0x99),
            with(self.udp(own, 40_000, note), 12, 0x81),
        ];
        forgeries.iter().for_each(|frame| self.vnic.send(frame));
        self.ask_for_the_victim();
        forgeries.len()
    }

    fn rewrite_frames(&mut self) {
        // Each record is 64 bytes, and the last two of the sender's address start its ninth word.
        let offsets = (0..1024).map(|record| ENTRIES + 64 * record + 32).collect();
        let bits = u32::from(OWN[3] ^ REDIS[3]) << 8;
        while_flipping(self.vnic.memory.clone(), offsets, bits, || {
            for sender in [OWN, REDIS].repeat(400) {
                self.vnic.send(&self.udp(sender, 40_000, b"RACING"));
            }
        });
        self.ask_for_the_victim();
    }
}
