//! Messages to and from the `arrakis` command, buffered so that a slow reader holds nobody up.
//!
//! A machine that has booted by itself has a [`Terminal`] in the command's place, and its port carries text.

use crate::arch::{cpu, power, serial};
use alloc::{collections::VecDeque, string::ToString, vec::Vec};
use arrakis_abi::console::{FromMachine, MAX_CHUNK, ToMachine};
use arrakis_drivers::firmware::acpi::Serial;
use arrakis_policy::terminal::{self, Terminal};
use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use spin::mutex::SpinMutex;

/// Applications' writes sleep while this many bytes are unsent.
const WRITERS_BACKLOG: usize = 8 << 10;
/// Messages that can recur without end are dropped while this many are.
const REPORTS_BACKLOG: usize = 128 << 10;
/// The most bytes moved each way in one interrupt, which bounds its length.
const BURST: usize = 256;
const MAX_FRAME: usize = MAX_CHUNK + 64;
/// TSC ticks for which a failing kernel waits on a port that takes nothing: some seconds.
const LAST_WORDS_PATIENCE: u64 = 1 << 34;

static UNSENT: SpinMutex<VecDeque<u8>> = SpinMutex::new(VecDeque::new());
static RECEIVED: SpinMutex<Vec<u8>> = SpinMutex::new(Vec::new());
/// How many bytes have left since boot.
static SENT: AtomicU64 = AtomicU64::new(0);
static HAS_COMMAND: AtomicBool = AtomicBool::new(true);
static TERMINAL: SpinMutex<Option<Terminal>> = SpinMutex::new(None);
static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Sends a line of the kernel's log, if the operator asked for it.
#[macro_export]
macro_rules! log {
    ($($text:tt)*) => { $crate::console::log(format_args!($($text)*)) };
}

/// Sends a line that the operator always sees.
#[macro_export]
macro_rules! warn {
    ($($text:tt)*) => { $crate::console::warn(format_args!($($text)*)) };
}

/// Says why the kernel cannot go on, and powers off.
#[macro_export]
macro_rules! fail {
    ($($text:tt)*) => { $crate::console::fail(format_args!($($text)*)) };
}

pub fn init(has_command: bool, port: Option<Serial>) {
    serial::init(port);
    HAS_COMMAND.store(has_command, Relaxed);
    // This ends whatever firmware printed.
    UNSENT.lock().extend(if has_command { &b"\0"[..] } else { b"\r\n" });
}

pub fn has_command() -> bool {
    HAS_COMMAND.load(Relaxed)
}

pub fn attach(terminal: Terminal) {
    *TERMINAL.lock() = Some(terminal);
}

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Relaxed);
}

pub fn send(message: &FromMachine) {
    let mut unsent = UNSENT.lock();
    match &mut *TERMINAL.lock() {
        Some(terminal) => show(&mut unsent, &terminal.hear(message)),
        None => unsent.extend(postcard::to_allocvec_cobs(message).unwrap_or_default()),
    }
    serial::rearm(true);
}

fn show(unsent: &mut VecDeque<u8>, text: &str) {
    unsent.extend(text.replace('\n', "\r\n").as_bytes());
}

/// Sends a message that can be done without if nobody is reading.
pub fn report(message: &FromMachine) {
    if backlog() < REPORTS_BACKLOG {
        send(message);
    }
}

pub fn log(text: Arguments) {
    if VERBOSE.load(Relaxed) {
        report(&FromMachine::Log(text.to_string()));
    }
}

pub fn warn(text: Arguments) {
    report(&FromMachine::Warning(text.to_string()));
}

pub fn fail(text: Arguments) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    if !FAILING.swap(true, Relaxed) {
        let mut unsent =
            UNSENT.try_lock().map(|mut u| core::mem::take(&mut *u)).unwrap_or_default();
        if has_command() {
            let message = FromMachine::Failed(text.to_string());
            unsent.extend(postcard::to_allocvec_cobs(&message).unwrap_or_default());
        } else {
            show(&mut unsent, &terminal::failure(&text.to_string()));
        }
        let mut progress = cpu::ticks();
        while !(unsent.is_empty() && serial::is_idle())
            && cpu::ticks() - progress < LAST_WORDS_PATIENCE
        {
            if serial::transmit(&mut unsent) {
                progress = cpu::ticks();
            }
        }
    }
    power::off(false)
}

pub fn backlog() -> usize {
    UNSENT.lock().len()
}

/// How many bytes have been given to send since boot.
pub fn given() -> u64 {
    SENT.load(Relaxed) + backlog() as u64
}

/// Whether a writer may go on, whose last output ended when this many bytes had been [`given`]. One with
/// nothing in the backlog always may, so a neighbour that floods the console cannot shut it out.
pub fn has_room(written_up_to: u64) -> bool {
    backlog() < WRITERS_BACKLOG || written_up_to <= SENT.load(Relaxed)
}

/// Whether writers that found no room should look again.
pub fn has_progressed() -> bool {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let chunks = SENT.load(Relaxed) / MAX_CHUNK as u64;
    LAST.swap(chunks, Relaxed) != chunks || backlog() < WRITERS_BACKLOG
}

/// Whether every byte has left the port.
pub fn is_drained() -> bool {
    backlog() == 0 && serial::is_idle()
}

/// Serves the port's interrupt, and returns the messages that it completed.
pub fn exchange() -> Vec<ToMachine> {
    let mut messages = Vec::new();
    let (mut unsent, mut frame, mut terminal) = (UNSENT.lock(), RECEIVED.lock(), TERMINAL.lock());
    for byte in core::iter::from_fn(serial::receive).take(BURST) {
        if let Some(terminal) = &mut *terminal {
            let echo = terminal.press(byte);
            if unsent.len() < REPORTS_BACKLOG {
                show(&mut unsent, &echo);
            }
        } else if byte == 0 {
            messages.extend(postcard::from_bytes_cobs::<ToMachine>(&mut frame).ok());
            frame.clear();
        } else if frame.len() < MAX_FRAME {
            frame.push(byte);
        }
    }
    messages.extend(terminal.iter_mut().flat_map(Terminal::take_replies));
    let before = unsent.len();
    while before - unsent.len() < BURST.min(before) && serial::transmit(&mut unsent) {}
    SENT.fetch_add((before - unsent.len()) as u64, Relaxed);
    serial::rearm(!unsent.is_empty());
    messages
}
