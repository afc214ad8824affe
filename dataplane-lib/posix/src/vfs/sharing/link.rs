//! An importer's connection to the owner, made again whenever the owner is replaced.

use super::{receive, send};
use crate::edge::arena::application;
use crate::edge::channel::{Channel, View};
use crate::edge::host::{self, Signals};
use crate::edge::{machine, start::log};
use crate::errno::{EIO, Errno, Result, require};
use crate::time::{self, MILLISECOND, SECOND};
use alloc::string::String;
use arrakis_abi::Error;
use arrakis_abi::control::Source;
use arrakis_fs::remote::*;
use arrakis_queue::host::{OwnedHandle, connect, create_doorbell};
use core::sync::atomic::{AtomicU32, Ordering::*};

/// How long one call waits for the owner, to be there and to answer.
const PATIENCE: u64 = 30 * SECOND;
const RETRY: u64 = 20 * MILLISECOND;

pub struct Link {
    name: String,
    connection: Option<Connection>,
    /// Changes have been sent since the last sync.
    pub unsynced: bool,
    /// How often an owner has failed with such changes.
    pub losses: u32,
}

struct Connection {
    channel: Channel,
    doorbell: OwnedHandle,
    asked: u32,
}

/// The bytes that go with a call.
pub enum Data<'a> {
    None,
    Out(&'a [u8]),
    In(&'a mut [u8]),
}

/// A connection ended without an answer.
struct Broken {
    may_have_acted: bool,
}

fn sleep(doorbell: Option<&OwnedHandle>, deadline: u64) {
    application().network.flush();
    let doorbell = doorbell.map(OwnedHandle::handle);
    host::wait(doorbell.as_slice(), &AtomicU32::new(0), 0, deadline.into(), Signals::Wait);
}

fn said_farewell(view: &View) -> bool {
    view.word(FAREWELL).load(Acquire) != 0
}

impl Connection {
    fn open(name: &str, deadline: u64) -> Result<Self> {
        loop {
            match connect(name, CHANNEL_LEN as u64) {
                Err(Error::Closed) => require(machine::now() < deadline, EIO)?,
                connected => {
                    let channel = Channel::new(connected?.0, CHANNEL_LEN as u64)?;
                    let doorbell = create_doorbell(Source::Peer(channel.handle()))?;
                    return Ok(Self { channel, doorbell, asked: 0 });
                }
            }
            sleep(None, time::after(RETRY));
        }
    }

    fn exchange(
        &mut self,
        request: &Request,
        data: &mut Data,
        deadline: u64,
    ) -> Result<core::result::Result<Answer, Broken>> {
        let view = self.channel.view()?;
        let is_answered = |asked| {
            loop {
                // The answer may come just before the end.
                let ended = view.is_closed() || machine::now() >= deadline;
                match view.word(ANSWERED).load(Acquire) == asked {
                    false if !ended => sleep(Some(&self.doorbell), deadline),
                    answered => return answered,
                }
            }
        };
        if !is_answered(self.asked) || view.is_closed() {
            return Ok(Err(Broken { may_have_acted: false }));
        }
        if let Data::Out(bytes) = data {
            view.write(DATA, bytes);
        }
        send(&view, request, ASKED, self.asked.wrapping_add(1))?;
        self.asked = self.asked.wrapping_add(1);
        if !is_answered(self.asked) {
            // While the channel is open, a server may yet accept it.
            let was_seen = !view.is_closed() || view.word(ACCEPTED).load(Acquire) != 0;
            return Ok(Err(Broken { may_have_acted: was_seen && !said_farewell(&view) }));
        }
        let answer = postcard::from_bytes(&receive(&view)).map_err(|_| EIO)?;
        if let (Ok(Reply::Data(len)), Data::In(buffer)) = (&answer, data) {
            view.read(DATA, buffer.get_mut(..*len as usize).ok_or(EIO)?);
        }
        Ok(Ok(answer))
    }
}

impl Link {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), connection: None, unsynced: false, losses: 0 }
    }

    /// A change that may have been made is never sent twice.
    pub fn call(&mut self, request: &Request, mut data: Data) -> Result<Reply> {
        let deadline = time::after(PATIENCE);
        let changes = matches!(request.call, Some(Call::Change(_)));
        let syncs = matches!(request.call, Some(Call::Sync));
        while machine::now() < deadline {
            let connection = match &mut self.connection {
                Some(connection) => connection,
                none => match Connection::open(&self.name, deadline) {
                    Err(EIO) => break,
                    opened => none.insert(opened?),
                },
            };
            match connection.exchange(request, &mut data, deadline)? {
                Ok(answer) => {
                    if answer.is_ok() {
                        self.unsynced = changes || self.unsynced && !syncs;
                    }
                    return answer.map_err(Errno::from_peer);
                }
                Err(Broken { may_have_acted }) => {
                    let (losses, is_orderly) = (self.losses, self.disconnect());
                    // The next owner could add nothing to the outcome, and may never come.
                    if syncs && (is_orderly || self.losses != losses) {
                        return Ok(Reply::Done);
                    }
                    require(!(changes && may_have_acted), EIO)?;
                }
            }
        }
        log(format_args!("the owner of the export `{}` does not answer", self.name));
        Err(EIO)
    }

    /// Sends the request that `make` gives, if that takes no waiting, and ignores its answer.
    pub fn post<'a>(&mut self, make: impl FnOnce() -> Request<'a>) {
        if let Some(Connection { channel, asked, .. }) = &mut self.connection
            && let Ok(view) = channel.view()
            && view.word(ANSWERED).load(Acquire) == *asked
            && send(&view, &make(), ASKED, asked.wrapping_add(1)).is_ok()
        {
            *asked = asked.wrapping_add(1);
        }
    }

    /// Returns whether the owner stopped in good order.
    fn disconnect(&mut self) -> bool {
        let is_orderly = self.connection.take().is_some_and(|mut connection| {
            connection.channel.view().is_ok_and(|view| said_farewell(&view))
        });
        self.losses += u32::from(core::mem::take(&mut self.unsynced) && !is_orderly);
        is_orderly
    }
}
