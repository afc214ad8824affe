//! The meaning of every control call, over any [`Host`].
//!
//! Each request checks all that it can before it takes anything, and so changes nothing if it fails.

mod batch;
mod channels;
mod doorbells;
mod holdings;
mod host;
mod mediation;
mod memory;
mod network;
mod objects;
mod rates;
mod seats;
mod storage;
mod virtio;
mod zeroing;

pub use batch::{Batch, Progress, Refusal};
pub use doorbells::Event;
pub use host::*;

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use arrakis_abi::control::{Reply, Request};
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, Handle};
use channels::{Channel, ChannelId};
use doorbells::Wires;
use mediation::Mediation;
use objects::{Object, Objects};
use seats::Seats;
use zeroing::Zeroing;

/// An application, by its place among the grants.
pub type App = u16;

/// All that the applications of one machine hold.
pub struct Plane<H: Host> {
    tenants: Vec<Tenant<H>>,
    listeners: BTreeMap<String, (App, Handle)>,
    channels: BTreeMap<ChannelId, Channel<H>>,
    channels_made: u64,
    mediation: Option<Mediation<H>>,
}

/// An application, whether or not it runs.
struct Tenant<H: Host> {
    grant: Grant,
    objects: Objects<H>,
    wires: Wires<H::Charge>,
    /// Bytes that count against its quota. A channel's do until both ends have closed.
    pinned: u64,
    /// How many storage functions are kept for it.
    kept_functions: usize,
    /// For its mediated VICs.
    seats: Seats<H>,
    /// What its VNICs answer to, if they are mediated.
    shared_mac: Option<[u8; 6]>,
    /// At most one for each VSA.
    zeroings: Vec<Zeroing>,
    meters: Option<H::Shared>,
}

impl<H: Host> Plane<H> {
    /// The grants must have passed [`check`](crate::grant::check).
    pub fn new(grants: impl IntoIterator<Item = Grant>) -> Self {
        let tenant = |(app, grant): (App, Grant)| Tenant {
            objects: Objects::new(app, grant.quotas.handles),
            wires: Wires::default(),
            pinned: 0,
            kept_functions: grant.vsas.len(),
            seats: Seats::new(0, 0, 0),
            shared_mac: None,
            zeroings: Vec::new(),
            meters: None,
            grant,
        };
        Self {
            tenants: (0..).zip(grants).map(tenant).collect(),
            listeners: BTreeMap::new(),
            channels: BTreeMap::new(),
            channels_made: 0,
            mediation: None,
        }
    }

    pub fn grant(&self, app: App) -> &Grant {
        &self.tenants[usize::from(app)].grant
    }

    pub fn handles(&self, app: App) -> usize {
        self.tenants[usize::from(app)].objects.len()
    }

    pub fn all_handles(&self) -> usize {
        self.tenants.iter().map(|tenant| tenant.objects.len()).sum()
    }

    pub fn pinned(&self, app: App) -> u64 {
        self.tenants[usize::from(app)].pinned
    }

    /// What [`MAP`](arrakis_abi::call::MAP) maps for a handle.
    pub fn mappable(&self, app: App, handle: Handle) -> Result<&H::Memory, Error> {
        match self.tenants[usize::from(app)].objects.get(handle)? {
            Object::Memory(memory) => Ok(&memory.pages),
            Object::Vnic(vnic) => Ok(&vnic.function.registers),
            Object::Vsic(vsic) if vsic.is_started => Ok(&vsic.function.registers),
            Object::Channel(end) => Ok(&end.pages),
            Object::Lent(lent) => Ok(&lent.pages),
            _ => Err(Error::BadHandle),
        }
    }

    /// Takes back everything from an application that has ended. It can then start again.
    pub fn end(&mut self, host: &mut H, app: App) {
        // Devices stop before anything that they reach goes.
        let objects = self.tenant(app).objects.iter();
        let mut handles: Vec<_> = objects
            .map(|(handle, object)| (!matches!(object, Object::Vnic(_) | Object::Vsic(_)), handle))
            .collect();
        handles.sort_unstable_by_key(|&(is_later, _)| is_later);
        for (_, handle) in handles {
            let _ = self.close(host, app, handle);
        }
        self.end_mediation(host, app);
        let tenant = self.tenant(app);
        (tenant.wires, tenant.meters) = (Wires::default(), None);
        tenant.grant.vsas.clone().iter().for_each(|vsa| tenant.cancel_change(host, &vsa.name));
    }

    fn tenant(&mut self, app: App) -> &mut Tenant<H> {
        &mut self.tenants[usize::from(app)]
    }

    fn answer(&mut self, host: &mut H, app: App, request: Request) -> Result<Reply, Setback> {
        let outcome = self.carry_out(host, app, request);
        self.announce(host, app);
        outcome
    }

    fn carry_out(&mut self, host: &mut H, app: App, request: Request) -> Result<Reply, Setback> {
        let tenant = self.tenant(app);
        Ok(match request {
            Request::Close(handle) => self.close(host, app, handle).map(|()| Reply::Done)?,
            Request::Grant => Reply::Grant(tenant.grant.clone().into()),
            Request::CreateMemory { len } => Reply::Handle(tenant.create_memory(host, len)?),
            Request::PinMemory(memory) => Reply::Pinned(tenant.pin(host, memory)?),
            Request::CreateVnic { address } => Reply::Vnic(tenant.create_vnic(host, address)?),
            Request::CreateFilter(filter) => Reply::Handle(tenant.create_filter(host, filter)?),
            Request::AssignFilter { vnic, queue, filter } => {
                Reply::Enforcer(tenant.assign_filter(host, vnic, queue, filter)?)
            }
            Request::CreateVsic => Reply::Vsic(self.create_vsic(host, app)?),
            Request::StartVsic { vsic, rings, depth } => {
                Reply::Vsic(tenant.start_vsic(host, vsic, rings, depth)?)
            }
            Request::StartVirtio { vic, namespace, rings } => {
                Reply::Doorbells(tenant.start_virtio(host, vic, namespace, rings)?)
            }
            Request::AcquireVsa { name } => Reply::Vsa(tenant.acquire_vsa(host, &name)?),
            Request::ResizeVsa { vsa, size } => Reply::Vsa(tenant.resize_vsa(host, vsa, size)?),
            Request::AssignVsa { vsic, vsa } => {
                Reply::Enforcer(tenant.assign_vsa(host, vsic, vsa)?)
            }
            Request::CreateDoorbell(source) => Reply::Handle(tenant.create_doorbell(host, source)?),
            Request::AddSource { doorbell, source } => {
                tenant.add_source(host, doorbell, source).map(|()| Reply::Done)?
            }
            Request::SetRate { vic, rate } => Reply::Enforcer(tenant.set_rate(host, vic, rate)?),
            Request::OpenMeters => Reply::Handle(tenant.open_meters(host)?),
            Request::Mediator(ask) => self.ask(host, app, ask)?,
            Request::Listen(name) => Reply::Handle(self.listen(host, app, name)?),
            Request::Accept(listener) => Reply::Channel(self.accept(host, app, listener)?),
            Request::Connect { name, len } => Reply::Channel(self.connect(host, app, name, len)?),
            Request::OpenDoorbell { name } => Reply::Handle(self.open_doorbell(host, app, &name)?),
        })
    }

    /// Needs no memory, and fails only for a bad handle.
    fn close(&mut self, host: &mut H, app: App, handle: Handle) -> Result<(), Error> {
        let tenant = self.tenant(app);
        match tenant.objects.remove(handle)? {
            Object::Memory(memory) => tenant.close_memory(host, memory),
            Object::Vnic(vnic) => tenant.close_vnic(host, handle, vnic),
            Object::Filter(filter) => tenant.close_filter(host, handle, filter),
            Object::Vsic(vsic) => tenant.close_vsic(host, vsic),
            Object::Vsa(vsa) => tenant.close_vsa(host, vsa),
            Object::Doorbell(doorbell) => tenant.close_doorbell(host, handle, doorbell),
            Object::Named(_) => {}
            Object::Listener(listener) => self.close_listener(host, app, handle, listener),
            Object::Channel(end) => self.close_end(host, app, handle, end),
            Object::Lent(lent) => host.revoke(app, lent.pages),
        }
        self.announce(host, app);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
