//! What every kind of socket shares.

use super::Network;
use super::driver::{Stack, State};
use super::interest::Key;
use crate::Refusal;
use arrakis_abi::filter::Protocol as Granted;
use arrakis_net::{Error, Families, Protocol, SocketId};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

#[derive(Debug)]
pub struct Socket {
    pub network: Network,
    id: SocketId,
    key: Key,
    /// How long a call may block.
    pub timeout: Option<Duration>,
}

impl Socket {
    /// Takes charge of one of the stack's sockets.
    pub fn adopt(network: &Network, id: SocketId) -> io::Result<Self> {
        let key = network.0.call(|state| state.interests.add());
        let socket = Self { network: network.clone(), id, key, timeout: None };
        socket.call(|stack, id| stack.set_token(id, key.0))?;
        Ok(socket)
    }

    /// A new socket at the VNIC's addresses.
    pub fn bound(network: &Network, protocol: Protocol, port: u16) -> io::Result<Self> {
        let granted = if protocol == Protocol::Tcp { Granted::Tcp } else { Granted::Udp };
        if port != 0 && !network.0.call(|state| state.link().rules.grant.allows_port(granted, port))
        {
            let cause = format!("port {port}: {}", Refusal::Denied);
            return Err(io::Error::new(ErrorKind::PermissionDenied, cause));
        }
        let has_ipv6 = network.0.call(|state| state.link().rules.address.ipv6.is_some());
        let socket = Self::adopt(network, network.0.call(|state| state.stack.socket(protocol)))?;
        socket.call(|stack, id| {
            let mut options = stack.options(id)?;
            // Replies are already gathered into bursts, so holding them back gains nothing.
            options.no_delay = true;
            options.reuse_address = protocol == Protocol::Tcp;
            options.families = if has_ipv6 { Families::Both } else { Families::Ipv4 };
            stack.set_options(id, options)?;
            let any = stack.local_addr(id)?.ip();
            stack.bind(id, SocketAddr::new(any, port))
        })?;
        Ok(socket)
    }

    pub fn call<T>(
        &self,
        call: impl FnOnce(&mut Stack, SocketId) -> Result<T, Error>,
    ) -> io::Result<T> {
        self.network.0.call(|state| call(&mut state.stack, self.id)).map_err(to_io)
    }

    /// Repeats a call while it would block, for as long as the socket's timeout allows.
    pub fn block<T>(
        &self,
        mut call: impl FnMut(&mut Stack, SocketId) -> Result<T, Error>,
    ) -> io::Result<T> {
        let attempt = |state: &mut State| match call(&mut state.stack, self.id) {
            Err(Error::WouldBlock | Error::InProgress | Error::Already) => None,
            result => Some(result),
        };
        let outcome = self.network.0.wait(self.key, self.timeout, attempt);
        outcome.unwrap_or(Err(Error::WouldBlock)).map_err(to_io)
    }

    /// Makes a call once. If it would block, the task is woken at the socket's next event.
    pub fn poll<T>(
        &self,
        context: &Context,
        call: impl FnOnce(&mut Stack, SocketId) -> Result<T, Error>,
    ) -> Poll<io::Result<T>> {
        self.network.0.serve_tasks()?;
        self.network.0.call(|state| match call(&mut state.stack, self.id) {
            Err(Error::WouldBlock | Error::InProgress | Error::Already) => {
                state.interests.add_task(self.key, context.waker());
                Poll::Pending
            }
            result => Poll::Ready(result.map_err(to_io)),
        })
    }

    pub fn watch(&mut self, token: u64) {
        self.timeout = Some(Duration::ZERO);
        self.network.0.call(|state| {
            state.interests.watch(self.key, token, state.stack.readiness(self.id));
        });
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.network.0.call(|state| {
            // Closing fails only if the socket is closed already.
            let _ = state.stack.close(self.id);
            state.interests.remove(self.key);
        });
    }
}

fn to_io(error: Error) -> io::Error {
    let kind = match error {
        // This one is routine, so it must not allocate.
        Error::WouldBlock => return ErrorKind::WouldBlock.into(),
        Error::NotConnected => ErrorKind::NotConnected,
        Error::AddressInUse => ErrorKind::AddrInUse,
        Error::AddressNotAvailable => ErrorKind::AddrNotAvailable,
        Error::ConnectionRefused => ErrorKind::ConnectionRefused,
        Error::ConnectionReset => ErrorKind::ConnectionReset,
        Error::ConnectionAborted => ErrorKind::ConnectionAborted,
        Error::BrokenPipe => ErrorKind::BrokenPipe,
        Error::TimedOut => ErrorKind::TimedOut,
        Error::NetworkUnreachable => ErrorKind::NetworkUnreachable,
        Error::HostUnreachable => ErrorKind::HostUnreachable,
        Error::AccessDenied => ErrorKind::PermissionDenied,
        Error::NoBuffers => ErrorKind::OutOfMemory,
        Error::FamilyNotSupported | Error::NotSupported => ErrorKind::Unsupported,
        _ => ErrorKind::InvalidInput,
    };
    io::Error::new(kind, error)
}

/// The methods that every public socket has.
macro_rules! common_methods {
    () => {
        /// Its own address and port.
        pub fn local_addr(&self) -> io::Result<SocketAddr> {
            self.0.call(|stack, id| stack.local_addr(id))
        }

        /// Makes calls give `WouldBlock` after waiting this long. `None`, the default, waits for ever.
        pub fn set_timeout(&mut self, timeout: Option<std::time::Duration>) {
            self.0.timeout = timeout;
        }

        /// Sets the timeout to zero, and reports the socket through [`Network::next_event`] from now on.
        /// Its first event is whatever it is ready for already.
        pub fn watch(&mut self, token: u64) {
            self.0.watch(token);
        }
    };
}

pub(super) use common_methods;
