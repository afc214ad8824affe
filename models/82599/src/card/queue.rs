//! A queue's block of registers, and the order in which they must be written.

use super::offload::Context;
use super::{Board, Card, Function, bit, field, port};
use std::time::Duration;

const BASE_LOW: usize = 0x00;
const BASE_HIGH: usize = 0x04;
const LENGTH: usize = 0x08;
pub const ORDERING: usize = 0x0c;
const HEAD: usize = 0x10;
pub const BUFFER_CONTROL: usize = 0x14;
const TAIL: usize = 0x18;
pub const CONTROL: usize = 0x28;
const WRITE_BACK_LOW: usize = 0x38;
const WRITE_BACK_HIGH: usize = 0x3c;

pub const ENABLE: u32 = bit(25);
const RELAXED_WRITE_BACK: u32 = bit(11);
pub const DESCRIPTOR: usize = 16;
/// How many transmit descriptors the card holds.
pub const ON_CHIP: usize = 40;

/// In the order of an interrupt allocation register's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Receive,
    Transmit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Stopped,
    /// It has been given a ring since it last ran.
    Prepared,
    /// It was told to start, and its driver has not yet seen that it has.
    Starting,
    Running,
    /// It met something that it cannot get past.
    Hung,
}

pub struct Queue {
    registers: [u32; 16],
    phase: Phase,
    /// The physical function's say on whether a full receive ring drops.
    pub must_drop: bool,
    pub contexts: [Option<Context>; 2],
    /// The link's speed over the queue's, with 14 fractional bits.
    pub slowdown: Option<u64>,
    /// When its rate lets the next frame go.
    pub free_at: Duration,
}

impl Queue {
    pub fn new(direction: Direction) -> Self {
        let mut registers = [0; 16];
        if direction == Direction::Transmit {
            registers[ORDERING / 4] = bit(9) | RELAXED_WRITE_BACK | bit(13);
        }
        let (phase, contexts) = (Phase::Stopped, [None; 2]);
        Self {
            registers,
            phase,
            must_drop: false,
            contexts,
            slowdown: None,
            free_at: Duration::ZERO,
        }
    }

    pub fn get(&self, register: usize) -> u32 {
        self.registers[register / 4]
    }

    fn address(&self, low: usize, high: usize) -> u64 {
        u64::from(self.get(high)) << 32 | u64::from(self.get(low))
    }

    pub fn read(&mut self, register: usize) -> u32 {
        if register == CONTROL && self.phase == Phase::Starting {
            self.phase = Phase::Running;
        }
        self.get(register)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Running)
    }

    pub fn stop(&mut self) {
        self.registers[CONTROL / 4] &= !ENABLE;
        if self.phase != Phase::Prepared {
            self.phase = Phase::Stopped;
        }
        self.contexts = [None; 2];
    }

    pub fn hang(&mut self) {
        self.phase = Phase::Hung;
    }

    fn entries(&self) -> usize {
        self.get(LENGTH) as usize / DESCRIPTOR
    }

    pub fn head(&self) -> u32 {
        self.get(HEAD)
    }

    /// How many descriptors the card may use.
    pub fn available(&self) -> usize {
        if !self.is_running() {
            return 0;
        }
        (self.get(TAIL) as usize + self.entries() - self.head() as usize) % self.entries()
    }

    /// The address of the descriptor that many after the head.
    pub fn descriptor(&self, ahead: usize) -> u64 {
        let index = (self.head() as usize + ahead) % self.entries();
        self.address(BASE_LOW, BASE_HIGH).wrapping_add((index * DESCRIPTOR) as u64)
    }

    pub fn advance(&mut self, count: usize) {
        self.registers[HEAD / 4] = ((self.head() as usize + count) % self.entries()) as u32;
    }

    /// Where the head is to be written, in place of the descriptors' done bits.
    pub fn head_write_back(&self) -> Option<u64> {
        Some(self.address(WRITE_BACK_LOW, WRITE_BACK_HIGH))
            .filter(|word| word & 1 != 0)
            .map(|word| word & !3)
    }

    /// What is wrong with starting it.
    fn unfitness(&self, direction: Direction) -> Option<&'static str> {
        let (control, buffers) = (self.get(CONTROL), self.get(BUFFER_CONTROL));
        let (prefetch, write_back) = (field(control, 0, 7), field(control, 16, 7));
        let sends_head = self.head_write_back().is_some();
        Some(match direction {
            _ if !self.get(BASE_LOW).is_multiple_of(128) => {
                "started a ring that is not aligned to 128 bytes"
            }
            _ if !self.get(LENGTH).is_multiple_of(128) || !(8..=8192).contains(&self.entries()) => {
                "started a ring whose length is not 8 to 8192 descriptors, in eights"
            }
            _ if self.head() != 0 || self.get(TAIL) != 0 => {
                "started a ring whose head or tail is not 0"
            }
            Direction::Receive if field(buffers, 25, 3) != 1 => {
                "asked for receive descriptors other than advanced ones with one buffer"
            }
            Direction::Receive if !(1..=16).contains(&field(buffers, 0, 5)) => {
                "asked for receive buffers outside 1 to 16 KiB"
            }
            Direction::Transmit if prefetch + write_back > ON_CHIP => {
                "set thresholds that add up to more than 40 descriptors"
            }
            Direction::Transmit if sends_head && write_back != 0 => {
                "set WTHRESH along with head write-back"
            }
            Direction::Transmit if sends_head && self.get(ORDERING) & RELAXED_WRITE_BACK != 0 => {
                "left head write-back free to pass earlier ones"
            }
            _ => return None,
        })
    }

    /// Returns what was wrong with the write.
    fn write(&mut self, direction: Direction, register: usize, value: u32) -> Option<&'static str> {
        let old = std::mem::replace(&mut self.registers[register / 4], value);
        match register {
            CONTROL if value & ENABLE == 0 => self.stop(),
            CONTROL if old & ENABLE == 0 => {
                self.phase = Phase::Starting;
                return self.unfitness(direction);
            }
            TAIL if self.phase == Phase::Prepared && value != 0 => {
                return Some("moved a tail before starting its queue");
            }
            TAIL if self.phase == Phase::Starting
                && direction == Direction::Receive
                && value != 0 =>
            {
                return Some("moved a receive tail before seeing that its queue had started");
            }
            TAIL if self.is_running() && value as usize >= self.entries() => {
                return Some("moved a tail past the end of its ring");
            }
            BASE_LOW | BASE_HIGH | LENGTH | HEAD | WRITE_BACK_LOW | WRITE_BACK_HIGH
                if self.is_running() && value != old =>
            {
                return Some("changed a ring while its queue was running");
            }
            BASE_LOW if self.phase == Phase::Stopped && value != 0 => self.phase = Phase::Prepared,
            _ => {}
        }
        None
    }
}

impl<B: Board> Card<B> {
    pub(super) fn write_queue(
        &mut self,
        writer: Function,
        direction: Direction,
        index: usize,
        register: usize,
        value: u32,
    ) {
        let starts = register == CONTROL && value & ENABLE != 0;
        let is_early =
            starts && direction == Direction::Transmit && self.port[port::DMATXCTL] & 1 == 0;
        let is_owner = writer == self.owner(index);
        let queue = self.queue(direction, index);
        let offence = queue.write(direction, register, value);
        let offence = offence.or(is_early.then_some("started a transmit queue before DMATXCTL.TE"));
        // The physical function starts and stops a VF's queue to unwedge it, whatever its state.
        if offence.is_some() && queue.is_running() || starts && !is_owner {
            queue.hang();
        }
        if let Some(offence) = offence.filter(|_| is_owner || !starts) {
            self.board.complain(writer, offence);
        }
        if direction == Direction::Transmit && register == TAIL {
            self.transmit();
        }
    }
}
