//! A running machine, watched from its start until QEMU has gone.

mod console;
mod log;
mod monitor;
mod network;
mod process;
mod qemu;

pub use console::Console;
pub use monitor::Monitor;
pub use network::Network;
pub use process::die_by;
pub use qemu::{Qemu, path_of};

use crate::{options::Run, plan::Plan, state::State, status};
use anyhow::{Context, Result, anyhow, bail};
use arrakis_abi::console::{Exit, FromMachine, ToMachine};
use log::Log;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

const BOOT_TIME: Duration = Duration::from_secs(120);
/// How long a kernel may stay silent after a signal before it is taken to have hung.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// Interrupts this close together are one, sent both to us and to our process group.
const ECHO_TIME: Duration = Duration::from_millis(50);

enum Event {
    Said(FromMachine),
    Signal(i32),
    /// The program has read some standard input.
    InputTaken,
    /// The kernel has not answered since this signal was passed on.
    Unanswered(i32),
    /// QEMU has closed the serial port.
    Disconnected,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Waiting,
    Running,
    Ended(Exit),
}

struct Machine<'a> {
    plan: &'a Plan,
    options: &'a Run,
    qemu: Child,
    log: Arc<Log>,
    console: Arc<Console>,
    events: Sender<Event>,
    lives: Vec<Life>,
    interrupted: Option<Instant>,
}

/// Runs the machine to its end, which is that of the first application that failed.
///
/// QEMU dies with the calling thread.
pub fn run(qemu: Qemu, plan: &Plan, state: &State, options: &Run) -> Result<Exit> {
    let (events, inbox) = mpsc::channel();
    let server = status::Server::bind(state)?;
    catch_signals(events.clone())?;
    let (mut qemu, monitor) = qemu.start(options)?;
    let (Some(to), Some(from), Some(log)) =
        (qemu.stdin.take(), qemu.stdout.take(), qemu.stderr.take())
    else {
        unreachable!("QEMU's streams are piped");
    };
    let console = Console::start(to, from, events.clone());
    let log = Log::follow(log, options.verbose)?;
    let lives = vec![Life::Waiting; plan.applications.len()];
    let mut machine =
        Machine { plan, options, qemu, log, console, events, lives, interrupted: None };
    server.serve(machine.console.clone(), Monitor::new(monitor, machine.log.clone())?)?;
    machine.watch(&inbox)
}

impl Machine<'_> {
    fn watch(&mut self, inbox: &Receiver<Event>) -> Result<Exit> {
        loop {
            let patience =
                if self.is_booting() && !self.options.gdb { BOOT_TIME } else { Duration::MAX };
            let Ok(event) = inbox.recv_timeout(patience) else {
                bail!("the kernel started nothing in {BOOT_TIME:?}; -v shows its log");
            };
            match event {
                Event::Said(FromMachine::Started { app }) => self.note(app, Life::Running),
                Event::Said(FromMachine::Exited { app, exit }) => self.note(app, Life::Ended(exit)),
                Event::Said(FromMachine::Halted { at_boot, at_end }) => {
                    if let Some(path) = &self.options.testing.resources {
                        std::fs::write(path, serde_json::to_vec(&(at_boot, at_end))?)
                            .with_context(|| format!("cannot write {}", path.display()))?;
                    }
                    return self.outcome();
                }
                Event::Said(FromMachine::Failed(cause)) => {
                    bail!("the kernel stopped: {}", cause.trim_end())
                }
                Event::Said(_) => {}
                Event::Signal(signal) if self.is_booting() || self.is_insisted_on(signal) => {
                    return Ok(Exit::Signal(signal as u8));
                }
                Event::Signal(signal) => self.pass_on(signal),
                Event::InputTaken => self.interrupted = None,
                Event::Unanswered(signal) => {
                    crate::say("the kernel does not answer; stopping the machine");
                    return Ok(Exit::Signal(signal as u8));
                }
                Event::Disconnected => return Err(self.cause_of_death()?),
            }
        }
    }

    fn is_booting(&self) -> bool {
        self.lives.iter().all(|&life| life == Life::Waiting)
    }

    fn note(&mut self, app: u16, life: Life) {
        let Some(application) = self.plan.applications.get(usize::from(app)) else { return };
        self.lives[usize::from(app)] = life;
        let name = &application.grant.name;
        match life {
            _ if self.lives.len() == 1 => {}
            Life::Ended(Exit::Code(code @ 1..)) => {
                crate::say(format_args!("{name} exited with status {code}"))
            }
            Life::Ended(Exit::Signal(signal)) => {
                crate::say(format_args!("{name} died of signal {signal}"))
            }
            _ => {}
        }
    }

    fn outcome(&self) -> Result<Exit> {
        match self.lives.iter().find(|&&life| life != Life::Ended(Exit::Code(0))) {
            None => Ok(Exit::Code(0)),
            Some(&Life::Ended(exit)) => Ok(exit),
            Some(_) => bail!("the kernel halted before every application had ended"),
        }
    }

    /// Whether this is a second Ctrl-C, with no input read since the first.
    fn is_insisted_on(&self, signal: i32) -> bool {
        signal == SIGINT && self.interrupted.is_some_and(|first| first.elapsed() > ECHO_TIME)
    }

    fn pass_on(&mut self, signal: i32) {
        if signal == SIGINT && self.interrupted.replace(Instant::now()).is_some() {
            return;
        }
        for (app, _) in
            self.lives.iter().enumerate().filter(|(_, life)| !matches!(life, Life::Ended(_)))
        {
            self.console.send(&ToMachine::Signal { app: app as u16, signal: signal as u8 });
        }
        if [SIGINT, SIGTERM, SIGQUIT].contains(&signal) {
            let (console, events) = (self.console.clone(), self.events.clone());
            thread::spawn(move || {
                if console.status(ANSWER_TIME).is_none() {
                    let _ = events.send(Event::Unanswered(signal));
                }
            });
        }
    }

    /// Tells QEMU's own end from that of a kernel which could not say why.
    fn cause_of_death(&mut self) -> Result<anyhow::Error> {
        let status = self.qemu.wait()?;
        let said = self.log.last_complaint();
        let colon = if said.is_empty() { "" } else { ": " };
        Ok(match status.signal() {
            Some(signal) => anyhow!("QEMU died of signal {signal}{colon}{said}"),
            None if said.contains("terminating on signal") => anyhow!("QEMU was stopped: {said}"),
            None if status.success() => {
                anyhow!("the kernel crashed, and the machine reset; -v shows its log")
            }
            None if said.is_empty() => {
                anyhow!("the kernel powered off and gave no cause ({status})")
            }
            None => anyhow!("QEMU failed: {said}"),
        })
    }
}

/// Whatever the guest flushed is on the host's disk already, so QEMU has nothing to finish.
impl Drop for Machine<'_> {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn catch_signals(events: Sender<Event>) -> Result<()> {
    let hangup = (!process::is_ignored(SIGHUP)).then_some(SIGHUP);
    let caught = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2].into_iter().chain(hangup);
    let mut signals = signal_hook::iterator::Signals::new(caught)?;
    thread::spawn(move || {
        signals.forever().try_for_each(|signal| events.send(Event::Signal(signal)).ok())
    });
    Ok(())
}
