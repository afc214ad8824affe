//! Child processes that cannot hang a test or outlive it.

use crate::{PATIENCE, within};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, fs};

pub trait Launch {
    /// Starts the command with all three streams piped.
    fn start(&mut self) -> Running;

    /// Runs the command to its end, with no input.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Runs the command to its end on `input`.
    #[track_caller]
    fn feed(&mut self, input: impl Into<Vec<u8>>) -> Finished {
        let mut running = self.start();
        let (mut stdin, input) = (running.take_stdin(), input.into());
        thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        Running::spawn(self.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }
}

/// All that a stream has carried so far.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(stream: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = stream.map(|mut stream| {
            thread::spawn(move || {
                let mut chunk = [0; 1 << 16];
                while let Ok(len @ 1..) = stream.read(&mut chunk) {
                    shared.lock().unwrap().extend(&chunk[..len]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into()
    }
}

/// A process, which is killed when this is dropped. If the test is failing, its output is shown.
pub struct Running {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    /// Like [`Launch::start`], but keeps the command's own standard input and output.
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Self { command: format!("{command:?}"), child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("standard input is piped and not yet taken")
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until standard output or error has shown `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(text, || {
            (self.stdout().contains(text) || self.stderr().contains(text)).then_some(())
        });
    }

    /// Where `arrakis run --publish 0:PORT` says that a port such as `6379/tcp` is.
    #[track_caller]
    pub fn published(&self, port: &str) -> SocketAddr {
        let lead = format!(" {port} is at ");
        self.wait_until(&lead, || {
            self.stderr().split_once(&lead)?.1.split_once('\n')?.0.parse().ok()
        })
    }

    /// The process id of the QEMU that `arrakis run` has started for its machine.
    #[track_caller]
    pub fn qemu(&self) -> u32 {
        let children = format!("/proc/{0}/task/{0}/children", self.id());
        let has_kernel = |id: &u32| {
            let arguments = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
            arguments.split(|&byte| byte == 0).any(|argument| argument == b"-kernel")
        };
        self.wait_until("QEMU", || {
            fs::read_to_string(&children)
                .ok()?
                .split(' ')
                .filter_map(|id| id.parse().ok())
                .find(has_kernel)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is ours");
    }

    /// Sends SIGKILL, which for `arrakis run` ends the whole machine at once.
    #[track_caller]
    pub fn kill(self) -> Finished {
        self.signal(Signal::KILL);
        self.finish()
    }

    /// Closes standard input and waits for the end.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Finished {
        self.child.stdin = None;
        let ended = within(limit, || self.child.try_wait().unwrap().filter(|_| self.is_silent()));
        let status = ended.expect("the command did not end in time");
        let bytes = self.stdout.bytes.lock().unwrap().clone();
        Finished { status, stdout: self.stdout(), stderr: self.stderr(), stdout_bytes: bytes }
    }

    fn is_silent(&self) -> bool {
        self.stdout.has_ended() && self.stderr.has_ended()
    }

    #[track_caller]
    fn wait_until<T>(&self, what: &str, attempt: impl Fn() -> Option<T>) -> T {
        let outcome = within(PATIENCE, || {
            let is_last_chance = self.is_silent();
            attempt().map(Some).or(is_last_chance.then_some(None))
        });
        match outcome.flatten() {
            Some(value) => value,
            None => panic!("waited in vain for {what:?}"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            println!("{}\n{}", self.command, Streams(&self.stdout(), &self.stderr()));
        }
        let complaint =
            self.stderr().lines().find(|line| line.contains("model objects:")).map(String::from);
        assert!(thread::panicking() || complaint.is_none(), "{complaint:?}");
    }
}

/// Whether a process exists and is no zombie.
pub fn is_alive(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Finished {
    /// Asserts a status of 0, and returns standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }

    /// Asserts a failing status and a single line of complaint, which has each of `words`.
    #[track_caller]
    pub fn refused(&self, words: &[&str]) {
        assert!(matches!(self.status.code(), Some(1..)), "{self}");
        assert!(self.stderr.starts_with("arrakis: ") && self.stderr.lines().count() == 1, "{self}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self}");
        }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n{}", self.status, Streams(&self.stdout, &self.stderr))
    }
}

struct Streams<'a>(&'a str, &'a str);

impl fmt::Display for Streams<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, text) in [("stdout", self.0), ("stderr", self.1)] {
            let tail = &text[text.floor_char_boundary(text.len().saturating_sub(8000))..];
            writeln!(out, "--- {name}\n{tail}")?;
        }
        Ok(())
    }
}
