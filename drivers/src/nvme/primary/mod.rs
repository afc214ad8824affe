//! The controller that the control plane runs. It does the little block I/O that the control plane needs
//! for itself, and sets up the controllers that others drive.

mod dividing;
mod lending;

pub use dividing::ControllerId;

use super::controller::{BlockingQueue, Controller, Rings};
use super::io::{self, Blocks, Direction};
use super::quirks::Quirks;
use crate::hal::{Clock, Dma, Mmio, copy_in, copy_out};
use crate::platform::{Error, PAGE};
use alloc::collections::BTreeMap;
use core::ops::Range;

/// The PCI class, subclass and programming interface.
pub const CLASS: u32 = 0x01_08_02;

const IDENTIFY: u8 = 0x06;

// What to identify.
const ACTIVE_NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const COMMAND_SET: u32 = 0x06;

const HAS_WRITE_ZEROES: u16 = 1 << 3;
/// Namespace management, and virtualization management.
const CAN_BE_DIVIDED: u16 = 1 << 3 | 1 << 7;
/// How many ids are tried for an active namespace.
const MOST_NAMESPACES: u32 = 1024;
/// What a command's 16-bit count can reach with the smallest sectors.
const MAX_TRANSFER_SHIFT: u8 = 13;

/// The pages that the controller must be able to reach.
#[derive(Debug)]
pub struct Memory<D> {
    pub admin: Rings<D>,
    pub io: Rings<D>,
    pub buffer: D,
    /// For the admin rings of whichever controller is being lent. They may be `admin` if only this one is.
    pub lent_admin: Rings<D>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub id: u32,
    pub sectors: u64,
    pub sector_size: u32,
}

#[derive(Debug)]
pub struct Primary<D, R, C> {
    clock: C,
    controller: Controller<D, R>,
    io: BlockingQueue<D, R>,
    buffer: D,
    lent_admin: Rings<D>,
    quirks: Quirks,
    id: ControllerId,
    max_transfer: u32,
    max_zeroes: u32,
    last_namespace: u32,
    can_be_divided: bool,
    /// A drive may not check a detach against the truth, so none is sent that this does not justify.
    attachments: BTreeMap<u32, ControllerId>,
    as_found: BTreeMap<u32, ControllerId>,
}

impl<D: Dma, R: Mmio + Clone, C: Clock> Primary<D, R, C> {
    /// Resets the controller, which takes every secondary offline.
    pub fn start(registers: R, memory: Memory<D>, clock: C, quirks: Quirks) -> Result<Self, Error> {
        let Memory { admin, io, buffer, lent_admin } = memory;
        let mut controller = Controller::start(registers, admin, &clock, quirks)?;
        controller.admin(&clock, IDENTIFY, 0, buffer.device_address(), [CONTROLLER, 0])?;
        let limit = |shift| {
            (PAGE as u32)
                << if shift == 0 { MAX_TRANSFER_SHIFT } else { MAX_TRANSFER_SHIFT.min(shift) }
        };
        let max_transfer = limit(buffer.read(77));
        let can_zero = buffer.read::<u16>(520) & HAS_WRITE_ZEROES != 0;
        let mut this = Self {
            id: ControllerId(buffer.read(78)),
            // One page of data needs no list.
            max_transfer: if quirks.fussy_lists { PAGE as u32 } else { max_transfer },
            max_zeroes: 0,
            last_namespace: buffer.read::<u32>(516).min(MOST_NAMESPACES),
            can_be_divided: buffer.read::<u16>(256) & CAN_BE_DIVIDED == CAN_BE_DIVIDED,
            io: controller.open_io_queue(&clock, io)?,
            clock,
            controller,
            buffer,
            lent_admin,
            quirks,
            attachments: BTreeMap::new(),
            as_found: BTreeMap::new(),
        };
        this.max_zeroes = if !can_zero || quirks.broken_write_zeroes {
            0
        } else if quirks.unlimited_write_zeroes {
            limit(0)
        } else if this.controller.is_at_least(1, 2) && this.try_identify(COMMAND_SET, 0)? {
            Some(this.buffer.read(1)).filter(|&shift| shift != 0).map_or(max_transfer, limit)
        } else {
            max_transfer
        };
        Ok(this)
    }

    /// Whether it can lend queues and namespaces to secondaries.
    pub fn can_be_divided(&self) -> bool {
        self.can_be_divided
    }

    /// The most bytes that one command may zero. It is 0 if the drive cannot be trusted to, in any
    /// namespace that has been listed.
    pub fn max_zeroes(&self) -> u32 {
        self.max_zeroes
    }

    /// The first that is attached and has plain sectors of 512 to 4,096 bytes. The oldest drives cannot
    /// list them, so each id is tried.
    pub fn first_namespace(&mut self) -> Result<Namespace, Error> {
        for id in 1..=self.last_namespace {
            if self.try_identify(ACTIVE_NAMESPACE, id)?
                && let Some(namespace) = self.identified_namespace(id)
            {
                return Ok(namespace);
            }
        }
        Err(Error::Lacks(
            "an attached namespace with sectors of 512 to 4,096 bytes and no metadata",
        ))
    }

    fn identified_namespace(&mut self, id: u32) -> Option<Namespace> {
        let chosen: u8 = self.buffer.read(26);
        let format = 128 + 4 * usize::from(chosen & 0xf | chosen >> 1 & 0x30);
        let [0, 0, shift @ 9..=12, _] = self.buffer.read::<[u8; 4]>(format) else { return None };
        let sectors = Some(self.buffer.read::<u64>(0).min(u64::MAX >> shift)).filter(|&n| n > 0)?;
        // Zeroing deallocates, which must be known to leave zeros.
        if self.buffer.read::<u8>(33) & 7 != 1 {
            self.max_zeroes = 0;
        }
        Some(Namespace { id, sectors, sector_size: 1 << shift })
    }

    /// Reads whole pages at an offset of whole sectors. Like all I/O here, it needs the namespace attached.
    pub fn read(&mut self, from: Namespace, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        for (page, offset) in bytes.chunks_exact_mut(PAGE).zip((offset..).step_by(PAGE)) {
            self.transfer_page(Direction::Read, from, offset)?;
            copy_out(&self.buffer, page);
        }
        Ok(())
    }

    /// Writes whole pages at an offset of whole sectors.
    pub fn write(&mut self, to: Namespace, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        for (page, offset) in bytes.chunks_exact(PAGE).zip((offset..).step_by(PAGE)) {
            copy_in(&self.buffer, page);
            self.transfer_page(Direction::Write, to, offset)?;
        }
        Ok(())
    }

    /// Makes whole sectors read as zeros, and lets the drive reclaim them.
    pub fn zero(&mut self, on: Namespace, bytes: Range<u64>) -> Result<(), Error> {
        let (sector, most) = (u64::from(on.sector_size), u64::from(self.max_zeroes));
        if most == 0 {
            return Err(Error::Lacks("the Write Zeroes command"));
        }
        let commands = bytes.clone().step_by(most as usize).map(|at| {
            let count = (most.min(bytes.end - at) / sector) as u32;
            io::zero(0, Blocks { namespace: on.id, first: at / sector, count })
        });
        self.io.run(&self.clock, commands)
    }

    pub fn flush(&mut self, namespace: u32) -> Result<(), Error> {
        self.io.run(&self.clock, [io::flush(0, namespace)])
    }

    pub fn shut_down(&mut self) -> Result<(), Error> {
        self.controller.shut_down(&self.clock)
    }

    fn transfer_page(
        &mut self,
        direction: Direction,
        on: Namespace,
        offset: u64,
    ) -> Result<(), Error> {
        let (first, count) = (offset / u64::from(on.sector_size), PAGE as u32 / on.sector_size);
        let blocks = Blocks { namespace: on.id, first, count };
        let command = io::transfer(0, direction, blocks, [self.buffer.device_address(), 0]);
        self.io.run(&self.clock, [command])
    }

    fn identify(&mut self, what: u32, namespace: u32) -> Result<(), Error> {
        self.admin(IDENTIFY, namespace, [what, 0])
    }

    /// Returns whether the drive knew what was meant.
    fn try_identify(&mut self, what: u32, namespace: u32) -> Result<bool, Error> {
        match self.identify(what, namespace) {
            Err(Error::Refused { .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn admin(&mut self, opcode: u8, namespace: u32, dwords: [u32; 2]) -> Result<(), Error> {
        self.controller.admin(&self.clock, opcode, namespace, self.buffer.device_address(), dwords)
    }
}
