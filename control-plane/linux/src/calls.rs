//! Applications' calls. Nothing in a message is trusted, the descriptors that come with it included.

use crate::machine::Machine;
use crate::memory::Piece;
use crate::operator::Console;
use arrakis_abi::call::{self, MAX_MESSAGE};
use arrakis_abi::console::FromMachine;
use arrakis_abi::linux::{self, Answer, Call};
use arrakis_abi::{Error, Handle};
use arrakis_policy::plane::{App, Batch, Progress, Refusal};
use rustix::event::epoll;
use rustix::net::*;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use zerocopy::{FromBytes, IntoBytes};

/// How many of one application's batches may wait at once.
const MOST_PAUSED: usize = 64;

pub struct Paused {
    app: App,
    batch: Batch,
    caller: Caller,
}

/// Where an answer goes, if one is wanted.
struct Caller(Option<OwnedFd>);

impl Caller {
    /// A caller that has gone, or has no room, goes without.
    fn answer(self, result: Result<u64, Error>, bytes: &[u8], piece: Option<&Piece>) {
        let Some(socket) = self.0 else { return };
        let offset = piece.map_or(0, |piece| piece.offset);
        let answer = Answer { result: Error::encode(result), offset };
        let file = piece.map(|piece| piece.file.as_fd());
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut room);
        if file.is_some() {
            rights.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let parts = [answer.as_bytes(), bytes].map(IoSlice::new);
        let _ = sendmsg(socket, &parts, &mut rights, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    fn done(self, result: Result<(), Error>) {
        self.answer(result.and(Ok(0)), &[], None);
    }
}

impl Machine {
    pub fn serve_call(&mut self, app: App, console: &mut Console) {
        let Some(run) = &self.host.applications[usize::from(app)].run else { return };
        let mut message = [0; size_of::<Call>() + MAX_MESSAGE];
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut room);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let Ok(received) =
            recvmsg(&run.calls, &mut [IoSliceMut::new(&mut message)], &mut rights, flags)
        else {
            return;
        };
        let caller = Caller(rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        }));
        let Ok((call, bytes)) =
            Call::read_from_prefix(&message[..received.bytes.min(message.len())])
        else {
            // Its processes have all gone, or have stopped making sense.
            let _ = epoll::delete(&self.events, &run.calls);
            let _ = shutdown(&run.calls, Shutdown::Both);
            return;
        };
        self.entries.calls += 1;
        self.dispatch(app, call, bytes, caller, console);
    }

    fn dispatch(
        &mut self,
        app: App,
        call: Call,
        bytes: &[u8],
        caller: Caller,
        console: &mut Console,
    ) {
        let [first, second] = call.arguments;
        let handle = Handle(first);
        match call.number {
            call::CONTROL => self.serve_batch(app, Batch::new(bytes.into()), caller),
            call::MAP => {
                let memory = self.plane.mappable(app, handle);
                match memory.and_then(|owned| owned.memory.rest_at(second).ok_or(Error::Invalid)) {
                    Ok(piece) => caller.answer(Ok(piece.len), &[], Some(&piece)),
                    Err(error) => caller.done(Err(error)),
                }
            }
            call::WAIT => {
                let is_doorbell = self.plane.doorbell(app, handle).map(drop);
                caller.done(is_doorbell.and_then(|()| self.host.list(app, handle)));
            }
            call::RING => caller.done(self.plane.ring(&mut self.host, app, handle)),
            call::CONSOLE_READ => match self.read_input(app, first, console) {
                Some(bytes) => caller.answer(Ok(bytes.len() as u64), &bytes, None),
                None => caller.done(Err(Error::WouldBlock)),
            },
            linux::KNOCK => {
                if let Some((app, line)) = self.host.switch.knock(app, first, second) {
                    self.interrupt(app, line);
                }
            }
            linux::END => {
                let signal = first.clamp(1, libc::SIGRTMAX() as u64) as u8;
                self.running(app).into_iter().for_each(|run| run.kill(signal));
            }
            _ => caller.done(Err(Error::Unsupported)),
        }
    }

    fn serve_batch(&mut self, app: App, batch: Result<Batch, Refusal>, caller: Caller) {
        match batch.and_then(|batch| self.plane.serve(&mut self.host, app, batch)) {
            Ok(Progress::Done(replies)) => caller.answer(Ok(replies.len() as u64), &replies, None),
            Ok(Progress::Paused(batch)) => {
                if self.paused.iter().filter(|paused| paused.app == app).count() < MOST_PAUSED {
                    return self.paused.push(Paused { app, batch, caller });
                }
                self.plane.abandon(&mut self.host, app, batch);
                caller.answer(Err(Error::Exhausted), &[0], None);
            }
            Err(Refusal { index, error }) => caller.answer(Err(error), &[index as u8], None),
        }
    }

    pub fn resume_batches(&mut self) {
        for Paused { app, batch, caller } in std::mem::take(&mut self.paused) {
            self.serve_batch(app, Ok(batch), caller);
        }
    }

    pub fn abandon_batches(&mut self, app: App) {
        for paused in self.paused.extract_if(.., |paused| paused.app == app) {
            self.plane.abandon(&mut self.host, app, paused.batch);
        }
    }

    fn read_input(&mut self, app: App, capacity: u64, console: &mut Console) -> Option<Vec<u8>> {
        let input = &mut self.running(app)?.input;
        let ask = || console.send(&FromMachine::WantInput { app });
        let bytes = input.peek(capacity as usize, ask)?.to_vec();
        input.consume(bytes.len());
        Some(bytes)
    }
}
