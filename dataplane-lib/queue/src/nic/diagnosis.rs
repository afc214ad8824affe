//! What a test of the hardware needs beyond traffic.

use super::Nic;
use super::card::{Backend, Card};
use crate::host;
use crate::memory::{Pinned, PlainMapper};
use arrakis_abi::Error;
use arrakis_abi::control::Request;
use arrakis_drivers::hal::Mmio;
use arrakis_drivers::intel::vf::Fault;

/// Memory that a card has been given in place of its receive buffers.
#[derive(Debug)]
pub struct Decoy(Pinned);

impl Nic {
    /// Why an Intel function carries no traffic, if it does not. Other back ends are not asked.
    pub fn health(&self) -> Option<Result<(), Fault>> {
        let Backend::Intel(card) = &self.card else { return None };
        Some(card.check())
    }

    /// Fills a receive ring that has had no buffers yet, so that its frames are written to the decoy. They
    /// are still received, with stale contents.
    pub fn receive_in_decoy(&mut self) -> Result<Decoy, Error> {
        let decoy = Pinned::new(self.pool.memory_len(), &mut PlainMapper)?;
        let own = self.pool.replace_device_address(decoy.device_address);
        self.card.refill(&mut self.pool);
        self.pool.replace_device_address(own);
        Ok(Decoy(decoy))
    }
}

impl Decoy {
    /// Whether anything has been written to it since this was last asked.
    #[allow(unsafe_code)]
    pub fn take_writes(&self) -> bool {
        let len = self.0.mapping.len();
        // SAFETY: the window does not outlive this call, and nothing refers to the memory.
        let window = unsafe { self.0.mapping.window(0, len) };
        let written = (0..len).step_by(8).filter(|&at| window.read::<u64>(at) != 0);
        written.map(|at| window.write(at, 0u64)).count() > 0
    }

    /// Takes it out of the card's reach. It stays mapped here.
    pub fn revoke(&self) -> Result<(), Error> {
        host::control(&Request::Close(self.0.mapping.handle())).map(drop)
    }
}
