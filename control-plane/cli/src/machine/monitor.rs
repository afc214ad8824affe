//! What QEMU says that its disks have been asked to do.

use super::log::Log;
use crate::{qmp::Qmp, state::Layout, status::Disk};
use anyhow::Result;
use serde_json::{Value, json};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub struct Monitor {
    qmp: Qmp,
    log: Arc<Log>,
}

impl Monitor {
    pub(super) fn new(socket: UnixStream, log: Arc<Log>) -> Result<Self> {
        Ok(Self { qmp: Qmp::new(socket)?, log })
    }

    pub fn disks(&mut self) -> Result<Vec<Disk>> {
        let devices = self.qmp.execute("query-blockstats", json!({}))?;
        let disk = |device: &Value| {
            let mut images = Layout::all().flat_map(|layout| layout.images("".as_ref()));
            let image = images.find(|image| device["node-name"] == image.name)?;
            let count = |name: &str| device["stats"][name].as_u64();
            Some(Disk {
                name: image.name,
                reads: count("rd_operations")?,
                writes: count("wr_operations")?,
                flushes: self.log.flushes(image.namespace) + count("flush_operations")?,
                bytes_read: count("rd_bytes")?,
                bytes_written: count("wr_bytes")?,
            })
        };
        Ok(devices.as_array().into_iter().flatten().filter_map(disk).collect())
    }
}
