//! Rates: the grant's, which the operator can change, and lower ones that a VIC's holder asks for.

use super::memory::Memory;
use super::network::Vnic;
use super::objects::Object;
use super::seats::Backing;
use super::{App, Host, Plane, Tenant};
use alloc::vec::Vec;
use arrakis_abi::control::Enforcer;
use arrakis_abi::grant::{Grant, Rate, Rates};
use arrakis_abi::meter::{self, Meter};
use arrakis_abi::{Error, Handle, PAGE_SIZE};

/// Checks a rate against a higher one. No limit stands for that one's.
fn check(rate: Rate, ceiling: Rate) -> Result<(), Error> {
    let pairs = [(rate.bytes, ceiling.bytes), (rate.operations, ceiling.operations)];
    pairs.into_iter().try_for_each(|pair| match pair {
        (Some(0), _) => Err(Error::Invalid),
        (Some(wanted), Some(most)) if wanted > most => Err(Error::Denied),
        _ => Ok(()),
    })
}

impl<Id> Backing<Id> {
    /// Who holds a VIC to a VSA's size, or to its rate unless the card does.
    pub fn enforcer(&self) -> Enforcer {
        if self.seat().is_some() { Enforcer::Mediator } else { Enforcer::Library }
    }

    /// The lower of a VIC's own rate and its grant's, if either has a limit.
    pub fn limit(&self, own: Rate, granted: Rate) -> Option<(Rate, Enforcer)> {
        let lower = |own: Option<u64>, granted| own.into_iter().chain(granted).min();
        let rate = Rate {
            bytes: lower(own.bytes, granted.bytes),
            operations: lower(own.operations, granted.operations),
        };
        rate.is_limited().then(|| (rate, self.enforcer()))
    }
}

impl<H: Host> Vnic<H> {
    /// A card counts only bytes, and cannot share a grant's rate between functions.
    pub(super) fn apply_rate(&mut self, host: &mut H, grant: &Grant) {
        let granted = grant.rates.network;
        let rate =
            self.function.id.limit(self.rate, granted).map(|(rate, _)| rate).unwrap_or_default();
        if let Backing::Direct(id) = &mut self.function.id {
            let is_whole =
                rate.operations.is_none() && (grant.addresses.len() == 1 || !granted.is_limited());
            let is_held = host.limit(id, rate.bytes) && is_whole;
            self.rate_enforcer = if is_held { Enforcer::Device } else { Enforcer::Library };
        }
    }
}

impl<H: Host> Plane<H> {
    /// Replaces those of a grant's rates that are given, for the VICs that it has too.
    pub fn set_rates(
        &mut self,
        host: &mut H,
        app: App,
        network: Option<Rate>,
        storage: Option<Rate>,
    ) -> Result<(), Error> {
        [network, storage].into_iter().flatten().try_for_each(|new| check(new, Rate::default()))?;
        let tenant = self.tenants.get_mut(usize::from(app)).ok_or(Error::Invalid)?;
        let rates = &mut tenant.grant.rates;
        rates.network = network.unwrap_or(rates.network);
        rates.storage = storage.unwrap_or(rates.storage);
        tenant.set_meters();
        let handles: Vec<_> = tenant.objects.iter().map(|(handle, _)| handle).collect();
        for handle in handles {
            if let Ok(Object::Vnic(vnic)) = tenant.objects.get_mut(handle) {
                vnic.apply_rate(host, &tenant.grant);
            }
        }
        tenant.seats.list.iter_mut().for_each(|seat| seat.has_changed |= seat.taken.is_some());
        self.announce(host, app);
        Ok(())
    }
}

impl<H: Host> Tenant<H> {
    pub(super) fn set_rate(
        &mut self,
        host: &mut H,
        vic: Handle,
        rate: Rate,
    ) -> Result<Enforcer, Error> {
        match self.objects.get_mut(vic)? {
            Object::Vnic(vnic) => {
                check(rate, self.grant.rates.network)?;
                vnic.rate = rate;
                vnic.apply_rate(host, &self.grant);
                self.seats.touch(&vnic.function.id);
                Ok(vnic.rate_enforcer)
            }
            Object::Vsic(vsic) => {
                check(rate, self.grant.rates.storage)?;
                vsic.rate = rate;
                self.seats.touch(&vsic.function.id);
                Ok(vsic.function.id.enforcer())
            }
            _ => Err(Error::BadHandle),
        }
    }

    pub(super) fn open_meters(&mut self, host: &mut H) -> Result<Handle, Error> {
        let (app, room) = (self.objects.app, self.objects.reserve(host, 0)?);
        let meters = match self.meters.take() {
            Some(meters) => meters,
            None => host.create_memory(app, PAGE_SIZE as u64).and_then(|page| host.share(&page))?,
        };
        let pages = host.lend(app, self.meters.insert(meters))?;
        self.set_meters();
        let memory = Memory { pages, len: None, device_address: None };
        Ok(self.objects.insert(room, Object::Memory(memory)))
    }

    fn set_meters(&self) {
        let Some(page) = &self.meters else { return };
        let Rates { network, storage } = self.grant.rates;
        for (offset, rate) in [(meter::NETWORK, network), (meter::STORAGE, storage)] {
            Meter::at(|index| H::word(page, offset + 8 * index)).set(rate);
        }
    }
}
