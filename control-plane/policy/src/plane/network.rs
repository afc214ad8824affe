//! VNICs, and the filters that their queues carry.

use super::objects::{Object, of_kind};
use super::seats::Backing;
use super::{Card, Function, Host, Setback, Steering, Tenant};
use crate::{filter, mac_address};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::control::{Enforcer, NicModel, VnicInfo};
use arrakis_abi::filter::{Endpoint, Filter, Protocol, ether_type};
use arrakis_abi::{Error, Handle};
use arrakis_abi::{grant::Rate, mediator};
use core::net::IpAddr;

/// The most filters that one VNIC carries.
pub const MAX_FILTERS: usize = 64;

pub struct Vnic<H: Host> {
    pub address: IpAddr,
    pub function: Function<Backing<H::Vnic>, H::Memory>,
    pub mac: [u8; 6],
    pub filters: Vec<Assignment<H>>,
    /// What its holder asked for.
    pub rate: Rate,
    pub rate_enforcer: Enforcer,
    pub model: NicModel,
}

pub struct Assignment<H: Host> {
    pub handle: Handle,
    pub filter: Rc<Filter>,
    pub queue: u16,
    pub enforcer: Enforcer,
    _charge: H::Charge,
}

pub struct HeldFilter {
    filter: Rc<Filter>,
    /// The VNICs that carry it.
    vnics: Vec<Handle>,
}

impl<H: Host> Tenant<H> {
    pub(super) fn create_vnic(
        &mut self,
        host: &mut H,
        address: IpAddr,
    ) -> Result<VnicInfo, Setback> {
        if !self.grant.addresses.iter().any(|granted| granted.ip == address) {
            return Err(Error::Denied.into());
        }
        // No two grants share an address, so only this application can hold it.
        let holds = |object: &Object<H>| matches!(object, Object::Vnic(v) if v.address == address);
        if self.objects.iter().any(|(_, object)| holds(object)) {
            return Err(Error::InUse.into());
        }
        let room = self.objects.reserve(host, 0)?;
        let mac = host.fixed_mac().or(self.shared_mac).unwrap_or(mac_address(address));
        let (function, card, booking) = if self.shared_mac.is_some() {
            let (function, booking) = self.book_vnic(host)?;
            (
                function,
                Card { model: NicModel::Mediated, registers_len: booking.len },
                Some(booking),
            )
        } else if self.grant.enforce {
            return Err(Error::Unenforceable.into());
        } else {
            let (function, card) = host.create_vnic(self.objects.app, mac)?;
            (function.direct(), card, None)
        };
        let queues = function.lines.len() as u16;
        let (rate, rate_enforcer, model) = (Rate::default(), function.id.enforcer(), card.model);
        let mut vnic =
            Vnic { address, function, mac, filters: Vec::new(), rate, rate_enforcer, model };
        vnic.apply_rate(host, &self.grant);
        let handle = self.objects.insert(room, Object::Vnic(vnic));
        booking.into_iter().for_each(|booking| self.take_seat(booking, handle));
        Ok(VnicInfo { handle, model: card.model, mac, queues, registers_len: card.registers_len })
    }

    pub(super) fn close_vnic(&mut self, host: &mut H, handle: Handle, vnic: Vnic<H>) {
        for assignment in vnic.filters {
            if let Ok(held) = of_kind!(Filter, self.objects.get_mut(assignment.handle)) {
                held.vnics.retain(|&other| other != handle);
            }
        }
        self.release(host, vnic.function).into_iter().for_each(|id| host.destroy_vnic(id));
    }

    pub(super) fn create_filter(&mut self, host: &mut H, filter: Filter) -> Result<Handle, Error> {
        filter::check(&self.grant, &filter)?;
        let endpoints = filter.peers.capacity() + filter.services.capacity();
        let size = size_of::<Filter>() + endpoints * size_of::<Endpoint>();
        let room = self.objects.reserve(host, size)?;
        let held = HeldFilter { filter: Rc::new(filter), vnics: Vec::new() };
        Ok(self.objects.insert(room, Object::Filter(held)))
    }

    pub(super) fn assign_filter(
        &mut self,
        host: &mut H,
        to: Handle,
        queue: u16,
        handle: Handle,
    ) -> Result<Enforcer, Error> {
        let app = self.objects.app;
        let filter = of_kind!(Filter, self.objects.get(handle))?.filter.clone();
        let vnic = of_kind!(Vnic, self.objects.get_mut(to))?;
        let granted = self.grant.addresses.iter().find(|granted| granted.ip == vnic.address);
        let address = *granted.ok_or(Error::Denied)?;
        if usize::from(queue) >= vnic.function.lines.len()
            || filter::services_at(&filter, address).next().is_none()
        {
            return Err(Error::Invalid);
        }
        if let Some(same) = vnic.filters.iter().find(|other| other.handle == handle) {
            return if same.queue == queue { Ok(same.enforcer) } else { Err(Error::InUse) };
        }
        // Such a filter names the MAC address that goes with the IP address, which this card does not have.
        if vnic.mac != mac_address(address.ip) && filter.services.iter().any(|it| it.mac.is_some())
        {
            return Err(Error::Unenforceable);
        }
        if vnic.filters.len() == MAX_FILTERS {
            return Err(Error::Exhausted);
        }
        if vnic.filters.iter().any(|other| filter::overlap(&other.filter, &filter, address)) {
            return Err(Error::InUse);
        }
        let charge = host.charge(app, 2 * size_of::<Assignment<H>>())?;
        let enforcer = match &mut vnic.function.id {
            Backing::Mediated(_) => check_mediated(&vnic.filters, &filter)?,
            Backing::Direct(id) => {
                let is_checked = match host.steer(id, queue, handle, &filter)? {
                    Steering::Both => true,
                    Steering::Nothing => false,
                    _ if filter.transmit => false,
                    Steering::Receive => true,
                    Steering::ByMac => filter::is_whole_address(&self.grant, &filter, address),
                };
                if is_checked { Enforcer::Device } else { Enforcer::Library }
            }
        };
        self.seats.touch(&vnic.function.id);
        vnic.filters.push(Assignment { handle, filter, queue, enforcer, _charge: charge });
        of_kind!(Filter, self.objects.get_mut(handle))?.vnics.push(to);
        Ok(enforcer)
    }

    pub(super) fn close_filter(&mut self, host: &mut H, handle: Handle, held: HeldFilter) {
        for vnic in held.vnics {
            if let Ok(vnic) = of_kind!(Vnic, self.objects.get_mut(vnic)) {
                vnic.filters.retain(|assignment| assignment.handle != handle);
                self.seats.touch(&vnic.function.id);
                if let Backing::Direct(id) = &mut vnic.function.id {
                    host.unsteer(id, handle);
                }
            }
        }
    }
}

/// Mediated VNICs share a MAC address, so the mediator can tell whose a frame is only by its IP address.
fn check_mediated<H: Host>(others: &[Assignment<H>], filter: &Filter) -> Result<Enforcer, Error> {
    let has_no_address = matches!(filter.protocol,
        Some(Protocol::Ethernet(kind)) if ![ether_type::IPV4, ether_type::ARP].contains(&kind));
    if has_no_address || filter.services.iter().any(|service| service.mac.is_some()) {
        return Err(Error::Unenforceable);
    }
    let all = others.iter().map(|other| &*other.filter).chain([filter]);
    let endpoints: usize = all.map(|filter| filter.peers.len() + filter.services.len()).sum();
    if endpoints > mediator::MAX_ENDPOINTS { Err(Error::Exhausted) } else { Ok(Enforcer::Mediator) }
}
