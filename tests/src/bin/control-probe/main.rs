//! Runs inside the machine for the tests in `tests/system/devices.rs`, which grant it an address, port
//! 7/udp, and the VSAs `a` and `b` of 1 MiB. Each scenario panics at the first surprise.

mod intel_82599;
mod intruder;
mod mediated;
mod raw;
mod raw_nic;
mod under_igb;
mod vfio;
mod virtio;
mod witness;

use arrakis_abi::control::{Enforcer, Request, Source};
use arrakis_abi::filter::{Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::intel::vf::Interrupt;
use arrakis_drivers::nvme::io::Direction;
use arrakis_queue::host;
use raw::{Memory, Vnic, Vsa, Vsic, eventually};
use std::time::Duration;

const WORD: u64 = 0x5350_4943_4521;
const TABLE_NAMESPACE: u32 = 1;

fn main() {
    let scenario = std::env::args().nth(1).expect("a scenario");
    match scenario.as_str() {
        "grants" => grants(),
        "holders" => holders(),
        "malformed" => malformed(),
        "namespaces" => namespaces(),
        "filters" => filters(),
        "resize" => resize(),
        "resized" => resized(),
        "reuse" => reuse(),
        "stray" => stray(),
        "admin" => admin(),
        "doorbells" => doorbells(),
        "bystander" => bystander(),
        "neighbour" => neighbour(),
        "exit" => with_live_queues(|| std::process::exit(0)),
        "abort" => with_live_queues(|| std::process::abort()),
        "82599" => intel_82599::run(),
        "intruder" => intruder::run(),
        "mediated" => mediated::run(),
        "under-igb" => under_igb::run(),
        "vfio" => vfio::run(),
        "virtio" => virtio::run(),
        "witness" => witness::run(),
        "revoked" => revoked(),
        unknown => panic!("no scenario {unknown}"),
    }
    println!("{scenario} passed");
}

/// Tells the test, and waits for its line or the end of input.
fn pause(name: &str) {
    println!("at {name}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn storage(name: &str) -> (Vsic, Vsa) {
    let vsa = Vsa::acquire(name).unwrap();
    vsa.resize(4096).unwrap();
    (Vsic::with(&vsa), vsa)
}

fn udp_filter(address: Option<&str>, first: u16, last: u16) -> Result<host::OwnedHandle, Error> {
    let addresses = address.map(|text| text.parse::<std::net::IpAddr>().unwrap().into());
    let services = vec![Endpoint { mac: None, addresses, ports: Some(PortRange { first, last }) }];
    let protocol = Some(Protocol::Udp);
    host::create_filter(Filter { receive: true, transmit: true, protocol, peers: vec![], services })
}

fn grants() {
    assert_eq!(host::create_vnic("10.0.2.99".parse().unwrap()).err(), Some(Error::Denied));
    assert_eq!(udp_filter(None, 7, 8).err(), Some(Error::Denied));
    assert_eq!(udp_filter(Some("10.0.2.99"), 7, 7).err(), Some(Error::Denied));
    let (vnic, filter) = (Vnic::new(), udp_filter(None, 7, 7).unwrap());
    assert_eq!(
        host::assign_filter(vnic.handle.handle(), 0, filter.handle()),
        Ok(Enforcer::Library)
    );

    assert_eq!(Vsa::acquire("c").err(), Some(Error::Denied));
    let vsa = Vsa::acquire("a").unwrap();
    assert_eq!(vsa.resize((1 << 20) + 1), Err(Error::Denied));
    assert_eq!(vsa.resize(u64::MAX), Err(Error::Denied));
    assert_eq!(vsa.resize(1 << 20), Ok(1 << 20));

    let too_much = host::create_memory(2 * host::grant().unwrap().memory).unwrap();
    assert_eq!(host::pin_memory(too_much.handle()), Err(Error::NoMemory));
    // A failed call changes nothing, so there is still room.
    Memory::new(256);

    let vsics: Vec<_> = std::iter::from_fn(|| Vsic::new().ok()).collect();
    assert_eq!((vsics.len(), Vsic::new().err()), (8, Some(Error::Exhausted)));
}

fn holders() {
    let address = host::grant().unwrap().addresses[0].ip;
    for _ in 0..2 {
        let (_vnic, (_vsic, vsa)) = (Vnic::new(), storage("a"));
        assert_eq!(host::create_vnic(address).err(), Some(Error::InUse));
        assert_eq!(Vsa::acquire("a").err(), Some(Error::InUse));
        let second = Vsic::new().unwrap();
        assert_eq!(host::assign_vsa(second.handle.handle(), vsa.handle), Err(Error::InUse));
    }
}

fn malformed() {
    let (ring, deep, unpinned) =
        (Memory::new(2), Memory::new(512), host::create_memory(8192).unwrap());
    let (idle, _) = host::create_vsic().unwrap();
    let start = |rings: &host::OwnedHandle, depth| {
        host::start_vsic(idle.handle(), rings.handle(), depth).err()
    };
    assert_eq!(start(&ring.handle, 1), Some(Error::Invalid));
    assert_eq!(start(&ring.handle, 65), Some(Error::Invalid));
    assert_eq!(start(&unpinned, 2), Some(Error::BadAddress));
    let (shallow, _) = host::create_vsic().unwrap();
    let too_deep = host::start_vsic(shallow.handle(), deep.handle.handle(), 1 << 14);
    assert_eq!(too_deep.unwrap().depth, 2048, "it is all that the drive allows");
    drop(shallow);
    assert_eq!(raw::map(idle.handle(), PAGE_SIZE).err(), Some(Error::BadHandle));
    assert_eq!([(); 2].map(|()| start(&ring.handle, 64)), [None, Some(Error::InUse)]);
    assert_eq!(host::pin_memory(ring.handle.handle()), Ok(ring.address));

    let (vnic, (vsic, vsa)) = (Vnic::new(), storage("a"));
    let filter = vnic.allow(true);
    let [vnic, vsic, vsa] = [vnic.handle.handle(), vsic.handle.handle(), vsa.handle];
    let closed = udp_filter(None, 7, 7).unwrap().handle();
    for wrong in [Handle(0), closed, vsic, ring.handle.handle()] {
        assert_eq!(host::assign_filter(vnic, 0, wrong), Err(Error::BadHandle));
        assert_eq!(host::assign_filter(wrong, 0, filter.handle()), Err(Error::BadHandle));
        assert_eq!(host::assign_vsa(vsic, wrong), Err(Error::BadHandle));
        assert_eq!(
            raw::describe_vsa(Request::ResizeVsa { vsa: wrong, size: 0 }).err(),
            Some(Error::BadHandle)
        );
    }
    assert_eq!(host::pin_memory(vnic), Err(Error::BadHandle));
    assert_eq!(host::assign_filter(vnic, 2, filter.handle()), Err(Error::Invalid));
    assert_eq!(
        host::create_doorbell(Source::Queue { vic: vnic, queue: 2 }).err(),
        Some(Error::Invalid)
    );
    assert_eq!(raw::map(vsa, PAGE_SIZE).err(), Some(Error::BadHandle));
    // The next page is the MSI-X table.
    assert!(raw::map(vsic, 2 * PAGE_SIZE).is_err());
}

fn namespaces() {
    let ((mut vsic, a), (_other, b)) = (storage("a"), storage("b"));
    assert!(vsic.write(a.namespace, 0, WORD));
    for foreign in [TABLE_NAMESPACE, b.namespace] {
        assert_eq!(vsic.read(foreign, 0), None);
        assert!(!vsic.write(foreign, 0, WORD));
    }
    let former = a.namespace;
    drop(a);
    assert_eq!(vsic.read(former, 0), None);
}

fn filters() {
    let mut vnic = Vnic::new();
    let hears_itself = |vnic: &mut Vnic| {
        vnic.send(WORD);
        vnic.latest() == Some(WORD)
    };
    let _transmit_only = vnic.allow(false);
    assert!(!hears_itself(&mut vnic));
    let filters = [7, 40000].map(|port| udp_filter(None, port, port).unwrap());
    for filter in &filters {
        host::assign_filter(vnic.handle.handle(), 0, filter.handle()).unwrap();
    }
    for filter in filters {
        assert!(hears_itself(&mut vnic));
        drop(filter);
    }
    assert!(!hears_itself(&mut vnic));
}

fn resize() {
    let vsa = Vsa::acquire("a").unwrap();
    let mut vsic = Vsic::with(&vsa);
    assert_eq!(vsa.resize(1000), Ok(1024));
    assert!((0..3).all(|sector| vsic.write(vsa.namespace, sector, WORD)));
    assert_eq!(vsa.resize(512), Ok(512));
    assert_eq!(vsa.resize(1536), Ok(1536));
    assert_eq!([0, 1, 2].map(|sector| vsic.read(vsa.namespace, sector)), [WORD, 0, 0].map(Some));
}

fn resized() {
    let [new, vsa] = ["b", "a"].map(|name| Vsa::acquire(name).unwrap());
    assert_eq!((new.size_when_acquired, vsa.size_when_acquired), (0, 1536));
    assert_eq!(Vsic::with(&vsa).read(vsa.namespace, 0), Some(WORD));
}

/// Goes twice round every function of both cards.
fn reuse() {
    let vsa = Vsa::acquire("a").unwrap();
    vsa.resize(512).unwrap();
    for round in 0..16 {
        let (mut vnic, mut vsic) = (Vnic::new(), Vsic::new().unwrap());
        vnic.send(round);
        assert_eq!((vnic.latest(), vsic.read(vsa.namespace, 0)), (None, None));
        let _filter = vnic.allow(true);
        host::assign_vsa(vsic.handle.handle(), vsa.handle).unwrap();
        vnic.send(round);
        assert_eq!((vnic.latest(), vsic.read(vsa.namespace, 0)), (Some(round), Some(round)));
        assert!(vsic.write(vsa.namespace, 0, round + 1));
        // The functions go first, with their filter and VSA still assigned.
        drop((vnic, vsic));
    }
}

fn stray() {
    let ((mut vsic, vsa), mut vnic, former) = (storage("a"), Vnic::new(), Memory::new(1));
    assert!(vsic.write(vsa.namespace, 0, WORD));
    let mut read_to = |address| {
        vsic.start(Direction::Read, vsa.namespace, 0, address);
        vsic.finish();
    };
    // This leaves the translation in the IOMMU's cache.
    read_to(former.address);
    assert_eq!(former.window.read::<u64>(0), WORD);
    former.window.write(0, 0u64);
    drop(former.handle);

    // Memory that was given back, the kernel's own code, and the drive's admin ring.
    for address in [former.address, 0x20_0000, 0x1000] {
        read_to(address);
        pause(&format!("write {address:#x}"));
    }
    assert_eq!(former.window.read::<u64>(0), 0);
    let _filter = vnic.allow(true);
    vnic.send_from(0x30_0000);
    pause("read 0x300000");

    vnic.send(WORD);
    assert_eq!((vnic.latest(), vsic.read(vsa.namespace, 0)), (Some(WORD), Some(WORD)));
    assert_eq!(vsa.resize(8192), Ok(8192));
}

/// Rings the admin doorbell, which shares the mapped page, to replay whatever the kernel last sent.
fn admin() {
    let ((vsic, _a), (mut other, b)) = (storage("a"), storage("b"));
    vsic.doorbells.write(0, 2u32);
    pause("admin");
    assert!(other.write(b.namespace, 0, WORD));
    drop(vsic);
    assert_eq!(std::iter::from_fn(|| Vsic::new().ok()).collect::<Vec<_>>().len(), 7);
}

fn doorbells() {
    let ((mut vsic, vsa), mut vnic) = (storage("a"), Vnic::new());
    let _filter = vnic.allow(true);
    Interrupt::new(vnic.layout.model, vnic.registers, 0).arm();
    let [disk, net] = [&vsic.handle, &vnic.handle]
        .map(|vic| host::create_doorbell(Source::Queue { vic: vic.handle(), queue: 0 }).unwrap());
    let wait = |doorbell: &host::OwnedHandle| host::wait(&[doorbell.handle()], None, None);
    for _ in 0..20 {
        vsic.start(Direction::Read, vsa.namespace, 0, vsic.buffer.address);
        while vsic.queue.poll().is_none() {
            assert_eq!(wait(&disk), Ok(1));
        }
        // This one comes while the vector is masked.
        vnic.send(WORD);
        assert_eq!(wait(&net), Ok(1));
    }
    pause("polling");
    for _ in 0..200 {
        vsic.read(vsa.namespace, 0).unwrap();
        vnic.send(WORD);
    }
    pause("polled");
}

const BYSTANDER_PAGES: usize = 1024;

/// Tells its neighbour where its memory is, and checks it once the neighbour has aimed there.
fn bystander() {
    let (mut vnic, memory) = (Vnic::new(), Memory::new(BYSTANDER_PAGES));
    let (_filter, target) = (vnic.allow(true), (BYSTANDER_PAGES - 1) * PAGE_SIZE);
    eventually(|| {
        vnic.send(memory.address + target as u64);
        std::thread::sleep(Duration::from_millis(500));
        vnic.latest().filter(|&word| word == WORD)
    });
    assert_eq!(memory.window.read::<u64>(target), 0);
}

fn neighbour() {
    let ((mut vsic, vsa), mut vnic) = (storage("a"), Vnic::new());
    let _filter = vnic.allow(true);
    assert!(vsic.write(vsa.namespace, 0, WORD));
    vsic.start(Direction::Read, vsa.namespace, 0, eventually(|| vnic.latest()));
    vsic.finish();
    // One function is kept for the bystander's VSA, though it has not asked yet.
    assert_eq!(std::iter::from_fn(|| Vsic::new().ok()).collect::<Vec<_>>().len(), 6);
    for _ in 0..20 {
        vnic.send(WORD);
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn with_live_queues(end: fn() -> !) {
    let ((mut vsic, vsa), mut vnic) = (storage("a"), Vnic::new());
    let _filter = vnic.allow(true);
    pause("live");
    vnic.send(WORD);
    (0..32).for_each(|_| vsic.start(Direction::Read, vsa.namespace, 0, vsic.buffer.address));
    end()
}

fn revoked() {
    let vnic = Vnic::new();
    drop(vnic.handle);
    vnic.registers.write(vnic.layout.transmit + raw_nic::TAIL, 1u32);
}
