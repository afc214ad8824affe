//! `bench-guest`, running on each system and paused between turns.

use crate::machine::{Machine, Work};
use crate::report::Measure;
use crate::system::System;
use crate::{Plan, testbed::Testbed};
use anyhow::Result;
use std::array;

pub struct Guests {
    machines: Vec<Machine>,
    rounds: u32,
}

/// Also returns the microseconds that the file system took to open.
pub fn boot(testbed: &Testbed, system: System, keys: &str) -> Result<(Machine, f64)> {
    let device = if system == System::Arrakis { "vsa" } else { "file" };
    let mut machine = Machine::boot(
        testbed,
        system,
        Work { keys, ..Work::new(&testbed.stage.join("bench-guest"), &[device]) },
    )?;
    let [opening] = machine.answer()?;
    Ok((machine, opening))
}

impl Guests {
    pub fn boot(testbed: &Testbed, plan: &Plan, keys: &str) -> Result<Self> {
        let mut machines = Vec::new();
        for &system in &testbed.systems {
            testbed.erase(system)?;
            let (mut machine, _) = boot(testbed, system, keys)?;
            let [] = machine.during(|machine| machine.ask("device 0"))?;
            machines.push(machine);
        }
        Ok(Self { machines, rounds: plan.rounds })
    }

    /// Gives the systems turns at `work`.
    pub fn rounds(&mut self, mut work: impl FnMut(&mut Machine) -> Result<()>) -> Result<()> {
        for _ in 0..self.rounds {
            self.machines.iter_mut().try_for_each(|machine| machine.during(&mut work))?;
        }
        Ok(())
    }

    /// Runs every order in each turn, so that the host's moods touch them alike. Returns the `N`
    /// figures of each.
    pub fn compare<const ORDERS: usize, const N: usize>(
        &mut self,
        orders: [String; ORDERS],
    ) -> Result<[[Measure; N]; ORDERS]> {
        let mut results = array::from_fn(|_| array::from_fn(|_| Measure::default()));
        self.rounds(|machine| {
            for (order, figures) in orders.iter().zip(&mut results) {
                for (sample, figure) in machine.ask::<N>(order)?.into_iter().zip(figures) {
                    Measure::add(figure, machine.system, sample);
                }
            }
            Ok(())
        })?;
        Ok(results)
    }
}
