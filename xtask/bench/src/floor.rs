//! What the card and the disk alone take over a request. A machine of their own takes turns with the servers,
//! so that a floor is measured while the host has the same speed.

use crate::load::datagrams::{Protocol, Traffic};
use crate::machine::{Machine, Work};
use crate::packets::{self, ECHO_PORT, IN_FLIGHT};
use crate::system::System;
use crate::testbed::Testbed;
use crate::wire::Wire;
use anyhow::Result;
use std::time::Duration;

const TURN: Duration = Duration::from_millis(500);

pub struct Devices(Machine);

impl Devices {
    /// There is none on real cards, where each function has been given to a system.
    pub fn boot(testbed: &Testbed) -> Result<Option<Self>> {
        if !matches!(testbed.wire, Wire::Taps) || !testbed.systems.contains(&System::Arrakis) {
            return Ok(None);
        }
        testbed.erase(System::Floor)?;
        let program = testbed.stage.join("bench-guest");
        let args = ["devices", &testbed.wire.address(System::Floor).to_string()];
        let mut machine = Machine::boot(testbed, System::Floor, Work::new(&program, &args))?;
        let [] = machine.ask("device 0")?;
        machine.pause().and(Ok(Some(Self(machine))))
    }

    /// The seconds for an echo inside the driver, when so many `connections` each have a request in flight.
    pub fn echo(&mut self, testbed: &Testbed, connections: usize) -> Result<f64> {
        let server = (testbed.wire.address(System::Floor), ECHO_PORT).into();
        let traffic =
            Traffic::new(Protocol::Echo { work: 0 }, [server], connections.min(IN_FLIGHT));
        let mut load = packets::connect(testbed, &mut self.0, traffic)?;
        self.0.during(|_| Ok(1.0 / load.run(TURN)?.rate()))
    }

    /// The seconds for a raw write of `len` bytes and a flush.
    pub fn write(&mut self, len: usize) -> Result<f64> {
        let order = format!("overwrite {len} {}", TURN.as_millis());
        self.0.during(|machine| machine.ask(&order)).map(|[micros]| micros / 1e6)
    }
}
