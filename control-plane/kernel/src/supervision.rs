//! Carries out what the [supervisor](arrakis_policy::supervisor) decides, down to powering off.

use crate::arch::power;
use crate::kernel::Kernel;
use crate::signal::{Info, Signal, Target};
use crate::task::{Id, Timer};
use crate::{clock, console};
use arrakis_abi::console::{Exit, FromMachine};
use arrakis_policy::supervisor::Action;
use core::time::Duration;

/// How often a halted kernel looks whether its last bytes have been read.
const DRAIN_POLL: u64 = clock::SECOND / 500;

impl Kernel {
    /// Follows an application's teardown.
    pub fn note_end(&mut self, app: u16, exit: Exit) {
        let now = clock::now();
        self.supervisor.ended(app, exit, Duration::from_nanos(now));
        // The call that ended it is still being served, under an id that a restart would use again.
        self.supervise_at(Some(now));
    }

    pub fn supervise(&mut self) {
        let now = Duration::from_nanos(clock::now());
        while let Some(action) = self.supervisor.next_action(now) {
            match action {
                Action::Start { app, standby } => self.start_application(app, standby),
                Action::Signal { app, signal } => {
                    if let Some(signal) =
                        Signal::new(signal.into()).ok().filter(|_| self.is_running(app))
                    {
                        let _ =
                            self.post(Target::Process(Id::first(app)), Info::from_user(signal, 0));
                    }
                }
                Action::Announce { app, life } => console::send(&FromMachine::Life { app, life }),
                Action::Halt => self.halt(),
            }
        }
        self.supervise_at(self.supervisor.deadline().and_then(|at| at.as_nanos().try_into().ok()));
    }

    fn supervise_at(&mut self, deadline: Option<u64>) {
        if let Some(old) = core::mem::replace(&mut self.supervised_at, deadline) {
            self.sleepers.timers.remove(&(old, Timer::Supervisor));
        }
        self.sleepers.timers.extend(deadline.map(|at| (at, Timer::Supervisor)));
    }

    fn halt(&mut self) {
        let (at_boot, at_end) = (self.at_boot.unwrap_or_default(), self.resources());
        self.io.shutdown();
        console::send(&FromMachine::Halted { at_boot, at_end });
        self.power_off_when_drained();
    }

    /// Waits for as long as the reader takes, so that no output is lost.
    pub fn power_off_when_drained(&mut self) {
        if console::is_drained() {
            power::off(true);
        }
        self.sleepers.timers.insert((clock::now() + DRAIN_POLL, Timer::PowerOff));
    }
}
