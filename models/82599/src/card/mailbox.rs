//! Sixteen words that a VF and the physical function take turns to own. The card gives them no meaning.

use super::interrupts::{MAILBOX_CAUSE, vector_in};
use super::{Board, Card, Defect, Function, bit, port};

// Both ends' control registers.
const SIGNAL: u32 = bit(0);
const ACKNOWLEDGE: u32 = bit(1);
const VF_OWNS: u32 = bit(2);
const PF_OWNS: u32 = bit(3);
// The physical function's.
const EVICT_VF: u32 = bit(4);
// The VF's. Reading clears all but the third.
const PF_SIGNALLED: u32 = bit(4);
const PF_ACKNOWLEDGED: u32 = bit(5);
const PF_RESETTING: u32 = bit(6);
const PF_WAS_RESET: u32 = bit(7);

#[derive(Default)]
pub struct Mailbox {
    pub words: [u32; 16],
    /// As the VF reads them.
    flags: u32,
}

impl Mailbox {
    pub fn read_as_vf(&mut self) -> u32 {
        let flags = self.flags;
        self.flags &= !(PF_SIGNALLED | PF_ACKNOWLEDGED | PF_WAS_RESET);
        flags
    }

    pub fn read_as_pf(&self) -> u32 {
        self.flags & (VF_OWNS | PF_OWNS)
    }

    pub fn is_vfs(&self) -> bool {
        self.flags & VF_OWNS != 0
    }

    pub fn begin_port_reset(&mut self) {
        self.flags = PF_RESETTING;
    }

    pub fn end_port_reset(&mut self) {
        self.flags = self.flags & !PF_RESETTING | PF_WAS_RESET;
    }

    pub fn reset_vf(&mut self) {
        self.flags &= !(VF_OWNS | PF_SIGNALLED | PF_ACKNOWLEDGED);
    }

    fn claim(&mut self, written: u32, own: u32, others: u32) {
        self.flags &= !own;
        if self.flags & others == 0 {
            self.flags |= written & own;
        }
    }
}

impl<B: Board> Card<B> {
    pub(super) fn write_mailbox_as_vf(&mut self, vf: usize, value: u32) {
        let may_signal = value & SIGNAL == 0 || self.vfs[vf].mailbox.is_vfs();
        self.require(
            Function::Virtual(vf),
            may_signal,
            "sent a request without owning the mailbox",
        );
        self.vfs[vf].mailbox.claim(value, VF_OWNS, PF_OWNS);
        let causes = (value & SIGNAL | (value & ACKNOWLEDGE) << 15) << (vf % 16);
        if causes != 0 && self.defect != Some(Defect::SilentMailbox) {
            self.port[port::MBVFICR + 4 * (vf / 16)] |= causes;
            self.raise(Function::Physical, MAILBOX_CAUSE);
        }
    }

    pub(super) fn write_mailbox_as_pf(&mut self, vf: usize, value: u32) {
        let may_signal = value & SIGNAL == 0 || self.vfs[vf].mailbox.flags & PF_OWNS != 0;
        self.require(Function::Physical, may_signal, "sent a message without owning the mailbox");
        let mailbox = &mut self.vfs[vf].mailbox;
        if value & EVICT_VF != 0 {
            mailbox.flags &= !VF_OWNS;
        }
        mailbox.claim(value, PF_OWNS, VF_OWNS);
        let news = (value & (SIGNAL | ACKNOWLEDGE)) << 4;
        if news != 0 {
            mailbox.flags |= news;
            self.raise_vector(Function::Virtual(vf), vector_in(self.vfs[vf].routes[1], 0));
        }
    }
}
