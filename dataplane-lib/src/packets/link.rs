//! A NIC behind its filters.

use super::filter::Filter;
use super::precedents::Precedents;
use crate::error::Error;
use arrakis_abi::rules::{Direction, Rules};
use arrakis_queue::Nic;
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};
use arrakis_queue::nic::{self, Frame};

#[derive(Debug)]
pub struct FilteredNic {
    pub nic: Nic,
    pub rules: Rules,
    precedents: Precedents,
    /// Keeps the control plane's side of the rules open.
    filters: Vec<Filter>,
    /// Frames that the rules stopped, coming or going.
    pub filtered: u64,
}

impl FilteredNic {
    pub fn new(nic: Nic, rules: Rules) -> Self {
        Self { nic, rules, precedents: Precedents::default(), filters: Vec::new(), filtered: 0 }
    }

    /// Follows the assignment of one of a filter's predicates.
    pub fn carry(&mut self, filter: &Filter, predicate: &arrakis_abi::filter::Filter) {
        self.rules.add(predicate.clone());
        self.precedents.note(predicate);
        self.filters.push(filter.clone());
    }

    /// Why a frame of these parts cannot be sent now, if it cannot.
    #[inline(always)]
    pub fn admit(&mut self, parts: &[Frame]) -> Result<(), Error> {
        if !nic::is_sendable(parts) {
            Err(Error::BadPacket)
        } else if !self.may_send(&parts[0]) {
            Err(Error::Filtered)
        } else if !self.nic.has_room(parts.len()) {
            Err(Error::QueueFull)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub fn send_one(&mut self, frame: Frame, is_summed: bool) -> Result<(), Error> {
        if let Err(error) = self.admit(std::slice::from_ref(&frame)) {
            self.nic.recycle(frame);
            return Err(error);
        }
        let is_sent =
            if is_summed { self.nic.send_summed(frame) } else { self.nic.send_one(frame) };
        is_sent.then_some(()).ok_or(Error::BadPacket)
    }

    #[inline(always)]
    fn may_send(&mut self, start: &[u8]) -> bool {
        let is_allowed = self.precedents.allow(&self.rules, Direction::Transmit, start);
        self.filtered += u64::from(!is_allowed);
        is_allowed
    }
}

impl Link for FilteredNic {
    type Frame = Frame;

    fn mac(&self) -> [u8; 6] {
        self.nic.mac()
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<(Frame, Checksums)> {
        loop {
            let (frame, checksums) = self.nic.receive()?;
            if self.precedents.allow(&self.rules, Direction::Receive, &frame) {
                return Some((frame, checksums));
            }
            self.filtered += 1;
            self.nic.recycle(frame);
        }
    }

    #[inline]
    fn recycle(&mut self, frame: Frame) {
        self.nic.recycle(frame);
    }

    #[inline]
    fn can_transmit(&mut self) -> bool {
        self.nic.can_transmit()
    }

    fn held_until(&self) -> Option<u64> {
        self.nic.held_until()
    }

    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let Some(mut frame) = self.nic.allocate(len) else {
            return fill(&mut [0; MAX_FRAME][..len]);
        };
        let result = fill(&mut frame);
        if self.may_send(&frame) {
            self.nic.send_one(frame);
        } else {
            self.nic.recycle(frame);
        }
        result
    }

    #[inline]
    fn flush(&mut self) {
        self.nic.flush();
    }
}
