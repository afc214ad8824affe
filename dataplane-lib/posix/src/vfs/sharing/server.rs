//! The file server: a thread of the keeper's, in an application that has exports.

use super::session::Session;
use crate::edge::arena::{application, has_room};
use crate::edge::channel::Channel;
use crate::edge::host::{self, Signals};
use crate::edge::{lock::Lock, machine};
use crate::errno::Result;
use crate::process;
use crate::time::MILLISECOND;
use alloc::{vec, vec::Vec};
use arrakis_abi::call::FOREVER;
use arrakis_abi::control::Source;
use arrakis_abi::root::Shared;
use arrakis_fs::remote::{CHANNEL_LEN, MAX_DATA};
use arrakis_queue::host::{OwnedHandle, accept, create_doorbell, listen};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

/// A new channel rings as a request does. Asking for one is a control call, so it is done only this often.
const ACCEPT_EVERY: u64 = MILLISECOND;

#[derive(Default)]
pub struct Server {
    /// Held while requests are served.
    exports: Lock<Vec<Export>>,
    stopping: AtomicBool,
}

struct Export {
    shared: &'static Shared,
    listener: OwnedHandle,
    /// Rings for the listener and for all its channels.
    doorbell: OwnedHandle,
    /// One for each importer.
    sessions: Vec<Session>,
}

impl Export {
    fn new(shared: &'static Shared) -> Result<Self> {
        let listener = listen(&shared.name)?;
        let doorbell = create_doorbell(Source::Peer(listener.handle()))?;
        Ok(Self { shared, listener, doorbell, sessions: Vec::new() })
    }

    /// Takes one new channel, and says whether there was one.
    fn accept(&mut self) -> bool {
        let Ok((object, info)) = accept(self.listener.handle()) else { return false };
        self.sessions.retain(|session| session.peer != info.peer);
        if info.len == CHANNEL_LEN as u64
            && let Ok(channel) = has_room().and_then(|()| Channel::new(object, info.len))
        {
            let writable = info.writable && self.shared.writable;
            self.sessions.push(Session::new(info.peer, channel, writable));
        }
        true
    }

    /// Takes one request from each importer, and says whether there were any.
    fn serve(&mut self, buffer: &mut [u8]) -> bool {
        let mut busy = false;
        self.sessions.retain_mut(|session| {
            session.serve(&self.shared.path, buffer).map(|served| busy |= served).is_ok()
        });
        busy
    }
}

impl Server {
    pub fn start(&self) -> Result<()> {
        let shared = &application().launch.exports;
        if !shared.is_empty() {
            *self.exports.lock() = shared.iter().map(Export::new).collect::<Result<_>>()?;
            process::clone::spawn_library_thread(run)?;
        }
        Ok(())
    }

    /// Stops serving, and tells the importers that nothing of theirs is lost if `close` succeeds.
    pub fn stop(&self, close: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stopping.store(true, SeqCst);
        let mut exports = self.exports.lock();
        exports.iter_mut().flat_map(|export| &mut export.sessions).for_each(Session::let_go);
        let closed = close();
        if closed.is_ok() {
            let sessions = exports.iter_mut().flat_map(|export| &mut export.sessions);
            sessions.for_each(Session::say_farewell);
        }
        exports.clear();
        closed
    }
}

fn run() -> ! {
    let server = &application().vfs.server;
    let mut buffer = vec![0; MAX_DATA];
    let doorbells: Vec<_> =
        server.exports.lock().iter().map(|export| export.doorbell.handle()).collect();
    let sleep = |doorbells: &[_], deadline: u64| {
        application().network.flush();
        host::wait(doorbells, &AtomicU32::new(0), 0, deadline.into(), Signals::Wait)
    };
    let mut next_accept = 0;
    while !server.stopping.load(SeqCst) {
        let (now, mut exports) = (machine::now(), server.exports.lock());
        let accepts = now >= next_accept;
        if accepts && !exports.iter_mut().fold(false, |any, export| export.accept() | any) {
            next_accept = now + ACCEPT_EVERY;
        }
        let busy = exports.iter_mut().fold(false, |busy, export| export.serve(&mut buffer) | busy);
        drop(exports);
        if !busy && now < next_accept {
            sleep(&doorbells, if accepts { FOREVER } else { next_accept });
        }
    }
    loop {
        sleep(&[], FOREVER);
    }
}
