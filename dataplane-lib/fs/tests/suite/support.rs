//! Blocking forms of the calls, by path.

use arrakis_fs::*;
use caladan_log::sim::SimDisk;

pub type Fs = FileSystem<SimDisk>;

pub const MIB: u64 = 1 << 20;
pub const NOW: Time = Time { seconds: 1_700_000_000, nanos: 5 };
pub const ACCESS: Access = Access { mode: 0o644, uid: 0, gid: 0 };
/// As small as the cache gets.
pub const TINY: Options = Options { cache_bytes: 0 };

pub fn mount(disk: &SimDisk, options: Options) -> Fs {
    FileSystem::mount(disk.clone(), options, NOW).unwrap()
}

pub fn fresh(size: u64, options: Options) -> (SimDisk, Fs) {
    let disk = SimDisk::new(size, 1);
    let fs = mount(&disk, options);
    (disk, fs)
}

/// Cuts the power and mounts again.
pub fn crash(disk: &SimDisk, fs: Fs, options: Options) -> Fs {
    drop(fs);
    disk.power_cycle();
    mount(disk, options)
}

pub fn assert_sound(disk: &SimDisk) {
    assert_eq!(check(disk.clone()).unwrap().damage, [""; 0]);
}

/// Bytes that differ from page to page and from seed to seed, and are never zero.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let unit: Vec<u8> = (0..len.min(1021)).map(|_| rng.u8(1..)).collect();
    let mut bytes = unit.repeat(len.div_ceil(1021));
    bytes.truncate(len);
    bytes
}

pub trait Calls {
    fn make(&mut self, dir: Ino, name: &str, new: New<'_>) -> Result<Ino>;
    fn find(&mut self, path: &str) -> Result<Stat>;
    fn write_all(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<()>;
    fn contents(&mut self, ino: Ino) -> Result<Vec<u8>>;
    fn list(&mut self, dir: Ino) -> Result<Vec<DirEntry>>;
    fn fsync(&mut self, ino: Option<Ino>) -> Result<()>;

    fn file(&mut self, name: &str, data: &[u8]) -> Ino {
        let ino = self.make(ROOT, name, New::File).unwrap();
        self.write_all(ino, 0, data).unwrap();
        ino
    }
}

impl Calls for Fs {
    fn make(&mut self, dir: Ino, name: &str, new: New<'_>) -> Result<Ino> {
        Ok(self.blocking(|fs| fs.create(dir, name.as_bytes(), new, ACCESS, NOW))?.ino)
    }

    fn find(&mut self, path: &str) -> Result<Stat> {
        let root = self.blocking(|fs| fs.stat(ROOT))?;
        path.split('/')
            .try_fold(root, |dir, name| self.blocking(|fs| fs.lookup(dir.ino, name.as_bytes())))
    }

    fn write_all(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < data.len() {
            done += self.blocking(|fs| fs.write(ino, offset + done as u64, &data[done..], NOW))?;
        }
        Ok(())
    }

    fn contents(&mut self, ino: Ino) -> Result<Vec<u8>> {
        let mut data = vec![0xee; self.blocking(|fs| fs.stat(ino))?.size as usize];
        let mut done = 0;
        while done < data.len() {
            let count = self.blocking(|fs| fs.read(ino, done as u64, &mut data[done..]))?;
            assert_ne!(count, 0, "the file ends before its size");
            done += count;
        }
        Ok(data)
    }

    /// Without `.` and `..`.
    fn list(&mut self, dir: Ino) -> Result<Vec<DirEntry>> {
        let (mut entries, mut cookie) = (Vec::new(), 2);
        while let Some(entry) = self.blocking(|fs| fs.readdir(dir, cookie))? {
            cookie = entry.next;
            entries.push(entry);
        }
        Ok(entries)
    }

    fn fsync(&mut self, ino: Option<Ino>) -> Result<()> {
        let ticket = self.sync(ino)?;
        self.blocking(|fs| fs.require_durable(ticket))
    }
}

pub fn is_long() -> bool {
    std::env::var_os("ARRAKIS_LONG").is_some_and(|value| value == "1")
}

/// Lets background work go as far as it does without the clock.
pub fn settle(fs: &mut Fs) {
    while fs.is_busy() {
        fs.poll();
    }
}
