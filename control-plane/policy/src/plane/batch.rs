//! Several requests in one crossing: all of them are done, or none.

use super::{App, Host, Plane, Setback};
use alloc::vec::Vec;
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::control::{MAX_BATCH, Request, Source, earlier};
use arrakis_abi::{Error, Handle};

/// Holds the reply to any request that cannot be undone.
const LASTING_REPLY: usize = MAX_MESSAGE / 2;

/// A batch that has not been answered yet.
#[derive(Debug)]
pub struct Batch {
    /// Encoded, since a decoded filter can be many times its size.
    requests: Vec<u8>,
    served_len: usize,
    replies: Vec<u8>,
    /// What each request that is done has made.
    made: Vec<Option<Handle>>,
}

#[derive(Debug)]
pub enum Progress {
    /// The replies, end to end.
    Done(Vec<u8>),
    /// The host must [`serve`](Plane::serve) the rest later, or [`abandon`](Plane::abandon) it.
    Paused(Batch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub index: usize,
    pub error: Error,
}

impl Batch {
    /// Checks the form of requests that lie end to end.
    pub fn new(requests: Vec<u8>) -> Result<Self, Refusal> {
        let (mut rest, mut index) = (&requests[..], 0);
        loop {
            let refusal = Refusal { index, error: Error::Invalid };
            let request;
            (request, rest) = postcard::take_from_bytes(rest).map_err(|_| refusal)?;
            if index == MAX_BATCH || is_lasting(&request) && !rest.is_empty() {
                return Err(refusal);
            }
            if rest.is_empty() {
                return Ok(Self { requests, served_len: 0, replies: Vec::new(), made: Vec::new() });
            }
            index += 1;
        }
    }

    /// The bytes that it keeps while it is paused.
    pub fn size(&self) -> usize {
        self.requests.capacity()
            + self.replies.capacity()
            + size_of::<[Option<Handle>; MAX_BATCH]>()
    }

    /// Replaces each stand-in with the handle that it stands for.
    fn resolve(&self, request: &mut Request) -> Result<(), Error> {
        for handle in handles(request).into_iter().flatten() {
            if let Some(index) = stands_for(*handle) {
                *handle = self.made.get(index).copied().flatten().ok_or(Error::BadHandle)?;
            }
        }
        Ok(())
    }
}

impl<H: Host> Plane<H> {
    /// Serves [`CONTROL`](arrakis_abi::call::CONTROL), for as long as the host allows.
    pub fn serve(&mut self, host: &mut H, app: App, mut batch: Batch) -> Result<Progress, Refusal> {
        loop {
            let index = batch.made.len();
            match self.step(host, app, &mut batch) {
                Ok(()) if batch.served_len == batch.requests.len() => {
                    return Ok(Progress::Done(batch.replies));
                }
                Ok(()) if !host.should_pause() => {}
                Ok(()) | Err(Setback::Later) => return Ok(Progress::Paused(batch)),
                Err(Setback::Refused(error)) => {
                    self.abandon(host, app, batch);
                    return Err(Refusal { index, error });
                }
            }
        }
    }

    /// Undoes what has been done of a batch.
    pub fn abandon(&mut self, host: &mut H, app: App, batch: Batch) {
        for handle in batch.made.into_iter().rev().flatten() {
            // Another thread may have guessed the handle, and closed it during a pause.
            let _ = self.close(host, app, handle);
        }
    }

    fn step(&mut self, host: &mut H, app: App, batch: &mut Batch) -> Result<(), Setback> {
        let next = postcard::take_from_bytes(&batch.requests[batch.served_len..]);
        let (mut request, rest) = next.map_err(|_| Error::Invalid)?;
        let served_len = batch.requests.len() - rest.len();
        if is_lasting(&request) && batch.replies.len() + LASTING_REPLY > MAX_MESSAGE {
            return Err(Error::Invalid.into());
        }
        batch.resolve(&mut request)?;
        let reply = self.answer(host, app, request)?;
        // Starting a VSIC names it again, and closing it twice does no harm.
        batch.made.push(reply.handle());
        batch.served_len = served_len;
        let replies = reply.append_to(core::mem::take(&mut batch.replies));
        batch.replies = replies.filter(|all| all.len() <= MAX_MESSAGE).ok_or(Error::Invalid)?;
        Ok(())
    }
}

fn stands_for(handle: Handle) -> Option<usize> {
    (0..MAX_BATCH).find(|&index| earlier(index) == handle)
}

/// Whether a request would outlast the closing of all that its batch made.
fn is_lasting(request: &Request) -> bool {
    let are_old = |handles: &[Handle]| handles.iter().all(|&handle| stands_for(handle).is_none());
    match *request {
        Request::Close(_)
        | Request::Accept(_)
        | Request::ResizeVsa { .. }
        | Request::Mediator(_) => true,
        Request::PinMemory(one)
        | Request::StartVsic { vsic: one, .. }
        | Request::StartVirtio { vic: one, .. }
        | Request::SetRate { vic: one, .. }
        | Request::AddSource { doorbell: one, source: Source::Nothing | Source::Console } => {
            are_old(&[one])
        }
        Request::AssignFilter { vnic: one, filter: other, .. }
        | Request::AssignVsa { vsic: one, vsa: other }
        | Request::AddSource { doorbell: one, source: Source::Queue { vic: other, .. } } => {
            are_old(&[one, other])
        }
        // A named doorbell's source outlives the handle that named it.
        Request::AddSource { doorbell, source: Source::Peer(_) } => are_old(&[doorbell]),
        Request::Grant
        | Request::CreateMemory { .. }
        | Request::CreateVnic { .. }
        | Request::CreateFilter(_)
        | Request::CreateVsic
        | Request::AcquireVsa { .. }
        | Request::CreateDoorbell(_)
        | Request::Listen(_)
        | Request::Connect { .. }
        | Request::OpenMeters
        | Request::OpenDoorbell { .. } => false,
    }
}

/// The handles that a request names.
fn handles(request: &mut Request) -> [Option<&mut Handle>; 2] {
    fn of(source: &mut Source) -> Option<&mut Handle> {
        match source {
            Source::Queue { vic: handle, .. } | Source::Peer(handle) => Some(handle),
            Source::Nothing | Source::Console => None,
        }
    }
    match request {
        Request::Close(one)
        | Request::PinMemory(one)
        | Request::ResizeVsa { vsa: one, .. }
        | Request::SetRate { vic: one, .. }
        | Request::Accept(one) => [Some(one), None],
        Request::AssignFilter { vnic: one, filter: other, .. }
        | Request::StartVsic { vsic: one, rings: other, .. }
        | Request::StartVirtio { vic: one, rings: other, .. }
        | Request::AssignVsa { vsic: one, vsa: other } => [Some(one), Some(other)],
        Request::CreateDoorbell(source) => [of(source), None],
        Request::AddSource { doorbell, source } => [Some(doorbell), of(source)],
        Request::Grant
        | Request::CreateMemory { .. }
        | Request::CreateVnic { .. }
        | Request::CreateFilter(_)
        | Request::CreateVsic
        | Request::AcquireVsa { .. }
        | Request::Listen(_)
        | Request::Connect { .. }
        | Request::OpenMeters
        | Request::Mediator(_)
        | Request::OpenDoorbell { .. } => [None, None],
    }
}
