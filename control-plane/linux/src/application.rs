//! An application, from its start to its end.

use crate::machine::{Machine, Token};
use crate::memory::{Mapped, Memory, Piece};
use crate::sandbox::{Limits, Process};
use crate::storage::{self, Ring};
use crate::vfio::Domain;
use anyhow::Result;
use arrakis_abi::console::Exit;
use arrakis_abi::linux::board;
use arrakis_abi::report::Report;
use arrakis_abi::start::StartInfo;
use arrakis_abi::{Error, PAGE_SIZE, grant::Grant};
use arrakis_policy::{input::Input, plane::App};
use rustix::event::epoll::{self, EventFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::rc::Weak;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

pub struct Application {
    pub grant: Grant,
    pub is_service: bool,
    /// The loader, or the program that a service runs in its place.
    pub program: Piece,
    pub root: Piece,
    /// How many direct VSICs it can have at once.
    pub rings: usize,
    /// The memory objects that it has made.
    pub objects: Vec<Weak<File>>,
    pub run: Option<Run>,
    /// If it has any real device.
    pub domain: Option<Domain>,
    pub has_failed_to_pin: bool,
}

/// What an application has while it runs.
pub struct Run {
    pub process: Process,
    pub calls: OwnedFd,
    pub output: OwnedFd,
    pub board: Mapped,
    pub report: Piece,
    pub rings: Vec<Ring>,
    pub input: Input,
    /// The signal that it asked to be ended by.
    pub fatal_signal: Option<u8>,
}

impl Run {
    /// Ends every process at once, and has that reported as the work of `signal`.
    pub fn kill(&mut self, signal: u8) {
        self.fatal_signal.get_or_insert(signal);
        self.process.signal(libc::SIGKILL as u8);
    }
}

impl Application {
    /// The bytes behind its memory objects.
    pub fn object_memory(&self) -> u64 {
        let files = self.objects.iter().filter_map(Weak::upgrade);
        files.filter_map(|file| file.metadata().ok()).map(|file| 512 * file.blocks()).sum()
    }

    /// Refuses to commit memory that cannot fit in the grant beside the other objects.
    pub fn check_room(&self, memory: &Memory) -> Result<(), Error> {
        let missing = |piece: &Piece| {
            piece.len.saturating_sub(piece.file.metadata().map_or(0, |file| 512 * file.blocks()))
        };
        let needed = memory.0.iter().map(missing).fold(self.object_memory(), u64::saturating_add);
        if needed <= self.grant.memory { Ok(()) } else { Err(Error::NoMemory) }
    }
}

fn packet_pair() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

impl Machine {
    /// After a failure, the plane must be told that the application has ended.
    pub fn start(&mut self, app: App, standby: bool) -> Result<()> {
        let report_len = size_of::<Report>().next_multiple_of(PAGE_SIZE) as u64;
        let report = Piece::new("arrakis-report", report_len)?;
        let (root, machine) = (self.application(app).root.clone(), self.clock.read_only.clone());
        let mut give = |piece: &Piece| {
            self.plane.give(&mut self.host, app, Memory::from(piece.clone()).into())
        };
        let start = StartInfo {
            resume: 0,
            root: give(&root)?,
            root_len: root.len,
            report: give(&report)?,
            machine: give(&machine)?,
            standby: standby.into(),
        };
        let Application { grant, program, rings, is_service, .. } =
            &self.host.applications[usize::from(app)];
        let board = Mapped::new(Piece::new("arrakis-board", board::LEN as u64)?)?;
        board.write(board::START, start.as_bytes());
        board.u64(board::MEMORY).store(grant.memory, Relaxed);
        let folder = self.host.disks.folder();
        let rings = (0..*rings).filter_map(|_| Some(folder?.create_ring()));
        let rings = rings.collect::<Result<Vec<_>>>()?;
        let ((calls, their_calls), (output, their_output)) = (packet_pair()?, packet_pair()?);

        // In the order of `arrakis_abi::linux::descriptor`.
        let files = [&board.piece, &machine, &root, program].map(|piece| piece.file.as_fd());
        let files: Vec<_> = ([their_calls.as_fd(), their_output.as_fd()].into_iter().chain(files))
            .chain(rings.iter().map(AsFd::as_fd))
            .collect();
        let file_len = folder.map_or(0, |folder| folder.reach(*is_service));
        let cpus = self.cpus.iter().enumerate().filter(|&(place, _)| grant.allows_cpu(place));
        let limits = Limits {
            cpus: cpus.map(|(_, &cpu)| cpu).collect(),
            threads: grant.quotas.threads,
            file_len,
        };
        let process = self.sandbox.spawn(&grant.name, &files, &limits)?;

        epoll::add(&self.events, &process, Token::End(app).into(), EventFlags::IN)?;
        epoll::add(&self.events, &calls, Token::Call(app).into(), EventFlags::IN)?;
        epoll::add(&self.outputs, &output, Token::Output(app).into(), EventFlags::IN)?;
        for (index, ring) in (0..).zip(&rings) {
            let token = Token::Interrupt(app, storage::line(index)).into();
            epoll::add(&self.events, &ring.interrupt, token, EventFlags::IN | EventFlags::ET)?;
        }
        let (input, fatal_signal) = Default::default();
        let run = Run { process, calls, output, board, report, rings, input, fatal_signal };
        self.application(app).run = Some(run);
        Ok(())
    }

    /// Takes back all that an application held, once its processes have gone.
    pub fn end(&mut self, app: App, exit: Exit) {
        self.abandon_batches(app);
        self.plane.end(&mut self.host, app);
        let run = self.application(app).run.take();
        // A ring holds its end of an interrupt for a while after it is closed.
        for ring in run.iter().flat_map(|run| &run.rings) {
            let _ = epoll::delete(&self.events, &ring.interrupt);
        }
        let exit = run.and_then(|run| run.fatal_signal).map_or(exit, Exit::Signal);
        self.supervisor.ended(app, exit, self.booted.elapsed());
    }

    pub fn application(&mut self, app: App) -> &mut Application {
        &mut self.host.applications[usize::from(app)]
    }

    /// `None` also if there is no such application.
    pub fn running(&mut self, app: App) -> Option<&mut Run> {
        self.host.applications.get_mut(usize::from(app))?.run.as_mut()
    }
}
