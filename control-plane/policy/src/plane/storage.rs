//! VSICs, and the VSAs that they may reach.

use super::objects::{Object, of_kind};
use super::{App, Function, Host, Plane, Rings, Setback, Tenant};
use crate::vsa::{self, Area, Pool, Table};
use arrakis_abi::control::{Enforcer, VsaInfo, VsicInfo};
use arrakis_abi::grant::VsaGrant;
use arrakis_abi::{Error, Handle};

pub struct Vsic<H: Host> {
    pub function: Function<H::Vsic, H::Memory>,
    pub is_started: bool,
}

pub struct Vsa {
    pub grant: VsaGrant,
    pub namespace: u32,
    /// The VSIC that it was last assigned to, which may have been closed since.
    pub vsic: Option<Handle>,
}

type TableError<P> = vsa::Error<<P as Pool>::Error>;

/// Does something to the VSA table, and describes the area that it concerns, with a blank handle.
fn with_table<H: Host>(
    host: &mut H,
    action: impl for<'a> FnOnce(&'a mut Table, &mut H::Pool) -> Result<&'a Area, TableError<H::Pool>>,
) -> Result<(u32, VsaInfo), Error> {
    let (table, pool) = host.store().ok_or(Error::Denied)?;
    match action(table, pool) {
        Ok(area) => {
            let space = pool.namespaces().iter().find(|space| space.id == area.namespace());
            let sector_size = space.ok_or(Error::Device)?.sector_size;
            let info = VsaInfo { handle: Handle(0), sector_size, extents: area.extents.clone() };
            Ok((area.namespace(), info))
        }
        Err(vsa::Error::PoolFull | vsa::Error::TooLarge(_)) => Err(Error::NoSpace),
        Err(error) => Err(host.explain(error)),
    }
}

impl<H: Host> Plane<H> {
    pub(super) fn create_vsic(&mut self, host: &mut H, app: App) -> Result<VsicInfo, Setback> {
        // Nobody may take a function that another application needs for a VSA of its own.
        let claim = |tenant: &Tenant<H>| match tenant.objects.app == app {
            true => tenant.vsics(),
            false => tenant.vsics().max(tenant.grant.vsas.len()),
        };
        let is_free = self.tenants.iter().map(claim).sum::<usize>() < host.storage_functions();
        let Tenant { grant, objects, .. } = self.tenant(app);
        if grant.vsas.is_empty() {
            return Err(Error::Denied.into());
        }
        if grant.enforce {
            return Err(Error::Unenforceable.into());
        }
        if !is_free {
            return Err(Error::Exhausted.into());
        }
        let room = objects.reserve(host, 0)?;
        let function = host.create_vsic(app)?;
        let vsic = Vsic { function, is_started: false };
        let handle = objects.insert(room, Object::Vsic(vsic));
        Ok(VsicInfo { handle, submission_doorbell: 0, completion_doorbell: 0, max_transfer: 0 })
    }
}

impl<H: Host> Tenant<H> {
    fn vsics(&self) -> usize {
        self.objects.iter().filter(|(_, object)| matches!(object, Object::Vsic(_))).count()
    }

    pub(super) fn start_vsic(
        &mut self,
        host: &mut H,
        handle: Handle,
        rings: Handle,
        depth: u16,
    ) -> Result<VsicInfo, Error> {
        let rings = of_kind!(Memory, self.objects.get(rings))?;
        let pinned = rings.device_address.zip(rings.len);
        let vsic = of_kind!(Vsic, self.objects.get_mut(handle))?;
        let (address, len) = pinned.ok_or(Error::BadAddress)?;
        if vsic.is_started {
            return Err(Error::InUse);
        }
        let info = host.start_vsic(&mut vsic.function.id, Rings { address, len, depth })?;
        vsic.is_started = true;
        Ok(VsicInfo { handle, ..info })
    }

    pub(super) fn close_vsic(&mut self, host: &mut H, vsic: Vsic<H>) {
        let id = self.retire(host, vsic.function);
        host.destroy_vsic(id);
    }

    pub(super) fn acquire_vsa(&mut self, host: &mut H, name: &str) -> Result<VsaInfo, Error> {
        let grant = self.grant.vsas.iter().find(|vsa| vsa.name == name).ok_or(Error::Denied)?;
        let holds = |object: &Object<H>| matches!(object, Object::Vsa(vsa) if vsa.grant == *grant);
        if self.objects.iter().any(|(_, object)| holds(object)) {
            return Err(Error::InUse);
        }
        let room = self.objects.reserve(host, name.len())?;
        let (namespace, info) = with_table(host, |table, pool| table.acquire(pool, name))?;
        let vsa = Vsa { grant: grant.clone(), namespace, vsic: None };
        Ok(VsaInfo { handle: self.objects.insert(room, Object::Vsa(vsa)), ..info })
    }

    pub(super) fn resize_vsa(
        &mut self,
        host: &mut H,
        handle: Handle,
        size: u64,
    ) -> Result<VsaInfo, Error> {
        let grant = &of_kind!(Vsa, self.objects.get(handle))?.grant;
        if grant.read_only || size > grant.size {
            return Err(Error::Denied);
        }
        let (_, info) = with_table(host, |table, pool| table.resize(pool, &grant.name, size))?;
        Ok(VsaInfo { handle, ..info })
    }

    pub(super) fn assign_vsa(
        &mut self,
        host: &mut H,
        to: Handle,
        handle: Handle,
    ) -> Result<Enforcer, Error> {
        let &Vsa { namespace, vsic: earlier, .. } = of_kind!(Vsa, self.objects.get(handle))?;
        let is_taken = earlier.is_some_and(|other| other != to && self.objects.get(other).is_ok());
        let vsic = of_kind!(Vsic, self.objects.get_mut(to))?;
        if !vsic.is_started {
            return Err(Error::Invalid);
        }
        if is_taken {
            return Err(Error::InUse);
        }
        host.attach(&mut vsic.function.id, namespace)?;
        of_kind!(Vsa, self.objects.get_mut(handle))?.vsic = Some(to);
        // The device stops at the end of the namespace, which is further.
        Ok(Enforcer::Library)
    }

    pub(super) fn close_vsa(&mut self, host: &mut H, vsa: Vsa) {
        if let Some(Ok(vsic)) = vsa.vsic.map(|vsic| of_kind!(Vsic, self.objects.get_mut(vsic))) {
            host.detach(&mut vsic.function.id, vsa.namespace);
        }
    }
}
