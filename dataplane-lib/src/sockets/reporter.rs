//! What the deputy tells the operator: counters as it goes, and sockets when it is asked.

use super::driver::State;
use crate::packets::link::FilteredNic;
use crate::report::Published;
use crate::system::{REPORT, reserve};
use arrakis_abi::{Handle, control::Source, report::Lister};
use arrakis_queue::host::{OwnedHandle, create_doorbell};

pub struct Reporter {
    published: Published,
    /// What the rules stopped before the stack had the queue, which the queue has reported.
    filtered_before: u64,
    lister: Option<Lister<'static>>,
    doorbell: Option<OwnedHandle>,
}

impl Reporter {
    pub fn new(link: &FilteredNic) -> Self {
        Self {
            published: Published::default(),
            filtered_before: link.filtered,
            lister: REPORT.map(|report| report.enlist()),
            doorbell: create_doorbell(Source::Console).ok(),
        }
    }

    pub fn doorbell(&self) -> Option<Handle> {
        self.doorbell.as_ref().map(OwnedHandle::handle)
    }

    pub fn keep(&mut self, state: &mut State) {
        let filtered = state.link().filtered - self.filtered_before;
        self.published.update(|report| {
            state.stack.counters().report(report);
            report.packets_dropped += filtered;
        });
        if let Some(lister) = self.lister.as_mut().filter(|lister| lister.is_asked()) {
            lister.answer(state.stack.sockets(), reserve);
        }
    }
}
