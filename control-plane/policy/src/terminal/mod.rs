//! Stands in for the `arrakis` command on a machine that boots by itself. It turns what the machine says
//! into plain text, and typed lines into orders.

mod lines;
#[cfg(test)]
mod tests;

pub use lines::{Lines, STREAMS};

use alloc::{format, string::String, vec::Vec};
use arrakis_abi::console::{Exit, FromMachine, Life, Order, Phase, Question, ToMachine};
use core::time::Duration;

const MOST_LINE_LEN: usize = 1024;
const MOST_TYPED: usize = 100;
const GRACE: Duration = Duration::from_secs(10);
const SIGTERM: u8 = 15;
const HELP: &str = "the commands are status, stop NAME, start NAME, restart NAME and halt";

pub struct Terminal {
    applications: Vec<Application>,
    /// In nanoseconds.
    unix_time: u64,
    typed: String,
    /// A terminal may send a line feed after a carriage return.
    last_key: u8,
    replies: Vec<ToMachine>,
}

struct Application {
    name: String,
    life: Life,
    output: Lines,
}

impl Terminal {
    pub fn new(names: impl Iterator<Item = String>, unix_time: u64) -> Self {
        let application = |name: String| Application {
            output: Lines::new(Some(name.clone()), MOST_LINE_LEN),
            life: Life::default(),
            name,
        };
        let applications = names.map(application).collect();
        Self { applications, unix_time, typed: String::new(), last_key: 0, replies: Vec::new() }
    }

    /// What the machine is to be told.
    pub fn take_replies(&mut self) -> Vec<ToMachine> {
        core::mem::take(&mut self.replies)
    }

    /// Returns the lines to show.
    pub fn hear(&mut self, message: &FromMachine) -> String {
        match *message {
            FromMachine::Hello => {
                self.replies.push(ToMachine::Time(self.unix_time));
                say(format_args!("running; {HELP}"))
            }
            FromMachine::Log(ref line) => say(format_args!("kernel: {line}")),
            FromMachine::Warning(ref line) => say(line),
            FromMachine::Output { app, stream, ref bytes } => {
                self.applications[usize::from(app)].output.add(stream, bytes)
            }
            FromMachine::WantInput { app } => {
                self.replies.push(ToMachine::Input { app, bytes: Vec::new() });
                String::new()
            }
            FromMachine::Life { app, life } => {
                let application = &mut self.applications[usize::from(app)];
                let before = core::mem::replace(&mut application.life, life);
                if (before.phase, before.starts) == (life.phase, life.starts) {
                    return String::new();
                }
                let ended = STREAMS.into_iter().filter(|_| !life.phase.has_program());
                let rest: String = ended.map(|stream| application.output.finish(stream)).collect();
                rest + &application.status()
            }
            FromMachine::Answer { .. } => String::new(),
            FromMachine::Halted { .. } => say("every application has ended; powering off"),
            FromMachine::Failed(ref cause) => failure(cause),
        }
    }

    /// Returns the echo, and any answer. No single key does anything, since a line can be noisy.
    pub fn press(&mut self, key: u8) -> String {
        match (core::mem::replace(&mut self.last_key, key), key) {
            (b'\r', b'\n') => String::new(),
            (_, b'\r' | b'\n') => {
                let line = core::mem::take(&mut self.typed);
                format!("\n{}", self.obey(&line))
            }
            (_, 8 | 0x7f) if self.typed.pop().is_some() => "\x08 \x08".into(),
            (_, b' '..=b'~') if self.typed.len() < MOST_TYPED => {
                self.typed.push(key.into());
                char::from(key).into()
            }
            _ => String::new(),
        }
    }

    fn obey(&mut self, line: &str) -> String {
        let (name, order) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => return String::new(),
            ["status"] => return self.applications.iter().map(Application::status).collect(),
            ["halt"] => {
                self.replies.push(ToMachine::Signal(SIGTERM));
                let stop = |app| ask(app, Order::Stop { grace: GRACE });
                let programs = (0..).zip(&self.applications);
                let programs = programs.filter(|(_, it)| it.name != arrakis_abi::mediator::NAME);
                self.replies.extend(programs.map(|(app, _)| stop(app)));
                return String::new();
            }
            ["stop", name] => (name, Order::Stop { grace: GRACE }),
            ["start", name] => (name, Order::Start),
            ["restart", name] => (name, Order::Restart { grace: GRACE }),
            _ => return say(HELP),
        };
        match self.applications.iter().position(|application| application.name == name) {
            Some(app) => self.replies.push(ask(app as u16, order)),
            None => return say(format_args!("there is no application `{name}`")),
        }
        String::new()
    }
}

impl Application {
    fn status(&self) -> String {
        let (name, Life { phase, last_exit, backoff, .. }) = (&self.name, self.life);
        match (phase, last_exit.map(ending)) {
            (Phase::Running, _) => say(format_args!("{name} is running")),
            (Phase::Stopping, _) => say(format_args!("{name} is stopping")),
            (Phase::Starting, Some(end)) => {
                say(format_args!("{name} {end}; restarting it in {backoff:?}"))
            }
            (Phase::Starting, None) => say(format_args!("{name} is starting")),
            (Phase::Exited, Some(end)) => say(format_args!("{name} {end}")),
            (Phase::Stopped | Phase::Exited, _) => say(format_args!("{name} is stopped")),
        }
    }
}

pub fn ending(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("died of signal {signal}"),
    }
}

/// The machine's last line.
pub fn failure(cause: &str) -> String {
    say(format_args!("the kernel stopped: {cause}"))
}

fn ask(app: u16, order: Order) -> ToMachine {
    ToMachine::Ask { ticket: 0, question: Question::Order { app, order } }
}

fn say(line: impl core::fmt::Display) -> String {
    format!("arrakis: {line}\n")
}
