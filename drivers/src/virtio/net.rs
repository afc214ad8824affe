//! virtio-net, with one queue each way and no offloads.

use super::queue::Rings;
use super::{Device, Features, Model};
use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use virtio_drivers::{device::net::VirtioNetHdr, transport::DeviceType};

/// In each queue. Hypervisors offer at least so many unless they are told otherwise.
pub const ENTRIES: usize = 256;
pub const RECEIVE: u16 = 0;
pub const TRANSMIT: u16 = 1;
/// The bytes of both queues' rings, in that order.
pub const RINGS_LEN: usize = 2 * Rings::len(ENTRIES);
/// The bytes that go before each frame. With no offloads they are zeros, and say nothing.
pub const HEADER: usize = size_of::<VirtioNetHdr>();

const MAC: usize = 0;
const STATUS: usize = 6;
const LINK_UP: u16 = 1;

pub static MODEL: Model = Model {
    kind: DeviceType::Network,
    ids: [0x1000, 0x1041],
    features: Features::NET_MAC.union(Features::NET_STATUS),
    queues: 2,
    entries: ENTRIES as u16,
};

pub fn rings(address: u64) -> [Rings; 2] {
    [0, Rings::len(ENTRIES) as u64].map(|offset| Rings::at(address + offset, ENTRIES))
}

/// `None` if the card leaves the choice to its driver.
pub fn mac(device: &Device<impl Mmio>, clock: &impl Clock) -> Result<Option<[u8; 6]>, Error> {
    let read = || {
        let mut mac = [0; 6];
        for (at, byte) in (MAC..).zip(&mut mac) {
            *byte = device.config(at)?;
        }
        Ok(mac)
    };
    device.features().contains(Features::NET_MAC).then(|| device.steadily(clock, read)).transpose()
}

pub fn has_link(device: &Device<impl Mmio>) -> Result<bool, Error> {
    let is_told = device.features().contains(Features::NET_STATUS);
    Ok(!is_told || device.config::<u16>(STATUS)? & LINK_UP != 0)
}
