//! What an application holds, as the operator is shown it.

use super::objects::{Object, of_kind};
use super::{App, Host, Plane};
use arrakis_abi::status::{FilterStatus, Holdings, VnicStatus, VsaStatus, VsicStatus};

impl<H: Host> Plane<H> {
    pub fn holdings(&self, host: &mut H, app: App) -> Holdings {
        let tenant = &self.tenants[usize::from(app)];
        let mut holdings = Holdings {
            handles: tenant.objects.len() as u32,
            pinned: tenant.pinned,
            rates: tenant.grant.rates,
            ..Holdings::default()
        };
        let vsas = || {
            tenant.objects.iter().filter_map(|(_, object)| match object {
                Object::Vsa(vsa) => Some(vsa),
                _ => None,
            })
        };
        for (handle, object) in tenant.objects.iter() {
            match object {
                Object::Vnic(vnic) => holdings.vnics.push(VnicStatus {
                    address: vnic.address,
                    mac: vnic.mac,
                    mediated: vnic.function.id.seat().is_some(),
                    refused: self.refused(app, &vnic.function.id),
                    steering: vnic.model.enforcers().0,
                    anti_spoofing: vnic.model.enforcers().1,
                    rate: (vnic.function.id.limit(vnic.rate, holdings.rates.network))
                        .map(|(rate, _)| (rate, vnic.rate_enforcer)),
                    filters: (vnic.filters.iter())
                        .map(|assigned| FilterStatus {
                            filter: (*assigned.filter).clone(),
                            queue: assigned.queue,
                            enforcer: assigned.enforcer,
                        })
                        .collect(),
                }),
                Object::Vsic(vsic) => holdings.vsics.push(VsicStatus {
                    mediated: vsic.function.id.seat().is_some(),
                    refused: self.refused(app, &vsic.function.id),
                    rate: vsic.function.id.limit(vsic.rate, holdings.rates.storage),
                    vsas: (vsas().filter(|vsa| vsa.vsic == Some(handle)))
                        .map(|vsa| vsa.grant.name.clone())
                        .collect(),
                }),
                Object::Vsa(vsa) => {
                    let area = host.store().and_then(|(table, _)| table.get(&vsa.grant.name));
                    let vsic =
                        vsa.vsic.and_then(|vsic| of_kind!(Vsic, tenant.objects.get(vsic)).ok());
                    holdings.vsas.push(VsaStatus {
                        name: vsa.grant.name.clone(),
                        size: area.map_or(0, |area| area.size()),
                        enforcer: vsic.map(|vsic| vsic.function.id.enforcer()),
                    });
                }
                _ => {}
            }
        }
        holdings
    }
}
