//! One function for each control request.

use super::calls::exchange;
use alloc::{vec, vec::Vec};
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::channel::ChannelInfo;
use arrakis_abi::control::{Enforcer, Reply, Request, Source, VnicInfo, VsaInfo, VsicInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::{Grant, Rate};
use arrakis_abi::{Error, Handle};
use core::net::IpAddr;

/// A handle that is closed when dropped.
#[derive(Debug)]
pub struct OwnedHandle(pub(crate) Handle);

impl OwnedHandle {
    /// Takes charge of a handle from a [`batch`].
    pub fn new(handle: Handle) -> Self {
        Self(handle)
    }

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

/// Which request of a batch was refused, and why. The batch changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub index: usize,
    pub error: Error,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// Makes several requests in one crossing. The handles in the replies are the caller's to close.
pub fn batch(requests: &[Request]) -> Result<Vec<Reply>, Refusal> {
    let mut buffer = vec![0; 2 * MAX_MESSAGE];
    let (outgoing, incoming) = buffer.split_at_mut(MAX_MESSAGE);
    let mut len = 0;
    for (index, request) in requests.iter().enumerate() {
        let encoded = postcard::to_slice(request, &mut outgoing[len..]);
        len += encoded.map_err(|_| Refusal { index, error: Error::Invalid })?.len();
    }
    let len = exchange(&outgoing[..len], incoming)
        .map_err(|error| Refusal { index: incoming[0].into(), error })?;
    let mut rest = incoming.get(..len).unwrap_or_default();
    let decode = |index| Reply::take(&mut rest).map_err(|error| Refusal { index, error });
    (0..requests.len()).map(decode).collect()
}

/// Makes any one request. One that is too long for a message is `Invalid`.
pub fn control(request: &Request) -> Result<Reply, Error> {
    batch(core::slice::from_ref(request))?.pop().ok_or(Error::Unsupported)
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
    Ok(*ask!(Request::Grant => Grant))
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

pub fn create_vsic() -> Result<(OwnedHandle, VsicInfo), Error> {
    let info = ask!(Request::CreateVsic => Vsic);
    Ok((OwnedHandle(info.handle), info))
}

pub fn start_vsic(vsic: Handle, rings: Handle, depth: u16) -> Result<VsicInfo, Error> {
    Ok(ask!(Request::StartVsic { vsic, rings, depth } => Vsic))
}

pub fn start_virtio(vic: Handle, namespace: u32, rings: Handle) -> Result<[u32; 2], Error> {
    Ok(ask!(Request::StartVirtio { vic, namespace, rings } => Doorbells))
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

pub fn add_source(doorbell: Handle, source: Source) -> Result<(), Error> {
    control(&Request::AddSource { doorbell, source }).map(drop)
}

pub fn set_rate(vic: Handle, rate: Rate) -> Result<Enforcer, Error> {
    Ok(ask!(Request::SetRate { vic, rate } => Enforcer))
}

pub fn open_meters() -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::OpenMeters => Handle)))
}

pub fn listen(name: &str) -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::Listen(name.into()) => Handle)))
}

pub fn accept(listener: Handle) -> Result<(OwnedHandle, ChannelInfo), Error> {
    let info = ask!(Request::Accept(listener) => Channel);
    Ok((OwnedHandle(info.handle), info))
}

pub fn connect(name: &str, len: u64) -> Result<(OwnedHandle, ChannelInfo), Error> {
    let info = ask!(Request::Connect { name: name.into(), len } => Channel);
    Ok((OwnedHandle(info.handle), info))
}

pub fn open_doorbell(name: &str) -> Result<OwnedHandle, Error> {
    Ok(OwnedHandle(ask!(Request::OpenDoorbell { name: name.into() } => Handle)))
}
