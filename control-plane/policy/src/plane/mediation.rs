//! The control plane's side of its [conversation](arrakis_abi::mediator) with the mediator.

use super::objects::{Object, of_kind};
use super::seats::{Backing, FIRST_SEAT_LINE, Seats};
use super::zeroing::MAX_ATTEMPTS;
use super::{App, Event, Host, Line, Plane, Tenant};
use crate::placement::Placement;
use crate::vsa::{Pool, TABLE_NAMESPACE};
use arrakis_abi::control::{Extent, Reply};
use arrakis_abi::filter::{Filter, PortRange, Protocol};
use arrakis_abi::mediator::{Answer, Ask, Chore, Duties, NAME, Notice, Reach, Slot, Vic, board};
use arrakis_abi::{Error, Handle};
use core::sync::atomic::Ordering::*;

/// The number of every chore that writes a block of the VSA table.
const TABLE_CHORE: u64 = u64::MAX;

pub struct Mediation<H: Host> {
    app: App,
    /// The board and the doorbell of the mediator that runs.
    post: Option<(H::Shared, Handle)>,
    chores_made: u64,
    /// How many mediators have ended with the present block of the table unwritten.
    table_attempts: u8,
}

/// The mediator's way to a VIC's rings.
pub struct Lent<H: Host> {
    pub pages: H::Memory,
    holder: App,
    seat: usize,
}

impl<H: Host> Plane<H> {
    /// Hands VICs over to the mediator, which is the last application, before any has started.
    pub fn mediate(&mut self, placements: &[Placement]) {
        let Some((mediator, others)) = self.tenants.split_last_mut() else { return };
        assert!(mediator.grant.name == NAME && others.len() == placements.len());
        let mut first = 0;
        for (tenant, placement) in others.iter_mut().zip(placements) {
            let (vnics, vsics) = (placement.vnics(&tenant.grant), placement.vsics(&tenant.grant));
            tenant.seats = Seats::new(first, vnics, vsics);
            first += (vnics + vsics) as Slot;
            if vnics > 0 {
                // Its VNIC borrows the first of the addresses that it serves, for a MAC address of its own.
                if mediator.grant.addresses.is_empty() {
                    mediator.grant.addresses.push(tenant.grant.addresses[0]);
                    mediator.grant.ports =
                        [Protocol::Tcp, Protocol::Udp].map(|one| (one, PortRange::ALL)).into();
                }
                tenant.shared_mac = Some(crate::mac_address(mediator.grant.addresses[0].ip));
            }
            if vsics > 0 {
                (tenant.kept_functions, mediator.kept_functions) = (0, 1);
            }
        }
        let app = mediator.objects.app;
        self.mediation = Some(Mediation { app, post: None, chores_made: 0, table_attempts: 0 });
    }

    /// Whether the mediator has yet to zero space for an application.
    pub fn awaits_mediator(&self, app: App) -> bool {
        self.tenants[usize::from(app)].chores().next().is_some()
    }

    /// How many frames or requests of a VIC's slot the mediator has refused since it started.
    pub(super) fn refused<Id>(&self, app: App, backing: &Backing<Id>) -> u64 {
        let board = self.mediation.as_ref().and_then(|mediation| mediation.post.as_ref());
        let (&Backing::Mediated(seat), Some((board, _))) = (backing, board) else { return 0 };
        let slot = usize::from(self.tenants[usize::from(app)].seats.first) + seat;
        H::word(board, board::REFUSED + 8 * slot).load(Relaxed)
    }

    /// Tells the mediator of whatever an application has changed.
    pub(super) fn announce(&mut self, host: &mut H, app: App) {
        for seat in 0..self.tenant(app).seats.list.len() {
            let seats = &mut self.tenant(app).seats;
            if core::mem::take(&mut seats.list[seat].has_changed) {
                let slot = seats.first + seat as Slot;
                self.post(host, Notice::Change(slot));
            }
        }
        if let Some(mediation) = &mut self.mediation
            && self.tenants[usize::from(app)].number_chore(mediation.chores_made)
        {
            mediation.chores_made += 1;
            self.post(host, Notice::Chore);
        }
        if host.store().is_some_and(|(table, _)| table.relayed().is_some()) {
            self.post(host, Notice::Chore);
        }
    }

    fn finish_table_chore(&mut self, host: &mut H, succeeded: bool) {
        self.mediation.iter_mut().for_each(|mediation| mediation.table_attempts = 0);
        let Some(name) = host.store().and_then(|(table, _)| table.block_written(succeeded)) else {
            return;
        };
        // Whoever asked may be gone, and space that the VSA gave up must not stay within reach.
        for app in 0..self.tenants.len() as App {
            let Tenant { grant, seats, .. } = self.tenant(app);
            if grant.vsas.iter().any(|vsa| vsa.name == name) {
                seats.list.iter_mut().for_each(|seat| seat.has_changed |= seat.taken.is_some());
                self.announce(host, app);
            }
        }
    }

    /// Serves a ring of a mediated VIC, or of the mediator's way to one.
    pub(super) fn ring_mediated(
        &mut self,
        host: &mut H,
        app: App,
        handle: Handle,
    ) -> Result<(), Error> {
        let tenant = self.tenant(app);
        let seat = match tenant.objects.get(handle)? {
            &Object::Lent(Lent { holder, seat, .. }) => {
                let line = FIRST_SEAT_LINE + seat as Line;
                let holder = self.tenant(holder);
                if holder.seats.list[seat].taken.is_some() {
                    holder.raise(host, Event::Interrupt(line));
                }
                return Ok(());
            }
            Object::Vnic(vnic) => vnic.function.id.seat(),
            Object::Vsic(vsic) => vsic.function.id.seat(),
            _ => None,
        };
        let slot = tenant.seats.first + seat.ok_or(Error::BadHandle)? as Slot;
        self.post(host, Notice::Knock(slot));
        Ok(())
    }

    pub(super) fn end_mediation(&mut self, host: &mut H, app: App) {
        if let Some(mediation) = self.mediation.as_mut().filter(|mediation| mediation.app == app) {
            mediation.post = None;
            self.tenants.iter_mut().for_each(|tenant| tenant.note_mediators_end(host));
            mediation.table_attempts += u8::from(table_chore(host).is_some());
            if mediation.table_attempts == MAX_ATTEMPTS {
                self.finish_table_chore(host, false);
            }
        }
    }

    pub(super) fn ask(&mut self, host: &mut H, app: App, ask: Ask) -> Result<Reply, Error> {
        self.mediation.as_ref().filter(|mediation| mediation.app == app).ok_or(Error::Denied)?;
        Ok(match ask {
            Ask::Start { board, doorbell } => {
                Reply::Mediator(Answer::Duties(self.start_mediator(host, app, board, doorbell)?))
            }
            Ask::Describe(slot) => Reply::Mediator(Answer::Vic(self.describe(host, app, slot)?)),
            Ask::Grant(app) => Reply::Grant(
                self.tenants.get(usize::from(app)).ok_or(Error::Invalid)?.grant.clone().into(),
            ),
            Ask::Reach { vsic, namespace } => {
                let vsic = of_kind!(Vsic, self.tenant(app).objects.get_mut(vsic))?;
                let (Backing::Direct(id), true) = (&mut vsic.function.id, vsic.is_started) else {
                    return Err(Error::Invalid);
                };
                host.attach(id, namespace).map(|()| Reply::Done)?
            }
            Ask::NextChore => {
                let chores = self.tenants.iter().flat_map(Tenant::chores);
                let chore = table_chore(host).or_else(|| chores.min_by_key(|chore| chore.id));
                Reply::Mediator(Answer::Chore(chore))
            }
            Ask::FinishChore { id: TABLE_CHORE, succeeded } => {
                self.finish_table_chore(host, succeeded);
                Reply::Done
            }
            Ask::FinishChore { id, succeeded } => {
                self.tenants.iter_mut().for_each(|tenant| tenant.finish_chore(host, id, succeeded));
                Reply::Done
            }
        })
    }

    fn start_mediator(
        &mut self,
        host: &mut H,
        app: App,
        board: Handle,
        doorbell: Handle,
    ) -> Result<Duties, Error> {
        let mediator = self.tenant(app);
        of_kind!(Doorbell, mediator.objects.get(doorbell))?;
        let board = of_kind!(Memory, mediator.objects.get(board))?;
        board.len.filter(|&len| len >= board::LEN as u64).ok_or(Error::Invalid)?;
        let post = Some((host.share(&board.pages)?, doorbell));
        let address = mediator.grant.addresses.first().map(|address| address.ip);
        let window = host.store().and_then(|(_, pool)| pool.window());
        let duties = Duties { address, has_storage: mediator.kept_functions > 0, window };
        self.mediation.as_mut().ok_or(Error::Denied)?.post = post;
        for holder in 0..app {
            for seat in &mut self.tenant(holder).seats.list {
                if let Some(taken) = &mut seat.taken {
                    (taken.is_lent, seat.has_changed) = (false, true);
                }
            }
            self.announce(host, holder);
        }
        Ok(duties)
    }

    fn describe(&mut self, host: &mut H, app: App, slot: Slot) -> Result<Option<Vic>, Error> {
        let (others, [mediator]) = self.tenants.split_at_mut(app.into()) else { unreachable!() };
        let holder = others.iter_mut().find_map(|tenant| {
            let seat = usize::from(slot.checked_sub(tenant.seats.first)?);
            (seat < tenant.seats.list.len()).then_some((tenant, seat))
        });
        let (holder, seat) = holder.ok_or(Error::Invalid)?;
        let Some(handle) = holder.seats.list[seat].taken.as_ref().map(|taken| taken.vic) else {
            return Ok(None);
        };
        let mut vic = holder.describe(host, handle)?;
        if let Some(taken) = holder.seats.list[seat].taken.as_mut().filter(|taken| !taken.is_lent) {
            let room = mediator.objects.reserve(host, 0)?;
            let lent = Lent { pages: host.lend(app, &taken.rings)?, holder: vic.app, seat };
            vic.memory = Some((mediator.objects.insert(room, Object::Lent(lent)), taken.len));
            taken.is_lent = true;
        }
        Ok(Some(vic))
    }

    fn post(&mut self, host: &mut H, notice: Notice) {
        let Some(Mediation { app, post: Some((board, handle)), .. }) = &self.mediation else {
            return;
        };
        let (word, bit) = notice.place();
        H::word(board, board::NOTICES + 8 * word).fetch_or(bit, SeqCst);
        H::word(board, board::SUMMARY).fetch_or(1 << word, SeqCst);
        let objects = &mut self.tenants[usize::from(*app)].objects;
        if let Ok(doorbell) = of_kind!(Doorbell, objects.get_mut(*handle)) {
            host.ring(*app, *handle, doorbell);
        }
    }
}

fn table_chore(host: &mut impl Host) -> Option<Chore> {
    let (table, pool) = host.store()?;
    let (offset, bytes) = table.next_block()?;
    Some(Chore {
        id: TABLE_CHORE,
        sector_size: pool.namespaces().first()?.sector_size,
        extents: [Extent { namespace: TABLE_NAMESPACE, offset, len: bytes.len() as u64 }].into(),
        bytes: bytes.into(),
    })
}

impl<Id> Backing<Id> {
    pub fn seat(&self) -> Option<usize> {
        if let Self::Mediated(seat) = *self { Some(seat) } else { None }
    }
}

impl<H: Host> Tenant<H> {
    fn describe(&self, host: &mut H, handle: Handle) -> Result<Vic, Error> {
        let (rate, granted, reach) = match self.objects.get(handle)? {
            Object::Vnic(vnic) => {
                let address = self.grant.addresses.iter().find(|own| own.ip == vnic.address);
                let filters = vnic.filters.iter().map(|one| Filter::clone(&one.filter)).collect();
                let reach = Reach::Network { address: *address.ok_or(Error::Denied)?, filters };
                (vnic.rate, self.grant.rates.network, reach)
            }
            Object::Vsic(vsic) => {
                (vsic.rate, self.grant.rates.storage, Reach::Storage(self.assigned(host, handle)))
            }
            _ => return Err(Error::BadHandle),
        };
        Ok(Vic { app: self.objects.app, memory: None, rate, granted, reach })
    }
}
