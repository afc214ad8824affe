//! VNICs: ports of a switch in shared memory, or else real cards' virtual functions.

pub mod card;
mod checksums;
mod switch;
mod wire;
mod xdp;

pub use switch::Switch;
pub use wire::{Medium, Wire, open_tap};
pub use xdp::Claim;

use crate::host::{Linux, Owned};
use crate::memory::Memory;
use arrakis_abi::control::NicModel;
use arrakis_abi::{Error, Handle, filter::Filter};
use arrakis_policy::plane::{self, App, Card, Function, Line, Setback, Steering};

/// By its place among its kind.
#[derive(Clone, Copy)]
pub enum Vnic {
    Port(usize),
    Nic(usize),
}

impl plane::Network for Linux {
    type Vnic = Vnic;

    fn fixed_mac(&self) -> Option<[u8; 6]> {
        self.fixed_mac
    }

    fn create_vnic(
        &mut self,
        app: App,
        mac: [u8; 6],
    ) -> Result<(Function<Vnic, Owned>, Card), Setback> {
        let nic = self.nics.iter().position(|nic| (nic.app, nic.mac) == (app, mac));
        let port = self.switch.ports.iter().position(|port| (port.app, port.mac) == (app, mac));
        let (id, model, memory, lines) = if let Some(place) = nic {
            let nic = &mut self.nics[place];
            if let Err(error) = nic.device.wake() {
                self.warnings.push(format!("{}: {error}", nic.device.address));
                return Err(Error::Device.into());
            }
            nic.is_lent = true;
            (Vnic::Nic(place), nic.model, Memory::from(nic.registers.clone()), nic.lines.clone())
        } else {
            let place = port.ok_or(Error::Exhausted)?;
            let port = &mut self.switch.ports[place];
            port.is_lent = true;
            (Vnic::Port(place), NicModel::Linked, port.memory.clone(), vec![place as Line])
        };
        let registers_len = memory.0.iter().map(|piece| piece.len).sum();
        Ok((Function { id, registers: memory.into(), lines }, Card { model, registers_len }))
    }

    fn steer(
        &mut self,
        vnic: &mut Vnic,
        queue: u16,
        name: Handle,
        filter: &Filter,
    ) -> Result<Steering, Error> {
        match *vnic {
            Vnic::Port(port) => {
                self.switch.ports[port].listening.extend(filter.receive.then_some(name));
                Ok(Steering::ByMac)
            }
            // Only the physical function can steer to another queue.
            Vnic::Nic(_) if filter.receive && queue > 0 => Err(Error::Unenforceable),
            Vnic::Nic(_) => Ok(Steering::Nothing),
        }
    }

    fn unsteer(&mut self, vnic: &mut Vnic, name: Handle) {
        if let Vnic::Port(port) = *vnic {
            self.switch.ports[port].listening.retain(|&other| other != name);
        }
    }

    fn destroy_vnic(&mut self, vnic: Vnic) {
        match vnic {
            Vnic::Port(port) => {
                let port = &mut self.switch.ports[port];
                port.is_lent = false;
                port.listening.clear();
            }
            Vnic::Nic(nic) => {
                self.nics[nic].device.reset();
                self.nics[nic].is_lent = false;
            }
        }
    }
}
