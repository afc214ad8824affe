//! Opening the file system after the machine was killed, with the same work left in the journal of
//! a small store and of a large one.

use super::{Options, guests};
use crate::ours::Counts;
use crate::report::{Measure, Target};
use crate::system::System;
use crate::testbed::Testbed;
use anyhow::Result;

const FILES: u32 = 10_000;

pub fn measure(testbed: &Testbed, options: &Options) -> Result<()> {
    let [mut small, mut large]: [[Measure; 2]; 2] = Default::default();
    for &system in &testbed.systems {
        testbed.erase(system)?;
        let (mut machine, _) = guests::boot(testbed, system, "")?;
        for (is_large, [time, read]) in [(false, &mut small), (true, &mut large)] {
            if is_large {
                let [_] = machine.ask(&format!("write {}", options.size))?;
                let [] = machine.ask(&format!("populate {FILES}"))?;
            }
            // Linux is slow to boot, and its figure is only for scale.
            for _ in 0..if system == System::Arrakis { options.plan.rounds } else { 1 } {
                let [] = machine.ask("journal 200")?;
                drop(machine);
                let micros;
                (machine, micros) = guests::boot(testbed, system, "")?;
                time.add(system, micros / 1000.0);
                if system == System::Arrakis {
                    read.add(system, Counts::read(testbed)?.bytes_read / f64::from(1 << 20));
                }
            }
        }
    }
    let size = options.size;
    let stores = ["an empty store".to_owned(), format!("{size} MiB and {FILES} files")];
    for (store, [time, read]) in stores.iter().zip([&small, &large]) {
        time.show(&format!("Recovery of {store}, ms"));
        read.show("  MiB read");
    }
    // Time would tell the same, with the host's noise on top.
    let ([_, small], [_, large]) = (&small, &large);
    large.show_over("  as a multiple of the empty store's", small, Target::AtMost(1.5));
    Ok(())
}
