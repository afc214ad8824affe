//! The control plane's side of its conversation with the `arrakis` command.

use crate::host::Linux;
use crate::machine::Machine;
use crate::stream::Stream;
use arrakis_abi::PAGE_SIZE;
use arrakis_abi::console::{self, Answer, FromMachine, MAX_CHUNK, Question, ToMachine};
use arrakis_abi::linux::{MAX_OUTPUT, board};
use arrakis_abi::report::Survey;
use arrakis_abi::status::{ApplicationStatus, MachineStatus, Resources};
use arrakis_policy::plane::{App, Event};
use rustix::event::{epoll, poll};
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use std::os::{fd::OwnedFd, unix::fs::FileExt};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

pub struct Console {
    pub stream: Stream,
}

impl Console {
    pub fn new(socket: OwnedFd) -> Self {
        Self { stream: Stream::new(socket) }
    }

    pub fn send(&mut self, message: &FromMachine) {
        let frame = postcard::to_allocvec_cobs(message).expect("every message can be encoded");
        self.stream.outbox.extend(frame);
    }

    pub fn receive(&mut self) -> Vec<ToMachine> {
        self.stream.receive();
        let inbox = &mut self.stream.inbox;
        let whole = inbox.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let frames = inbox[..whole].split_inclusive_mut(|&byte| byte == 0);
        let messages = frames.filter_map(|frame| postcard::from_bytes_cobs(frame).ok()).collect();
        inbox.drain(..whole);
        messages
    }

    /// Waits for as long as the reader takes, so that no output is lost.
    pub fn finish(mut self) {
        while let Some(interest) = self.stream.interest().filter(|_| !self.stream.outbox.is_empty())
        {
            let _ = poll(&mut [interest], None);
            self.stream.flush();
            self.receive();
        }
    }
}

impl Machine {
    /// Passes one packet of an application's output on, and says whether there was one.
    pub fn pass_output(&mut self, app: App, console: &mut Console) -> bool {
        use console::Stream::*;
        let Some(run) = &self.host.applications[usize::from(app)].run else { return false };
        let mut packet = [0; 1 + MAX_OUTPUT];
        let Ok((len, _)) = recv(&run.output, &mut packet, RecvFlags::DONTWAIT) else {
            return false;
        };
        let Some(stream) = [Output, Error, Log].into_iter().find(|&one| one as u8 == packet[0])
        else {
            // Its processes have all gone, or have stopped making sense.
            let _ = epoll::delete(&self.outputs, &run.output);
            let _ = shutdown(&run.output, Shutdown::Both);
            return false;
        };
        for bytes in packet[1..len].chunks(MAX_CHUNK) {
            console.send(&FromMachine::Output { app, stream, bytes: bytes.into() });
        }
        true
    }

    pub fn obey(&mut self, message: ToMachine, console: &mut Console) {
        match message {
            // Linux knows the time.
            ToMachine::Time(_) => {}
            ToMachine::Input { app, bytes } => {
                if self.running(app).is_some_and(|run| run.input.supply(bytes)) {
                    self.plane.raise(&mut self.host, app, Event::Console);
                }
            }
            ToMachine::Closed { app, stream } => {
                if let Some(run) = self.running(app) {
                    run.board.u32(board::CLOSED).fetch_or(1 << stream as u32, Relaxed);
                }
            }
            ToMachine::Signal(signal) => self.supervisor.signal(signal),
            ToMachine::Ask { ticket, question } => {
                let answer = self.reply_to(question, console).unwrap_or(Answer::Nothing);
                console.send(&FromMachine::Answer { ticket, answer });
            }
        }
    }

    fn reply_to(&mut self, question: Question, console: &mut Console) -> Option<Answer> {
        Some(match question {
            Question::Machine => Answer::Machine(MachineStatus {
                is_dma_unconfined: false,
                resources: self.resources(),
                heap: 0,
                entries: self.entries,
                dma_faults: 0,
            }),
            Question::Application(app) => Answer::Application(self.status_of(app)?.into()),
            Question::Order { app, order } => {
                let starts = self.supervisor.life(app)?.starts;
                self.supervisor.obey(app, order, self.booted.elapsed());
                self.supervise(console).ok()?;
                Answer::Obeyed { starts }
            }
            Question::SetRates { app, network, storage } => {
                self.supervisor.life(app)?;
                let refusal = self.plane.set_rates(&mut self.host, app, network, storage);
                Answer::Refused(refusal.err()?.to_string())
            }
            Question::Survey { app, round } => {
                let survey = Survey { round, ..Survey::default() };
                // The round goes last, since it is what the library looks at.
                let ((round, rest), report) =
                    (survey.as_bytes().split_at(4), &self.running(app)?.report.file);
                report.write_all_at(rest, 4).and_then(|()| report.write_all_at(round, 0)).ok()?;
                self.plane.raise(&mut self.host, app, Event::Console);
                Answer::Nothing
            }
            Question::Report { app, offset, len } => {
                let mut bytes = vec![0; MAX_CHUNK.min(len as usize)];
                self.running(app)?.report.file.read_at(&mut bytes, offset.into()).ok()?;
                Answer::Bytes(bytes)
            }
        })
    }

    pub fn resources(&self) -> Resources {
        let Linux { applications, switch, nics, disks, .. } = &self.host;
        let mut resources = Resources {
            handles: self.plane.all_handles() as u64,
            nic_functions: (switch.lent() + nics.iter().filter(|nic| nic.is_lent).count()) as u64,
            storage_functions: disks.drive().is_some_and(|drive| drive.is_lent).into(),
            ..Resources::default()
        };
        for application in applications {
            let has_domain = application.domain.is_some() && application.run.is_some();
            resources.iommu_domains += u64::from(has_domain);
            let usage = application.usage();
            resources.frames += usage.memory / PAGE_SIZE as u64;
            resources.threads += u64::from(usage.threads);
            let rings = application.run.iter().flat_map(|run| &run.rings);
            resources.storage_functions += rings.filter(|ring| ring.is_lent).count() as u64;
        }
        resources
    }

    fn status_of(&mut self, app: App) -> Option<ApplicationStatus> {
        let life = self.supervisor.life(app)?;
        let usage = self.application(app).usage();
        Some(ApplicationStatus {
            life,
            memory: usage.memory,
            threads: usage.threads,
            processes: usage.processes,
            cpu_time: usage.cpu_time,
            page_faults: usage.page_faults,
            dma_faults: 0,
            holdings: self.plane.holdings(&mut self.host, app),
        })
    }
}
