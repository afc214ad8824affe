//! One function for each control request.

use super::calls::exchange;
use alloc::vec;
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::control::{Enforcer, Reply, Request, Source, VnicInfo, VsaInfo, VsicInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, Handle};
use core::net::IpAddr;

/// A handle that is closed when dropped.
#[derive(Debug)]
pub struct OwnedHandle(pub(crate) Handle);

impl OwnedHandle {
    pub fn handle(&self) -> Handle {
        self.0
    }

    /// Leaves the handle open for as long as the application runs.
    pub fn leak(self) -> Handle {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        // Closing fails only if the handle is closed already.
        let _ = control(&Request::Close(self.0));
    }
}

/// Makes any control call. A request too long for one message is `Invalid`.
pub fn control(request: &Request) -> Result<Reply, Error> {
    let mut buffer = vec![0; 2 * MAX_MESSAGE];
    let (outgoing, incoming) = buffer.split_at_mut(MAX_MESSAGE);
    let outgoing = postcard::to_slice(request, outgoing).map_err(|_| Error::Invalid)?;
    let len = exchange(outgoing, incoming)?;
    incoming.get(..len).and_then(|reply| postcard::from_bytes(reply).ok()).ok_or(Error::Unsupported)
}

/// Makes a call whose reply must be of one kind.
macro_rules! ask {
    ($request:expr => $kind:ident) => {
        match control(&$request)? {
            Reply::$kind(value) => value,
            _ => return Err(Error::Unsupported),
        }
    };
}

pub fn grant() -> Result<Grant, Error> {
    Ok(ask!(Request::Grant => Grant))
}

pub fn create_memory(len: u64) -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::CreateMemory { len } => Handle)))
}

/// Returns the memory's device address.
pub fn pin_memory(memory: Handle) -> Result<u64, Error> {
    Ok(ask!(Request::PinMemory(memory) => Pinned))
}

pub fn create_vnic(address: IpAddr) -> Result<(OwnedHandle, VnicInfo), Error> {
    let info = ask!(Request::CreateVnic { address } => Vnic);
    Ok((OwnedHandle(info.handle), info))
}

pub fn create_filter(filter: Filter) -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::CreateFilter(filter) => Handle)))
}

pub fn assign_filter(vnic: Handle, queue: u16, filter: Handle) -> Result<Enforcer, Error> {
    Ok(ask!(Request::AssignFilter { vnic, queue, filter } => Enforcer))
}

pub fn create_vsic(
    submissions: u64,
    completions: u64,
    depth: u16,
) -> Result<(OwnedHandle, VsicInfo), Error> {
    let info = ask!(Request::CreateVsic { submissions, completions, depth } => Vsic);
    Ok((OwnedHandle(info.handle), info))
}

pub fn acquire_vsa(name: &str) -> Result<(OwnedHandle, VsaInfo), Error> {
    let info = ask!(Request::AcquireVsa { name: name.into() } => Vsa);
    Ok((OwnedHandle(info.handle), info))
}

pub fn resize_vsa(vsa: Handle, size: u64) -> Result<VsaInfo, Error> {
    Ok(ask!(Request::ResizeVsa { vsa, size } => Vsa))
}

pub fn assign_vsa(vsic: Handle, vsa: Handle) -> Result<Enforcer, Error> {
    Ok(ask!(Request::AssignVsa { vsic, vsa } => Enforcer))
}

pub fn create_doorbell(source: Source) -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::CreateDoorbell(source) => Handle)))
}
