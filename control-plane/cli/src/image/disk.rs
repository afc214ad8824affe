//! A disk that firmware boots with no set-up: a system partition with the program in the usual place, and
//! then one for the VSAs.

use crate::size::MIB;
use anyhow::Result;
use arrakis_policy::vsa::{BOOT_PARTITION, PARTITION_TYPE};
use fatfs::{FatType, FileSystem, FormatVolumeOptions, FsOptions};
use gpt::partition_types::{EFI, OperatingSystem, Type};
use gpt::{GptConfig, disk::LogicalBlockSize, mbr::ProtectiveMBR};
use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::fs::FileExt;

/// FAT32, which is all that firmware need accept on a fixed disk, has at least 65,525.
const LEAST_CLUSTERS: u64 = 68 << 10;
const PIECE: usize = 64 << 10;

/// `storage` is whole MiB. The file is sparse.
pub fn write(mut disk: &File, program: &[u8], storage: u64, sector_size: u32) -> Result<()> {
    let (system, sector) = (system_partition(program, sector_size)?, u64::from(sector_size));
    let system_len = system.len() as u64;
    // A MiB at each end holds a copy of the partition table.
    let len = system_len + storage + 2 * MIB;
    disk.set_len(len)?;
    let sectors = u32::try_from(len / sector - 1).unwrap_or(u32::MAX);
    ProtectiveMBR::with_lb_size(sectors).overwrite_lba0(&mut disk)?;
    let config = GptConfig::new().logical_block_size(LogicalBlockSize::try_from(sector)?);
    let mut table = config.writable(true).create_from_device(disk, None)?;
    table.add_partition_at(BOOT_PARTITION, 1, MIB / sector, system_len / sector, EFI, 0)?;
    if storage > 0 {
        let kind =
            Type { guid: uuid::Uuid::from_bytes_le(PARTITION_TYPE), os: OperatingSystem::None };
        let first = (MIB + system_len) / sector;
        table.add_partition_at("Arrakis VSAs", 2, first, storage / sector, kind, 0)?;
    }
    table.write()?;
    let pieces = system.chunks(PIECE).zip((MIB..).step_by(PIECE));
    let mut used = pieces.filter(|&(piece, _)| piece != [0; PIECE]);
    Ok(used.try_for_each(|(piece, offset)| disk.write_all_at(piece, offset))?)
}

/// It has room for a second program, so that an update can be put beside the first.
fn system_partition(program: &[u8], sector_size: u32) -> Result<Vec<u8>> {
    let room = 2 * program.len() as u64;
    // With a sector to a cluster, the two tables take up to one part in 64.
    let len = (room + room / 32 + MIB).max(LEAST_CLUSTERS * u64::from(sector_size));
    let mut bytes = vec![0; len.next_multiple_of(MIB) as usize];
    let format = FormatVolumeOptions::new()
        .fat_type(FatType::Fat32)
        .bytes_per_sector(sector_size as u16)
        .bytes_per_cluster(sector_size)
        .volume_label(*b"ARRAKIS    ");
    fatfs::format_volume(Cursor::new(&mut bytes[..]), format)?;
    let files = FileSystem::new(Cursor::new(&mut bytes[..]), FsOptions::new())?;
    let folder = files.root_dir().create_dir("EFI")?.create_dir("BOOT")?;
    folder.create_file("BOOTX64.EFI")?.write_all(program)?;
    drop(folder);
    files.unmount()?;
    Ok(bytes)
}
