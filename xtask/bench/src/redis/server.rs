//! A guest that runs Redis, and a blocking connection for giving it orders.

use crate::load::{
    Load, Traffic,
    streams::{KEYS, Operation, VALUE_LEN},
};
use crate::machine::{Machine, Work};
use crate::system::System;
use crate::testbed::{PATIENCE, Testbed, tool, wait_for};
use anyhow::{Context, Result, bail};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub const PORT: u16 = 6379;

/// The same on both systems. Nothing runs in the background unless we order it.
#[rustfmt::skip]
pub const CONFIGURATION: [&str; 16] = [
    "--dir", "/data",
    "--protected-mode", "no",
    "--appendonly", "yes",
    "--appendfsync", "always",
    "--save", "",
    "--auto-aof-rewrite-percentage", "0",
    "--tcp-backlog", "4096",
    "--enable-debug-command", "yes",
];

pub struct Server {
    pub machine: Machine,
    pub client: Client,
}

impl Server {
    /// One on each system, with all of the keys.
    pub fn boot_all(testbed: &Testbed) -> Result<Vec<Self>> {
        let boot = |&system| {
            let mut server = Self::boot(testbed, system)?;
            server.machine.during(|_| {
                server.client.call(&format!("DEBUG POPULATE {KEYS} key {VALUE_LEN}"))
            })?;
            Ok(server)
        };
        testbed.systems.iter().map(boot).collect()
    }

    /// Starts Redis on an empty disk, and pauses it once it answers.
    pub fn boot(testbed: &Testbed, system: System) -> Result<Self> {
        testbed.erase(system)?;
        let redis = tool("ARRAKIS_SYSROOT")?.join("usr/bin/redis-server");
        let mut machine = Machine::boot(testbed, system, Work::new(&redis, &CONFIGURATION))?;
        let client = Client::await_pong(&mut machine, (testbed.wire.address(system), PORT).into())?;
        machine.pause()?;
        Ok(Self { machine, client })
    }
}

pub struct Client {
    pub address: SocketAddr,
    stream: BufReader<TcpStream>,
}

impl Client {
    /// Connects a load generator to the same server.
    pub fn load(
        &self,
        testbed: &Testbed,
        connections: usize,
        operation: Operation,
    ) -> Result<Load> {
        Load::start(testbed, &Traffic::Streams { server: self.address, connections, operation })
    }

    pub fn await_pong(machine: &mut Machine, address: SocketAddr) -> Result<Self> {
        let ping = || {
            let stream = TcpStream::connect_timeout(&address, Duration::from_millis(250))?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let mut client = Self { address, stream: BufReader::new(stream) };
            client.call("PING").map(|_| client)
        };
        wait_for("Redis to answer", || machine.check().map(|()| ping().ok()))
    }

    /// Runs a command that has one value for an answer.
    pub fn call(&mut self, command: &str) -> Result<String> {
        self.stream.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let mut line = String::new();
        self.stream.read_line(&mut line).with_context(|| format!("no answer to {command}"))?;
        match line.trim_end().split_at_checked(1) {
            Some(("+" | ":", value)) => Ok(value.to_owned()),
            Some(("$", len)) => {
                let mut value = vec![0; len.parse::<usize>()? + 2];
                self.stream.read_exact(&mut value)?;
                Ok(String::from_utf8(value)?)
            }
            _ => bail!("Redis answered {command} with {line:?}"),
        }
    }

    pub fn info(&mut self, field: &str) -> Result<f64> {
        let info = self.call("INFO")?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("Redis's INFO has no {field}"))?.parse()?)
    }

    pub fn await_info(&mut self, field: &str, value: f64) -> Result<()> {
        wait_for(&format!("{field}:{value}"), || Ok((self.info(field)? == value).then_some(())))
    }
}
