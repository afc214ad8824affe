//! The control calls that concern devices. Each checks all that it can before it takes anything.

use super::{Io, Object};
use crate::objects::Caller;
use alloc::boxed::Box;
use arrakis_abi::control::{Enforcer, Reply, Request};
use arrakis_abi::filter::{Endpoint, Filter};
use arrakis_abi::{Error, Handle};
use arrakis_drivers::nvme::controller::Rings;
use core::net::IpAddr;

/// Covers a filter's own record, and its place in the list of every VNIC.
const FILTER_COST: usize = 512;

impl Io {
    pub fn request(&mut self, caller: Caller, request: Request) -> Result<Reply, Error> {
        match request {
            Request::PinMemory(memory) => self.pin(caller, memory).map(Reply::Pinned),
            Request::CreateVnic { address } => self.create_vnic(caller, address),
            Request::CreateFilter(filter) => create_filter(caller, filter).map(Reply::Handle),
            Request::AssignFilter { vnic, queue, filter } => {
                self.assign_filter(caller, vnic, queue, filter).map(Reply::Enforcer)
            }
            Request::CreateStartedVsic { submissions, completions, depth } => {
                self.create_vsic(caller, Rings { submissions, completions }, depth)
            }
            Request::AcquireVsa { name } => self.acquire_vsa(caller, &name),
            Request::ResizeVsa { vsa, size } => self.resize_vsa(caller, vsa, size),
            Request::AssignVsa { vsic, vsa } => {
                self.assign_vsa(caller, vsic, vsa).map(Reply::Enforcer)
            }
            _ => Err(Error::Unsupported),
        }
    }

    fn pin(&mut self, caller: Caller, memory: Handle) -> Result<u64, Error> {
        let has_devices = !(caller.grant.addresses.is_empty() && caller.grant.vsas.is_empty());
        let iommu = self.devices.iommu.as_mut().filter(|_| has_devices).ok_or(Error::Denied)?;
        iommu.pin(caller.app, caller.account, memory, || caller.objects.pin(memory))
    }

    fn create_vnic(&mut self, caller: Caller, address: IpAddr) -> Result<Reply, Error> {
        let devices = self.devices.iommu.as_mut().zip(self.devices.network.as_mut());
        let (iommu, network) = devices.ok_or(Error::Denied)?;
        caller.objects.has_room()?;
        self.holders.take_address(caller.grant, address)?;
        let index = iommu
            .admit(caller.app, caller.account)
            .and_then(|()| network.create(iommu, caller.app, address))
            .inspect_err(|_| self.holders.release_address(address))?;
        Ok(Reply::Vnic(network.info(index, caller.objects.insert_io(Object::Vnic(index))?)))
    }

    fn assign_filter(
        &mut self,
        caller: Caller,
        vnic: Handle,
        queue: u16,
        handle: Handle,
    ) -> Result<Enforcer, Error> {
        let objects = (caller.objects.io(vnic)?, caller.objects.io(handle)?);
        let (&Object::Vnic(index), Object::Filter { filter, .. }) = objects else {
            return Err(Error::BadHandle);
        };
        if queue != 0 {
            return Err(Error::Invalid);
        }
        let network = self.devices.network.as_mut().ok_or(Error::BadHandle)?;
        network.assign_filter(index, caller.grant, handle, filter)
    }

    fn create_vsic(
        &mut self,
        caller: Caller,
        rings: Rings<u64>,
        depth: u16,
    ) -> Result<Reply, Error> {
        let devices = self.devices.iommu.as_mut().zip(self.devices.storage.as_mut());
        let (iommu, storage) =
            devices.filter(|_| !caller.grant.vsas.is_empty()).ok_or(Error::Denied)?;
        caller.objects.has_room()?;
        // Nobody may take a function that another application needs for a VSA of its own.
        let others = (0..).zip(&self.tenants).filter(|&(app, _)| app != caller.app);
        let held = |app| storage.functions.leases().filter(|lease| lease.app == app).count();
        let spoken_for: usize = others.map(|(app, tenant)| tenant.vsics.max(held(app))).sum();
        if spoken_for + held(caller.app) >= storage.functions.count() {
            return Err(Error::Exhausted);
        }
        let index = storage.create(iommu, caller.app, rings, depth)?;
        Ok(Reply::Vsic(storage.info(index, caller.objects.insert_io(Object::Vsic(index))?)))
    }

    fn acquire_vsa(&mut self, caller: Caller, name: &str) -> Result<Reply, Error> {
        let storage = self.devices.storage.as_mut().ok_or(Error::Denied)?;
        caller.objects.has_room()?;
        let limit = self.holders.take_vsa(caller.grant, name)?;
        let vsa = storage.acquire(name, limit).inspect_err(|_| self.holders.release_vsa(name))?;
        let info = storage.describe(&vsa);
        Ok(Reply::Vsa(info(caller.objects.insert_io(Object::Vsa(Box::new(vsa)))?)))
    }

    fn resize_vsa(&mut self, caller: Caller, handle: Handle, size: u64) -> Result<Reply, Error> {
        let Object::Vsa(vsa) = caller.objects.io(handle)? else { return Err(Error::BadHandle) };
        let storage = self.devices.storage.as_mut().ok_or(Error::BadHandle)?;
        storage.resize(vsa, size)?;
        Ok(Reply::Vsa(storage.describe(vsa)(handle)))
    }

    fn assign_vsa(&mut self, caller: Caller, vsic: Handle, vsa: Handle) -> Result<Enforcer, Error> {
        let objects = (caller.objects.io(vsic)?, caller.objects.io(vsa)?);
        let (&Object::Vsic(index), Object::Vsa(vsa)) = objects else {
            return Err(Error::BadHandle);
        };
        self.devices.storage.as_mut().ok_or(Error::BadHandle)?.assign(index, vsa)?;
        // The device stops at the end of the namespace, which is further.
        Ok(Enforcer::Library)
    }
}

fn create_filter(caller: Caller, filter: Filter) -> Result<Handle, Error> {
    arrakis_policy::filter::check(caller.grant, &filter)?;
    let endpoints = filter.peers.capacity() + filter.services.capacity();
    let charge = caller.account.charge((FILTER_COST + endpoints * size_of::<Endpoint>()) as u64)?;
    caller.objects.insert_io(Object::Filter { filter: Box::new(filter), _charge: charge })
}
