//! An application's standard streams.

use super::Outcome;
use crate::console;
use crate::kernel::Kernel;
use crate::task::{Id, Key, OnSignal};
use alloc::vec;
use arrakis_abi::console::{FromMachine, MAX_CHUNK, Stream};
use arrakis_abi::{Error, call::FOREVER};

impl Kernel {
    /// Serves [`CONSOLE_WRITE`](arrakis_abi::call::CONSOLE_WRITE).
    pub(super) fn console_write(&mut self, id: Id, number: u64, address: u64, len: u64) -> Outcome {
        let streams = [Stream::Output, Stream::Error, Stream::Log];
        let stream =
            streams.into_iter().find(|&stream| stream as u64 == number).ok_or(Error::Invalid)?;
        if self.application(id).streams.closed[stream as usize] {
            return Err(Error::Closed.into());
        }
        if len == 0 {
            return Ok(0);
        }
        if !console::has_room(self.application(id).streams.written_up_to) {
            return Err(self.sleep(id, [(Key::ConsoleRoom, 0)], FOREVER, OnSignal::Refuse));
        }
        let len = len.min(MAX_CHUNK as u64);
        self.last_writer = Some(id.app);
        let mut bytes = vec![0; len as usize];
        self.space(id).read_bytes(address, &mut bytes)?;
        console::send(&FromMachine::Output { app: id.app, stream, bytes });
        self.application(id).streams.written_up_to = console::given();
        Ok(len)
    }

    /// Serves [`CONSOLE_READ`](arrakis_abi::call::CONSOLE_READ).
    pub(super) fn console_read(&mut self, id: Id, address: u64, capacity: u64) -> Outcome {
        let input = &mut self.applications[usize::from(id.app)].streams.input;
        let ask = || console::send(&FromMachine::WantInput { app: id.app });
        let bytes = input.peek(capacity as usize, ask).ok_or(Error::WouldBlock)?;
        self.threads[id].space.borrow().write(address, bytes)?;
        let len = bytes.len();
        input.consume(len);
        Ok(len as u64)
    }
}
