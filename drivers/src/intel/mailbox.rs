//! A virtual function's end of its mailbox, through which it asks the physical function for service.

use super::message::*;
use super::vf::{Fault, MailboxLayout, read_live};
use crate::hal::{Clock, Mmio};
use core::time::Duration;

const CONTROL: usize = 0x00;
const CONTROL_RESET: u32 = 1 << 26;

const REQUEST: u32 = 1 << 0;
const ACKNOWLEDGE: u32 = 1 << 1;
const OURS: u32 = 1 << 2;
/// Reading clears this and [`RESET_DONE`].
const HAS_MESSAGE: u32 = 1 << 4;
const RESETTING: u32 = 1 << 6;
const RESET_DONE: u32 = 1 << 7;

/// For each answer. Linux's drivers wait one second.
const PATIENCE: Duration = Duration::from_secs(2);

/// What has happened since the last look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    None,
    /// The link may have changed.
    Some,
    /// The function must [join](Mailbox::join) again.
    Forgotten,
}

/// Only one may be in use at a time, since looking at the mailbox clears its flags.
pub(super) struct Mailbox<'a, R, C> {
    pub layout: MailboxLayout,
    pub registers: &'a R,
    pub clock: &'a C,
}

impl<R: Mmio, C: Clock> Mailbox<'_, R, C> {
    /// Resets the function, which stops its queues. Returns its MAC address, if an administrator chose one.
    pub fn reset(&self) -> Result<Option<[u8; 6]>, Fault> {
        self.registers.write(CONTROL, CONTROL_RESET);
        self.wait(Fault::Resetting, |flags| flags & (RESETTING | RESET_DONE) == 0)?;
        let [verdict, low, high, ..] = self.exchange(&[RESET])?;
        let ([a, b, c, d], [e, f, ..]) = (low.to_le_bytes(), high.to_le_bytes());
        Ok(Some([a, b, c, d, e, f]).filter(|_| verdict & GRANTED != 0))
    }

    /// Resets the function, and has it served at `mac`. Returns how many queue pairs it may use.
    pub fn join(&self, mac: [u8; 6]) -> Result<u16, Fault> {
        if self.reset()? != Some(mac) {
            let [low, high] = mac_words(mac);
            self.ask("its MAC address", &[SET_MAC, low, high])?;
        }
        let mut queues = 1;
        if self.layout.negotiates {
            self.ask("version 1.1 of the mailbox protocol", &[NEGOTIATE, VERSION_1_1])?;
            let [_, transmit, receive, _, first] = self.ask("queues", &[GET_QUEUES])?;
            // Traffic classes would tie each queue to a priority.
            if first != 0 {
                return Err(Fault::Refused("untagged frames on the first queue"));
            }
            queues = transmit.min(receive).clamp(1, u16::MAX.into()) as u16;
        }
        self.ask("frames of the standard size", &[SET_MAX_FRAME, STANDARD_FRAME])?;
        Ok(queues)
    }

    /// Costs one register read if there is none.
    pub fn news(&self) -> Result<News, Fault> {
        let flags = read_live(self.registers, self.layout.control)?;
        Ok(if flags & RESETTING != 0 {
            return Err(Fault::Resetting);
        } else if flags & RESET_DONE != 0 {
            News::Forgotten
        } else if flags & HAS_MESSAGE == 0 {
            News::None
        } else if self.read()?[0] & CLEAR_TO_SEND == 0 {
            News::Forgotten
        } else {
            News::Some
        })
    }

    pub fn ask(&self, what: &'static str, request: &[u32]) -> Result<Message, Fault> {
        let answer = self.exchange(request)?;
        if answer[0] & GRANTED == 0 { Err(Fault::Refused(what)) } else { Ok(answer) }
    }

    /// Both ends write to the same words, so news can replace a request. It is then sent again.
    fn exchange(&self, request: &[u32]) -> Result<Message, Fault> {
        let deadline = self.clock.now() + PATIENCE;
        loop {
            self.lock()?;
            for (index, &word) in request.iter().enumerate() {
                self.registers.write(self.layout.words + 4 * index, word);
            }
            self.registers.write(self.layout.control, REQUEST);
            self.wait(Fault::SilentMailbox, |flags| flags & HAS_MESSAGE != 0)?;
            let answer = self.read()?;
            if answer[0] & KIND == request[0] & KIND && answer[0] & (GRANTED | REFUSED) != 0 {
                return Ok(answer);
            }
            if self.clock.now() > deadline {
                return Err(Fault::SilentMailbox);
            }
        }
    }

    fn read(&self) -> Result<Message, Fault> {
        self.lock()?;
        let message =
            core::array::from_fn(|index| self.registers.read(self.layout.words + 4 * index));
        self.registers.write(self.layout.control, ACKNOWLEDGE);
        Ok(message)
    }

    fn lock(&self) -> Result<(), Fault> {
        let take = || self.registers.write(self.layout.control, OURS);
        take();
        self.wait(Fault::SilentMailbox, |flags| {
            flags & OURS != 0 || {
                take();
                false
            }
        })
    }

    fn wait(&self, late: Fault, is_done: impl Fn(u32) -> bool) -> Result<(), Fault> {
        let look = || match read_live(self.registers, self.layout.control) {
            Ok(flags) if !is_done(flags) => None,
            outcome => Some(outcome.map(drop)),
        };
        self.clock.wait_for(PATIENCE, look).unwrap_or(Err(late))
    }
}
