//! Serving an 82599's mailboxes and link, and resetting a function that has stalled its port.
//!
//! A DMA read that the IOMMU blocks stops the port's transmission until its function is reset.

use super::card::Card;
use super::{NAME, Network};
use crate::clock;
use crate::kernel::Kernel;
use crate::task::Timer;
use alloc::vec::Vec;
use arrakis_policy::plane::Line;

/// The card is served at most this often, however hard a function's owner rings its mailbox.
const PACE: u64 = 4_000_000;
/// And at least this often while a function is lent, since the IOMMU can miss a fault.
const ROUND: u64 = 25 * PACE;

impl Network {
    /// Masks the card's own interrupt until it has been served, if this is it.
    pub fn note_interrupt(&self, line: Line) {
        if let Card::Ixgbe(card) = &self.card
            && Line::from(card.vector.number()) == line
        {
            card.msix.set_masked(0, true);
        }
    }
}

impl Kernel {
    pub fn tend_nic_soon(&mut self) {
        self.tend_nic_within(PACE);
    }

    fn tend_nic_within(&mut self, period: u64) {
        if let Some(Network { card: Card::Ixgbe(_), .. }) = self.io.devices.network {
            self.sleepers.timers.insert(((clock::now() + 1).next_multiple_of(period), Timer::Nic));
        }
    }

    pub fn tend_nic(&mut self) {
        let Some(Network { card: Card::Ixgbe(card), functions, .. }) = &mut self.io.devices.network
        else {
            return;
        };
        let outcome = card.pf.serve();
        card.msix.set_masked(0, false);
        let was_lost = core::mem::replace(&mut card.is_lost, outcome.is_err());
        let (mut offenders, mut woken) = (Vec::new(), Vec::new());
        for vf in 0..functions.count() {
            if functions.revive(vf) {
                card.pf.notify(vf);
                woken.extend(functions.lease(vf).lines());
            } else if functions.reset_if_aborted(vf) {
                card.pf.forget(vf);
                offenders.push(functions.lease(vf).device);
            }
        }
        if let (Err(error), false) = (outcome, was_lost) {
            crate::warn!("{NAME} failed: {error}");
        }
        if functions.leases().next().is_some() {
            self.tend_nic_within(ROUND);
        }
        for device in offenders {
            self.io.report_fault(
                device,
                format_args!("device {device} was reset, since a blocked DMA read stalled {NAME}"),
            );
        }
        woken.into_iter().for_each(|line| self.device_interrupt(line as u8));
    }
}
