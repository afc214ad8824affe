//! VSICs, and the VSAs that they may reach.

use super::objects::{Object, of_kind};
use super::seats::Backing;
use super::{App, Function, Host, Plane, Rings, Setback, Tenant};
use crate::vsa::{Area, Pool};
use alloc::vec::Vec;
use arrakis_abi::control::{Enforcer, Extent, VsaInfo, VsicInfo};
use arrakis_abi::grant::{Rate, VsaGrant};
use arrakis_abi::{Error, Handle, mediator};

pub struct Vsic<H: Host> {
    pub function: Function<Backing<H::Vsic>, H::Memory>,
    pub is_started: bool,
    /// What its holder asked for.
    pub rate: Rate,
}

pub struct Vsa {
    pub grant: VsaGrant,
    /// The namespace that it owns, if it owns one.
    namespace: Option<u32>,
    /// The VSIC that it was last assigned to, which may have been closed since.
    pub vsic: Option<Handle>,
}

/// A VSA as the table has it, and its sector size.
fn find<'a, H: Host>(host: &'a mut H, name: &str) -> Option<(&'a Area, u32)> {
    let (table, pool) = host.store()?;
    table.get(name).map(|area| (area, area.sector_size(pool.namespaces())))
}

impl<H: Host> Plane<H> {
    pub(super) fn create_vsic(&mut self, host: &mut H, app: App) -> Result<VsicInfo, Setback> {
        // Nobody may take a function that is kept for another application.
        let claim = |tenant: &Tenant<H>| match tenant.objects.app == app {
            true => tenant.functions(),
            false => tenant.functions().max(tenant.kept_functions),
        };
        let is_free = self.tenants.iter().map(claim).sum::<usize>() < host.storage_functions();
        let tenant = self.tenant(app);
        let room = tenant.objects.reserve(host, 0)?;
        let (function, booking) = if tenant.has_mediated_storage() {
            tenant.book_vsic(host).map(|(function, booking)| (function, Some(booking)))?
        } else if tenant.kept_functions == 0 {
            return Err(Error::Denied.into());
        } else if tenant.grant.enforce {
            return Err(Error::Unenforceable.into());
        } else if !is_free {
            return Err(Error::Exhausted.into());
        } else {
            (host.create_vsic(app)?.direct(), None)
        };
        let ring_len = booking.as_ref().map(|booking| booking.len);
        let vsic = Vsic { function, is_started: booking.is_some(), rate: Rate::default() };
        let handle = tenant.objects.insert(room, Object::Vsic(vsic));
        booking.into_iter().for_each(|booking| tenant.take_seat(booking, handle));
        let max_transfer = ring_len.map_or(0, |_| mediator::MAX_TRANSFER);
        Ok(VsicInfo { handle, max_transfer, ring_len, ..VsicInfo::default() })
    }
}

impl<H: Host> Tenant<H> {
    pub(super) fn has_mediated_storage(&self) -> bool {
        !self.seats.for_vsics().is_empty()
    }

    /// How many storage functions it holds.
    fn functions(&self) -> usize {
        let vsics = self.objects.iter().filter(|(_, object)| matches!(object, Object::Vsic(_)));
        if self.has_mediated_storage() { 0 } else { vsics.count() }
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
        let (Backing::Direct(id), false) = (&mut vsic.function.id, vsic.is_started) else {
            return Err(Error::InUse);
        };
        let info = host.start_vsic(id, Rings { address, len, depth })?;
        vsic.is_started = true;
        Ok(VsicInfo { handle, ..info })
    }

    pub(super) fn close_vsic(&mut self, host: &mut H, vsic: Vsic<H>) {
        self.release(host, vsic.function).into_iter().for_each(|id| host.destroy_vsic(id));
    }

    pub(super) fn acquire_vsa(&mut self, host: &mut H, name: &str) -> Result<VsaInfo, Setback> {
        let grant =
            self.grant.vsas.iter().find(|vsa| vsa.name == name).ok_or(Error::Denied)?.clone();
        let holds = |object: &Object<H>| matches!(object, Object::Vsa(vsa) if vsa.grant == grant);
        if self.objects.iter().any(|(_, object)| holds(object)) {
            return Err(Error::InUse.into());
        }
        if host.store().is_some_and(|(table, _)| table.relayed() == Some(name)) {
            return Err(Setback::Later);
        }
        let room = self.objects.reserve(host, name.len())?;
        if find(host, name).is_none() && !grant.read_only {
            self.change_vsa(host, name, None)?;
        }
        let namespace = find(host, name).ok_or(Error::Denied)?.0.owned_namespace();
        if !self.has_mediated_storage() && (namespace.is_none() || grant.read_only) {
            return Err(Error::Unenforceable.into());
        }
        let handle = self.objects.insert(room, Object::Vsa(Vsa { grant, namespace, vsic: None }));
        Ok(self.vsa_info(host, handle, name))
    }

    pub(super) fn resize_vsa(
        &mut self,
        host: &mut H,
        handle: Handle,
        size: u64,
    ) -> Result<VsaInfo, Setback> {
        let Vsa { grant, vsic, namespace } = of_kind!(Vsa, self.objects.get(handle))?;
        if grant.read_only || size > grant.size {
            return Err(Error::Denied.into());
        }
        let (name, vsic, namespace) = (grant.name.clone(), *vsic, *namespace);
        if let Some(Ok(vsic)) = vsic.map(|vsic| of_kind!(Vsic, self.objects.get_mut(vsic)))
            && let (Backing::Direct(id), Some(namespace)) = (&mut vsic.function.id, namespace)
        {
            host.pause(id, namespace);
        }
        self.change_vsa(host, &name, Some(size))?;
        if let Some(Ok(vsic)) = vsic.map(|vsic| of_kind!(Vsic, self.objects.get(vsic))) {
            self.seats.touch(&vsic.function.id);
        }
        Ok(self.vsa_info(host, handle, &name))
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
        if let (Backing::Direct(id), Some(namespace)) = (&mut vsic.function.id, namespace) {
            host.attach(id, namespace)?;
        }
        self.seats.touch(&vsic.function.id);
        let enforcer = vsic.function.id.enforcer();
        of_kind!(Vsa, self.objects.get_mut(handle))?.vsic = Some(to);
        Ok(enforcer)
    }

    pub(super) fn close_vsa(&mut self, host: &mut H, vsa: Vsa) {
        self.cancel_change(host, &vsa.grant.name);
        if let Some(Ok(vsic)) = vsa.vsic.map(|vsic| of_kind!(Vsic, self.objects.get_mut(vsic))) {
            self.seats.touch(&vsic.function.id);
            if let (Backing::Direct(id), Some(namespace)) = (&mut vsic.function.id, vsa.namespace) {
                host.detach(id, namespace);
            }
        }
    }

    /// The VSAs of a mediated VSIC.
    pub(super) fn assigned(&self, host: &mut H, vsic: Handle) -> Vec<mediator::Vsa> {
        let describe = |(handle, object): (Handle, &Object<H>)| {
            let Object::Vsa(vsa) = object else { return None };
            let (area, sector_size) =
                find(host, &vsa.grant.name).filter(|_| vsa.vsic == Some(vsic))?;
            let (read_only, extents) = (vsa.grant.read_only, area.extents.clone());
            Some(mediator::Vsa { handle, read_only, sector_size, extents })
        };
        self.objects.iter().filter_map(describe).collect()
    }

    fn vsa_info(&self, host: &mut H, handle: Handle, name: &str) -> VsaInfo {
        let (area, sector_size) = find(host, name).expect("it is held");
        let extents = match self.has_mediated_storage() {
            true => [Extent { namespace: 0, offset: 0, len: area.size() }].into(),
            false => area.extents.clone(),
        };
        VsaInfo { handle, sector_size, extents }
    }
}
