//! What only a virtual function has: queue pairs after the first, registers and a list of multicast groups.

use super::card::Backend;
use super::intel::{Function, Intel};
use super::{Armed, Interrupt, Nic, Tails};
use crate::host;
use crate::memory::Mapper;
use crate::throttle::Throttle;
use alloc::sync::Arc;
use arrakis_abi::control::Source;
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, Handle, meter};

/// Starts each of them once, in order. The VNIC lasts as long as this or any of its pairs.
#[derive(Debug)]
pub struct MoreQueues {
    vnic: Handle,
    mac: [u8; 6],
    function: Function,
    next: u16,
}

impl Nic {
    /// For a VNIC that serves others: lets IPv6 find their addresses in place of its own.
    pub fn listen_for(&mut self, grants: impl Iterator<Item = Grant>) {
        if let Backend::Intel(card) = &mut self.card {
            card.function.listen(grants);
        }
    }

    /// Gives out the card's registers, once, so that they can be used with no lock on this.
    ///
    /// From now on the card hears of frames and buffers at [`Tails::write`], or when the transmit ring is full.
    /// The [`Interrupt`] takes the place of [`arm`](Self::arm) and [`disarm`](Self::disarm).
    pub fn share(&mut self) -> Option<(Arc<Tails>, Interrupt)> {
        let Backend::Intel(card) = &mut self.card else { return None };
        card.share()
    }

    /// Follows [`Interrupt::arm`], before the look at [`has_frames`](Self::has_frames).
    pub fn note_armed(&self, armed: Armed) {
        if let Backend::Intel(card) = &self.card {
            _ = card.note_checked(armed.0);
        }
    }

    /// `None` if the VNIC has only this pair. Ask once.
    pub fn more_queues(&self) -> Option<MoreQueues> {
        let Backend::Intel(card) = &self.card else { return None };
        let (vnic, mac, function) = (self.vnic, self.mac, card.function.clone());
        (function.queues() > 1).then_some(MoreQueues { vnic, mac, function, next: 1 })
    }
}

impl MoreQueues {
    /// `None` unless `queue` is the next one. It has buffers and a doorbell of its own.
    pub fn start(&mut self, queue: u16, mapper: &mut impl Mapper) -> Result<Option<Nic>, Error> {
        if queue != self.next || queue >= self.function.queues() {
            return Ok(None);
        }
        let doorbell = host::create_doorbell(Source::Queue { vic: self.vnic, queue })?;
        let (card, pool) = Intel::open(self.function.clone(), queue, mapper)?;
        let mut nic = Nic::new(self.vnic, self.mac, doorbell, Backend::Intel(card), pool);
        (nic.queue, nic.now) = (queue, self.function.clock.0);
        nic.throttle = Some(Throttle::open(meter::NETWORK, mapper)?);
        self.next += 1;
        Ok(Some(nic))
    }
}
