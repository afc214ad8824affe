//! The floor under a server: one inside the driver, which gets the same load and works for as long as the
//! program's own code does. It has a machine of its own, which takes turns with the servers.

use crate::cores;
use crate::load::streams::Operation;
use crate::load::{self, Load, Outcome, Traffic};
use crate::machine::Machine;
use crate::ours::{self, Application};
use crate::system::System::{self, Arrakis};
use crate::testbed::Testbed;
use crate::wire::Wire;
use anyhow::Result;
use std::net::SocketAddr;
use std::time::Duration;

const PORT: u16 = 7;

pub struct Floor {
    machine: Machine,
    /// A server on each CPU.
    servers: Vec<SocketAddr>,
    operation: Operation,
}

impl Floor {
    /// For a SET, a raw write and flush come before the replies. There is no floor on real cards, where each
    /// function has been given to a system.
    pub fn boot(testbed: &Testbed, cpus: u32, operation: Operation) -> Result<Option<Self>> {
        if !matches!(testbed.wire, Wire::Taps) || !testbed.systems.contains(&Arrakis) {
            return Ok(None);
        }
        let server = |cpu| (testbed.wire.address_at(System::Floor, cpu), PORT).into();
        let servers: Vec<SocketAddr> = (0..cpus as usize).map(server).collect();
        let (kind, storage) = match operation {
            Operation::Set => ("durable", "vsa = [{ name = 'raw', size = '16MiB' }]"),
            _ if cores::has_spare(cpus as usize)? => ("streams", ""),
            _ => ("sleeping", ""),
        };
        let applications = servers.iter().enumerate().map(|(cpu, server)| {
            Application::new(&["bench-guest", "floor", kind, &server.to_string()])
                .with(&format!("cpus = [{cpu}]\n{storage}"))
        });
        let mut machine = ours::applications(testbed, System::Floor, cpus, applications)?;
        machine.await_listeners(&servers)?;
        Ok(Some(Self { machine, servers, operation }))
    }

    /// The rate of requests that take `micros` of work each, from so many `connections` to each CPU.
    pub fn rate(
        &mut self,
        testbed: &Testbed,
        connections: usize,
        micros: f64,
        time: Duration,
    ) -> Result<f64> {
        let (operation, nanos) = (self.operation, (micros * 1e3) as u32);
        let connect = |&server| {
            Load::start(testbed, &Traffic::Floor { server, connections, operation, nanos })
        };
        self.machine.during(|_| {
            let mut loads = self.servers.iter().map(connect).collect::<Result<Vec<_>>>()?;
            load::at_once(&mut loads, time / 4)?;
            Ok(load::at_once(&mut loads, time)?.iter().map(Outcome::rate).sum())
        })
    }
}
