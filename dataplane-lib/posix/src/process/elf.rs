//! Reading and mapping an x86-64 ELF executable.

use crate::edge::layout::PAGE;
use crate::edge::pages::{self, Backing};
use crate::edge::user;
use crate::errno::{ENOEXEC, Result, require};
use crate::memory::{self, Source};
use crate::vfs::{Inode, path::MAX_PATH};
use alloc::{sync::Arc, vec, vec::Vec};
use elf::abi::{EM_X86_64, ET_DYN, ET_EXEC, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use linux_raw_sys::general::*;

pub const SEGMENT_HEADER_LEN: u16 = 56;
const MAX_SEGMENTS: u16 = 256;
/// Keeps all sums of addresses and sizes from overflowing.
const MAX_ADDRESS: u64 = 1 << 47;

pub struct Image {
    inode: Arc<Inode>,
    header: FileHeader<LittleEndian>,
    segments: Vec<ProgramHeader>,
}

pub struct Loaded {
    pub bias: u64,
    pub entry: u64,
    pub segment_table: u64,
    pub segment_count: u16,
}

fn read_exactly(inode: &Inode, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    require(offset < MAX_ADDRESS && inode.read(offset, &mut bytes)? == len, ENOEXEC)?;
    Ok(bytes)
}

impl Image {
    pub fn parse(inode: Arc<Inode>) -> Result<Self> {
        let head = read_exactly(&inode, 0, 64)?;
        let header =
            parse_ident(&head[..16]).and_then(|ident| FileHeader::parse_tail(ident, &head[16..]));
        let header: FileHeader<LittleEndian> = header.map_err(|_| ENOEXEC)?;
        let is_ours = header.class == Class::ELF64 && header.e_machine == EM_X86_64;
        require(is_ours && matches!(header.e_type, ET_EXEC | ET_DYN), ENOEXEC)?;
        require(
            header.e_phentsize == SEGMENT_HEADER_LEN && header.e_phnum <= MAX_SEGMENTS,
            ENOEXEC,
        )?;

        let table =
            read_exactly(&inode, header.e_phoff, (header.e_phnum * SEGMENT_HEADER_LEN).into())?;
        let segments = SegmentTable::new(LittleEndian, Class::ELF64, &table).iter().collect();
        let image = Self { inode, header, segments };
        let is_sound = |segment: &ProgramHeader| {
            segment.p_filesz <= segment.p_memsz
                && (segment.p_vaddr | segment.p_memsz | segment.p_offset) < MAX_ADDRESS
                && segment.p_vaddr % PAGE == segment.p_offset % PAGE
        };
        require(image.loadable().next().is_some() && image.loadable().all(is_sound), ENOEXEC)?;
        Ok(image)
    }

    fn loadable(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD && segment.p_memsz != 0)
    }

    pub fn interpreter(&self) -> Result<Option<Vec<u8>>> {
        let Some(segment) = self.segments.iter().find(|segment| segment.p_type == PT_INTERP) else {
            return Ok(None);
        };
        require((2..=MAX_PATH as u64).contains(&segment.p_filesz), ENOEXEC)?;
        read_exactly(&self.inode, segment.p_offset, segment.p_filesz as usize - 1).map(Some)
    }

    pub fn load(&self) -> Result<Loaded> {
        let start = self.loadable().map(|segment| segment.p_vaddr).min().unwrap_or(0) & !(PAGE - 1);
        let end =
            self.loadable().map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
        let len = end.next_multiple_of(PAGE) - start;
        let base = if self.header.e_type == ET_DYN { memory::place_code(len) } else { start };
        pages::map(base, len, PROT_NONE, MAP_PRIVATE | MAP_FIXED_NOREPLACE, Backing::Zeros)?;
        let bias = base.wrapping_sub(start);
        self.loadable().try_for_each(|segment| self.map_segment(segment, bias))?;

        let offset = self.header.e_phoff;
        let holder =
            self.loadable().find(|s| (s.p_offset..s.p_offset + s.p_filesz).contains(&offset));
        Ok(Loaded {
            bias,
            entry: self.header.e_entry.wrapping_add(bias),
            segment_table: holder.map_or(0, |s| bias.wrapping_add(s.p_vaddr + offset - s.p_offset)),
            segment_count: self.header.e_phnum,
        })
    }

    fn map_segment(&self, segment: &ProgramHeader, bias: u64) -> Result<()> {
        let rights = [(PF_R, PROT_READ), (PF_W, PROT_WRITE), (PF_X, PROT_EXEC)];
        let prot =
            rights.iter().filter(|(flag, _)| segment.p_flags & flag != 0).map(|(_, bit)| bit).sum();
        let flags = MAP_PRIVATE | MAP_FIXED;
        let start = segment.p_vaddr.wrapping_add(bias);
        let (data_end, end) = (start + segment.p_filesz, start + segment.p_memsz);
        let mut mapped_to = start & !(PAGE - 1);
        if segment.p_filesz != 0 {
            let source = Source::Private(&self.inode, segment.p_offset & !(PAGE - 1));
            memory::map(mapped_to, data_end - mapped_to, prot, flags, source)?;
            mapped_to = data_end.next_multiple_of(PAGE);
            if end > data_end && prot & PROT_WRITE != 0 {
                user::write_bytes(
                    data_end,
                    &[0; PAGE as usize][..(mapped_to - data_end) as usize],
                )?;
            }
        }
        if end > mapped_to {
            memory::map(mapped_to, end - mapped_to, prot, flags, Source::Zeros)?;
        }
        Ok(())
    }
}
