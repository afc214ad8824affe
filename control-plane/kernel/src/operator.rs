//! The kernel's side of its conversation with the `arrakis` command.

use crate::kernel::Kernel;
use crate::memory::{frames, heap};
use crate::task::{Id, Key, Timer, Usage};
use crate::{clock, console};
use alloc::string::ToString;
use arrakis_abi::console::{Answer, FromMachine, MAX_CHUNK, Question, ToMachine};
use arrakis_abi::report::Survey;
use arrakis_abi::status::{ApplicationStatus, MachineStatus, Resources};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// In nanoseconds: about the time in which a port's FIFO empties, and a wait that a typist can bear.
const BUSY_POLL: u64 = 1_000_000;
const IDLE_POLL: u64 = 50_000_000;

impl Kernel {
    /// On a real machine the port's interrupt may be another one, or not be wired, or there may be no port.
    pub fn poll_console(&mut self) {
        self.serve_console();
        self.poll_console_later();
    }

    pub fn poll_console_later(&mut self) {
        let wait = if console::backlog() > 0 { BUSY_POLL } else { IDLE_POLL };
        self.sleepers.timers.insert((clock::now() + wait, Timer::Console));
    }

    pub fn serve_operator(&mut self) {
        for message in console::exchange() {
            self.obey(message);
        }
        if console::has_progressed() {
            self.wake_all(Key::ConsoleRoom);
        }
    }

    fn obey(&mut self, message: ToMachine) {
        match message {
            ToMachine::Time(unix) => {
                self.machine.realtime_offset.store(unix.saturating_sub(clock::now()), Relaxed);
                if self.at_boot.is_none() {
                    self.at_boot = Some(self.resources());
                    self.supervise();
                }
            }
            ToMachine::Input { app, bytes } if self.is_running(app) => {
                if self.applications[usize::from(app)].streams.input.supply(bytes) {
                    self.ring_console(app);
                }
            }
            ToMachine::Closed { app, stream } if self.is_running(app) => {
                self.applications[usize::from(app)].streams.closed[stream as usize] = true;
                self.wake_all(Key::ConsoleRoom);
            }
            ToMachine::Signal(signal) => {
                self.supervisor.signal(signal);
                self.supervise();
            }
            ToMachine::Ask { ticket, question } => {
                let answer = self.reply_to(question).unwrap_or(Answer::Nothing);
                console::report(&FromMachine::Answer { ticket, answer });
            }
            ToMachine::Input { .. } | ToMachine::Closed { .. } => {}
        }
    }

    fn reply_to(&mut self, question: Question) -> Option<Answer> {
        Some(match question {
            Question::Machine => Answer::Machine(MachineStatus {
                resources: self.resources(),
                heap: heap::used(),
                entries: self.entries,
                dma_faults: self.io.dma_faults(),
                is_dma_unconfined: self.io.set_aside() > 0,
            }),
            Question::Application(app) => Answer::Application(self.status_of(app)?.into()),
            Question::Order { app, order } => {
                let starts = self.supervisor.life(app)?.starts;
                self.supervisor.obey(app, order, Duration::from_nanos(clock::now()));
                self.supervise();
                Answer::Obeyed { starts }
            }
            Question::SetRates { app, network, storage } => {
                self.applications.get(usize::from(app))?;
                let outcome = self.plane.borrow_mut().set_rates(self, app, network, storage);
                Answer::Refused(outcome.err()?.to_string())
            }
            Question::Survey { app, round } => {
                let report = self.applications.get(usize::from(app))?.report.as_ref()?;
                report.poke(Survey { round, ..Survey::default() });
                self.ring_console(app);
                Answer::Nothing
            }
            Question::Report { app, offset, len } => {
                let report = self.applications.get(usize::from(app))?.report.as_ref()?;
                let offsets = u64::from(offset)..u64::from(offset) + u64::from(len);
                Answer::Bytes(offsets.take(MAX_CHUNK).map(|offset| report.peek(offset)).collect())
            }
        })
    }

    pub fn is_running(&self, app: u16) -> bool {
        self.processes.get(Id::first(app)).is_some()
    }

    pub fn resources(&self) -> Resources {
        let mut resources = Resources {
            frames: frames::in_use(),
            handles: self.plane.borrow().all_handles() as u64,
            threads: self.threads.len() as u64,
            ..Resources::default()
        };
        self.io.resources(&mut resources);
        resources
    }

    fn status_of(&mut self, app: u16) -> Option<ApplicationStatus> {
        let life = self.supervisor.life(app)?;
        let past = self.processes.of(app).map(|(_, one)| one.past_usage + one.children_usage);
        let present = self.threads.of(app).map(|(_, thread)| thread.usage);
        let usage = past.chain(present).fold(Usage::default(), |sum, usage| sum + usage);
        Some(ApplicationStatus {
            life,
            memory: self.applications[usize::from(app)].account.used(),
            threads: self.threads.of(app).count() as u32,
            processes: self.processes.of(app).count() as u32,
            cpu_time: Duration::from_nanos(usage.time),
            page_faults: usage.faults,
            dma_faults: self.io.dma_faults_of(app),
            holdings: self.plane.borrow().holdings(self, app),
        })
    }
}
