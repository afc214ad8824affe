//! Interrupt causes, one for each MSI-X vector. Moderation is not modelled.

use super::queue::Direction;
use super::{Board, Card, Function, QUEUES_PER_POOL, bit, field, port};

#[derive(Default)]
pub struct Interrupts {
    pub causes: u32,
    pub enabled: u32,
    pub auto_clear: u32,
    pub auto_mask: u32,
}

/// The physical function's causes above this have one vector between them.
pub const QUEUE_CAUSES: u32 = 0xffff;
pub const MAILBOX_CAUSE: u32 = bit(19);
pub const LINK_CAUSE: u32 = bit(20);

/// The vector in one byte of an allocation register, if it is valid.
pub fn vector_in(routes: u32, byte: usize) -> Option<usize> {
    let entry = routes >> (8 * byte);
    (entry & bit(7) != 0).then_some(field(entry, 0, 6))
}

impl<B: Board> Card<B> {
    pub(super) fn raise(&mut self, function: Function, causes: u32) {
        self.endpoint(function).interrupts.causes |= causes;
        self.deliver(function, causes);
    }

    pub(super) fn unmask(&mut self, function: Function, causes: u32) {
        self.endpoint(function).interrupts.enabled |= causes;
        self.deliver(function, causes);
    }

    pub(super) fn raise_vector(&mut self, function: Function, vector: Option<usize>) {
        let Some(vector) = vector else { return };
        if self.require(
            function,
            vector < function.vectors(),
            "routed a cause to a vector that it lacks",
        ) {
            self.raise(function, 1 << vector);
        }
    }

    pub(super) fn raise_for_queue(&mut self, direction: Direction, queue: usize) {
        let owner = self.owner(queue);
        let routes = match owner {
            Function::Physical => self.port[port::IVAR + 4 * (queue / 2)],
            Function::Virtual(vf) => self.vfs[vf].routes[0],
        };
        self.raise_vector(
            owner,
            vector_in(routes, queue % QUEUES_PER_POOL * 2 + direction as usize),
        );
    }

    fn deliver(&mut self, function: Function, among: u32) {
        let (mode, other) = (self.port[port::GPIE], vector_in(self.port[port::IVAR_MISC], 1));
        let endpoint = self.endpoint(function);
        let state = &mut endpoint.interrupts;
        let due = among & state.causes & state.enabled;
        if due == 0 || mode & port::GPIE_MSIX == 0 || !endpoint.config.is_bus_master() {
            return;
        }
        state.causes &= !(due & state.auto_clear);
        if mode & port::GPIE_AUTO_MASK != 0 {
            state.enabled &= !(due & state.auto_mask);
        }
        let own = (0..function.vectors()).filter(|vector| due >> vector & 1 != 0);
        for vector in own.chain(other.filter(|_| due & !QUEUE_CAUSES != 0)) {
            self.board.interrupt(function, vector);
        }
    }
}
