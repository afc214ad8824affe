//! The floor under a server: an echo inside the driver that works for as long as the program's own code does.
//! It has a machine of its own, which takes turns with the servers.

use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Outcome};
use crate::machine::Machine;
use crate::packets::{self, ECHO_PORT};
use crate::system::System::{self, Arrakis};
use crate::testbed::Testbed;
use crate::wire::Wire;
use anyhow::Result;
use std::net::Ipv4Addr;
use std::time::Duration;

const TURN: Duration = Duration::from_millis(500);
/// Replies to many more would overflow the load's socket.
const MOST_IN_FLIGHT: usize = 64;
const FIRST_HOST: u32 = 100;

pub struct Floor {
    machine: Machine,
    /// A server on each CPU.
    addresses: Vec<Ipv4Addr>,
}

impl Floor {
    /// If it `is_durable`, a raw write and flush come before the replies, and there is one CPU. There is no
    /// floor on real cards, where each function has been given to a system.
    pub fn boot(testbed: &Testbed, cpus: u32, is_durable: bool) -> Result<Option<Self>> {
        if !matches!(testbed.wire, Wire::Taps) || !testbed.systems.contains(&Arrakis) {
            return Ok(None);
        }
        let first = (testbed.wire.address(System::Floor).to_bits() & !0xff) + FIRST_HOST;
        let addresses: Vec<_> = (first..first + cpus).map(Ipv4Addr::from_bits).collect();
        let kind = if is_durable { "durable" } else { "driver" };
        let application = |(cpu, address)| {
            format!(
                "[[app]]\nname = 'floor{cpu}'\ncommand = ['bench-guest', 'echo', '{kind}', '{address}']\n\
                 address = '{address}/24'\nports = ['{ECHO_PORT}/udp']\ncpus = [{cpu}]\n"
            )
        };
        testbed.erase(System::Floor)?;
        let applications: String = addresses.iter().enumerate().map(application).collect();
        let manifest = applications + "vsa = [{ name = 'raw', size = '16MiB' }]";
        let command = crate::ours::manifest_as(testbed, System::Floor, &manifest, cpus)?;
        let machine = packets::paused(Machine::start(System::Floor, command)?)?;
        Ok(Some(Self { machine, addresses }))
    }

    /// The rate of requests that take `work` microseconds each, from so many `connections` to each CPU.
    pub fn rate(&mut self, testbed: &Testbed, connections: usize, work: f64) -> Result<f64> {
        let micros = work as u8;
        let connect = |&address| {
            let (echo, server) = (Protocol::Echo { work: micros }, (address, ECHO_PORT).into());
            let traffic = Traffic::new(echo, [server], connections.min(MOST_IN_FLIGHT));
            packets::connect(testbed, &mut self.machine, traffic)
        };
        let mut loads = self.addresses.iter().map(connect).collect::<Result<Vec<_>>>()?;
        let outcomes = self.machine.during(|_| load::at_once(&mut loads, TURN))?;
        // The echo can be given only whole microseconds, up to 255.
        let rest_of_work = (work - f64::from(micros)) / 1e6 / loads.len() as f64;
        Ok(1.0 / (1.0 / outcomes.iter().map(Outcome::rate).sum::<f64>() + rest_of_work))
    }
}
