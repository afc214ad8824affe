//! The kernel and a boot image as one UEFI program. The kernel's `uefi.s` relies on this layout.

use anyhow::{Context, Result};
use elf::{ElfBytes, abi::PT_LOAD, endian::LittleEndian};
use object::pe;
use object::write::pe::{NtHeaders, Writer};

const PAGE: u32 = 4096;
/// The kernel's code and its data each have this much room, and the code starts with the entry point.
const SEGMENT_LEN: u32 = 2 << 20;

pub fn build(kernel: &[u8], boot_image: &[u8]) -> Result<Vec<u8>> {
    let [code, data] = segments(kernel).context("the kernel is damaged or of another build")?;
    let image_len = u32::try_from(boot_image.len())?;
    let mut program = Vec::new();
    let mut writer = Writer::new(true, PAGE, PAGE, &mut program);
    writer.reserve_dos_header();
    writer.reserve_nt_headers(pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES);
    writer.reserve_section_headers(3);
    let executable = pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE | pe::IMAGE_SCN_MEM_READ;
    let sections = [
        writer.reserve_section(*b".text\0\0\0", executable, SEGMENT_LEN, code.len() as u32),
        writer.reserve_data_section(SEGMENT_LEN, data.len() as u32),
        writer.reserve_rdata_section(image_len),
    ];
    writer.write_empty_dos_header()?;
    writer.write_nt_headers(NtHeaders {
        machine: pe::IMAGE_FILE_MACHINE_AMD64,
        characteristics: pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE,
        subsystem: pe::IMAGE_SUBSYSTEM_EFI_APPLICATION,
        address_of_entry_point: sections[0].virtual_address,
        // It does not claim to work without executable memory, since it copies its code.
        dll_characteristics: Default::default(),
        image_base: 0,
        time_date_stamp: 0,
        major_linker_version: 0,
        minor_linker_version: 0,
        major_operating_system_version: 0,
        minor_operating_system_version: 0,
        major_image_version: 0,
        minor_image_version: 0,
        major_subsystem_version: 0,
        minor_subsystem_version: 0,
        size_of_stack_reserve: 0,
        size_of_stack_commit: 0,
        size_of_heap_reserve: 0,
        size_of_heap_commit: 0,
    });
    writer.write_section_headers();
    for (section, bytes) in sections.iter().zip([code, data, boot_image]) {
        writer.write_section(section.file_offset, bytes);
    }
    Ok(program)
}

fn segments(kernel: &[u8]) -> Option<[&[u8]; 2]> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(kernel).ok()?;
    let mut loaded = file.segments()?.iter().filter(|segment| segment.p_type == PT_LOAD);
    let mut next = || file.segment_data(&loaded.next()?).ok();
    Some([next()?, next()?])
}
