//! Virtual functions of real cards. Linux keeps the physical function, and a holder asks it for service
//! through the function's own mailbox.

use crate::clock::Monotonic;
use crate::memory::{Mapped, Piece};
use crate::pci::{Address, Card};
use crate::vfio::{Device, Domain};
use anyhow::Result;
use arrakis_abi::control::NicModel;
use arrakis_drivers::intel::vf::{Model, REGISTERS_LEN};
use arrakis_drivers::intel::watch::appointed_mac;
use arrakis_policy::plane::{App, Line};
use arrakis_policy::{address_of, mac_address};

/// Above the lines of the switch and of storage.
const FIRST_LINE: Line = 0x1000;

pub struct Nic {
    pub app: App,
    pub mac: [u8; 6],
    pub model: NicModel,
    pub device: Device,
    pub registers: Piece,
    /// By queue.
    pub lines: Vec<Line>,
    pub is_lent: bool,
}

/// Gives a function to one of an application's addresses. `place` is its place among the machine's.
pub fn open(
    (address, card): &(Address, Card),
    place: usize,
    (app, mac): (App, [u8; 6]),
    domain: &Domain,
) -> Result<Nic> {
    let (model, queues) = (describe(*card).0, describe(*card).1.queues);
    let device = Device::open(address, domain, queues)?;
    let first = FIRST_LINE + ((place as Line) << 4);
    let (registers, lines) =
        (device.registers(0, REGISTERS_LEN)?, (first..).take(queues.into()).collect());
    Ok(Nic { app, mac, model, device, registers, lines, is_lent: false })
}

fn describe(card: Card) -> (NicModel, &'static Model) {
    match card {
        Card::Intel82576 => (NicModel::Intel82576UnderLinux, &Model::INTEL_82576_UNDER_LINUX),
        Card::Intel82599 => (NicModel::Intel82599UnderLinux, &Model::INTEL_82599_UNDER_LINUX),
    }
}

/// The MAC address that the administrator has given a function, if any.
pub fn fixed_mac(nic: &Nic, card: Card) -> Result<Option<[u8; 6]>> {
    let offered = appointed_mac(describe(card).1, &Mapped::window(&nic.registers)?, &Monotonic);
    // Linux also offers the one that an earlier machine asked for.
    Ok(offered.filter(|&mac| mac != mac_address(address_of(mac))))
}
