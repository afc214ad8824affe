//! Mediated VICs, from their holder's side: memory that it shares with the mediator, and no function.

use super::{Function, Host, Line, Tenant};
use alloc::vec::Vec;
use arrakis_abi::grant::Grant;
use arrakis_abi::mediator::{Slot, TRANSMIT_RING};
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use core::ops::Range;

/// The line of an application's first seat. A host's own lines are below it.
pub const FIRST_SEAT_LINE: Line = 1 << 31;

/// What is behind a VIC.
pub enum Backing<Id> {
    Direct(Id),
    /// By its place among its application's seats.
    Mediated(usize),
}

/// The slots that are kept for one application: first for its VNICs, and then for its VSICs.
pub struct Seats<H: Host> {
    pub first: Slot,
    pub vnics: usize,
    pub list: Vec<Seat<H>>,
}

pub struct Seat<H: Host> {
    pub taken: Option<Taken<H>>,
    /// The mediator has yet to be told.
    pub has_changed: bool,
}

pub struct Taken<H: Host> {
    pub vic: Handle,
    pub rings: H::Shared,
    pub len: u64,
    /// Whether the mediator that runs now has the rings.
    pub is_lent: bool,
}

/// A seat that has its memory, and waits for its VIC's handle.
pub struct Booking<H: Host> {
    seat: usize,
    rings: H::Shared,
    pub len: u64,
}

pub type Booked<H, Id> = (Function<Backing<Id>, <H as super::Memories>::Memory>, Booking<H>);

impl<H: Host> Seats<H> {
    pub fn new(first: Slot, vnics: usize, vsics: usize) -> Self {
        let list = (0..vnics + vsics).map(|_| Seat { taken: None, has_changed: false }).collect();
        Self { first, vnics, list }
    }

    fn for_vnics(&self) -> Range<usize> {
        0..self.vnics
    }

    pub fn for_vsics(&self) -> Range<usize> {
        self.vnics..self.list.len()
    }

    /// Notes a change to a VIC, if it is mediated.
    pub fn touch<Id>(&mut self, backing: &Backing<Id>) {
        if let Backing::Mediated(seat) = *backing {
            self.list[seat].has_changed = true;
        }
    }
}

impl<Id, Memory> Function<Id, Memory> {
    pub(super) fn direct(self) -> Function<Backing<Id>, Memory> {
        Function { id: Backing::Direct(self.id), registers: self.registers, lines: self.lines }
    }
}

/// A ring grows with the grant, up to the buffers of a direct VIC.
fn ring_len(grant: &Grant, most: u64) -> u64 {
    PAGE_SIZE as u64 + (1 << (grant.memory / 64).clamp(256 << 10, most).ilog2())
}

impl<H: Host> Tenant<H> {
    pub(super) fn book_vnic<Id>(&mut self, host: &mut H) -> Result<Booked<H, Id>, Error> {
        self.book(
            host,
            self.seats.for_vnics(),
            TRANSMIT_RING as u64 + ring_len(&self.grant, 4 << 20),
        )
    }

    pub(super) fn book_vsic<Id>(&mut self, host: &mut H) -> Result<Booked<H, Id>, Error> {
        self.book(host, self.seats.for_vsics(), ring_len(&self.grant, 2 << 20))
    }

    fn book<Id>(
        &mut self,
        host: &mut H,
        mut among: Range<usize>,
        len: u64,
    ) -> Result<Booked<H, Id>, Error> {
        let seat = among.find(|&seat| self.seats.list[seat].taken.is_none());
        let seat = seat.filter(|_| len <= self.pinnable()).ok_or(Error::Exhausted)?;
        let registers = host.create_memory(self.objects.app, len)?;
        let booking = Booking { seat, rings: host.share(&registers)?, len };
        let lines = [FIRST_SEAT_LINE + seat as Line].into();
        Ok((Function { id: Backing::Mediated(seat), registers, lines }, booking))
    }

    pub(super) fn take_seat(&mut self, Booking { seat, rings, len }: Booking<H>, vic: Handle) {
        self.pinned += len;
        let taken = Some(Taken { vic, rings, len, is_lent: false });
        self.seats.list[seat] = Seat { taken, has_changed: true };
    }

    /// Parts a VIC from its holder. Returns its function, if it has one, to be destroyed.
    ///
    /// A mediated VIC's pages stay until the mediator too has let go of them.
    pub(super) fn release<Id>(
        &mut self,
        host: &mut H,
        function: Function<Backing<Id>, H::Memory>,
    ) -> Option<Id> {
        let Function { id, registers, lines } = function;
        match id {
            Backing::Direct(id) => Some(self.retire(host, Function { id, registers, lines })),
            Backing::Mediated(seat) => {
                self.wires.cut(super::Event::Interrupt(lines[0]));
                let seat = &mut self.seats.list[seat];
                self.pinned -= seat.taken.take().map_or(0, |taken| taken.len);
                seat.has_changed = true;
                None
            }
        }
    }
}
