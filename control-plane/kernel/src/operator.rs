//! The kernel's side of its conversation with the `arrakis` command.

use crate::arch::power;
use crate::kernel::Kernel;
use crate::memory::frames;
use crate::signal::{Info, Signal, Target};
use crate::task::{Id, Key, Timer};
use crate::{clock, console};
use arrakis_abi::console::{ApplicationStatus, FromMachine, Resources, Status, ToMachine};
use core::sync::atomic::Ordering::Relaxed;

/// How often a halted kernel looks whether its last bytes have been read.
const DRAIN_POLL: u64 = clock::SECOND / 500;

impl Kernel {
    pub fn serve_operator(&mut self) {
        for message in console::exchange() {
            self.obey(message);
        }
        if console::has_room() {
            self.wake_all(Key::ConsoleRoom);
        }
    }

    fn obey(&mut self, message: ToMachine) {
        match message {
            ToMachine::Time(unix) => {
                self.machine.realtime_offset.store(unix.saturating_sub(clock::now()), Relaxed);
                if self.at_boot.is_none() {
                    self.at_boot = Some(self.resources());
                    (0..self.applications.len()).for_each(|app| self.start_application(app as u16));
                    self.halt_if_done();
                }
            }
            ToMachine::Input { app, bytes } if self.is_running(app) => {
                let streams = &mut self.applications[usize::from(app)].streams;
                if core::mem::take(&mut streams.input_requested) {
                    streams.input_ended = bytes.is_empty();
                    streams.input = bytes.into();
                    self.ring_console(app);
                }
            }
            ToMachine::Closed { app, stream } if self.is_running(app) => {
                self.applications[usize::from(app)].streams.closed[stream as usize] = true;
                self.wake_all(Key::ConsoleRoom);
            }
            ToMachine::Signal { app, signal } if self.is_running(app) => {
                if let Ok(signal) = Signal::new(signal.into()) {
                    let _ = self.post(Target::Process(Id::first(app)), Info::from_user(signal, 0));
                }
            }
            ToMachine::Status => console::report(&FromMachine::Status(self.status())),
            ToMachine::Input { .. } | ToMachine::Closed { .. } | ToMachine::Signal { .. } => {}
        }
    }

    fn is_running(&self, app: u16) -> bool {
        self.processes.get(Id::first(app)).is_some()
    }

    fn resources(&self) -> Resources {
        let mut resources = Resources {
            frames: frames::in_use(),
            handles: self.plane.borrow().all_handles() as u64,
            threads: self.threads.len() as u64,
            ..Resources::default()
        };
        self.io.resources(&mut resources);
        resources
    }

    fn status(&mut self) -> Status {
        let running = self.applications.iter().filter_map(|app| {
            Some(ApplicationStatus {
                counters: app.counters.as_ref()?.peek().unwrap_or_default(),
                name: app.grant.name.clone(),
                memory: app.account.used(),
            })
        });
        Status {
            applications: running.collect(),
            resources: self.resources(),
            entries: self.entries,
            dma_faults: self.io.dma_faults(),
        }
    }

    pub fn halt_if_done(&mut self) {
        if self.processes.len() == 0 {
            let (at_boot, at_end) = (self.at_boot.unwrap_or_default(), self.resources());
            self.io.shutdown();
            console::send(&FromMachine::Halted { at_boot, at_end });
            self.power_off_when_drained();
        }
    }

    /// Waits for as long as the reader takes, so that no output is lost.
    pub fn power_off_when_drained(&mut self) {
        if console::is_drained() {
            power::off(true);
        }
        self.sleepers.timers.insert((clock::now() + DRAIN_POLL, Timer::PowerOff));
    }
}
