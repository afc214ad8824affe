//! Five-tuple filters, which choose a queue within the pool that a frame's MAC address chose.
//!
//! They drop nothing, and frames that the switch passes between pools do not meet them.

use super::registers::*;
use super::{PhysicalFunction, QUEUES_PER_VF};
use crate::hal::Mmio;
use core::net::Ipv4Addr;

pub const FILTERS: usize = 128;

const FTQF_UDP: u32 = 1;
const FTQF_PRIORITY: u32 = 1 << 2;
const FTQF_POOL_SHIFT: u32 = 8;
const ANY_SOURCE: u32 = 1 << 25;
const ANY_DESTINATION: u32 = 1 << 26;
const ANY_SOURCE_PORT: u32 = 1 << 27;
const ANY_DESTINATION_PORT: u32 = 1 << 28;
const FTQF_ENABLE: u32 = 1 << 31;
const IMIR_RESERVED: u32 = 1 << 19;
const IMIR_QUEUE_SHIFT: u32 = 21;

/// Incoming TCP or UDP packets. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub is_udp: bool,
    pub port: Option<u16>,
    pub peer: Option<Ipv4Addr>,
    pub peer_port: Option<u16>,
}

/// Whose a filter is, and the name under which it was made.
pub(super) type Owner = Option<(usize, u64)>;

impl<R: Mmio> PhysicalFunction<R> {
    /// How many more flows a VF may steer. Each VF has an equal share.
    pub fn spare_flows(&self, vf: usize) -> usize {
        let used = self.filters.iter().flatten().filter(|&&(owner, _)| owner == vf).count();
        FILTERS / self.pools.len() - used
    }

    /// Sends a flow to a VF's queue. The VF must have a [spare](Self::spare_flows) one.
    pub fn steer(&mut self, vf: usize, queue: u16, name: u64, flow: Flow) {
        assert!(usize::from(queue) < QUEUES_PER_VF && self.spare_flows(vf) > 0);
        let index = self.filters.iter().position(Option::is_none).expect("shares add up");
        self.filters[index] = Some((vf, name));

        // Addresses and ports are in the wire's order.
        let port = |port: Option<u16>| u32::from(port.unwrap_or(0).swap_bytes());
        let when = |is_so: bool, bit: u32| if is_so { bit } else { 0 };
        let control =
            (FTQF_ENABLE | FTQF_PRIORITY | ANY_DESTINATION | (vf as u32) << FTQF_POOL_SHIFT)
                | when(flow.is_udp, FTQF_UDP)
                | when(flow.peer.is_none(), ANY_SOURCE)
                | when(flow.peer_port.is_none(), ANY_SOURCE_PORT)
                | when(flow.port.is_none(), ANY_DESTINATION_PORT);
        let queue = (vf * QUEUES_PER_VF) as u32 + u32::from(queue);
        for (table, value) in [
            (SAQF, flow.peer.map_or(0, |peer| peer.to_bits().swap_bytes())),
            (DAQF, 0),
            (SDPQF, port(flow.port) << 16 | port(flow.peer_port)),
            (L34T_IMIR, IMIR_RESERVED | queue << IMIR_QUEUE_SHIFT),
            (FTQF, control),
        ] {
            self.registers.write(table + 4 * index, value);
        }
        self.registers.flush();
    }

    /// Ends a VF's flows of one name, or all of them.
    pub fn unsteer(&mut self, vf: usize, name: Option<u64>) {
        for (index, filter) in self.filters.iter_mut().enumerate() {
            if filter
                .take_if(|owner| owner.0 == vf && name.is_none_or(|name| name == owner.1))
                .is_some()
            {
                self.registers.write(FTQF + 4 * index, 0);
            }
        }
        self.registers.flush();
    }
}
