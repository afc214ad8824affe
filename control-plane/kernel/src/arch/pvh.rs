//! The PVH boot protocol, which QEMU's `-kernel` speaks. The boot image is the first module.

use crate::firmware::{BootInfo, Origin};
use crate::memory::{Ram, physical::firmware_bytes};
use zerocopy::FromBytes;

const USABLE: u32 = 1;

#[derive(FromBytes)]
#[repr(C)]
struct StartInfo {
    _magic_version_flags: [u32; 3],
    module_count: u32,
    modules: u64,
    _command_line: u64,
    rsdp: u64,
    areas: u64,
    area_count: u32,
}

/// An entry of the memory map. A module's description starts with the same two fields.
#[derive(FromBytes)]
#[repr(C)]
struct Area {
    start: u64,
    len: u64,
    kind: u32,
}

pub(super) fn boot_info(address: u64) -> Option<BootInfo> {
    let info: StartInfo = read(address)?;
    let mut ram = Ram::default();
    for index in 0..u64::from(info.area_count) {
        let area: Area = read(info.areas + index * size_of::<Area>() as u64)?;
        if area.kind == USABLE {
            ram.add(area.start..area.start + area.len);
        }
    }
    let mut image = 0..0;
    if info.module_count > 0 {
        let module: Area = read(info.modules)?;
        image = module.start..module.start + module.len;
    }
    Some(BootInfo { ram, image, origin: Origin::Command { rsdp: info.rsdp } })
}

fn read<T: FromBytes>(address: u64) -> Option<T> {
    T::read_from_bytes(firmware_bytes(address, size_of::<T>())?).ok()
}
