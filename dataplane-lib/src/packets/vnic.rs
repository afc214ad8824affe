//! Virtual network interface cards.

use super::batch::Batch;
use super::link::FilteredNic;
use super::queue::Queue;
use crate::Error;
use arrakis_abi::grant::{Address, Grant};
use arrakis_abi::rules::Rules;
use arrakis_queue::Nic;
use arrakis_queue::link::Link;
use std::net::IpAddr;

/// A virtual function of the network card. It goes back once this and its queues are dropped.
#[derive(Debug)]
pub struct Vnic {
    address: IpAddr,
    mac: [u8; 6],
    pub(super) queue: Option<Queue>,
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

fn create(address: Option<IpAddr>) -> Result<Vnic, Error> {
    let mut batch = Batch::new()?;
    let vnic = batch.plan_vnic(address)?;
    Ok(batch.commit()?.take(vnic))
}

impl Vnic {
    pub(super) fn new(nic: Nic, address: Address, grant: Grant) -> Self {
        let mac = nic.mac();
        let queue = Queue::new(FilteredNic::new(nic, Rules::new(address, mac, grant)));
        Self { address: address.ip, mac, queue: Some(queue) }
    }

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
