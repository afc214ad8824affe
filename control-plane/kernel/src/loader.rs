//! Putting the loader or the mediator, the only programs that the kernel knows, into a fresh address space.

use crate::arch::trap::Registers;
use crate::errno::Errno;
use crate::memory::{
    Account, AddressSpace, Backing, MemoryObject, PAGE, Protection, USER_END, USER_START, page_of,
};
use alloc::{rc::Rc, vec, vec::Vec};
use arrakis_abi::start::StartInfo;
use elf::abi::{EM_X86_64, ET_EXEC, PF_W, PF_X, PT_LOAD};
use elf::{ElfBytes, endian::LittleEndian, segment::ProgramHeader};
use linux_raw_sys::general::{PROT_EXEC, PROT_READ, PROT_WRITE};

const STACK: core::ops::Range<u64> = USER_END - (256 << 10)..USER_END;

pub struct Loader {
    file: Rc<MemoryObject>,
    segments: Vec<ProgramHeader>,
    entry: u64,
}

impl Loader {
    pub fn parse(bytes: &'static [u8]) -> Option<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(bytes).ok()?;
        let loaded = elf.segments()?.iter().filter(|s| s.p_type == PT_LOAD && s.p_memsz > 0);
        let segments: Vec<_> = loaded.collect();
        let is_sound = |s: &ProgramHeader| {
            elf.segment_data(s).is_ok()
                && s.p_vaddr % PAGE == s.p_offset % PAGE
                && s.p_filesz <= s.p_memsz
                && s.p_vaddr >= USER_START
                && s.p_vaddr.saturating_add(s.p_memsz) <= STACK.start
        };
        let is_program = (elf.ehdr.e_type, elf.ehdr.e_machine) == (ET_EXEC, EM_X86_64);
        let file = Rc::new(MemoryObject::image(bytes));
        (is_program && segments.iter().all(is_sound)).then_some(Self {
            file,
            segments,
            entry: elf.ehdr.e_entry,
        })
    }

    pub fn load(
        &self,
        account: &Account,
        info: StartInfo,
    ) -> Result<(AddressSpace, Registers), Errno> {
        let mut space = AddressSpace::new(account)?;
        for segment in &self.segments {
            self.map_segment(&mut space, segment)?;
        }
        space.map(STACK, Protection::READ_WRITE, Backing::Zeros)?;
        let info_address = (STACK.end - size_of::<StartInfo>() as u64) & !15;
        space.write(info_address, &info)?;

        let mut registers = Registers::default();
        // The stack is as a `call` would leave it.
        (registers.rip, registers.rsp) = (self.entry, info_address - 8);
        registers.general.rdi = info_address;
        Ok((space, registers))
    }

    fn map_segment(&self, space: &mut AddressSpace, segment: &ProgramHeader) -> Result<(), Errno> {
        let (file_end, end) =
            (segment.p_vaddr + segment.p_filesz, segment.p_vaddr + segment.p_memsz);
        let pages = page_of(segment.p_vaddr)..end.next_multiple_of(PAGE);
        space.map(pages.clone(), Protection::READ_WRITE, Backing::Zeros)?;
        if segment.p_filesz > 0 {
            let from_file = pages.start..file_end.next_multiple_of(PAGE);
            let file = Backing::object(self.file.clone(), segment.p_offset, segment.p_vaddr, false);
            space.map(from_file.clone(), Protection::READ_WRITE, file)?;
            space.write(file_end, &vec![0u8; (end.min(from_file.end) - file_end) as usize][..])?;
        }
        let when = |flag, prot| if segment.p_flags & flag != 0 { prot } else { 0 };
        space.protect(
            pages,
            Protection::new(PROT_READ | when(PF_W, PROT_WRITE) | when(PF_X, PROT_EXEC)),
        )
    }
}
