//! The first Rust code: after a PVH boot, or after `uefi.s` has ended the boot services.

use crate::firmware::{BootInfo, Origin};
use crate::memory::{Ram, physical};
use arrakis_drivers::firmware::{pvh, uefi};
use core::mem::offset_of;

core::arch::global_asm!(
    include_str!("boot.s"),
    include_str!("uefi.s"),
    first_cpu = sym first_cpu,
    other_cpu = sym super::smp::other_cpu,
    handover = sym HANDOVER,
    system_table = const offset_of!(Handover, system_table),
    image = const offset_of!(Handover, image),
    time = const offset_of!(Handover, time),
    map_len = const offset_of!(Handover, map_len),
    map_key = const offset_of!(Handover, map_key),
    map_stride = const offset_of!(Handover, map_stride),
    map = const offset_of!(Handover, map),
    map_capacity = const MAP_CAPACITY,
    options(att_syntax),
);

/// Room for some 5,000 entries.
const MAP_CAPACITY: usize = 256 << 10;

#[repr(C)]
struct Handover {
    system_table: u64,
    /// Where the boot image starts and ends.
    image: [u64; 2],
    time: [u8; 16],
    map_len: usize,
    map_key: usize,
    map_stride: usize,
    map: [u8; MAP_CAPACITY],
}

// SAFETY: it is only integers.
static mut HANDOVER: Handover = unsafe { core::mem::zeroed() };

/// `address` is that of either protocol's information.
extern "C" fn first_cpu(address: u64) -> ! {
    let handover = &raw const HANDOVER;
    let info = if address == physical::address_of(handover) {
        // SAFETY: nothing writes it after `uefi.s`.
        Some(from_uefi(unsafe { &*handover }))
    } else {
        from_pvh(address)
    };
    info.map_or_else(|| super::power::off(false), |info| crate::boot::start(info))
}

fn from_pvh(address: u64) -> Option<BootInfo> {
    let mut ram = Ram::default();
    let pvh::Handover { image, rsdp } =
        pvh::read(physical::firmware_bytes, address, |range| ram.add(range))?;
    Some(BootInfo { ram, image, origin: Origin::Command { rsdp } })
}

fn from_uefi(handover: &'static Handover) -> BootInfo {
    let mut ram = Ram::default();
    let map = &handover.map[..handover.map_len.min(MAP_CAPACITY)];
    uefi::free_memory(map, handover.map_stride).for_each(|range| ram.add(range));
    let Handover { system_table, image: [start, end], time, map_stride: stride, .. } = *handover;
    let origin = Origin::Firmware { system_table, unix_time: uefi::unix_time(time), map, stride };
    BootInfo { ram, image: start..end, origin }
}
