//! Our end of the conversation with a control plane, over any pair of byte streams.

use super::Event;
use super::output::{Output, when_ready};
use crate::options::Host;
use anyhow::{Result, anyhow, ensure};
use arrakis_abi::boot::Application;
use arrakis_abi::console::{
    Answer, Exit, FromMachine, Life, MAX_CHUNK, Phase, Question, ToMachine,
};
use rustix::event::PollFlags;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

/// Far above any real message, so that a confused kernel cannot use up our memory.
const MOST_FRAME_LEN: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Console {
    pub host: Host,
    /// As the machine numbers them.
    pub applications: Vec<Application>,
    port: Mutex<Box<dyn Write + Send>>,
    heard: Mutex<Heard>,
    news: Condvar,
}

#[derive(Default)]
struct Heard {
    is_listening: bool,
    has_ended: bool,
    lives: Vec<Life>,
    last_ticket: u32,
    /// For each question that someone still waits on.
    answers: HashMap<u32, Option<Answer>>,
}

impl Console {
    /// Serves the standard streams, and passes what else the machine says on to `events`.
    pub(super) fn start(
        to: impl Write + Send + 'static,
        from: impl Read + Send + 'static,
        host: Host,
        applications: Vec<Application>,
        events: Sender<Event>,
    ) -> Arc<Self> {
        let heard = Heard { lives: vec![Life::default(); applications.len()], ..Heard::default() };
        let (port, news) = (Mutex::new(Box::new(to) as _), Condvar::new());
        let console = Arc::new(Self { host, applications, port, heard: heard.into(), news });
        let listener = console.clone();
        thread::spawn(move || {
            listener.listen(from, &events);
            listener.close();
            let _ = events.send(Event::Disconnected);
        });
        console
    }

    /// Ends every wait on the machine.
    pub(super) fn close(&self) {
        self.note(|heard| heard.has_ended = true);
    }

    /// A machine that has gone is noticed by the listener, so failure is not reported here.
    pub fn send(&self, message: &ToMachine) {
        let frame = postcard::to_allocvec_cobs(message).expect("every message can be encoded");
        let _ = self.port.lock().unwrap().write_all(&frame);
    }

    pub fn ask(&self, question: Question) -> Result<Answer> {
        self.ask_within(PATIENCE, question)
    }

    pub fn ask_within(&self, patience: Duration, question: Question) -> Result<Answer> {
        let ticket = self.wait(patience, |heard| {
            heard.is_listening.then(|| {
                heard.last_ticket = heard.last_ticket.wrapping_add(1);
                heard.answers.insert(heard.last_ticket, None);
                heard.last_ticket
            })
        })?;
        self.send(&ToMachine::Ask { ticket, question });
        let answer = self.wait(patience, |heard| heard.answers.get_mut(&ticket)?.take());
        self.heard.lock().unwrap().answers.remove(&ticket);
        answer
    }

    pub fn lives(&self) -> Vec<Life> {
        self.heard.lock().unwrap().lives.clone()
    }

    /// Waits for an application's life to suit, for `expected` and then for as long as for an answer.
    pub fn await_life(
        &self,
        app: u16,
        expected: Duration,
        suits: impl Fn(&Life) -> bool,
    ) -> Result<Life> {
        let patience = expected.saturating_add(PATIENCE);
        self.wait(patience, |heard| heard.lives.get(usize::from(app)).copied().filter(&suits))
    }

    fn wait<T>(
        &self,
        patience: Duration,
        mut look: impl FnMut(&mut Heard) -> Option<T>,
    ) -> Result<T> {
        let mut found = None;
        let (heard, _) = (self.news)
            .wait_timeout_while(self.heard.lock().unwrap(), patience, |heard| {
                found = look(heard);
                found.is_none() && !heard.has_ended
            })
            .unwrap();
        ensure!(found.is_some() || !heard.has_ended, "the machine has ended");
        found.ok_or_else(|| anyhow!("the machine does not answer; is its output being read?"))
    }

    fn note<T>(&self, change: impl FnOnce(&mut Heard) -> T) -> T {
        let outcome = change(&mut self.heard.lock().unwrap());
        self.news.notify_all();
        outcome
    }

    fn listen(self: &Arc<Self>, port: impl Read, events: &Sender<Event>) {
        let want_input = self.clone().start_input(events.clone());
        let are_several = self.applications.iter().filter(|one| !one.service).count() > 1;
        let label =
            |one: &Application| (are_several || one.service).then(|| one.grant.name.clone());
        let mut outputs: Vec<_> = self.applications.iter().map(label).map(Output::new).collect();
        let (mut port, mut frame) = (BufReader::new(port), Vec::new());
        while let Ok(1..) = port.by_ref().take(MOST_FRAME_LEN).read_until(0, &mut frame) {
            // What does not decode is the firmware's talk, or a message that a crash cut short.
            let message = postcard::from_bytes_cobs(&mut frame);
            frame.clear();
            let Ok(message) = message else { continue };
            match message {
                FromMachine::Hello => {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    self.send(&ToMachine::Time(now.as_nanos() as u64));
                    self.note(|heard| heard.is_listening = true);
                }
                FromMachine::Log(line) => crate::say(format_args!("kernel: {}", line.trim_end())),
                FromMachine::Warning(line) => crate::say(line.trim_end()),
                FromMachine::Output { app, stream, bytes } => {
                    let output = outputs.get_mut(usize::from(app));
                    if output.is_some_and(|output| !output.write(stream, &bytes)) {
                        self.send(&ToMachine::Closed { app, stream });
                    }
                }
                FromMachine::WantInput { app: 0 } => {
                    outputs[0].finish();
                    _ = want_input.send(());
                }
                FromMachine::WantInput { app } => {
                    self.send(&ToMachine::Input { app, bytes: Vec::new() })
                }
                FromMachine::Life { app, life } if usize::from(app) < outputs.len() => {
                    let place = usize::from(app);
                    let before =
                        self.note(|heard| std::mem::replace(&mut heard.lives[place], life));
                    if before.phase.has_program() && !life.phase.has_program() {
                        outputs[place].finish();
                    }
                    let one = &self.applications[place];
                    if let Some(news) = news(before, life, one.service, are_several) {
                        crate::say(format_args!("{} {news}", one.grant.name));
                    }
                }
                FromMachine::Answer { ticket, answer } => self.note(|heard| {
                    heard.answers.entry(ticket).and_modify(|slot| *slot = Some(answer));
                }),
                message => {
                    outputs.iter_mut().for_each(Output::finish);
                    _ = events.send(Event::Said(message));
                }
            }
        }
        outputs.iter_mut().for_each(Output::finish);
    }

    /// Standard input is read only on demand, so a program that wants none leaves it for the next.
    fn start_input(self: Arc<Self>, events: Sender<Event>) -> Sender<()> {
        let (sender, demands) = mpsc::channel();
        thread::spawn(move || {
            let (stdin, mut buffer) = (io::stdin(), [0; MAX_CHUNK]);
            while demands.recv().is_ok() {
                let read = when_ready(stdin.as_fd(), PollFlags::IN, |fd| {
                    rustix::io::read(fd, &mut buffer)
                });
                // A program that was restarted meanwhile has asked again, and this answers that too.
                demands.try_iter().for_each(drop);
                self.send(&ToMachine::Input { app: 0, bytes: buffer[..read.unwrap_or(0)].into() });
                let _ = events.send(Event::InputTaken);
            }
        });
        sender
    }
}

/// What the operator is told of a change. A lone application's end is told by our exit status.
fn news(before: Life, life: Life, is_service: bool, are_several: bool) -> Option<String> {
    if life.starts > before.starts.max(1) {
        return Some("started again".into());
    }
    let exit = life.last_exit.filter(|_| before.phase.has_program())?;
    let ended = crate::status::ending(exit);
    match life.phase {
        Phase::Starting if before.phase == Phase::Running => {
            Some(format!("{ended}; restarting it in {:?}", life.backoff))
        }
        Phase::Stopped if !is_service => Some("stopped".into()),
        Phase::Exited if are_several && exit != Exit::Code(0) => Some(ended),
        _ => None,
    }
}
