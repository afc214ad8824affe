//! QMP, through which QEMU says what its disks have been asked to do.

use super::log::Log;
use crate::{state::Layout, status::Disk};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Monitor {
    socket: BufReader<UnixStream>,
    commands: u64,
    log: Arc<Log>,
}

impl Monitor {
    pub(super) fn new(socket: UnixStream, log: Arc<Log>) -> Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), commands: 0, log })
    }

    pub fn disks(&mut self) -> Result<Vec<Disk>> {
        if self.commands == 0 {
            self.execute("qmp_capabilities")?;
        }
        let devices = self.execute("query-blockstats")?;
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

    fn execute(&mut self, command: &str) -> Result<Value> {
        self.commands += 1;
        let request = json!({ "execute": command, "id": self.commands });
        self.socket.get_mut().write_all(request.to_string().as_bytes())?;
        for line in (&mut self.socket).lines() {
            let mut reply: Value = serde_json::from_str(&line.context("QEMU does not answer")?)?;
            if reply["id"] == self.commands {
                let answer = reply.get_mut("return").map(Value::take);
                return answer.with_context(|| {
                    format!("QEMU refused {command}: {}", reply["error"]["desc"])
                });
            }
        }
        bail!("QEMU has ended")
    }
}
