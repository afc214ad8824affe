//! One mediated VSIC, and what it may ask for.

use crate::rota::Lane;
use alloc::vec::Vec;
use arrakis_abi::mediator::{MAX_TRANSFER, Vsa};
use arrakis_abi::{Handle, extents};
use arrakis_queue::disk::Operation;
use arrakis_queue::ring::blocks::{Request, Server};
use caladan_log::device::DeviceError;

pub struct Vsic {
    pub app: u16,
    pub ring: Server,
    pub memory: Handle,
    pub vsas: Vec<Vsa>,
}

impl Vsic {
    /// Returns what to ring, if its holder is asleep.
    #[inline]
    pub fn answer(&mut self, place: usize, result: Result<(), DeviceError>) -> Option<Handle> {
        self.ring.complete(place, result).then_some(self.memory)
    }

    /// The VSA of a request that may be carried out.
    #[inline]
    pub fn check(&self, request: &Request) -> Result<&Vsa, DeviceError> {
        let vsa = self.vsas.iter().find(|vsa| vsa.handle == request.vsa);
        let vsa = vsa.ok_or(DeviceError::OutOfRange)?;
        let len = u64::from(request.len);
        let is_inside = request.len <= MAX_TRANSFER
            && (request.offset | len) & u64::from(vsa.sector_size - 1) == 0
            && request
                .offset
                .checked_add(len)
                .is_some_and(|end| end <= extents::size(&vsa.extents))
            && u64::from(request.staged) + len <= self.ring.data().size() as u64;
        match request.operation {
            Operation::Write if vsa.read_only => Err(DeviceError::ReadOnly),
            Operation::Read | Operation::Write if is_inside => Ok(vsa),
            Operation::Flush if len == 0 => Ok(vsa),
            _ => Err(DeviceError::OutOfRange),
        }
    }
}

impl Lane for Vsic {
    const QUANTUM: i64 = 64 << 10;
    const OVERHEAD: i64 = 12 << 10;

    #[inline]
    fn look(&mut self) -> bool {
        self.ring.look()
    }

    fn arm(&self, wants_knock: bool) {
        self.ring.arm(wants_knock);
    }

    fn hold_until(&self, time: u64) {
        self.ring.hold_until(time);
    }
}
