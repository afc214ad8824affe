//! The PVH boot protocol, which QEMU's `-kernel` speaks. The boot image is the first module.

use super::{Memory, field};
use core::ops::Range;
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

/// Addresses are physical.
pub struct Handover {
    /// Empty if there is no module.
    pub image: Range<u64>,
    pub rsdp: u64,
}

/// Reads the start information at `address`, and gives each range of RAM to `usable`.
pub fn read<'a>(
    memory: impl Memory<'a>,
    address: u64,
    mut usable: impl FnMut(Range<u64>),
) -> Option<Handover> {
    let info: StartInfo = field(memory(address, size_of::<StartInfo>())?, 0)?;
    let area = |address| {
        let Area { start, len, kind } = field(memory(address, size_of::<Area>())?, 0)?;
        Some((start..start.checked_add(len)?, kind))
    };
    for index in 0..u64::from(info.area_count) {
        if let (range, USABLE) = area(info.areas.checked_add(index * size_of::<Area>() as u64)?)? {
            usable(range);
        }
    }
    let image = if info.module_count > 0 { area(info.modules)?.0 } else { 0..0 };
    Some(Handover { image, rsdp: info.rsdp })
}
