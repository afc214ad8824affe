//! A VSIC in shared memory, with the mediator at its other end.

use super::drive::{Command, Drive};
use crate::host;
use crate::ring::Shared;
use crate::ring::blocks::{Client, DATA, Request, SLOTS};
use crate::staging::Staging;
use arrakis_abi::Handle;
use caladan_log::device::DeviceError;

#[derive(Debug)]
pub(super) struct Ring {
    client: Client,
    /// The id of the command in each slot.
    ids: [u16; SLOTS],
    vsic: Handle,
}

impl Ring {
    pub fn new(vsic: Handle, memory: Shared) -> (Self, Staging) {
        let staging = Staging::new(memory.part(DATA, memory.size() - DATA));
        (Self { client: Client::new(memory), ids: [0; SLOTS], vsic }, staging)
    }
}

impl Drive for Ring {
    #[inline]
    fn room(&self) -> usize {
        self.client.room()
    }

    #[inline]
    fn submit(&mut self, Command { id, operation, vsa, extent, staged, .. }: Command) {
        let (offset, len, staged) = (extent.offset, extent.len as u32, staged as u32);
        let slot = self.client.submit(Request { operation, vsa, offset, len, staged });
        self.ids[slot.expect("the caller found room")] = id;
    }

    #[inline]
    fn start(&mut self) {
        if self.client.publish() {
            host::nudge(self.vsic);
        }
    }

    #[inline]
    fn has_completion(&self) -> bool {
        self.client.has_completion()
    }

    #[inline]
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        self.client.poll().map(|(slot, result)| (self.ids[slot], result))
    }

    fn arm(&mut self) {
        self.client.arm();
    }

    fn held_until(&self) -> u64 {
        self.client.held_until()
    }
}
