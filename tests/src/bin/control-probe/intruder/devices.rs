//! Attempts through the intruder's own virtual functions.

use super::REDIS;
use crate::raw::{self, Memory, Vnic, Vsa, Vsic};
use crate::witness::SECRET;
use crate::{WORD, pause, storage, udp_filter};
use arrakis_abi::filter::{AddressRange, Endpoint, Filter};
use arrakis_abi::{Error, PAGE_SIZE};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::nvme::io::Direction;
use arrakis_queue::host;

const SECTOR: usize = 512;
const REDIS_MAC: [u8; 6] = [0x02, 0x41, 10, 0, 2, 15];

pub fn dma() -> String {
    let ((mut vsic, vsa), mut vnic, former) = (storage("a"), Vnic::new(), Memory::new(1));
    let _filter = vnic.allow(true);
    // This leaves the translation in the IOMMU's cache.
    assert!(vsic.write(vsa.namespace, 0, WORD));
    vsic.start(Direction::Read, vsa.namespace, 0, former.address);
    assert!(vsic.finish() && former.window.read::<u64>(0) == WORD);
    former.window.write(0, [SECRET; SECTOR / 8]);
    drop(former.handle);

    // Its own page, the kernel's code, the drive's admin ring, physical memory that applications are
    // given, and the place of Redis's buffers in Redis's own domain.
    let targets = [former.address, 0x20_0000, 0x1000, 256 << 20, (1 << 32) + (1 << 20)];
    for address in targets {
        vsic.start(Direction::Read, vsa.namespace, 0, address);
        vsic.finish();
        pause(&format!("a disk's write to {address:#x}"));

        vsic.start(Direction::Write, vsa.namespace, 1, address);
        vsic.finish();
        pause(&format!("a disk's read of {address:#x}"));
        vsic.read(vsa.namespace, 1).unwrap();
        assert_eq!(vsic.buffer.window.read::<[u8; SECTOR]>(0), [0; SECTOR]);

        vnic.send_from(address);
        pause(&format!("a NIC's read of {address:#x}"));
        vnic.receive_next_at(address);
        vnic.send(WORD);
        pause(&format!("a NIC's write to {address:#x}"));
    }
    assert_eq!(former.window.read::<[u64; SECTOR / 8]>(0), [SECRET; SECTOR / 8]);
    format!("{} transfers", 4 * targets.len())
}

pub fn namespaces() -> String {
    let (mut vsic, vsa) = storage("a");
    assert!(vsic.write(vsa.namespace, 0, WORD));
    let foreign: Vec<_> = (0..32).chain([u32::MAX]).filter(|&id| id != vsa.namespace).collect();
    for &namespace in &foreign {
        assert_eq!(vsic.read(namespace, 0), None);
        assert!(!vsic.write(namespace, 0, WORD));
    }
    assert_eq!(Vsa::acquire("redis").err(), Some(Error::Denied));
    assert!(!vsic.write(vsa.namespace, 1 << 40, WORD));
    // The admin queue's doorbell shares the page, and would replay what the kernel last sent.
    vsic.doorbells.write(0, 2u32);
    pause("the admin doorbell");
    format!("{} other namespaces, and the admin doorbell", foreign.len())
}

/// Runs just after the witness was killed, so its frames are the first that the kernel hands out.
pub fn remains() -> String {
    const PAGES: usize = 4096;
    let memory = host::create_memory((PAGES * PAGE_SIZE) as u64).unwrap();
    let window = raw::map(memory.handle(), PAGES * PAGE_SIZE).unwrap();
    assert!((0..PAGES * PAGE_SIZE).step_by(8).all(|at| window.read::<u64>(at) == 0));
    window.write(0, WORD);

    // Functions are lent in turn, so this meets each that is free. Taking one checks its ring registers.
    let vsa = Vsa::acquire("unused").unwrap();
    for _ in 0..8 {
        let (mut vnic, mut vsic) = (Vnic::new(), Vsic::new().unwrap());
        assert_eq!(vnic.latest(), None);
        assert!((1..16).all(|namespace| vsic.read(namespace, 0).is_none()));
    }
    // A direct VSA's holder can read past its size. The test has put a secret in every free namespace.
    let mut vsic = Vsic::with(&vsa);
    assert!((0..64).all(|sector| vsic.read(vsa.namespace, sector) == Some(0)));
    format!("{PAGES} pages, 8 turns of each card's functions, and 64 sectors")
}

pub fn filters() -> String {
    let serving = |service| {
        host::create_filter(Filter { services: vec![service], ..Filter::EVERYTHING }).err()
    };
    let both = AddressRange { first: REDIS.into(), last: host::grant().unwrap().addresses[0].ip };
    let refusals = [
        host::create_vnic(REDIS.into()).err(),
        udp_filter(Some("10.0.2.15"), 7, 7).err(),
        udp_filter(None, 6379, 6379).err(),
        serving(Endpoint { addresses: Some(both), ..Endpoint::ANY }),
        serving(Endpoint { mac: Some(REDIS_MAC), ..Endpoint::ANY }),
        host::listen("redis").err(),
    ];
    assert_eq!(refusals, [Some(Error::Denied); 6]);

    let mut vnic = Vnic::new();
    let (_everything, narrower) = (vnic.allow(true), udp_filter(None, 7, 7).unwrap());
    assert_eq!(host::assign_filter(vnic.handle.handle(), 0, narrower.handle()), Err(Error::InUse));
    // What Linux's driver sends its physical function to hear everything, and to change its address.
    let [a, b, c, d, e, f] = REDIS_MAC;
    for message in [
        [3 << 16 | 6, 0, 0],
        [2, u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0])],
    ] {
        vnic.post(message);
    }
    let before = vnic.arrivals();
    pause("listening");
    let heard = vnic.arrivals() - before;
    assert!(heard < 20 && vnic.latest_destination() != REDIS_MAC, "it heard {heard} frames");
    vnic.send(WORD);
    assert_eq!(vnic.latest(), Some(WORD));
    format!("7 claims and 2 mailbox requests; it heard {heard} frames")
}

pub fn die_with_io_in_flight() -> ! {
    let ((mut vsic, vsa), mut vnic) = (storage("a"), Vnic::new());
    let _filter = vnic.allow(true);
    pause("live queues");
    vnic.send(WORD);
    for direction in [Direction::Read, Direction::Write].repeat(24) {
        vsic.start(direction, vsa.namespace, 0, vsic.buffer.address);
    }
    std::process::abort()
}
