//! A running machine, watched from its start until its engine has gone.

mod console;
pub mod linux;
mod log;
mod model;
mod monitor;
mod network;
mod output;
mod process;
mod qemu;
mod router;

pub use console::Console;
pub use network::Network;
pub use process::die_by;
pub use qemu::{Qemu, path_of};

use crate::options::{Host, Run};
use crate::{remote::Server, state::State};
use anyhow::{Context, Result, anyhow, bail};
use arrakis_abi::boot::Application;
use arrakis_abi::console::{Exit, FromMachine, Phase, Question, ToMachine};
use log::Log;
use monitor::Monitor;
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
    /// The engine has closed the console.
    Disconnected,
}

/// The process that a machine is.
pub enum Engine {
    Qemu(Qemu),
    Linux(linux::Linux),
}

struct Machine<'a> {
    options: &'a Run,
    engine: Child,
    log: Arc<Log>,
    console: Arc<Console>,
    events: Sender<Event>,
    interrupted: Option<Instant>,
}

/// Runs the machine to its end, which is that of the first application that failed.
///
/// The engine dies with the calling thread.
pub fn run(
    engine: Engine,
    applications: Vec<Application>,
    state: &State,
    options: &Run,
) -> Result<Exit> {
    let (events, inbox) = mpsc::channel();
    let server = Server::bind(state)?;
    catch_signals(events.clone())?;
    let (mut engine, console, monitor) = match engine {
        Engine::Qemu(qemu) => {
            let (mut qemu, monitor) = qemu.start(options)?;
            let (to, from) = qemu.stdin.take().zip(qemu.stdout.take()).expect("they are piped");
            (
                qemu,
                Console::start(to, from, Host::Kernel, applications, events.clone()),
                Some(monitor),
            )
        }
        Engine::Linux(linux) => {
            let (plane, socket) = linux.start()?;
            let to = socket.try_clone()?;
            (plane, Console::start(to, socket, Host::Linux, applications, events.clone()), None)
        }
    };
    let log = Log::follow(engine.stderr.take().expect("it is piped"), options.verbose)?;
    let mut machine = Machine { options, engine, log, console, events, interrupted: None };
    let mut monitor =
        monitor.map(|socket| Monitor::new(socket, machine.log.clone())).transpose()?;
    let disks = move || monitor.as_mut().map_or(Ok(Vec::new()), Monitor::disks);
    server.serve(machine.console.clone(), Box::new(disks))?;
    machine.watch(&inbox)
}

impl Machine<'_> {
    fn watch(&mut self, inbox: &Receiver<Event>) -> Result<Exit> {
        loop {
            let event = match inbox.recv_timeout(BOOT_TIME) {
                Ok(event) => event,
                Err(_) if self.options.gdb || !self.is_booting() => continue,
                Err(_) => bail!("the kernel started nothing in {BOOT_TIME:?}; -v shows its log"),
            };
            match event {
                Event::Said(FromMachine::Halted { at_boot, at_end }) => {
                    if let Some(path) = &self.options.testing.resources {
                        std::fs::write(path, serde_json::to_vec(&(at_boot, at_end))?)
                            .with_context(|| format!("cannot write {}", path.display()))?;
                    }
                    return Ok(self.outcome());
                }
                Event::Said(FromMachine::Failed(cause)) if self.options.host == Host::Linux => {
                    bail!(cause)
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
                    crate::say("the control plane does not answer; stopping the machine");
                    return Ok(Exit::Signal(signal as u8));
                }
                Event::Disconnected => return Err(self.cause_of_death()?),
            }
        }
    }

    fn is_booting(&self) -> bool {
        self.console.lives().iter().all(|life| life.starts == 0)
    }

    /// An application that the operator stopped has not failed.
    fn outcome(&self) -> Exit {
        let ended = self.console.lives().into_iter().filter(|life| life.phase == Phase::Exited);
        let failure = ended.filter_map(|life| life.last_exit).find(|&exit| exit != Exit::Code(0));
        failure.unwrap_or(Exit::Code(0))
    }

    /// Whether this is a second Ctrl-C, with no input read since the first.
    fn is_insisted_on(&self, signal: i32) -> bool {
        signal == SIGINT && self.interrupted.is_some_and(|first| first.elapsed() > ECHO_TIME)
    }

    fn pass_on(&mut self, signal: i32) {
        if signal == SIGINT && self.interrupted.replace(Instant::now()).is_some() {
            return;
        }
        self.console.send(&ToMachine::Signal(signal as u8));
        if [SIGINT, SIGTERM, SIGQUIT].contains(&signal) {
            let (console, events) = (self.console.clone(), self.events.clone());
            thread::spawn(move || {
                if console.ask_within(ANSWER_TIME, Question::Machine).is_err() {
                    let _ = events.send(Event::Unanswered(signal));
                }
            });
        }
    }

    /// Tells QEMU's own end from that of a kernel which could not say why.
    fn cause_of_death(&mut self) -> Result<anyhow::Error> {
        let status = self.engine.wait()?;
        let said = self.log.last_complaint();
        let colon = if said.is_empty() { "" } else { ": " };
        Ok(match status.signal() {
            _ if self.options.host == Host::Linux => {
                anyhow!("the control plane died ({status}){colon}{said}")
            }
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

/// Whatever the guest flushed is on the host's disk already, so the engine has nothing to finish.
impl Drop for Machine<'_> {
    fn drop(&mut self) {
        self.console.close();
        let _ = self.engine.kill();
        let _ = self.engine.wait();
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
