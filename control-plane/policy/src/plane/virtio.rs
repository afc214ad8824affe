//! Starting virtio devices, whose rings only the control plane may place.

use super::objects::{Object, of_kind};
use super::seats::Backing;
use super::{Host, Tenant};
use arrakis_abi::{Error, Handle};

impl<H: Host> Tenant<H> {
    pub(super) fn start_virtio(
        &mut self,
        host: &mut H,
        vic: Handle,
        namespace: u32,
        rings: Handle,
    ) -> Result<[u32; 2], Error> {
        let rings = of_kind!(Memory, self.objects.get(rings))?;
        let pinned = rings.device_address.zip(rings.len);
        let rings = pinned.map(|(start, len)| start..start + len).ok_or(Error::BadAddress);
        match self.objects.get_mut(vic)? {
            Object::Vnic(vnic) => match &mut vnic.function.id {
                Backing::Direct(id) => host.start_card(id, rings?),
                Backing::Mediated(_) => Err(Error::Invalid),
            },
            Object::Vsic(vsic) => match &mut vsic.function.id {
                Backing::Direct(id) => host.start_disk(id, namespace, rings?),
                Backing::Mediated(_) => Err(Error::Invalid),
            },
            _ => Err(Error::BadHandle),
        }
    }
}
