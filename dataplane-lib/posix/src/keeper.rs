//! The keeper: process 1, which runs no program code and outlives every process that does.
//!
//! It starts the program, keeps the network and the disks going while the program is busy elsewhere,
//! passes on the operator's signals, and reaps orphans. When the last process has gone it writes
//! everything out, and exits with the status of the first. It shares that one's address space, so
//! switching to it costs no TLB flush.

use crate::edge::arena::application;
use crate::edge::entry::{self, Launcher};
use crate::edge::frame::{self, Disposition};
use crate::edge::host;
use crate::edge::{machine, pages, start::log};
use crate::errno::{self, ECHILD, Result};
use crate::process::{self, Process, exec};
use crate::time::{MILLISECOND, SECOND};
use crate::{signal, vfs, wait};
use alloc::string::String;
use alloc::sync::Arc;
use arrakis_abi::call::{FOREVER, MAX_DOORBELLS};
use arrayvec::ArrayVec;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;

pub const PID: u32 = 1;
/// The signals that go on to the program.
pub const PASSED_ON: [u32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// Exit statuses, as a shell gives them.
pub const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const STORAGE_FAILED: u8 = 74;

/// How long closed connections get to deliver their data once the program has ended.
const LINGER: u64 = 5 * SECOND;

pub fn create() -> Result<Launcher> {
    let process = Arc::new(Process::first()?);
    process::register(&process, PID);
    process.add_thread(process::Start::default())
}

fn begin() {
    for signal in PASSED_ON.into_iter().chain([SIGCHLD, SIGSEGV, SIGBUS]) {
        frame::set_disposition(signal, Disposition::Catch, 0);
    }
    // On Linux they start blocked, since it drops those that a first process does not catch.
    host::set_signal_mask(0);
    if let Err(errno) = application().vfs.server.start() {
        log(format_args!("cannot serve the exports: errno {}", errno.0));
        host::exit_process(CANNOT_RUN);
    }
}

/// Serves the exports of an application whose program is not running, until it is signalled.
pub extern "C" fn stand_by() -> ! {
    begin();
    while signal::take_held().is_none() {
        serve_devices(FOREVER);
    }
    finish(0)
}

pub extern "C" fn run() -> ! {
    begin();
    let first = start_program().unwrap_or_else(|errno| {
        let program = String::from_utf8_lossy(&application().launch.program);
        log(format_args!("cannot run {program}: errno {}", errno.0));
        host::exit_process(if errno == errno::ENOENT { NOT_FOUND } else { CANNOT_RUN })
    });
    finish(keep(first))
}

/// Writes everything out, and ends the application with a wait status.
fn finish(status: u32) -> ! {
    let stored = application().vfs.close();
    let give_up = machine::now() + LINGER;
    while !application().network.is_drained() && machine::now() < give_up {
        if signal::take_held().is_some_and(|signal| signal != SIGCHLD) {
            break;
        }
        serve_devices(machine::now() + 10 * MILLISECOND);
    }
    if stored.is_err() {
        log(format_args!("storage failed; what the program had not synced is lost"));
    }
    match (status & 0x7f, (status >> 8) as u8) {
        (0, 0) if stored.is_err() => host::exit_process(STORAGE_FAILED),
        (0, code) => host::exit_process(code),
        (signal, _) => process::exit::raise_fatally(signal),
    }
}

fn start_program() -> Result<u32> {
    let launch = &application().launch;
    vfs::calls::change_directory(&launch.directory)?;
    let plan =
        exec::Plan::new(&launch.program, launch.arguments.clone(), launch.environment.clone())?;
    let pid = process::clone::spawn_first(plan)?;
    process::current().release();
    Ok(pid)
}

/// Serves until no process is left, and returns the wait status of the first.
fn keep(first: u32) -> u32 {
    let mut status = None;
    let mut shares_address_space = true;
    loop {
        match signal::take_held() {
            None => {}
            Some(SIGCHLD) => loop {
                match host::wait_child(-1, WNOHANG | __WALL, 0) {
                    Err(ECHILD) => return status.unwrap_or(0),
                    Ok((0, _)) | Err(_) => break,
                    Ok((pid, ended)) => {
                        process::exit::reaped(pid);
                        status = status.or((pid == first).then_some(ended));
                    }
                }
            },
            // A terminal sends these to every process.
            Some(signal @ (SIGINT | SIGQUIT)) => _ = host::kill(-1, signal),
            Some(signal) => {
                _ = host::kill(if status.is_none() { first as i32 } else { -1 }, signal)
            }
        }
        if shares_address_space && process::current().is_alone_in_address_space() {
            shares_address_space = false;
            process::current().leave_address_space();
            pages::unmap_program();
        }
        serve_devices(FOREVER);
    }
}

/// Does what is due, and sleeps until more is, or until `latest`.
fn serve_devices(latest: u64) {
    let app = application();
    app.keeper.reset();
    let now = machine::now();
    let mut counters = app.reporter.counters();
    let latest = latest.min(app.timers.keep(now));
    let storage_due = app.vfs.keep(now, &mut counters);
    let (network_due, network_doorbell) = app.network.keep(now, &mut counters);
    wait::wake_notified();
    let report_due = app.reporter.keep(now, counters);
    app.input.pump();

    let mut doorbells: ArrayVec<_, MAX_DOORBELLS> =
        network_doorbell.into_iter().chain(app.reporter.doorbell()).collect();
    let first_named = doorbells.len();
    app.doorbells.awaited(&mut doorbells);
    if !entry::current().attention.load(Relaxed) {
        let at = latest.min(storage_due).min(network_due).min(report_due);
        let deadline = host::Deadline { at, watchdog: Some(&app.network.watchdog) };
        let rung = app.keeper.sleep(&doorbells, deadline);
        for index in (first_named..doorbells.len()).filter(|index| rung >> index & 1 != 0) {
            app.doorbells.announce(doorbells[index]);
        }
    }
}
