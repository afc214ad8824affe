//! Listeners, and the channels that clients make to them.

use super::memory::whole_pages;
use super::objects::{Object, of_kind};
use super::{App, Event, Host, Plane};
use crate::MAX_NAME;
use alloc::{collections::BTreeSet, string::String};
use arrakis_abi::channel::{ChannelInfo, Header, MAX_LEN, MAX_PER_CLIENT};
use arrakis_abi::grant::Share;
use arrakis_abi::{Error, Handle};
use core::{mem::offset_of, sync::atomic::Ordering::Release};

/// A channel's client, and its place among all channels ever made.
pub type ChannelId = (App, u64);

pub struct Channel<H: Host> {
    name: String,
    len: u64,
    writable: bool,
    shared: H::Shared,
    server: App,
    listener: Handle,
    /// By [`Side`].
    ends: [State; 2],
    _charge: H::Charge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// At the listener.
    Waiting {
        is_rung: bool,
    },
    Open(Handle),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// What a channel's handle names.
pub struct End<H: Host> {
    pub channel: ChannelId,
    pub side: Side,
    pub pages: H::Memory,
}

pub struct Listener {
    name: String,
    /// The number and the client of each channel that waits.
    backlog: BTreeSet<(u64, App)>,
}

/// If the name is among exports or imports, whether that side allows writing.
fn find(shares: &[Share], name: &str) -> Option<bool> {
    shares.iter().find(|share| share.name == name).map(|share| share.writable)
}

impl<H: Host> Plane<H> {
    pub(super) fn listen(&mut self, host: &mut H, app: App, name: String) -> Result<Handle, Error> {
        find(&self.grant(app).exports, &name).ok_or(Error::Denied)?;
        if self.listeners.contains_key(&name) {
            return Err(Error::InUse);
        }
        let objects = &mut self.tenant(app).objects;
        let room = objects.reserve(host, 4 * MAX_NAME)?;
        let listener = Listener { name: name.clone(), backlog: BTreeSet::new() };
        let handle = objects.insert(room, Object::Listener(listener));
        self.listeners.insert(name, (app, handle));
        Ok(handle)
    }

    pub(super) fn connect(
        &mut self,
        host: &mut H,
        app: App,
        name: String,
        len: u64,
    ) -> Result<ChannelInfo, Error> {
        let len = whole_pages(len).ok().filter(|&len| len <= MAX_LEN).ok_or(Error::Invalid)?;
        let offered = self.tenants.iter().find_map(|tenant| find(&tenant.grant.exports, &name));
        let (offered, asked) =
            offered.zip(find(&self.grant(app).imports, &name)).ok_or(Error::Denied)?;
        let &(server, listener) = self.listeners.get(&name).ok_or(Error::Closed)?;
        let own = self.channels.range((app, 0)..=(app, u64::MAX));
        if own.filter(|(_, channel)| channel.name == name).count() >= MAX_PER_CLIENT
            || len > self.tenant(app).pinnable()
        {
            return Err(Error::Exhausted);
        }
        let room = self.tenant(app).objects.reserve(host, 0)?;
        let charge = host.charge(app, 2 * size_of::<Channel<H>>() + MAX_NAME)?;
        let pages = host.create_memory(app, len)?;
        let shared = host.share(&pages)?;

        self.channels_made += 1;
        let (id, writable) = ((app, self.channels_made), offered && asked);
        let client = self.tenant(app);
        client.pinned += len;
        let end = End { channel: id, side: Side::Client, pages };
        let handle = client.objects.insert(room, Object::Channel(end));
        let ends = [State::Open(handle), State::Waiting { is_rung: false }];
        let channel =
            Channel { name, len, writable, shared, server, listener, ends, _charge: charge };
        self.channels.insert(id, channel);
        self.backlog(server, listener)?.insert((id.1, app));
        self.raise(host, server, Event::Peer(listener.0));
        Ok(ChannelInfo { handle, len, peer: self.grant(server).name.clone(), writable })
    }

    pub(super) fn accept(
        &mut self,
        host: &mut H,
        app: App,
        listener: Handle,
    ) -> Result<ChannelInfo, Error> {
        let &(number, client) = self.backlog(app, listener)?.first().ok_or(Error::WouldBlock)?;
        let id = (client, number);
        let channel = self.channels.get_mut(&id).expect("it waits");
        let objects = &mut self.tenants[usize::from(app)].objects;
        let room = objects.reserve(host, 0)?;
        let pages = host.lend(app, &channel.shared)?;

        let handle =
            objects.insert(room, Object::Channel(End { channel: id, side: Side::Server, pages }));
        let before =
            core::mem::replace(&mut channel.ends[Side::Server as usize], State::Open(handle));
        let (len, writable) = (channel.len, channel.writable);
        self.backlog(app, listener)?.pop_first();
        if before == (State::Waiting { is_rung: true }) {
            self.ring_end(host, id, Side::Server)?;
        }
        Ok(ChannelInfo { handle, len, peer: self.grant(client).name.clone(), writable })
    }

    pub(super) fn ring_end(
        &mut self,
        host: &mut H,
        id: ChannelId,
        side: Side,
    ) -> Result<(), Error> {
        let channel = self.channels.get_mut(&id).expect("an end is open");
        let (server, listener) = (channel.server, channel.listener);
        match (&mut channel.ends[side as usize], side) {
            (State::Closed, _) => return Err(Error::Closed),
            (State::Waiting { is_rung }, _) => *is_rung = true,
            (&mut State::Open(handle), Side::Client) => {
                self.raise(host, id.0, Event::Peer(handle.0))
            }
            (&mut State::Open(handle), Side::Server) => {
                self.raise(host, server, Event::Peer(handle.0));
                if self.backlog(server, listener).is_ok() {
                    self.raise(host, server, Event::Peer(listener.0));
                }
            }
        }
        Ok(())
    }

    pub(super) fn close_end(&mut self, host: &mut H, app: App, handle: Handle, end: End<H>) {
        self.tenant(app).wires.cut(Event::Peer(handle.0));
        if end.side == Side::Server {
            host.revoke(app, end.pages);
        }
        self.hang_up(host, end.channel, end.side);
    }

    pub(super) fn close_listener(
        &mut self,
        host: &mut H,
        app: App,
        handle: Handle,
        listener: Listener,
    ) {
        self.tenant(app).wires.cut(Event::Peer(handle.0));
        self.listeners.remove(&listener.name);
        for (number, client) in listener.backlog {
            self.hang_up(host, (client, number), Side::Server);
        }
    }

    /// Closes one end. The other hears of it if it is open, and otherwise the channel goes.
    fn hang_up(&mut self, host: &mut H, id: ChannelId, side: Side) {
        let channel = self.channels.get_mut(&id).expect("an end was open");
        channel.ends[side as usize] = State::Closed;
        if let State::Open(_) = channel.ends[side.other() as usize] {
            H::word(&channel.shared, offset_of!(Header, closed)).store(1, Release);
            let _ = self.ring_end(host, id, side.other());
        } else if let Some(Channel { server, listener, len, .. }) = self.channels.remove(&id) {
            self.tenant(id.0).pinned -= len;
            if let Ok(backlog) = self.backlog(server, listener) {
                backlog.remove(&(id.1, id.0));
            }
        }
    }

    fn backlog(&mut self, app: App, listener: Handle) -> Result<&mut BTreeSet<(u64, App)>, Error> {
        Ok(&mut of_kind!(Listener, self.tenant(app).objects.get_mut(listener))?.backlog)
    }
}
