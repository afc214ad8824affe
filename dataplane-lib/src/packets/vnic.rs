//! Virtual network interface cards.

use super::batch::Batch;
use super::link::FilteredNic;
use super::queue::Queue;
use crate::error::{Error, refused};
use arrakis_abi::grant::{Address, Grant};
use arrakis_abi::rules::Rules;
use arrakis_queue::link::Link;
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::nic::{MoreQueues, Nic};
use std::net::IpAddr;

/// A virtual function of the network card. It goes back once this and its queues are dropped.
#[derive(Debug)]
pub struct Vnic {
    address: IpAddr,
    mac: [u8; 6],
    pub(super) queue: Option<Queue>,
    /// With what their rules start from.
    more: Option<(MoreQueues, Address, Grant)>,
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
        let (mac, more) = (nic.mac(), nic.more_queues().map(|more| (more, address, grant.clone())));
        let queue = Queue::new(FilteredNic::new(nic, Rules::new(address, mac, grant)));
        Self { address: address.ip, mac, queue: Some(queue), more }
    }

    /// Its IP address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Its Ethernet address.
    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Hands a queue over, once. Every VNIC has queue 0, and a direct one on an 82599 also has queue 1.
    ///
    /// Queue 1 receives only TCP and UDP over IPv4, and only from the wire.
    pub fn queue(&mut self, index: u16) -> Result<Queue, Error> {
        let Some((more, address, grant)) = self.more.as_mut().filter(|_| index > 0) else {
            return self.queue.take_if(|_| index == 0).ok_or(Error::NoQueue);
        };
        let nic = more.start(index, &mut PlainMapper).map_err(refused("Vnic::queue"))?;
        let rules = Rules::new(*address, self.mac, grant.clone());
        Ok(Queue::new(FilteredNic::new(nic.ok_or(Error::NoQueue)?, rules)))
    }
}
