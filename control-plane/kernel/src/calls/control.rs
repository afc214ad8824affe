//! The control calls. Those about devices go on to [`io`](crate::io).

use super::Outcome;
use crate::kernel::Kernel;
use crate::memory::{Dispatch, MemoryObject, USER_END};
use crate::objects::{Caller, Object};
use crate::task::Id;
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::control::{Reply, Request};
use arrakis_abi::{Error, Handle};

/// Holds every reply but a grant or a VSA's extents.
const SMALL_REPLY: usize = 64;

impl Kernel {
    /// Serves [`CONTROL`](arrakis_abi::call::CONTROL).
    pub(super) fn control(
        &mut self,
        id: Id,
        address: u64,
        len: u64,
        reply: u64,
        capacity: u64,
    ) -> Outcome {
        let mut buffer = alloc::vec![0; MAX_MESSAGE];
        let bytes = buffer.get_mut(..len as usize).ok_or(Error::Invalid)?;
        self.space(id).read_bytes(address, bytes)?;
        let Ok((request, [])) = postcard::take_from_bytes(bytes) else {
            return Err(Error::Invalid.into());
        };

        // A request must not take effect if its reply cannot be given.
        let capacity = (capacity as usize).min(MAX_MESSAGE);
        let needed = match request {
            Request::AcquireVsa { .. } | Request::ResizeVsa { .. } => MAX_MESSAGE,
            _ => SMALL_REPLY,
        };
        if capacity < needed {
            return Err(Error::Invalid.into());
        }
        self.space(id).prepare_write(reply, capacity)?;
        let answer = self.answer(id, request)?;
        let bytes =
            postcard::to_slice(&answer, &mut buffer[..capacity]).map_err(|_| Error::Invalid)?;
        self.space(id).write(reply, bytes)?;
        Ok(bytes.len() as u64)
    }

    fn answer(&mut self, id: Id, request: Request) -> Result<Reply, Error> {
        let app = &mut self.applications[usize::from(id.app)];
        match request {
            Request::Close(handle) => self.close(id, handle).map(|()| Reply::Done),
            Request::Grant => Ok(Reply::Grant(app.grant.clone())),
            Request::CreateMemory { len } => {
                let memory = MemoryObject::sparse(len, &app.account)?;
                app.objects.insert(Object::Memory(memory)).map(Reply::Handle)
            }
            Request::CreateDoorbell(source) => self.create_doorbell(id, source).map(Reply::Handle),
            request => {
                let (grant, account, objects) = (&app.grant, &app.account, &mut app.objects);
                self.io.request(Caller { app: id.app, grant, account, objects }, request)
            }
        }
    }

    fn close(&mut self, id: Id, handle: Handle) -> Result<(), Error> {
        match self.application(id).objects.remove(handle)? {
            Object::Memory(_) => self.io.unpin(id.app, handle),
            Object::Doorbell(doorbell) => self.forget_doorbell(id.app, handle, doorbell),
            Object::Io { object, registers } => {
                if let Some(registers) = registers {
                    self.unmap_everywhere(id.app, &registers, 0..registers.len());
                    registers.revoke();
                }
                self.cut_lines(id.app, handle);
                self.io.close(id.app, handle, object);
            }
        }
        Ok(())
    }

    /// Serves [`DISPATCH`](arrakis_abi::call::DISPATCH).
    pub(super) fn set_dispatch(&mut self, id: Id, start: u64, len: u64, entry: u64) -> Outcome {
        let end = start.checked_add(len).filter(|_| entry < USER_END).ok_or(Error::Invalid)?;
        self.threads[id].space.borrow_mut().dispatch =
            Some(Dispatch { library: start..end, entry });
        Ok(0)
    }
}
