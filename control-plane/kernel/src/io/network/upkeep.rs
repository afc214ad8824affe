//! Serving an 82599's mailboxes and link, resetting a function that has stalled its port, and waking the
//! holder of one that may have been reset.
//!
//! A DMA read that the IOMMU blocks stops the port's transmission until its function is reset.

use super::card::Card;
use super::{NAME, Network};
use crate::clock;
use crate::kernel::Kernel;
use crate::task::Timer;
use alloc::vec::Vec;
use arrakis_drivers::pci::Address;
use arrakis_policy::plane::Line;

/// The card is served at most this often, however hard a function's owner rings its mailbox.
const PACE: u64 = 4_000_000;
/// And at least this often while a function is lent, since the IOMMU can miss a fault.
const ROUND: u64 = 25 * PACE;
/// A reset takes a function's interrupts away, so a holder that may have had one is woken this often.
const REMINDER: u64 = 10 * ROUND;

impl Network {
    /// Masks the card's own interrupt until it has been served, if this is it.
    pub fn note_interrupt(&self, line: Line) {
        if let Card::Ixgbe(card) = &self.card
            && Line::from(card.vector.number()) == line
        {
            card.msix.set_masked(0, true);
        }
    }

    /// Returns the functions that it has reset, and those that are back.
    fn serve(&mut self) -> (Vec<Address>, Vec<usize>) {
        let (mut offenders, mut revived) = (Vec::new(), Vec::new());
        let Self { card: Card::Ixgbe(card), functions, .. } = self else {
            return (offenders, revived);
        };
        let outcome = card.pf.serve();
        card.msix.set_masked(0, false);
        let was_lost = core::mem::replace(&mut card.is_lost, outcome.is_err());
        if let (Err(error), false) = (outcome, was_lost) {
            crate::warn!("{NAME} failed: {error}");
        }
        for vf in 0..functions.count() {
            if functions.revive(vf) {
                card.pf.notify(vf);
                revived.push(vf);
            } else if functions.reset_if_aborted(vf) {
                card.pf.forget(vf);
                offenders.push(functions.lease(vf).device);
            }
        }
        (offenders, revived)
    }
}

impl Kernel {
    pub fn tend_nic_soon(&mut self) {
        self.tend_nic_within(PACE);
    }

    fn tend_nic_within(&mut self, period: u64) {
        let period = match self.io.devices.network.as_ref().map(|network| &network.card) {
            Some(Card::Ixgbe(_)) => period,
            Some(Card::Lone(_)) => REMINDER,
            _ => return,
        };
        self.sleepers.timers.insert(((clock::now() + 1).next_multiple_of(period), Timer::Nic));
    }

    pub fn tend_nic(&mut self) {
        let Some(network) = &mut self.io.devices.network else { return };
        let (offenders, mut woken) = network.serve();
        let (Network { card, functions, reminded, .. }, turn) = (network, clock::now() / REMINDER);
        if core::mem::replace(reminded, turn) != turn {
            woken.extend((0..functions.count()).filter(|&vf| card.may_have_forgotten(vf)));
        }
        let leases = woken.into_iter().filter_map(|vf| functions.lent(vf));
        let lines: Vec<_> = leases.flat_map(|lease| lease.lines()).collect();
        if functions.leases().next().is_some() {
            self.tend_nic_within(ROUND);
        }
        for device in offenders {
            self.io.report_fault(
                device,
                format_args!("device {device} was reset, since a blocked DMA read stalled {NAME}"),
            );
        }
        lines.into_iter().for_each(|line| self.device_interrupt(line as u8));
    }
}
