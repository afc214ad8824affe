//! A server and a client, each on a core of its own. A command is words with one space between them.

use crate::machine::Machine;
use crate::system::System;
use crate::testbed::{Testbed, output, tethered, wait_for};
use anyhow::{Context, Result};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

pub const SERVER: &str = "10.0.2.15";
const REDIS: &str = "redis-server --protected-mode no --save  --loglevel warning";
/// What starts the line with the rate of GETs, in the output of `redis-benchmark --csv`.
const GET_RATE: &str = "\"GET\",\"";

pub struct Cores<'a> {
    pub testbed: &'a Testbed,
    /// Linux's numbers for the server's and the client's.
    pub numbers: [usize; 2],
}

impl<'a> Cores<'a> {
    pub fn new(testbed: &'a Testbed) -> Result<Self> {
        let mut usable = crate::cores::allowed()?.into_iter();
        let numbers = usable.next().zip(usable.next()).context("the benchmark needs two cores")?;
        Ok(Self { testbed, numbers: numbers.into() })
    }

    fn pinned(&self, side: usize, command: &str) -> Command {
        let mut words = command.split(' ');
        let program = Path::new(words.next().unwrap_or_default());
        let staged = Some(self.testbed.stage.join(program)).filter(|path| path.exists());
        let mut pinned = tethered("taskset");
        pinned
            .arg("-c")
            .arg(self.numbers[side].to_string())
            .arg(staged.as_deref().unwrap_or(program));
        pinned.args(words).current_dir(&self.testbed.scratch);
        pinned
    }

    pub fn on_linux(&self, server: &str, client: &str) -> Result<f64> {
        let _server = Machine::start(System::Linux, self.pinned(0, server))?;
        figure(&Machine::start(System::Linux, self.pinned(1, client))?, "= ")
    }

    pub fn on_arrakis(&self, server: &str, client: &str) -> Result<f64> {
        let client: Vec<_> = client.split(' ').collect();
        figure(&self.machine(server, Some(&client))?, "= ")
    }

    /// With no client, the server's port is published.
    fn machine(&self, server: &str, client: Option<&[&str]>) -> Result<Machine> {
        let server = serde_json::to_string(&server.split(' ').collect::<Vec<_>>())?;
        let mut text = format!(
            "[[app]]\nname = 'server'\ncommand = {server}\naddress = '{SERVER}/24'\n\
             ports = ['7/udp', '6379/tcp']\ncpus = [0]\n"
        );
        text += &match client.map(serde_json::to_string).transpose()? {
            Some(client) => format!(
                "[[app]]\nname = 'client'\ncommand = {client}\ncpus = [1]\n\
                 copy = ['/usr/bin/redis-cli', '/usr/bin/redis-benchmark']\n"
            ),
            None => "publish = ['6379']\n".into(),
        };
        let manifest = self.testbed.scratch.join("native.toml");
        std::fs::write(&manifest, text)?;
        let mut command = crate::ours::run(self.testbed);
        command
            .args(["--host", "linux"])
            .arg(manifest)
            .stderr(std::fs::File::create(self.testbed.scratch.join("log"))?);
        Machine::start(System::Arrakis, command)
    }

    /// GETs a second, of 1 KiB values among 65,536 keys, most of which have one.
    pub fn redis(
        &self,
        system: System,
        publishes: bool,
        connections: u32,
        requests: u32,
    ) -> Result<f64> {
        let benchmark =
            |host, work: &str| format!("redis-benchmark -h {host} -d 1024 -r 65536 --csv {work}");
        let work =
            ["-t set -P 32 -n 300000".into(), format!("-t get -c {connections} -n {requests}")];
        if system == System::Arrakis && !publishes {
            let [fill, get] = work.map(|work| benchmark(SERVER, &work));
            let script = format!("until redis-cli -h {SERVER} ping; do :; done; {fill} && {get}");
            return figure(&self.machine(REDIS, Some(&["sh", "-c", &script]))?, GET_RATE);
        }
        let _server = match system {
            System::Arrakis => self.machine(REDIS, None)?,
            _ => Machine::start(system, self.pinned(0, REDIS))?,
        };
        wait_for("Redis", || Ok(TcpStream::connect("127.0.0.1:6379").ok()))?;
        let [mut fill, get] = work.map(|work| self.pinned(1, &benchmark("127.0.0.1", &work)));
        output(&mut fill)?;
        figure(&Machine::start(system, get)?, GET_RATE)
    }
}

/// The number that follows `marker`.
fn figure(machine: &Machine, marker: &str) -> Result<f64> {
    Ok(machine.line_after(marker)?.split('"').next().unwrap_or_default().parse()?)
}
