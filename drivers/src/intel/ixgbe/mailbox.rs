//! The physical function's end of the mailboxes. Their owners are not trusted: no message changes what a
//! VF may send or receive, and nothing here waits for one.

use super::registers::*;
use super::{PhysicalFunction, QUEUES_PER_VF};
use crate::hal::Mmio;
use crate::intel::message::*;

const SEND: u32 = 1 << 0;
const ACKNOWLEDGE: u32 = 1 << 1;
const OURS: u32 = 1 << 3;
const TAKE_FROM_VF: u32 = 1 << 4;
const WORDS: usize = 16;

impl<R: Mmio> PhysicalFunction<R> {
    /// Answers each VF at most once.
    pub(super) fn serve_mailboxes(&mut self) {
        let take = |cause: usize, clear: usize| {
            let causes = self.registers.read(cause);
            if causes != 0 {
                self.registers.write(clear, causes);
            }
            u64::from(causes)
        };
        // Requests first: a reset that came before one of them is then sure to be seen.
        let requests =
            [0, 1, 2, 3].map(|n| (take(MBVFICR + 4 * n, MBVFICR + 4 * n) & 0xffff) << (16 * n));
        let resets = [0, 1].map(|n| take(VFLRE[n], VFLREC + 4 * n) << (32 * n));
        let (requests, resets): (u64, u64) = (requests.iter().sum(), resets.iter().sum());
        for vf in 0..self.pools.len() {
            if resets >> vf & 1 != 0 {
                self.forget(vf);
            }
            if requests >> vf & 1 != 0 && self.pools[vf].is_some() && self.lock(vf) {
                let request = core::array::from_fn(|word| self.registers.read(word_of(vf, word)));
                self.registers.write(PFMAILBOX + 4 * vf, ACKNOWLEDGE);
                let answer = self.answer(vf, request);
                self.send(vf, answer);
            }
        }
    }

    /// Tells a VF to look at its link, or to start again if it has been reset.
    pub fn notify(&self, vf: usize) {
        if let Some(pool) = &self.pools[vf] {
            self.send(vf, [NEWS | if pool.has_joined { CLEAR_TO_SEND } else { 0 }, 0, 0, 0, 0]);
        }
    }

    pub(super) fn wipe_mailbox(&self, vf: usize) {
        self.registers.write(PFMAILBOX + 4 * vf, TAKE_FROM_VF);
        self.lock(vf);
        self.registers.clear(word_of(vf, 0), WORDS);
        self.registers.write(PFMAILBOX + 4 * vf, 0);
    }

    fn answer(&mut self, vf: usize, request: Message) -> Message {
        let [first, argument, ..] = request;
        let Some(pool) = &mut self.pools[vf] else { return [first | REFUSED, 0, 0, 0, 0] };
        let (kind, mac) = (first & (KIND | INFO), pool.mac);
        if first == RESET {
            pool.has_joined = true;
            self.admit(vf);
            let [low, high] = mac_words(mac);
            return [RESET | GRANTED, low, high, 0, 0];
        }
        if !pool.has_joined {
            return [kind | REFUSED, 0, 0, 0, 0];
        }
        let is_granted = match kind & KIND {
            SET_MAC => names_mac(&request, mac),
            SET_MAX_FRAME => argument <= self.max_frame,
            NEGOTIATE => [VERSION_1_0, VERSION_1_1].contains(&argument),
            // What it has already: VLAN 0, every multicast, and no other address.
            SET_VLAN => argument == 0,
            SET_MULTICAST => true,
            SET_EXTRA_MAC => kind & INFO == 0,
            GET_QUEUES => {
                let queues = QUEUES_PER_VF as u32;
                return [GET_QUEUES | GRANTED | CLEAR_TO_SEND, queues, queues, 0, 0];
            }
            _ => false,
        };
        [kind | CLEAR_TO_SEND | if is_granted { GRANTED } else { REFUSED }, argument, 0, 0, 0]
    }

    /// A VF that holds its own mailbox goes unanswered.
    fn lock(&self, vf: usize) -> bool {
        self.registers.write(PFMAILBOX + 4 * vf, OURS);
        self.registers.read(PFMAILBOX + 4 * vf) & OURS != 0
    }

    fn send(&self, vf: usize, message: Message) {
        if self.lock(vf) {
            (0..)
                .zip(message)
                .for_each(|(word, value)| self.registers.write(word_of(vf, word), value));
            self.registers.write(PFMAILBOX + 4 * vf, SEND);
            self.registers.flush();
        }
    }
}

fn word_of(vf: usize, word: usize) -> usize {
    PFMBMEM + 4 * (WORDS * vf + word)
}
