//! Virtual network interface cards.

use super::link::FilteredNic;
use super::queue::Queue;
use crate::error::{Error, refused};
use crate::system::Monotonic;
use arrakis_abi::rules::Rules;
use arrakis_queue::link::Link;
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::{Nic, host};
use std::net::IpAddr;

/// A virtual function of the network card. It goes back once this and its queues are dropped.
#[derive(Debug)]
pub struct Vnic {
    address: IpAddr,
    mac: [u8; 6],
    queue: Option<Queue>,
}

/// Takes a VNIC for the grant's first address.
///
/// An address has one holder, so this is refused once the program has used an ordinary socket on it.
pub fn create_vnic() -> Result<Vnic, Error> {
    create(None)
}

/// Takes a VNIC for one of the grant's addresses.
pub fn create_vnic_at(address: IpAddr) -> Result<Vnic, Error> {
    create(Some(address))
}

fn create(wanted: Option<IpAddr>) -> Result<Vnic, Error> {
    let refused = refused("create_vnic");
    let grant = host::grant().map_err(&refused)?;
    let mut addresses = grant.addresses.iter().copied();
    let address = addresses.find(|address| wanted.is_none_or(|ip| ip == address.ip));
    let address = address.ok_or(Error::NoAddress)?;
    let nic = Nic::unfiltered(address.ip, &mut PlainMapper, &Monotonic).map_err(&refused)?;
    let mac = nic.mac();
    let queue = Queue::new(FilteredNic::new(nic, Rules::new(address, mac, grant)));
    Ok(Vnic { address: address.ip, mac, queue: Some(queue) })
}

impl Vnic {
    /// Its IP address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Its Ethernet address.
    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Hands a queue over, once. An 82576 function has only queue 0.
    pub fn queue(&mut self, index: u16) -> Result<Queue, Error> {
        self.queue.take_if(|_| index == 0).ok_or(Error::NoQueue)
    }
}
