//! The PVH boot protocol, which QEMU's `-kernel` speaks. The boot image is the first module.

use crate::boot::{self, BootInfo};
use crate::memory::{Ram, physical::firmware_bytes};
use zerocopy::FromBytes;

core::arch::global_asm!(
    include_str!("boot.s"),
    first_cpu = sym first_cpu,
    other_cpu = sym super::smp::other_cpu,
    options(att_syntax),
);

/// Where the kernel's data page ends; see `link.ld`.
const KERNEL_END: u64 = 6 << 20;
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

extern "C" fn first_cpu(start_info: u64) -> ! {
    match boot_info(start_info) {
        Some(info) => boot::start(info),
        None => super::power::off(false),
    }
}

fn boot_info(address: u64) -> Option<BootInfo> {
    let info: StartInfo = read(address)?;
    let mut ram = Ram::default();
    for index in 0..u64::from(info.area_count) {
        let area: Area = read(info.areas + index * size_of::<Area>() as u64)?;
        if area.kind == USABLE {
            ram.add(area.start.max(KERNEL_END)..area.start + area.len);
        }
    }
    let mut image: &[u8] = &[];
    if info.module_count > 0 {
        let module: Area = read(info.modules)?;
        ram.remove(module.start..module.start + module.len);
        image = firmware_bytes(module.start, module.len as usize)?;
    }
    Some(BootInfo { ram, image, rsdp: info.rsdp })
}

fn read<T: FromBytes>(address: u64) -> Option<T> {
    T::read_from_bytes(firmware_bytes(address, size_of::<T>())?).ok()
}
