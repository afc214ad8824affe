//! How long `fork` holds up a large Redis, by Redis's own account.

use crate::redis::server::Server;
use crate::report::{Measure, Target};
use crate::{Plan, testbed::Testbed};
use anyhow::{Result, ensure};

pub fn measure(testbed: &Testbed, plan: &Plan) -> Result<()> {
    let mut servers = Vec::new();
    for &system in &testbed.systems {
        let mut server = Server::boot(testbed, system)?;
        server.machine.during(|_| {
            server.client.call("CONFIG SET appendonly no")?;
            server.client.call("DEBUG POPULATE 120000 key 4080")?;
            ensure!(server.client.info("used_memory")? >= 500e6, "Redis holds under 500 MB");
            Ok(())
        })?;
        servers.push(server);
    }
    let mut time = Measure::default();
    for _ in 0..plan.rounds {
        for Server { machine, client } in &mut servers {
            machine.during(|machine| {
                // Turning the log on forks a child to write it, and turning it off ends that child.
                let forks = client.info("total_forks")?;
                client.call("CONFIG SET appendonly yes")?;
                client.await_info("total_forks", forks + 1.0)?;
                time.add(machine.system, client.info("latest_fork_usec")? / 1000.0);
                client.call("CONFIG SET appendonly no")
            })?;
        }
    }
    time.show_against_linux("fork of a Redis that holds 500 MB, ms", Target::AtMost(1.0));
    Ok(())
}
