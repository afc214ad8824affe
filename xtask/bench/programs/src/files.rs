//! Work for the file system at `/data`, through plain POSIX calls.

use crate::{each, repeated};
use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use std::env;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::time::Duration;

const MIB: usize = 1 << 20;
const LARGE: &str = "/data/large";

/// Microseconds to open the file system. Arrakis does so on first use; Linux's init has timed it.
pub fn first_use() -> Result<f64> {
    let mounting = env::var("MOUNT_MICROSECONDS").map_or(Ok(0.0), |text| text.parse())?;
    Ok(mounting + each(1, || Ok(fs::exists(LARGE).map(drop)?))?)
}

pub fn synced_appends(len: usize, time: Duration) -> Result<Vec<f64>> {
    let (mut file, bytes) = (File::create("/data/appended")?, vec![1; len]);
    file.sync_all()?;
    let micros = repeated(time, || Ok(file.write_all(&bytes).and_then(|()| file.sync_data())?))?;
    Ok(vec![micros])
}

/// MiB a second into a new file, until it is durable.
pub fn write(mebibytes: usize) -> Result<Vec<f64>> {
    if fs::exists(LARGE)? {
        fs::remove_file(LARGE)?;
    }
    let (mut file, mut chunk) = (File::create(LARGE)?, vec![1; MIB]);
    file.sync_all()?;
    let micros = each(mebibytes, || {
        for index in 0..mebibytes {
            chunk[..8].copy_from_slice(&index.to_le_bytes());
            file.write_all(&chunk)?;
        }
        Ok(file.sync_all()?)
    })?;
    Ok(vec![1e6 / micros])
}

/// MiB a second out of that file, from the device.
pub fn read(mebibytes: usize) -> Result<Vec<f64>> {
    let (mut file, mut chunk) = (File::open(LARGE)?, vec![0; MIB]);
    fadvise(&file, 0, None, Advice::DontNeed)?;
    let micros = each(mebibytes, || {
        for index in 0..mebibytes {
            file.read_exact(&mut chunk)?;
            ensure!(chunk.starts_with(&index.to_le_bytes()), "MiB {index} is not as written");
        }
        Ok(())
    })?;
    Ok(vec![1e6 / micros])
}

/// The time for each file to fill a directory, look at every file, and empty it.
pub fn directory(count: usize) -> Result<Vec<f64>> {
    fs::create_dir("/data/many")?;
    let folder = File::open("/data/many")?;
    let mut paths: Vec<_> = (0..count).map(|index| format!("/data/many/file-{index}")).collect();
    let mut order = fastrand::Rng::with_seed(0);
    let mut phase = |operation: fn(&str) -> std::io::Result<()>| {
        order.shuffle(&mut paths);
        each(count, || {
            paths.iter().try_for_each(|path| operation(path))?;
            Ok(folder.sync_all()?)
        })
    };
    let figures = vec![
        phase(|path| File::create_new(path).map(drop))?,
        phase(|path| fs::metadata(path).map(drop))?,
        phase(|path| fs::remove_file(path))?,
    ];
    fs::remove_dir("/data/many")?;
    Ok(figures)
}

/// Adds small files that stay.
pub fn populate(count: usize) -> Result<Vec<f64>> {
    fs::create_dir("/data/kept")?;
    (0..count).try_for_each(|index| fs::write(format!("/data/kept/{index}"), "kept"))?;
    rustix::fs::syncfs(File::open("/data/kept")?)?;
    Ok(vec![])
}

/// Leaves commits in the journal for recovery to replay.
pub fn journal(count: usize) -> Result<Vec<f64>> {
    let mut file = File::create("/data/appended")?;
    (0..count).try_for_each(|_| file.write_all(&[1; 1024]).and_then(|()| file.sync_data()))?;
    Ok(vec![])
}
