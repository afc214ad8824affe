//! Doorbells between applications, which the manifest names.

use crate::doorbell::{Source, Wake};
use crate::error::{Error, refused};
use arrakis_abi::{Handle, control};
use arrakis_queue::host::{self, OwnedHandle};
use std::cell::Cell;
use std::time::Duration;

/// The waiting end of a named doorbell. Wait for it with [`create_doorbell`](crate::create_doorbell); each
/// look at it is a call to the control plane. For epoll, open `/dev/doorbell/NAME` instead.
#[derive(Debug)]
pub struct NamedDoorbell {
    doorbell: OwnedHandle,
    _name: OwnedHandle,
    rung: Cell<bool>,
}

/// The ringing end of a named doorbell.
#[derive(Debug)]
pub struct Ringer(OwnedHandle);

/// Starts to listen to a doorbell that the grant lets this application wait for.
pub fn open_doorbell(name: &str) -> Result<NamedDoorbell, Error> {
    let failed = refused("open_doorbell");
    let name = host::open_doorbell(name).map_err(&failed)?;
    let doorbell = host::create_doorbell(control::Source::Peer(name.handle())).map_err(failed)?;
    Ok(NamedDoorbell { doorbell, _name: name, rung: Cell::new(false) })
}

/// Takes a doorbell that the grant lets this application ring.
pub fn open_ringer(name: &str) -> Result<Ringer, Error> {
    host::open_doorbell(name).map(Ringer).map_err(refused("open_ringer"))
}

impl NamedDoorbell {
    /// Whether it has rung, once or more, since the last call.
    pub fn take(&self) -> bool {
        self.has_work() && self.rung.take()
    }
}

impl Ringer {
    /// Wakes the application that waits, if it is listening. Never waits itself.
    pub fn ring(&self) -> Result<(), Error> {
        host::ring(self.0.handle()).map_err(refused("ring"))
    }
}

impl Source for NamedDoorbell {}

impl Wake for NamedDoorbell {
    fn has_work(&self) -> bool {
        let look = || host::wait(&[self.doorbell.handle()], None, Some(Duration::ZERO)) == Ok(1);
        self.rung.set(self.rung.get() || look());
        self.rung.get()
    }

    fn arm(&self) -> (Handle, Option<Duration>) {
        (self.doorbell.handle(), None)
    }

    fn is_only_a_ring(&self) -> bool {
        true
    }

    fn rang(&self) {
        self.rung.set(true);
    }
}
