//! What a file needs in order to run, found by reading it and never by running it.

use elf::abi::{self, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRTAB, PT_DYNAMIC, PT_INTERP, PT_LOAD};
use elf::dynamic::DynamicTable;
use elf::file::{Class, FileHeader};
use elf::segment::{ProgramHeader, SegmentTable};
use elf::{endian::LittleEndian, string_table::StringTable};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::{ffi::OsStrExt, fs::FileExt};
use std::path::{Path, PathBuf};

/// How much of a `#!` line Linux reads.
const HEAD_LEN: u64 = 256;
const ELF_HEADER_LEN: usize = 64;
const MOST_STRING_LEN: u64 = 4096;

#[derive(Debug)]
pub enum Binary {
    Elf(Elf),
    Script { interpreter: PathBuf, argument: String },
}

#[derive(Debug, Default)]
pub struct Elf {
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<String>,
    /// `DT_RPATH`, which also serves the libraries that this one loads.
    pub rpath: Vec<String>,
    pub runpath: Vec<String>,
}

impl Binary {
    /// An error completes the sentence "The file ...".
    pub fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |error| format!("cannot be read: {error}");
        let file = File::open(path).map_err(unreadable)?;
        let mut head = Vec::new();
        (&file).take(HEAD_LEN).read_to_end(&mut head).map_err(unreadable)?;
        if let Some(line) = head.strip_prefix(b"#!") {
            return script(line);
        }
        if !head.starts_with(&abi::ELFMAGIC) {
            return Err("is neither an x86-64 ELF program nor a #! script".into());
        }
        let damaged = "is a truncated or damaged ELF file";
        let (ident, rest) = head.get(..ELF_HEADER_LEN).ok_or(damaged)?.split_at(abi::EI_NIDENT);
        let header = elf::file::parse_ident::<LittleEndian>(ident)
            .and_then(|ident| FileHeader::parse_tail(ident, rest))
            .ok()
            .filter(|header| header.class == Class::ELF64 && header.e_machine == abi::EM_X86_64)
            .ok_or("is an ELF file for another processor, not x86-64")?;
        if ![abi::ET_EXEC, abi::ET_DYN].contains(&header.e_type) {
            return Err("is an ELF file, but not a linked program".into());
        }
        Ok(Self::Elf(dependencies(&file, &header).ok_or(damaged)?))
    }
}

fn script(head: &[u8]) -> Result<Binary, String> {
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if line.ends_with(b"\r") {
        return Err(
            "has a #! line that ends in a carriage return; save it with Unix line ends".into()
        );
    }
    let mut words = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
    let interpreter = Path::new(OsStr::from_bytes(words.next().unwrap_or_default()));
    if !interpreter.is_absolute() {
        return Err("has a #! line that names no absolute path".into());
    }
    let argument = String::from_utf8_lossy(words.next().unwrap_or_default()).into();
    Ok(Binary::Script { interpreter: interpreter.into(), argument })
}

/// Goes by the segments alone, as ld.so does, since sections may be stripped.
fn dependencies(file: &File, header: &FileHeader<LittleEndian>) -> Option<Elf> {
    let file_len = file.metadata().ok()?.len();
    let is_inside = |offset: u64, len| offset.checked_add(len).is_some_and(|end| end <= file_len);
    let read = |offset, len| {
        let mut bytes = is_inside(offset, len).then(|| vec![0; len as usize])?;
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let string = |offset: u64| {
        let bytes = read(offset, file_len.checked_sub(offset)?.min(MOST_STRING_LEN))?;
        StringTable::new(&bytes).get(0).ok().map(String::from)
    };

    let table = read(header.e_phoff, u64::from(header.e_phnum) * u64::from(header.e_phentsize))?;
    let segments: Vec<_> = SegmentTable::new(LittleEndian, Class::ELF64, &table).iter().collect();
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type == kind);
    of_type(PT_LOAD).next()?;
    of_type(PT_LOAD).all(|load| is_inside(load.p_offset, load.p_filesz)).then_some(())?;

    let mut elf = Elf::default();
    if let Some(segment) = of_type(PT_INTERP).next() {
        elf.interpreter = Some(string(segment.p_offset)?.into());
    }
    let Some(segment) = of_type(PT_DYNAMIC).next() else { return Some(elf) };
    let table = read(segment.p_offset, segment.p_filesz)?;
    let entries: Vec<_> = (DynamicTable::new(LittleEndian, Class::ELF64, &table).iter())
        .take_while(|entry| entry.d_tag != abi::DT_NULL)
        .collect();
    let values =
        |tag| entries.iter().filter(move |entry| entry.d_tag == tag).map(|entry| entry.d_val());
    let names = values(DT_STRTAB).next().and_then(|address| {
        of_type(PT_LOAD).find_map(|load: &ProgramHeader| {
            let offset =
                address.checked_sub(load.p_vaddr).filter(|&offset| offset < load.p_filesz)?;
            Some(load.p_offset + offset)
        })
    });
    let strings =
        |tag| values(tag).map(|at| string(names?.checked_add(at)?)).collect::<Option<Vec<_>>>();
    let folders =
        |tag| Some(strings(tag)?.iter().flat_map(|list| list.split(':')).map(Into::into).collect());
    elf.needed = strings(DT_NEEDED)?;
    elf.runpath = folders(DT_RUNPATH)?;
    if elf.runpath.is_empty() {
        elf.rpath = folders(DT_RPATH)?;
    }
    Some(elf)
}
