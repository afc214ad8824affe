//! A virtual function's registers.

use super::interrupts::MAILBOX_CAUSE;
use super::physical::VFLRE;
use super::port::{VFRE, VFTE};
use super::queue::{CONTROL, Direction, ENABLE};
use super::{Board, Card, Function, QUEUES_PER_POOL, bit, within};

const VFCTRL: usize = 0x0;
const VFLINKS: usize = 0x10;
const VTEICR: usize = 0x100;
const VTEICS: usize = 0x104;
const VTEIMS: usize = 0x108;
const VTEIMC: usize = 0x10c;
const VTEIAC: usize = 0x110;
const VTEIAM: usize = 0x114;
const VTIVAR: usize = 0x120;
const VTIVAR_MISC: usize = 0x140;
const MAILBOX_WORDS: usize = 0x200;
const VFMAILBOX: usize = 0x2fc;
const VFPSRTYPE: usize = 0x300;
const VTEITR: usize = 0x820;

const VECTORS: u32 = 0b111;
/// There are registers for the most queues that a pool can have.
const BLOCKS: usize = 8;

fn queue_register(offset: usize) -> Option<(Direction, usize, usize)> {
    [(Direction::Receive, 0x1000), (Direction::Transmit, 0x2000)].into_iter().find_map(
        |(direction, start)| {
            within(offset, start, BLOCKS, 0x40)
                .map(|(queue, register)| (direction, queue, register))
        },
    )
}

impl<B: Board> Card<B> {
    pub(super) fn read_virtual(&mut self, vf: usize, offset: usize) -> u32 {
        if let Some((direction, queue @ ..QUEUES_PER_POOL, register)) = queue_register(offset) {
            return self.queue(direction, vf * QUEUES_PER_POOL + queue).read(register);
        }
        let state = &mut self.vfs[vf];
        let interrupts = &mut state.endpoint.interrupts;
        match offset {
            VFLINKS => self.port.link_state(),
            VTEICR => std::mem::take(&mut interrupts.causes),
            VTEIMS => interrupts.enabled,
            VTEIAC => interrupts.auto_clear,
            VTEIAM => interrupts.auto_mask,
            VTIVAR => state.routes[0],
            VTIVAR_MISC => state.routes[1],
            VFMAILBOX => state.mailbox.read_as_vf(),
            _ => within(offset, MAILBOX_WORDS, 16, 4)
                .map_or(0, |(word, _)| state.mailbox.words[word]),
        }
    }

    pub(super) fn write_virtual(&mut self, vf: usize, offset: usize, value: u32) {
        let function = Function::Virtual(vf);
        if let Some((direction, queue, register)) = queue_register(offset) {
            if queue < QUEUES_PER_POOL {
                self.write_queue(
                    function,
                    direction,
                    vf * QUEUES_PER_POOL + queue,
                    register,
                    value,
                );
            } else if register == CONTROL && value & ENABLE != 0 {
                self.board.complain(function, "started a queue that its pool lacks");
            }
            return;
        } else if let Some((word, _)) = within(offset, MAILBOX_WORDS, 16, 4) {
            if self.require(
                function,
                self.vfs[vf].mailbox.is_vfs(),
                "wrote to a mailbox that it does not own",
            ) {
                self.vfs[vf].mailbox.words[word] = value;
            }
            return;
        }
        let state = &mut self.vfs[vf];
        let interrupts = &mut state.endpoint.interrupts;
        match offset {
            VFCTRL if value & bit(26) != 0 => self.reset_virtual(vf),
            VTEICR => interrupts.causes &= !value,
            VTEICS => self.raise(function, value & VECTORS),
            VTEIMS => self.unmask(function, value & VECTORS),
            VTEIMC => interrupts.enabled &= !value,
            VTEIAC => interrupts.auto_clear = value & VECTORS,
            VTEIAM => interrupts.auto_mask = value & VECTORS,
            VTIVAR => state.routes[0] = value,
            VTIVAR_MISC => state.routes[1] = value,
            VFMAILBOX => self.write_mailbox_as_vf(vf, value),
            VFCTRL | VFPSRTYPE => {}
            _ if within(offset, VTEITR, 3, 4).or(within(offset, VTIVAR, 4, 4)).is_some() => {}
            _ => self.board.complain(function, "wrote to a register that an 82599 VF lacks"),
        }
    }

    /// The rings' registers and the mailbox's words survive, for the physical function to scrub.
    pub(super) fn reset_virtual(&mut self, vf: usize) {
        for queues in &mut self.queues {
            queues[vf * QUEUES_PER_POOL..][..QUEUES_PER_POOL]
                .iter_mut()
                .for_each(|queue| queue.stop());
        }
        let state = &mut self.vfs[vf];
        (state.endpoint.interrupts, state.routes) = Default::default();
        state.mailbox.reset_vf();
        let (half, own) = (vf / 32, 1 << (vf % 32));
        self.port[VFRE + 4 * half] &= !own;
        self.port[VFTE + 4 * half] &= !own;
        self.port[VFLRE[half]] |= own;
        self.raise(Function::Physical, MAILBOX_CAUSE);
    }
}
