//! A VSA's extents, as one range of bytes.

use arrakis_abi::{control::Extent, extents};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const CHUNK: usize = 1 << 20;

pub struct Pieces {
    /// By namespace.
    pub images: BTreeMap<u32, File>,
    pub extents: Vec<Extent>,
}

impl Pieces {
    pub fn size(&self) -> u64 {
        extents::size(&self.extents)
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        (self.parts(offset, bytes.len()))
            .try_for_each(|(image, at, part)| image.read_exact_at(&mut bytes[part], at))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        (self.parts(offset, bytes.len()))
            .try_for_each(|(image, at, part)| image.write_all_at(&bytes[part], at))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.images.values().try_for_each(File::sync_data)
    }

    /// Whether there are only zeros from `offset` on. Holes are not read.
    pub fn is_blank_from(&self, offset: u64) -> io::Result<bool> {
        for Extent { namespace, offset, len } in extents::locate(&self.extents, offset, u64::MAX) {
            if !is_blank(&self.images[&namespace], offset..offset + len)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For each part of a range: its image, where it is there, and where in the range.
    fn parts(&self, offset: u64, len: usize) -> impl Iterator<Item = (&File, u64, Range<usize>)> {
        let mut done = 0;
        extents::locate(&self.extents, offset, len as u64).map(move |extent| {
            let start = done;
            done += extent.len as usize;
            (&self.images[&extent.namespace], extent.offset, start..done)
        })
    }
}

fn is_blank(image: &File, Range { mut start, end }: Range<u64>) -> io::Result<bool> {
    let (mut buffer, zeros) = (vec![0; CHUNK], vec![0; CHUNK]);
    loop {
        start = match seek(image, SeekFrom::Data(start)) {
            Ok(data) if data < end => data,
            Ok(_) | Err(Errno::NXIO) => return Ok(true),
            // A block device has no holes.
            Err(Errno::INVAL) if start < end => start,
            Err(Errno::INVAL) => return Ok(true),
            Err(error) => return Err(error.into()),
        };
        let len = (end - start).min(CHUNK as u64) as usize;
        image.read_exact_at(&mut buffer[..len], start)?;
        if buffer[..len] != zeros[..len] {
            return Ok(false);
        }
        start += len as u64;
    }
}
