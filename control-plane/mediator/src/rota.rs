//! Whose turn it is: deficit round robin over applications, within their rates.
//!
//! An application's VICs share its turn, so having more of them gains it nothing. Only rings that have
//! had work lately are watched. The holders of the others knock, so that they cost nothing however many
//! they are.

use crate::board::Board;
use crate::edge::Control;
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use arrakis_abi::call::FOREVER;
use arrakis_abi::mediator::{Slot, Vic};
use arrakis_abi::meter::{self, Meter, Words};

/// How long an empty ring is watched, in nanoseconds.
const LINGER: u64 = 2_000_000;

/// The ring on which a VIC's work comes.
pub trait Lane {
    /// The bytes of one turn.
    const QUANTUM: i64;
    /// What an operation counts for, besides its bytes.
    const OVERHEAD: i64;

    fn look(&mut self) -> bool;
    fn arm(&self, wants_knock: bool);
    fn hold_until(&self, time: u64);
}

/// What came of trying to serve a lane's next piece of work.
pub enum Served {
    Bytes(u32),
    /// It has no more that can be done now.
    Nothing,
    /// The device has no room, for this lane or any other.
    Full,
}

#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// Whether something was done, or can be in the next round.
    pub is_busy: bool,
    /// When there will be something to do that no doorbell announces.
    pub wake_at: u64,
    pub was_full: bool,
}

pub struct Rota<L> {
    /// By slot.
    clients: Vec<Option<Box<Client<L>>>>,
    /// By application.
    tenants: Vec<Tenant>,
    /// The tenants that have a watched client.
    order: VecDeque<u16>,
}

struct Client<L> {
    lane: L,
    app: u16,
    meter: Words,
    is_watched: bool,
    busy_at: u64,
}

#[derive(Default)]
struct Tenant {
    watched: VecDeque<Slot>,
    /// What is left of its turn. One large operation can overdraw it.
    credit: i64,
    meter: Words,
}

/// The entry for `index`, in a list that grows to have one.
pub fn entry<T: Default>(list: &mut Vec<T>, index: u16) -> &mut T {
    list.resize_with(list.len().max(usize::from(index) + 1), T::default);
    &mut list[usize::from(index)]
}

impl<L: Lane> Rota<L> {
    pub fn new() -> Self {
        Self { clients: Vec::new(), tenants: Vec::new(), order: VecDeque::new() }
    }

    pub fn lane(&mut self, slot: Slot) -> Option<&mut L> {
        Some(&mut self.clients.get_mut(usize::from(slot))?.as_mut()?.lane)
    }

    /// Adds a lane, in an empty slot.
    pub fn open(&mut self, slot: Slot, app: u16, lane: L) {
        let client = Client { lane, app, meter: Words::default(), is_watched: false, busy_at: 0 };
        *entry(&mut self.clients, slot) = Some(Box::new(client));
    }

    /// Takes the rates from a VIC's new description, and looks at its ring.
    pub fn update(&mut self, slot: Slot, vic: &Vic, now: u64) {
        Meter::new(&entry(&mut self.tenants, vic.app).meter).set(vic.granted);
        if let Some(client) = entry(&mut self.clients, slot) {
            Meter::new(&client.meter).set(vic.rate);
        }
        self.watch(slot, now);
    }

    pub fn close(&mut self, slot: Slot) -> Option<L> {
        let client = self.clients.get_mut(usize::from(slot))?.take()?;
        let watched = &mut entry(&mut self.tenants, client.app).watched;
        watched.retain(|&other| other != slot);
        if watched.is_empty() {
            self.order.retain(|&app| app != client.app);
        }
        Some(client.lane)
    }

    #[inline]
    pub fn watch(&mut self, slot: Slot, now: u64) {
        let Some(Some(client)) = self.clients.get_mut(usize::from(slot)) else { return };
        if !core::mem::replace(&mut client.is_watched, true) {
            client.lane.arm(false);
            client.busy_at = now;
            let watched = &mut self.tenants[usize::from(client.app)].watched;
            if watched.is_empty() {
                self.order.push_back(client.app);
            }
            watched.push_back(slot);
        }
    }

    /// Stops watching every empty ring.
    pub fn rest(&mut self) {
        self.order.retain(|&app| {
            let watched = &mut self.tenants[usize::from(app)].watched;
            watched.retain(|&slot| !client(&mut self.clients, slot).rest());
            !watched.is_empty()
        });
    }

    /// Gives each application a turn. When the device fills, the next round starts where this one stops.
    #[inline]
    pub fn round(
        &mut self,
        now: u64,
        control: &impl Control,
        board: &Board,
        mut serve: impl FnMut(Slot, &mut L) -> Served,
    ) -> Round {
        let mut round = Round { is_busy: false, wake_at: FOREVER, was_full: false };
        for _ in 0..self.order.len() {
            let app = self.order[0];
            let tenant = &mut self.tenants[usize::from(app)];
            if tenant.credit <= 0 {
                tenant.credit += L::QUANTUM;
            }
            round.is_busy |= tenant.credit <= 0;
            let credit = tenant.credit;
            for _ in 0..tenant.watched.len() {
                if tenant.credit <= 0 {
                    break;
                }
                let slot = tenant.watched[0];
                let client = client(&mut self.clients, slot);
                if client.lane.look() {
                    client.busy_at = now;
                    // Work that followed a control call must meet what that call changed.
                    if board.has_changed(slot) {
                        round.is_busy = true;
                    } else {
                        client.serve(tenant, now, control, &mut round, |lane| serve(slot, lane));
                    }
                    if round.was_full {
                        return round;
                    }
                } else if now > client.busy_at + LINGER && client.rest() {
                    tenant.watched.pop_front();
                    continue;
                }
                tenant.watched.rotate_left(1);
            }
            // If a limit ended the turn, its first VIC must not be first again.
            if (1..credit).contains(&tenant.credit) && !tenant.watched.is_empty() {
                tenant.watched.rotate_left(1);
            }
            tenant.credit = tenant.credit.min(0);
            self.order.pop_front();
            if !tenant.watched.is_empty() {
                self.order.push_back(app);
            }
        }
        round
    }
}

#[inline]
fn client<L>(clients: &mut [Option<Box<Client<L>>>], slot: Slot) -> &mut Client<L> {
    clients[usize::from(slot)].as_mut().expect("only open slots are watched")
}

impl<L: Lane> Client<L> {
    /// Asks for a knock and returns true, unless the ring has work.
    fn rest(&mut self) -> bool {
        self.lane.arm(true);
        self.is_watched = self.lane.look();
        if self.is_watched {
            self.lane.arm(false);
        }
        !self.is_watched
    }

    #[inline]
    fn serve(
        &mut self,
        tenant: &mut Tenant,
        now: u64,
        control: &impl Control,
        round: &mut Round,
        mut serve: impl FnMut(&mut L) -> Served,
    ) {
        let meters = [Meter::new(&self.meter), Meter::new(&tenant.meter)];
        let is_limited = meters.iter().any(|meter| meter.is_limited());
        while tenant.credit > 0 {
            if is_limited {
                let free_at = meters[0].free_at().max(meters[1].free_at());
                if free_at > now {
                    self.lane.hold_until(free_at);
                    round.wake_at = round.wake_at.min(meter::wake_at(now, free_at));
                    return;
                }
            }
            let bytes = match serve(&mut self.lane) {
                Served::Bytes(bytes) => bytes,
                Served::Nothing => return,
                Served::Full => return round.was_full = true,
            };
            round.is_busy = true;
            tenant.credit -= L::OVERHEAD + i64::from(bytes);
            if is_limited {
                // If the mediator has lost its CPU since `now`, that time would be saved up on top of the burst.
                let now = control.now();
                meters.iter().for_each(|meter| meter.charge(now, bytes));
            }
        }
    }
}
