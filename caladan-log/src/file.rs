//! An ordinary Linux file as a device.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{self, Path};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::vec::Vec;

use rustix::fs::{Advice, fadvise};

use crate::device::{Busy, Completion, Device, DeviceError, check_range};

/// Linux writes files back in whole pages, so nothing smaller is safe from its neighbours.
const SECTOR: usize = 4096;
const MAX_TRANSFER: usize = 1 << 20;
const DEPTH: usize = 64;

/// A file, locked against other users for as long as this lives.
///
/// Reads and writes go through the page cache on the caller's thread. A flush is an `fdatasync` on a
/// thread of its own, so polling does not wait for the disk.
pub struct FileDevice {
    file: Arc<File>,
    size: u64,
    ready: VecDeque<(u64, Ready)>,
    buffer: Vec<u8>,
    flusher: Flusher,
}

enum Ready {
    Done(Result<(), DeviceError>),
    Read { offset: u64, len: usize },
}

impl FileDevice {
    /// Makes a new sparse file of `size` bytes, and its name, durably. It never replaces a file.
    pub fn create(path: impl AsRef<Path>, size: u64) -> io::Result<FileDevice> {
        let path = path::absolute(path)?;
        let file = File::create_new(&path)?;
        locked(file.try_lock())?;
        file.set_len(size)?;
        file.sync_all()?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
        FileDevice::new(file)
    }

    /// Opens a file. One that is in use gives [`io::ErrorKind::ResourceBusy`].
    pub fn open(path: impl AsRef<Path>) -> io::Result<FileDevice> {
        let file = File::options().read(true).write(true).open(path)?;
        locked(file.try_lock())?;
        // After a failed write-back Linux keeps the pages as if they were on the disk. Recovery must
        // see what really is.
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
        FileDevice::new(file)
    }

    /// Opens a file that other readers may share, as for a [`check`](crate::check). Writes to it fail.
    pub fn open_read_only(path: impl AsRef<Path>) -> io::Result<FileDevice> {
        let file = File::open(path)?;
        locked(file.try_lock_shared())?;
        FileDevice::new(file)
    }

    fn new(mut file: File) -> io::Result<FileDevice> {
        let size = file.seek(SeekFrom::End(0))? / SECTOR as u64 * SECTOR as u64;
        let file = Arc::new(file);
        let flusher = Flusher::start(Arc::clone(&file))?;
        Ok(FileDevice { file, size, ready: VecDeque::new(), buffer: Vec::new(), flusher })
    }

    fn admit(&self) -> Result<(), Busy> {
        if self.ready.len() + self.flusher.in_flight < DEPTH { Ok(()) } else { Err(Busy) }
    }

    fn write_now(&self, mut offset: u64, parts: &[&[u8]]) -> Result<(), DeviceError> {
        check_range(self, offset, parts.iter().map(|part| part.len()).sum())?;
        for part in parts {
            self.file.write_all_at(part, offset).map_err(device_error)?;
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn read_now(&mut self, offset: u64, len: usize) -> Result<&[u8], DeviceError> {
        check_range(self, offset, len)?;
        self.buffer.resize(len, 0);
        self.file.read_exact_at(&mut self.buffer, offset).map_err(device_error)?;
        Ok(&self.buffer)
    }
}

impl Device for FileDevice {
    fn sector_size(&self) -> usize {
        SECTOR
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn max_transfer(&self) -> usize {
        MAX_TRANSFER
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        self.admit()?;
        self.ready.push_back((tag, Ready::Done(self.write_now(offset, parts))));
        Ok(())
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        self.admit()?;
        self.ready.push_back((tag, Ready::Read { offset, len }));
        Ok(())
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        self.admit()?;
        self.flusher.request(tag);
        Ok(())
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        let (tag, ready) = self.ready.pop_front().or_else(|| self.flusher.take(false))?;
        let result = match ready {
            Ready::Done(result) => result.map(|()| &[][..]),
            Ready::Read { offset, len } => self.read_now(offset, len),
        };
        Some(Completion { tag, result })
    }

    fn wait(&mut self) {
        if self.ready.is_empty() {
            self.ready.extend(self.flusher.take(true));
        }
    }
}

/// The thread that flushes.
struct Flusher {
    running: Option<(SyncSender<u64>, JoinHandle<()>)>,
    answers: Receiver<(u64, Ready)>,
    in_flight: usize,
}

impl Flusher {
    fn start(file: Arc<File>) -> io::Result<Flusher> {
        let (requests, tags) = mpsc::sync_channel(DEPTH);
        let (answer, answers) = mpsc::sync_channel(DEPTH);
        let thread = thread::Builder::new().name("caladan-flush".into()).spawn(move || {
            // Linux reports a lost write once, and the next `fdatasync` would succeed without it.
            let mut result = Ok(());
            for tag in tags {
                result = result.and_then(|()| file.sync_data().map_err(device_error));
                answer.send((tag, Ready::Done(result))).expect("the device outlives this thread");
            }
        })?;
        Ok(Flusher { running: Some((requests, thread)), answers, in_flight: 0 })
    }

    fn request(&mut self, tag: u64) {
        let (requests, _) = self.running.as_ref().expect("only dropping stops the thread");
        requests.send(tag).expect("only dropping stops the thread");
        self.in_flight += 1;
    }

    fn take(&mut self, block: bool) -> Option<(u64, Ready)> {
        let left = self.in_flight.checked_sub(1)?;
        let answer = if block { self.answers.recv().ok() } else { self.answers.try_recv().ok() }?;
        self.in_flight = left;
        Some(answer)
    }
}

impl Drop for Flusher {
    /// The thread shares the file, whose lock must be gone when the device is.
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.running.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

fn locked(attempt: Result<(), TryLockError>) -> io::Result<()> {
    attempt.map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::new(io::ErrorKind::ResourceBusy, "the file is in use")
        }
        TryLockError::Error(error) => error,
    })
}

fn device_error(error: io::Error) -> DeviceError {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => DeviceError::NoSpace,
        _ => DeviceError::Io,
    }
}
