//! The 82599's physical function: the link, the switch between the wire and the VFs, and their mailboxes.
//!
//! It has no queues, and does no DMA. VF `n` has pool `n`, MAC address entry `n` and queues `2n` and `2n + 1`.
//!
//! Writes are posted, so each operation ends with a read. Else a VF's owner, once woken, could overtake them.

mod link;
mod mailbox;
mod port;
mod rate;
mod registers;
mod steering;

pub use link::Medium;
pub use rate::{LEAST_RATE, Limit};
pub use steering::{FILTERS, Flow};

use super::message::mac_words;
use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use alloc::{vec, vec::Vec};
use registers::*;

/// The vendor and device ids of a VF.
pub const VF_ID: (u16, u16) = (0x8086, 0x10ed);
/// The last pool is the physical function's.
pub const MAX_VFS: u16 = 63;
/// The bytes of BAR 0 that hold registers.
pub const REGISTERS_LEN: u64 = 0x2_0000;

const QUEUES_PER_VF: usize = 2;
const CHECK_SEQUENCE: u32 = 4;
const RAH_VALID: u32 = 1 << 31;
/// Untagged frames, multicasts that pass the hash, and broadcasts.
const VMOLR_RECEIVE: u32 = 1 << 24 | 1 << 25 | 1 << 27;
/// All that a queue's owner can write besides its control register: base, length, DMA ordering, head,
/// tail, and then buffer control or the address for head write-back.
const RECEIVE_STATE: [usize; 7] = [0x00, 0x04, 0x08, 0x0c, 0x10, 0x18, 0x14];
const TRANSMIT_STATE: [usize; 8] = [0x00, 0x04, 0x08, 0x0c, 0x10, 0x18, 0x38, 0x3c];
const WRITE_BACK_ADDRESS: usize = 0x38;

/// VFs are numbered from 0.
#[derive(Debug)]
pub struct PhysicalFunction<R> {
    registers: Registers<R>,
    /// With the check sequence.
    max_frame: u32,
    /// The link's, as last seen.
    speed: Option<u64>,
    /// By VF, while it is open.
    pools: Vec<Option<Pool>>,
    filters: Vec<steering::Owner>,
}

#[derive(Clone, Debug)]
struct Pool {
    mac: [u8; 6],
    limit: Limit,
    /// Whether its owner has asked for service since the VF was last reset.
    has_joined: bool,
}

impl<R: Mmio> PhysicalFunction<R> {
    /// Resets the port, starts negotiating the link, and sets the switch up for `vfs` VFs, all shut out.
    /// The card takes in no frame longer than `max_frame`.
    pub fn new(
        registers: R,
        medium: Medium,
        vfs: usize,
        max_frame: u16,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        assert!(vfs <= MAX_VFS.into());
        let (registers, max_frame) = (Registers(registers), u32::from(max_frame) + CHECK_SEQUENCE);
        registers.reset(clock)?;
        registers.start_link(medium, clock)?;
        registers.start_switch(max_frame, clock)?;
        Ok(Self {
            registers,
            max_frame,
            speed: None,
            pools: vec![None; vfs],
            filters: vec![None; FILTERS],
        })
    }

    /// Does what MSI-X vector 0 interrupts for: answers the mailboxes, and follows the link. It waits for
    /// nothing, and may be called at any time.
    pub fn serve(&mut self) -> Result<(), Error> {
        self.registers.is_present().inspect_err(|_| self.speed = None)?;
        self.registers.write(EICR, u32::MAX);
        self.serve_mailboxes();
        let speed = self.registers.link_speed();
        if core::mem::replace(&mut self.speed, speed) != speed {
            for vf in (0..self.pools.len()).filter(|&vf| self.pools[vf].is_some()) {
                self.apply_limit(vf);
                self.notify(vf);
            }
        }
        Ok(())
    }

    /// As it was last [served](Self::serve).
    pub fn has_link(&self) -> bool {
        self.speed.is_some()
    }

    /// Whether a VF's owner has asked for service since the VF was last reset.
    pub fn has_joined(&self, vf: usize) -> bool {
        self.pools[vf].as_ref().is_some_and(|pool| pool.has_joined)
    }

    /// Lets a VF send from `mac`, and from no other address, once it has asked through its mailbox. It
    /// receives nothing yet.
    pub fn open(&mut self, vf: usize, mac: [u8; 6]) {
        let (registers, [low, high]) = (&self.registers, mac_words(mac));
        self.pools[vf] = Some(Pool { mac, limit: Limit::default(), has_joined: false });
        registers.set_pool(MPSAR + 8 * vf, vf, true);
        registers.set_pool(VLVFB, vf, true);
        registers.write(RAL + 8 * vf, low);
        registers.flush();
        registers.write(RAH + 8 * vf, high | RAH_VALID);
        self.apply_limit(vf);
    }

    /// Whether an open VF gets broadcasts, multicasts and the frames for its MAC address.
    pub fn set_receiving(&self, vf: usize, receiving: bool) {
        self.registers.write(VMOLR + 4 * vf, if receiving { VMOLR_RECEIVE } else { 0 });
        self.registers.flush();
    }

    /// Stops a VF's queues, and scrubs what a function-level reset would leave of its owner.
    pub fn close(&mut self, vf: usize) {
        self.pools[vf] = None;
        self.forget(vf);
        self.unsteer(vf, None);
        self.set_receiving(vf, false);
        let registers = &self.registers;
        registers.write(RAH + 8 * vf, 0);
        registers.flush();
        registers.write(RAL + 8 * vf, 0);
        registers.set_pool(MPSAR + 8 * vf, vf, false);
        registers.set_pool(VLVFB, vf, false);
        for queue in queues_of(vf) {
            let (receive, transmit) = (receive_block(queue), transmit_block(queue));
            [receive, transmit].iter().for_each(|block| registers.write(block + QUEUE_CONTROL, 0));
            RECEIVE_STATE.iter().for_each(|at| registers.write(receive + at, 0));
            TRANSMIT_STATE.iter().for_each(|at| registers.write(transmit + at, 0));
        }
        self.wipe_mailbox(vf);
        registers.flush();
    }

    /// Shuts a VF that is reset out of the switch, until it asks again.
    pub fn forget(&mut self, vf: usize) {
        if let Some(pool) = &mut self.pools[vf] {
            pool.has_joined = false;
        }
        self.registers.set_pool(VFRE, vf, false);
        self.registers.set_pool(VFTE, vf, false);
        // A queue that is reset in mid-frame can stay hung until it has been started and stopped.
        for control in queues_of(vf).map(|queue| transmit_block(queue) + QUEUE_CONTROL) {
            let value = self.registers.read(control);
            if value != 0 {
                self.registers.write(control, value | QUEUE_ENABLE);
                self.registers.write(control, value & !QUEUE_ENABLE);
            }
        }
        self.registers.flush();
    }

    fn admit(&self, vf: usize) {
        // No reset clears it.
        queues_of(vf)
            .for_each(|queue| self.registers.clear(transmit_block(queue) + WRITE_BACK_ADDRESS, 2));
        self.registers.set_pool(VFRE, vf, true);
        self.registers.set_pool(VFTE, vf, true);
    }
}

fn queues_of(vf: usize) -> core::ops::Range<usize> {
    vf * QUEUES_PER_VF..(vf + 1) * QUEUES_PER_VF
}
