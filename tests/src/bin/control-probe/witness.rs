//! The well-behaved neighbour in `tests/system/protection`. It leaves its secret wherever it can, tells
//! each visitor one of its handles, and spins for as long as one stays.

use crate::raw::{self, Memory, Vnic, Vsa, Vsic};
use arrakis_abi::channel::Name;
use arrakis_abi::control::Source;
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::{Mmio, Window};
use arrakis_drivers::nvme::io::Direction;
use arrakis_queue::host::{self, OwnedHandle};
use std::time::Duration;

pub const SECRET: u64 = u64::from_le_bytes(*b"Shai-Hul");
const ADDRESS: [u8; 4] = [10, 0, 2, 17];

// Words of a visitor's channel.
const CLOSED: usize = 0;
const HANDLE: usize = 64;
const ALARMS: usize = 72;
/// Counts the times that it has found its handle good.
const CHECKS: usize = 80;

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
    let listener = host::listen(Name::Address(ADDRESS.into())).unwrap();
    let alarm = host::open_doorbell("alarm").unwrap();
    let doorbells =
        [&listener, &alarm].map(|one| host::create_doorbell(Source::Peer(one.handle())).unwrap());
    let doorbells = [doorbells[0].handle(), doorbells[1].handle(), private.handle()];
    (0..8).for_each(|sector| vsic.start(Direction::Write, vsa.namespace, sector, pinned.address));
    println!("scattered");
    loop {
        match host::accept(listener.handle()) {
            Ok((channel, _)) => entertain(channel, doorbells),
            Err(_) => drop(host::wait(&doorbells[..1], None, None)),
        }
    }
}

fn entertain(channel: OwnedHandle, doorbells: [Handle; 3]) {
    let (words, cpus) =
        (raw::map(channel.handle(), PAGE_SIZE).unwrap(), host::grant().unwrap().cpus);
    words.write(HANDLE, doorbells[2].0);
    let (mut alarms, mut checks) = (0u64, 0u64);
    while words.read::<u32>(CLOSED) == 0 {
        assert_eq!(cpus, [raw::cpu()]);
        match host::wait(&doorbells[1..], None, Some(Duration::ZERO)) {
            Ok(1) => alarms += 1,
            outcome => assert_eq!(outcome, Err(Error::TimedOut), "its own doorbell was touched"),
        }
        checks += 1;
        words.write(ALARMS, [alarms, checks]);
        (0..2000).for_each(|count| _ = std::hint::black_box(count));
    }
}

/// The other end of [`entertain`].
pub struct Visit {
    words: Window,
    _channel: OwnedHandle,
}

impl Visit {
    pub fn begin() -> Self {
        let (channel, info) =
            raw::eventually(|| host::connect(Name::Address(ADDRESS.into()), 1).ok());
        assert_eq!(info.peer, "witness");
        let visit =
            Self { words: raw::map(channel.handle(), PAGE_SIZE).unwrap(), _channel: channel };
        visit.assert_unharmed();
        visit
    }

    pub fn handle(&self) -> Handle {
        Handle(self.words.read(HANDLE))
    }

    pub fn alarms(&self) -> u64 {
        self.words.read(ALARMS)
    }

    /// Waits until the witness has made a whole check from now on.
    pub fn assert_unharmed(&self) {
        let before: u64 = self.words.read(CHECKS);
        raw::eventually(|| {
            assert_eq!(self.words.read::<u32>(CLOSED), 0, "the witness has died");
            (self.words.read::<u64>(CHECKS) > before + 1).then_some(())
        });
    }
}
