//! The table of sockets.

use alloc::vec::Vec;

use crate::buffers::Region;
use crate::tcp::{Connection, Listener};
use crate::udp::Udp;
use crate::wire::End;
use crate::{Error, Options, Protocol, Readiness, Result, SocketId};

/// A place in the table. Unlike a `SocketId`, it also reaches sockets that the program does not hold.
pub type Index = u32;

// Connections are most of the table, and are kept in line so that a packet touches one page less.
#[allow(clippy::large_enum_variant)]
#[repr(u8)]
pub enum Kind {
    Vacant,
    /// TCP, before `listen` or `connect`.
    Unconnected,
    Listener(Listener),
    Connection(Connection),
    Udp(Udp),
}

impl Kind {
    pub fn into_region(self) -> Option<Region> {
        match self {
            Self::Connection(connection) => Some(connection.into_region()),
            Self::Udp(udp) => udp.into_region(),
            Self::Vacant | Self::Unconnected | Self::Listener(_) => None,
        }
    }
}

pub struct Socket {
    pub kind: Kind,
    pub options: Options,
    /// The address under which it is in the table of ports.
    pub bound: Option<End>,
    pub token: Option<u64>,
    /// What has happened since its last event was taken.
    pub happened: Readiness,
    generation: u32,
}

impl Socket {
    pub fn protocol(&self) -> Protocol {
        if matches!(self.kind, Kind::Udp(_)) { Protocol::Udp } else { Protocol::Tcp }
    }

    #[inline]
    pub fn readiness(&self) -> Readiness {
        match &self.kind {
            Kind::Connection(connection) => connection.readiness(),
            Kind::Udp(udp) => udp.readiness(),
            Kind::Listener(listener) if listener.ready.is_empty() => Readiness::empty(),
            Kind::Listener(_) => Readiness::READABLE,
            Kind::Vacant | Kind::Unconnected => Readiness::WRITABLE | Readiness::HUNG_UP,
        }
    }
}

#[derive(Default)]
pub struct Sockets {
    table: Vec<Socket>,
    vacant: Vec<Index>,
}

impl Sockets {
    pub fn insert(&mut self, kind: Kind, options: Options) -> Index {
        let happened = Readiness::empty();
        let socket = Socket { kind, options, bound: None, token: None, happened, generation: 0 };
        if let Some(index) = self.vacant.pop() {
            self[index] = Socket { generation: self[index].generation, ..socket };
            return index;
        }
        self.table.push(socket);
        (self.table.len() - 1) as Index
    }

    pub fn id(&self, index: Index) -> SocketId {
        SocketId { index, generation: self[index].generation }
    }

    /// Ends the program's hold on a socket, which may live on without it.
    pub fn disown(&mut self, index: Index) {
        let socket = &mut self[index];
        socket.generation = socket.generation.wrapping_add(1);
        socket.token = None;
    }

    pub fn remove(&mut self, index: Index) -> Kind {
        self.vacant.push(index);
        core::mem::replace(&mut self[index].kind, Kind::Vacant)
    }

    #[inline]
    pub fn get(&self, id: SocketId) -> Result<&Socket> {
        let socket = self.table.get(id.index as usize);
        socket.filter(|socket| socket.generation == id.generation).ok_or(Error::BadSocket)
    }

    #[inline]
    pub fn get_mut(&mut self, id: SocketId) -> Result<&mut Socket> {
        let socket = self.table.get_mut(id.index as usize);
        socket.filter(|socket| socket.generation == id.generation).ok_or(Error::BadSocket)
    }

    #[inline]
    pub fn connection(&mut self, index: Index) -> Option<&mut Connection> {
        match &mut self[index].kind {
            Kind::Connection(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn listener(&mut self, index: Index) -> Option<&mut Listener> {
        match &mut self[index].kind {
            Kind::Listener(listener) => Some(listener),
            _ => None,
        }
    }

    #[inline]
    pub fn udp(&mut self, index: Index) -> Option<&mut Udp> {
        match &mut self[index].kind {
            Kind::Udp(udp) => Some(udp),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Socket> + Clone {
        self.table.iter()
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.table.iter().map(|socket| &socket.kind)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Kind> {
        self.table.drain(..).map(|socket| socket.kind)
    }
}

impl core::ops::Index<Index> for Sockets {
    type Output = Socket;

    #[inline]
    fn index(&self, index: Index) -> &Socket {
        &self.table[index as usize]
    }
}

impl core::ops::IndexMut<Index> for Sockets {
    #[inline]
    fn index_mut(&mut self, index: Index) -> &mut Socket {
        &mut self.table[index as usize]
    }
}
