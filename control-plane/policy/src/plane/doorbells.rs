//! Doorbells, and the events that ring them.

use super::objects::{Object, of_kind};
use super::seats::FIRST_SEAT_LINE;
use super::{App, Function, Host, Line, Plane, Tenant};
use alloc::collections::{BTreeMap, BTreeSet};
use arrakis_abi::control::Source;
use arrakis_abi::{Error, Handle};
use core::ops::RangeInclusive;

/// The most doorbells that one source rings, which bounds the work of a ring.
pub const MAX_PER_SOURCE: usize = 64;

/// Something that happens to an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Interrupt(Line),
    Console,
    /// At a channel or a listener, by its handle.
    Peer(u64),
    /// At a doorbell of the grant, by its place there.
    Named(usize),
}

/// A named doorbell that has been opened.
pub struct Named {
    waiter: App,
    index: usize,
}

/// Which events ring which doorbells.
pub struct Wires<Charge> {
    by_event: BTreeSet<(Event, u64)>,
    by_doorbell: BTreeMap<(u64, Event), Charge>,
    /// Those that came while they rang nothing.
    missed: BTreeSet<Event>,
}

impl<Charge> Default for Wires<Charge> {
    fn default() -> Self {
        Self { by_event: BTreeSet::new(), by_doorbell: BTreeMap::new(), missed: BTreeSet::new() }
    }
}

impl<Charge> Wires<Charge> {
    const COST: usize = 4 * size_of::<(Event, u64, Charge)>();

    fn doorbells(&self, event: Event) -> impl Iterator<Item = Handle> {
        self.by_event.range((event, 0)..=(event, u64::MAX)).map(|&(_, doorbell)| Handle(doorbell))
    }

    fn events(
        &self,
        doorbell: Handle,
        among: RangeInclusive<Event>,
    ) -> impl Iterator<Item = Event> {
        let range = (doorbell.0, *among.start())..=(doorbell.0, *among.end());
        self.by_doorbell.range(range).map(|(&(_, event), _)| event)
    }

    fn remove(&mut self, event: Event, doorbell: Handle) {
        self.by_event.remove(&(event, doorbell.0));
        self.by_doorbell.remove(&(doorbell.0, event));
    }

    /// Forgets an event whose source has been closed.
    pub fn cut(&mut self, event: Event) {
        while let Some(doorbell) = { self.doorbells(event).next() } {
            self.remove(event, doorbell);
        }
        self.missed.remove(&event);
    }
}

impl<H: Host> Plane<H> {
    /// Rings the doorbells that wait for an event.
    pub fn raise(&mut self, host: &mut H, app: App, event: Event) {
        self.tenant(app).raise(host, event);
    }

    /// Serves [`RING`](arrakis_abi::call::RING).
    pub fn ring(&mut self, host: &mut H, app: App, handle: Handle) -> Result<(), Error> {
        match self.tenant(app).objects.get_mut(handle)? {
            Object::Doorbell(doorbell) => host.ring(app, handle, doorbell),
            &mut Object::Named(Named { waiter, index }) => {
                self.raise(host, waiter, Event::Named(index));
            }
            Object::Channel(end) => {
                let (channel, side) = (end.channel, end.side);
                self.ring_end(host, channel, side.other())?;
            }
            _ => self.ring_mediated(host, app, handle)?,
        }
        Ok(())
    }

    pub fn doorbell(&mut self, app: App, handle: Handle) -> Result<&mut H::Doorbell, Error> {
        of_kind!(Doorbell, self.tenant(app).objects.get_mut(handle))
    }

    /// The host's interrupts that ring a doorbell.
    pub fn lines(&self, app: App, doorbell: Handle) -> impl Iterator<Item = Line> {
        let all = Event::Interrupt(0)..=Event::Interrupt(FIRST_SEAT_LINE - 1);
        self.tenants[usize::from(app)].wires.events(doorbell, all).filter_map(|event| match event {
            Event::Interrupt(line) => Some(line),
            _ => None,
        })
    }

    pub(super) fn open_doorbell(
        &mut self,
        host: &mut H,
        app: App,
        name: &str,
    ) -> Result<Handle, Error> {
        let place = |tenant: &Tenant<H>| {
            let index = tenant.grant.doorbells.wait.iter().position(|own| own == name)?;
            Some(Named { waiter: tenant.objects.app, index })
        };
        let may_ring = self.grant(app).doorbells.ring.iter().any(|granted| granted == name);
        let named = self.tenants.iter().find_map(place);
        let named = named.filter(|named| may_ring || named.waiter == app).ok_or(Error::Denied)?;
        let objects = &mut self.tenant(app).objects;
        let room = objects.reserve(host, 0)?;
        Ok(objects.insert(room, Object::Named(named)))
    }
}

impl<H: Host> Tenant<H> {
    pub(super) fn create_doorbell(
        &mut self,
        host: &mut H,
        source: Source,
    ) -> Result<Handle, Error> {
        let wire = self.event(source)?.map(|event| self.wire(host, event)).transpose()?;
        let room = self.objects.reserve(host, 0)?;
        let doorbell = host.create_doorbell(self.objects.app)?;
        let handle = self.objects.insert(room, Object::Doorbell(doorbell));
        wire.into_iter().for_each(|wire| self.join(host, wire, handle));
        Ok(handle)
    }

    pub(super) fn add_source(
        &mut self,
        host: &mut H,
        doorbell: Handle,
        source: Source,
    ) -> Result<(), Error> {
        of_kind!(Doorbell, self.objects.get(doorbell))?;
        if let Some(event) = self.event(source)? {
            let wire = self.wire(host, event)?;
            self.join(host, wire, doorbell);
        }
        Ok(())
    }

    pub(super) fn close_doorbell(&mut self, host: &mut H, handle: Handle, doorbell: H::Doorbell) {
        let all = Event::Interrupt(0)..=Event::Named(usize::MAX);
        while let Some(event) = { self.wires.events(handle, all.clone()).next() } {
            self.wires.remove(event, handle);
        }
        host.close_doorbell(self.objects.app, handle, doorbell);
    }

    pub(super) fn raise(&mut self, host: &mut H, event: Event) {
        let (app, mut is_heard) = (self.objects.app, false);
        for handle in self.wires.doorbells(event) {
            if let Ok(doorbell) = of_kind!(Doorbell, self.objects.get_mut(handle)) {
                host.ring(app, handle, doorbell);
                is_heard = true;
            }
        }
        if !is_heard {
            self.wires.missed.insert(event);
        }
    }

    /// Parts a function from its holder, so that it can be destroyed.
    pub(super) fn retire<Id>(&mut self, host: &mut H, function: Function<Id, H::Memory>) -> Id {
        host.revoke(self.objects.app, function.registers);
        function.lines.into_iter().for_each(|line| self.wires.cut(Event::Interrupt(line)));
        function.id
    }

    fn event(&self, source: Source) -> Result<Option<Event>, Error> {
        Ok(Some(match source {
            Source::Nothing => return Ok(None),
            Source::Console => Event::Console,
            Source::Queue { vic, queue } => {
                let lines = match self.objects.get(vic)? {
                    Object::Vnic(vnic) => &vnic.function.lines,
                    Object::Vsic(vsic) => &vsic.function.lines,
                    _ => return Err(Error::BadHandle),
                };
                Event::Interrupt(*lines.get(usize::from(queue)).ok_or(Error::Invalid)?)
            }
            Source::Peer(handle) => match self.objects.get(handle)? {
                Object::Channel(_) | Object::Listener(_) => Event::Peer(handle.0),
                Object::Named(named) if named.waiter == self.objects.app => {
                    Event::Named(named.index)
                }
                Object::Named(_) => return Err(Error::Denied),
                _ => return Err(Error::BadHandle),
            },
        }))
    }

    /// Makes sure that an event can ring one more doorbell.
    fn wire(&self, host: &mut H, event: Event) -> Result<(Event, H::Charge), Error> {
        if self.wires.doorbells(event).count() >= MAX_PER_SOURCE {
            return Err(Error::Exhausted);
        }
        Ok((event, host.charge(self.objects.app, Wires::<H::Charge>::COST)?))
    }

    fn join(&mut self, host: &mut H, (event, charge): (Event, H::Charge), doorbell: Handle) {
        self.wires.by_event.insert((event, doorbell.0));
        self.wires.by_doorbell.insert((doorbell.0, event), charge);
        if self.wires.missed.remove(&event) {
            self.raise(host, event);
        }
    }
}
