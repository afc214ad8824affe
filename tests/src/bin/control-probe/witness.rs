//! The well-behaved neighbour in `tests/system/protection`. It leaves its secret wherever it can, prints
//! one of its handles, and spins for as long as a visitor stays.

use crate::raw::{self, Memory, Vnic, Vsa, Vsic};
use arrakis_abi::control::Source;
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::nvme::io::Direction;
use arrakis_queue::host::{self, OwnedHandle};
use std::time::Duration;

pub const SECRET: u64 = u64::from_le_bytes(*b"Shai-Hul");

pub fn run() -> ! {
    let _anonymous = std::hint::black_box(vec![SECRET; 1 << 17]);
    let pinned = Memory::new(64);
    (0..64 * PAGE_SIZE).step_by(8).for_each(|at| pinned.window.write(at, SECRET));
    let (mut vnic, vsa) = (Vnic::new(), Vsa::acquire("witness").unwrap());
    let _filter = vnic.allow(true);
    vnic.send(SECRET);
    vsa.resize(4096).unwrap();
    let mut vsic = Vsic::with(&vsa);

    // After these, no handle of its slot is one that a visitor could have by chance.
    (0..300).for_each(|_| drop(host::create_doorbell(Source::Nothing)));
    let private = host::create_doorbell(Source::Nothing).unwrap();
    let [arrival, departure, alarm] = ["arrival", "departure", "alarm"].map(Awaited::new);
    let [well, alarmed] = ["well", "alarmed"].map(|name| host::open_doorbell(name).unwrap());
    (0..8).for_each(|sector| vsic.start(Direction::Write, vsa.namespace, sector, pinned.address));
    println!("{}", private.handle().0);
    let (cpus, doorbells) =
        (host::grant().unwrap().cpus, [departure.handle(), alarm.handle(), private.handle()]);
    loop {
        host::wait(&[arrival.handle()], None, None).unwrap();
        loop {
            assert_eq!(cpus, [raw::cpu()]);
            match host::wait(&doorbells, None, Some(Duration::ZERO)) {
                Ok(0b001 | 0b011) => break,
                Ok(0b010) => host::ring(alarmed.handle()).unwrap(),
                outcome => {
                    assert_eq!(outcome, Err(Error::TimedOut), "its own doorbell was touched")
                }
            }
            host::ring(well.handle()).unwrap();
            (0..2000).for_each(|count| _ = std::hint::black_box(count));
        }
    }
}

/// A named doorbell that this application waits on.
struct Awaited {
    doorbell: OwnedHandle,
    _name: OwnedHandle,
}

impl Awaited {
    fn new(name: &str) -> Self {
        let name = host::open_doorbell(name).unwrap();
        Self { doorbell: host::create_doorbell(Source::Peer(name.handle())).unwrap(), _name: name }
    }

    fn handle(&self) -> Handle {
        self.doorbell.handle()
    }

    fn hear(&self) {
        raw::eventually(|| host::wait(&[self.handle()], None, Some(Duration::ZERO)).ok());
    }
}

fn ring(name: &str) {
    host::ring(host::open_doorbell(name).unwrap().handle()).unwrap();
}

/// While this lasts the witness spins, and rings each time that it has found all well.
pub struct Visit(Awaited);

impl Visit {
    pub fn begin() -> Self {
        let visit = Self(Awaited::new("well"));
        ring("arrival");
        visit.assert_unharmed();
        visit
    }

    /// Waits until the witness has made a whole check from now on.
    pub fn assert_unharmed(&self) {
        // One ring may be waiting already, and the next be for a check that had begun.
        (0..3).for_each(|_| self.0.hear());
    }

    pub fn assert_alarmed(&self) {
        Awaited::new("alarmed").hear();
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        ring("departure");
    }
}
