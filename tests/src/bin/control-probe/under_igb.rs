//! Our 82576 VF driver on plain Linux, under its `igb`, for `tests/guests/igb.rs`.
//!
//! It runs as root in the VF's sysfs folder, and gives the card physical addresses.

#![allow(unsafe_code)]

use crate::raw::eventually;
use crate::raw_nic::Monotonic;
use arrakis_abi::PAGE_SIZE;
use arrakis_drivers::hal::{DmaWindow, Mmio, Window};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::{ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{Part, TransmitRing};
use arrakis_drivers::intel::vf::{Model, REGISTERS_LEN};
use arrakis_drivers::intel::watch::Watch;
use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::{fd::AsRawFd, unix::fs::FileExt};
use std::process::Command;
use std::ptr::{NonNull, null_mut};
use std::time::Duration;
use zerocopy::IntoBytes;

const MODEL: &Model = &Model::INTEL_82576_UNDER_LINUX;
const MAC: [u8; 6] = [2, 0x41, 10, 0, 3, 2];
const ENTRIES: usize = 32;

/// Also its address.
fn map(len: usize, flags: i32, file: i32) -> (Window, u64) {
    // SAFETY: Linux picks the place, and the mapping is never removed or referenced.
    unsafe {
        let base = libc::mmap(null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0);
        assert_ne!(base, libc::MAP_FAILED);
        (Window::new(NonNull::new(base.cast()).unwrap(), len), base as u64)
    }
}

fn locked_page() -> DmaWindow {
    let (window, address) =
        map(PAGE_SIZE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_LOCKED, -1);
    let (pages, mut entry) = (File::open("/proc/self/pagemap").unwrap(), 0u64);
    pages.read_exact_at(entry.as_mut_bytes(), address / PAGE_SIZE as u64 * 8).unwrap();
    DmaWindow { window, address: (entry & ((1 << 55) - 1)) * PAGE_SIZE as u64 }
}

/// Trades a datagram with Linux's stack on the physical function, on new rings.
fn converse(registers: Window) {
    let mut receive = ReceiveRing::<_, _, DmaWindow, ENTRIES>::new(
        MODEL,
        registers,
        0,
        locked_page(),
        &Monotonic,
    )
    .unwrap();
    let mut transmit =
        TransmitRing::<_, _, (), ENTRIES>::new(MODEL, registers, 0, locked_page(), &Monotonic)
            .unwrap();
    (1..ENTRIES).map(|_| locked_page()).for_each(|page| receive.post(page.address, page));
    receive.announce();
    let socket = UdpSocket::bind("0.0.0.0:7").unwrap();
    socket.set_broadcast(true).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();

    let ip = [8, 0, 0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 3, 2, 10, 0, 3, 255];
    let mut frame = [&[0xff; 6][..], &MAC, &ip, &[0, 9, 0, 7, 0, 26, 0, 0], &[b'>'; 18]].concat();
    let (offload, page) = (Offload::checksums(&mut frame, 60).unwrap(), locked_page());
    page.write::<[u8; 60]>(0, frame.try_into().unwrap());
    transmit.push(60, offload, [Part { address: page.address, len: 60, buffer: () }].into_iter());
    transmit.announce();
    let mut heard = [0; 18];
    socket.recv(&mut heard).unwrap();
    transmit.reclaim(drop).unwrap();
    assert_eq!((heard, transmit.held()), ([b'>'; 18], 0));

    socket.send_to(&[b'<'; 18], "10.0.3.255:9").unwrap();
    eventually(|| {
        let (page, Received::Frame { len: 60, .. }) = receive.receive()? else { return None };
        (page.read::<[u8; 18]>(42) == [b'<'; 18]).then_some(())
    });
}

pub fn run() {
    let open = |name| File::options().read(true).write(true).open(name).unwrap();
    fs::write("enable", "1").unwrap();
    // Memory space and bus mastering.
    open("config").write_all_at(&[6], 4).unwrap();
    let (registers, _) =
        map(REGISTERS_LEN as usize, libc::MAP_SHARED, open("resource0").as_raw_fd());
    let watch = Watch::start(MODEL, registers, MAC, &Monotonic).unwrap();
    assert_eq!(watch.check(&Monotonic), Ok(()));
    converse(registers);

    // This resets the physical function.
    let cycle = "ip link set eth0 down; ip link set eth0 up; until grep -q 1 /sys/class/net/eth0/carrier; do sleep 1; done";
    assert!(Command::new("sh").args(["-c", cycle]).status().unwrap().success());
    eventually(|| watch.check(&Monotonic).ok().filter(|()| watch.epoch() > 0));
    converse(registers);
}
