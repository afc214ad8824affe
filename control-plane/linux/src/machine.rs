//! The one loop: calls, interrupts, frames, output and the ends of applications.

use crate::calls::Paused;
use crate::clock::Clock;
use crate::host::Linux;
use crate::operator::Console;
use crate::sandbox::Sandbox;
use crate::storage;
use anyhow::{Context, Result};
use arrakis_abi::console::FromMachine;
use arrakis_abi::status::{KernelEntries, Resources};
use arrakis_policy::plane::{App, Event, Line, Plane};
use arrakis_policy::supervisor::{Action, CANNOT_RUN, Supervisor};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// How often memory is measured, and the time of day compared with Linux's.
const TICK: Duration = Duration::from_secs(1);
/// How long to rest between looks at a batch that waits for the mediator, or a card that is sending.
const PAUSE: Duration = Duration::from_millis(1);

pub struct Machine {
    pub plane: Plane<Linux>,
    pub host: Linux,
    pub supervisor: Supervisor,
    pub sandbox: Sandbox,
    pub clock: Clock,
    pub cpus: Vec<usize>,
    pub booted: Instant,
    /// Epolls. The second is left alone while the operator is slow to read.
    pub events: OwnedFd,
    pub outputs: OwnedFd,
    pub paused: Vec<Paused>,
    pub entries: KernelEntries,
    has_started_any: bool,
    has_halted: bool,
}

#[derive(Clone, Copy)]
pub enum Token {
    Call(App),
    Output(App),
    End(App),
    Interrupt(App, Line),
}

impl From<Token> for epoll::EventData {
    fn from(token: Token) -> Self {
        let (app, kind) = match token {
            Token::Call(app) => (app, 0),
            Token::Output(app) => (app, 1),
            Token::End(app) => (app, 2),
            Token::Interrupt(app, line) => (app, 3 + u64::from(line)),
        };
        Self::new_u64(kind << 16 | u64::from(app))
    }
}

impl From<epoll::EventData> for Token {
    fn from(data: epoll::EventData) -> Self {
        let app = data.u64() as App;
        match data.u64() >> 16 {
            0 => Self::Call(app),
            1 => Self::Output(app),
            2 => Self::End(app),
            kind => Self::Interrupt(app, (kind - 3) as Line),
        }
    }
}

impl Machine {
    pub fn new(
        plane: Plane<Linux>,
        host: Linux,
        supervisor: Supervisor,
        sandbox: Sandbox,
        clock: Clock,
        cpus: Vec<usize>,
    ) -> Result<Self> {
        let create = || epoll::create(epoll::CreateFlags::CLOEXEC);
        let (booted, events, outputs) = (Instant::now(), create()?, create()?);
        for nic in &host.nics {
            let token = |vector| Token::Interrupt(nic.app, nic.lines[vector as usize]).into();
            nic.device.watch(&events, token)?;
        }
        if let Some(drive) = host.disks.drive() {
            let mediator = host.applications.len() as App - 1;
            drive
                .device
                .watch(&events, |_| Token::Interrupt(mediator, storage::DRIVE_LINE).into())?;
        }
        let (paused, entries, has_started_any, has_halted) = Default::default();
        Ok(Self {
            plane,
            host,
            supervisor,
            sandbox,
            clock,
            cpus,
            booted,
            events,
            outputs,
            paused,
            entries,
            has_started_any,
            has_halted,
        })
    }

    pub fn run(&mut self, console: &mut Console) -> Result<()> {
        let mut next_tick = TICK;
        console.send(&FromMachine::Hello);
        while !console.stream.has_ended() {
            if self.supervise(console)? {
                let (at_boot, at_end) = (Resources::default(), self.resources());
                console.send(&FromMachine::Halted { at_boot, at_end });
                break;
            }
            self.host.warnings.drain(..).for_each(|line| console.send(&FromMachine::Warning(line)));
            console.stream.flush();
            let due = self.supervisor.deadline().map_or(next_tick, |due| due.min(next_tick));
            let [has_orders, has_events, has_output, has_frames] = self.wait(console, due);
            if has_orders {
                console.receive().into_iter().for_each(|message| self.obey(message, console));
            }
            if has_events {
                ready(&self.events).into_iter().for_each(|token| self.attend(token, console));
            }
            if has_output {
                ready(&self.outputs).into_iter().for_each(|token| self.attend(token, console));
            }
            for (app, line) in self.host.switch.relay(has_frames) {
                self.interrupt(app, line);
            }
            self.resume_batches();
            if self.booted.elapsed() >= next_tick {
                self.entries.timer_ticks += 1;
                self.clock.follow_linux();
                self.watch_memory();
                self.rouse_nics();
                next_tick = self.booted.elapsed() + TICK;
            }
        }
        Ok(())
    }

    /// Sleeps until `due` at the latest. Says which of the console, the epolls and the wire are ready.
    fn wait(&mut self, console: &Console, due: Duration) -> [bool; 4] {
        let mut left = due.saturating_sub(self.booted.elapsed());
        if !self.host.switch.rest() {
            left = Duration::ZERO;
        } else if !self.paused.is_empty() || self.host.switch.wire.needs_tending() {
            left = left.min(PAUSE);
        }
        let wanted = [
            console.stream.interest(),
            Some(PollFd::new(&self.events, PollFlags::IN)),
            (!console.stream.is_congested()).then(|| PollFd::new(&self.outputs, PollFlags::IN)),
            self.host.switch.wire.interest(),
        ];
        let mut polled: Vec<_> = wanted.iter().flatten().cloned().collect();
        // An interrupted wait is only a wait with no events.
        let _ = poll(&mut polled, Timespec::try_from(left).ok().as_ref());
        let mut polled = polled.iter();
        wanted
            .each_ref()
            .map(|one| one.is_some() && polled.next().is_some_and(|it| !it.revents().is_empty()))
    }

    fn attend(&mut self, token: Token, console: &mut Console) {
        match token {
            Token::Call(app) => self.serve_call(app, console),
            Token::Output(app) => _ = self.pass_output(app, console),
            Token::Interrupt(app, line) => {
                if self.host.is_lent(app, line) {
                    self.interrupt(app, line);
                }
            }
            Token::End(app) => {
                if let Some(exit) = self.running(app).and_then(|run| run.process.exit()) {
                    while self.pass_output(app, console) {}
                    self.end(app, exit);
                }
            }
        }
    }

    /// When Linux resets a card, its functions get no interrupt, and their drivers must look for themselves.
    fn rouse_nics(&mut self) {
        let lent = self.host.nics.iter().filter(|nic| nic.is_lent);
        for (app, line) in lent.map(|nic| (nic.app, nic.lines[0])).collect::<Vec<_>>() {
            self.plane.raise(&mut self.host, app, Event::Interrupt(line));
        }
    }

    pub fn interrupt(&mut self, app: App, line: u32) {
        self.entries.interrupts += 1;
        self.plane.raise(&mut self.host, app, Event::Interrupt(line));
    }

    /// Does what the supervisor wants, and says whether that is to halt.
    pub fn supervise(&mut self, console: &mut Console) -> Result<bool> {
        while let Some(action) = self.supervisor.next_action(self.booted.elapsed()) {
            match action {
                Action::Start { app, standby } => {
                    let name = self.application(app).grant.name.clone();
                    match self.start(app, standby).with_context(|| format!("{name} cannot start")) {
                        Ok(()) => self.has_started_any = true,
                        // What stops the first would stop them all.
                        Err(error) if !self.has_started_any => return Err(error),
                        Err(error) => {
                            console.send(&FromMachine::Warning(format!("{error:#}")));
                            self.end(app, CANNOT_RUN);
                        }
                    }
                }
                Action::Signal { app, signal } => {
                    // A service catches nothing, and Linux drops what a first process does not catch.
                    let is_fatal = self.application(app).is_service;
                    if let Some(run) = self.running(app) {
                        if is_fatal { run.kill(signal) } else { run.process.signal(signal) }
                    }
                }
                Action::Announce { app, life } => console.send(&FromMachine::Life { app, life }),
                Action::Halt => self.has_halted = true,
            }
        }
        Ok(self.has_halted)
    }
}

/// What an epoll has just now.
fn ready(epoll: &OwnedFd) -> Vec<Token> {
    let mut events = [MaybeUninit::uninit(); 64];
    let found = epoll::wait(epoll, &mut events, Some(&Timespec::default()));
    found.map_or(Vec::new(), |(events, _)| events.iter().map(|event| event.data.into()).collect())
}
