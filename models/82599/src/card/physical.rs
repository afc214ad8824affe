//! What reading and writing the physical function's registers does, beyond keeping the value.

use super::interrupts::QUEUE_CAUSES;
use super::port::*;
use super::queue::{BUFFER_CONTROL, Direction, ORDERING};
use super::{Board, Card, Function, QUEUES, bit, field, within};
use std::time::Duration;

const PF: Function = Function::Physical;

const CTRL: usize = 0x0;
const STATUS: usize = 0x8;
const CTRL_EXT: usize = 0x18;
pub const VFLRE: [usize; 2] = [0x600, 0x1c0];
const VFLREC: usize = 0x700;
const EICR: usize = 0x800;
const EICS: usize = 0x808;
const EIAC: usize = 0x810;
const EIMS: usize = 0x880;
const EIMC: usize = 0x888;
const EIAM: usize = 0x890;
const EICS_EX: usize = 0xa90;
const EIMS_EX: usize = 0xaa0;
const EIMC_EX: usize = 0xab0;
const EIAM_EX: usize = 0xad0;
const QDE: usize = 0x2f04;
const MSCA: usize = 0x425c;
const MSRWD: usize = 0x4260;
const AUTOC: usize = 0x42a0;
const LINKS: usize = 0x42a4;
const RTTDCS: usize = 0x4900;
const RTTDQSEL: usize = 0x4904;
const RTTBCNRM: usize = 0x4980;
const RTTBCNRC: usize = 0x4984;
const MAILBOX_CONTROLS: usize = 0x4b00;
const MRQC: usize = 0x5818;
const MTQC: usize = 0x8120;
const SECRXCTRL: usize = 0x8d00;
const FDIRCTRL: usize = 0xee00;
const FDIRCMD: usize = 0xee2c;
const EERD: usize = 0x1_0014;
const SWSM: usize = 0x1_0140;
const GSSR: usize = 0x1_0160;
const GCR_EXT: usize = 0x1_1050;
const MAILBOX_WORDS: usize = 0x1_3000;

const DMA_DISABLED: u32 = bit(2);
const RESETS: u32 = bit(3) | bit(26);
const PF_RESET_DONE: u32 = bit(14);

/// The queue, and the register in its block, that an offset names.
fn queue_register(offset: usize) -> Option<(Direction, usize, usize)> {
    let block = |start, count| within(offset, start, count, 0x40);
    // The first 16 receive queues have two of their registers at older addresses too.
    let alias = |start, register| within(offset, start, 16, 4).map(|(queue, _)| (queue, register));
    let upper = block(0xd000, 64).map(|(queue, register)| (64 + queue, register));
    let receive =
        block(0x1000, 64).or(upper).or(alias(0x2100, BUFFER_CONTROL)).or(alias(0x2200, ORDERING));
    let receive = receive.map(|(queue, register)| (Direction::Receive, queue, register));
    receive
        .or(block(0x6000, QUEUES).map(|(queue, register)| (Direction::Transmit, queue, register)))
}

/// So do the first 16 receive addresses.
fn unaliased(offset: usize) -> usize {
    if (0x5400..0x5480).contains(&offset) { offset - 0x5400 + RECEIVE_ADDRESSES } else { offset }
}

impl<B: Board> Card<B> {
    pub(super) fn read_physical(&mut self, offset: usize) -> u32 {
        if let Some((direction, queue, register)) = queue_register(offset) {
            return self.queue(direction, queue).read(register);
        } else if let Some((vf, _)) = within(offset, MAILBOX_CONTROLS, self.vfs.len(), 4) {
            return self.vfs[vf].mailbox.read_as_pf();
        } else if let Some((vf, byte)) = within(offset, MAILBOX_WORDS, self.vfs.len(), 64) {
            return self.vfs[vf].mailbox.words[byte / 4];
        }
        let (interrupts, value) = (&mut self.physical.interrupts, self.port[unaliased(offset)]);
        match offset {
            STATUS if self.port[CTRL] & DMA_DISABLED == 0 => bit(19),
            EICR => std::mem::take(&mut interrupts.causes),
            EICS => interrupts.causes,
            EIMS | EIMS_EX => interrupts.enabled,
            LINKS => self.port.link_state(),
            SWSM => std::mem::replace(&mut self.port[SWSM], value | 1),
            _ => value,
        }
    }

    pub(super) fn write_physical(&mut self, offset: usize, value: u32) {
        let is_settled = self.board.now() >= self.port.quiet_until;
        self.require(PF, is_settled, "wrote a register within 1 ms of a reset");
        if let Some((direction, queue, register)) = queue_register(offset) {
            return self.write_queue(PF, direction, queue, register, value);
        } else if let Some((vf, _)) = within(offset, MAILBOX_CONTROLS, self.vfs.len(), 4) {
            return self.write_mailbox_as_pf(vf, value);
        } else if let Some((vf, byte)) = within(offset, MAILBOX_WORDS, self.vfs.len(), 64) {
            return self.vfs[vf].mailbox.words[byte / 4] = value;
        } else if let Some((half, _)) = within(offset, VFLREC, 2, 4) {
            return self.port[VFLRE[half]] &= !value;
        } else if within(offset, MBVFICR, 4, 4).is_some() {
            return self.port[offset] &= !value;
        }
        let old = std::mem::replace(&mut self.port[unaliased(offset)], value);
        if let Some(offence) = self.offence(offset, old, value) {
            self.board.complain(PF, offence);
        }
        let interrupts = &mut self.physical.interrupts;
        match offset {
            CTRL if value & RESETS != 0 => {
                self.reset_port();
                self.port.quiet_until = self.board.now() + Duration::from_millis(1);
            }
            CTRL_EXT if value & !old & PF_RESET_DONE != 0 => {
                self.vfs.iter_mut().for_each(|vf| vf.mailbox.end_port_reset());
            }
            EICR => interrupts.causes &= !value,
            EICS => self.raise(PF, value),
            EICS_EX => self.raise(PF, value & QUEUE_CAUSES),
            EIMS => self.unmask(PF, value),
            EIMS_EX => self.unmask(PF, value & QUEUE_CAUSES),
            EIMC => interrupts.enabled &= !value,
            EIMC_EX => interrupts.enabled &= !(value & QUEUE_CAUSES),
            EIAC => interrupts.auto_clear = value,
            EIAM | EIAM_EX => interrupts.auto_mask = value & QUEUE_CAUSES,
            QDE if value & bit(16) != 0 => {
                self.queue(Direction::Receive, field(value, 8, 7)).must_drop = value & 1 != 0;
            }
            RTTBCNRC => {
                let queue = self.queue(Direction::Transmit, field(self.port[RTTDQSEL], 0, 7));
                queue.slowdown = (value & bit(31) != 0).then_some(field(value, 0, 24) as u64);
            }
            EERD if value & 1 != 0 => {
                self.port[EERD] = u32::from(Port::eeprom_word(field(value, 2, 14))) << 16 | bit(1);
            }
            // Commands finish at once.
            AUTOC => self.port[AUTOC] &= !bit(12),
            MSCA => self.port[MSCA] &= !bit(30),
            FDIRCMD => self.port[FDIRCMD] &= !3,
            FDIRCTRL => self.port[FDIRCTRL] |= bit(3),
            STATUS | MSRWD => self.port[offset] = old,
            _ if [DMATXCTL, VFTE, VFTE + 4].contains(&offset) => self.transmit(),
            _ => {}
        }
    }

    /// What is wrong with a write that has just been stored.
    fn offence(&self, offset: usize, old: u32, value: u32) -> Option<&'static str> {
        let (port, rising) = (&self.port, value & !old);
        let admits_a_vf =
            [VFRE, VFTE].contains(&(offset & !4)) && rising != 0 && !self.vfs.is_empty();
        Some(match offset {
            CTRL if value & RESETS != 0 && old & DMA_DISABLED == 0 => {
                "reset the port with its DMA running"
            }
            MTQC if value != old && port[RTTDCS] & bit(6) == 0 => {
                "changed MTQC with the arbiter running"
            }
            RXCTRL if rising & 1 != 0 && port[SECRXCTRL] & bit(1) == 0 => {
                "started reception without holding the security block, which can hang it"
            }
            RXCTRL if rising & 1 != 0 && (port[HLREG0] ^ port[RDRXCTL]) & bit(1) != 0 => {
                "started reception with HLREG0 and RDRXCTL at odds over the check sequence"
            }
            RTTBCNRC if value & bit(31) != 0 && port[RTTBCNRM] == 0 => "set a rate before RTTBCNRM",
            RTTBCNRC
                if value & bit(31) != 0
                    && (field(value, 14, 10) == 0 || field(value, 24, 7) != 0) =>
            {
                "set a rate factor outside 1 to 1024"
            }
            GSSR if port[SWSM] & 3 != 3 => "changed GSSR without holding both semaphores",
            _ if admits_a_vf && !self.is_in_64_pools() => {
                "admitted a VF before VT_CTL, GCR_EXT, GPIE, MRQC and MTQC all chose 64 pools"
            }
            _ if admits_a_vf && port[PFDTXGSWC] & 1 != 0 && port[0x3260] == 0 => {
                "switches between pools with no high-water mark in FCRTH, which can hang transmission"
            }
            _ => return None,
        })
    }

    fn is_in_64_pools(&self) -> bool {
        let port = &self.port;
        port.has_pools()
            && field(port[GCR_EXT], 0, 2) == 3
            && field(port[GPIE], 14, 2) == 3
            && [0x8, 0xb].contains(&field(port[MRQC], 0, 4))
            && port[MTQC] == 0x6
    }
}
