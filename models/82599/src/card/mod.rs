//! The device, with no threads and no I/O of its own.

mod config;
mod interrupts;
mod mailbox;
mod offload;
mod packet;
mod physical;
mod port;
mod queue;
mod receive;
mod switch;
mod transmit;
mod vf;

pub use config::{CONFIG_LEN, MSIX_BAR, MSIX_BAR_LEN};

use config::Config;
use interrupts::Interrupts;
use mailbox::Mailbox;
use port::Port;
use queue::{Direction, Queue};
use std::fmt;
use std::time::Duration;

pub const MAX_VFS: usize = 63;
const QUEUES: usize = 128;
/// Of the card's ways to divide its queues, only 64 pools of two is modelled.
const QUEUES_PER_POOL: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Function {
    Physical,
    Virtual(usize),
}

impl Function {
    /// The size of BAR 0.
    pub fn registers_len(self) -> u64 {
        if self == Self::Physical { 0x2_0000 } else { 0x4000 }
    }

    /// Its MSI-X vectors. A real physical function has 64.
    pub fn vectors(self) -> usize {
        if self == Self::Physical { 16 } else { 3 }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Physical => write!(f, "the PF"),
            Self::Virtual(number) => write!(f, "VF {number}"),
        }
    }
}

/// All that the card is plugged into.
pub trait Board {
    /// Monotonic time.
    fn now(&self) -> Duration;

    /// Returns whether the IOMMU let the function read.
    fn read(&mut self, function: Function, address: u64, bytes: &mut [u8]) -> bool;

    /// A write that the IOMMU blocks is lost. An aligned one of 4 or 8 bytes must be seen whole, and after
    /// all earlier ones.
    fn write(&mut self, function: Function, address: u64, bytes: &[u8]);

    fn interrupt(&mut self, function: Function, vector: usize);

    /// If not, call [`Card::transmit`] once it has.
    fn wire_has_room(&self) -> bool;

    fn send(&mut self, frame: Vec<u8>);

    /// A function's driver has broken a rule. A queue that was given a bad descriptor also stops.
    fn complain(&mut self, function: Function, offence: &'static str);
}

/// Something wrong with the card, for a driver to cope with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// The physical function has the id of another product.
    UnknownId,
    NoLink,
    /// The physical function never hears of a VF's requests.
    SilentMailbox,
    /// Every read gives all ones, once the card has sent this many frames.
    VanishesAfter(u64),
}

/// How many of a function's frames have needed each of these, so that a test knows what it has shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub summed: u64,
    pub segmented: u64,
    /// Sent from several buffers.
    pub gathered: u64,
    /// Received in several.
    pub scattered: u64,
}

/// What every function has of its own.
struct Endpoint {
    config: Config,
    interrupts: Interrupts,
    usage: Usage,
}

struct Virtual {
    endpoint: Endpoint,
    mailbox: Mailbox,
    /// VTIVAR and VTIVAR_MISC.
    routes: [u32; 2],
}

pub struct Card<B> {
    pub board: B,
    defect: Option<Defect>,
    physical: Endpoint,
    port: Port,
    vfs: Vec<Virtual>,
    /// By [`Direction`].
    queues: [Vec<Queue>; 2],
    frames_sent: u64,
    /// When a rate limit next lets a waiting frame go.
    next_release: Option<Duration>,
}

impl<B: Board> Card<B> {
    /// A card that has just been powered, with `vfs` virtual functions enabled already.
    pub fn new(board: B, vfs: usize, mac: [u8; 6], defect: Option<Defect>) -> Self {
        assert!(vfs <= MAX_VFS);
        let endpoint = |function| Endpoint {
            config: Config::new(function, defect == Some(Defect::UnknownId)),
            interrupts: Interrupts::default(),
            usage: Usage::default(),
        };
        let vf = |number| Virtual {
            endpoint: endpoint(Function::Virtual(number)),
            mailbox: Mailbox::default(),
            routes: [0; 2],
        };
        let mut card = Self {
            board,
            defect,
            physical: endpoint(Function::Physical),
            port: Port::new(mac, defect != Some(Defect::NoLink)),
            vfs: (0..vfs).map(vf).collect(),
            queues: Default::default(),
            frames_sent: 0,
            next_release: None,
        };
        card.reset_port();
        card
    }

    pub fn set_defect(&mut self, defect: Option<Defect>) {
        self.defect = defect;
    }

    pub fn usage(&mut self, function: Function) -> Usage {
        self.endpoint(function).usage
    }

    /// Reads BAR 0.
    pub fn read(&mut self, function: Function, offset: usize, bytes: &mut [u8]) {
        bytes.fill(0xff);
        if self.decodes(function, offset, bytes.len()) {
            let value = match function {
                Function::Physical => self.read_physical(offset),
                Function::Virtual(vf) => self.read_virtual(vf, offset),
            };
            bytes.copy_from_slice(&value.to_le_bytes());
        }
    }

    /// Writes BAR 0.
    pub fn write(&mut self, function: Function, offset: usize, bytes: &[u8]) {
        // Linux writes these two together, for Flow Director, which is not modelled.
        const FDIRHASH_AND_FDIRCMD: usize = 0xee28;
        if (function, offset, bytes.len()) == (Function::Physical, FDIRHASH_AND_FDIRCMD, 8) {
            return;
        }
        if self.decodes(function, offset, bytes.len()) {
            let value = u32::from_le_bytes(bytes.try_into().expect("the length is checked"));
            match function {
                Function::Physical => self.write_physical(offset, value),
                Function::Virtual(vf) => self.write_virtual(vf, offset, value),
            }
        }
    }

    fn decodes(&mut self, function: Function, offset: usize, len: usize) -> bool {
        let is_sound =
            len == 4 && offset.is_multiple_of(4) && (offset as u64) < function.registers_len();
        self.require(function, is_sound, "accessed a register other than as an aligned 32-bit word")
            && !self.has_vanished()
            && self.endpoint(function).config.decodes_memory()
    }

    fn has_vanished(&self) -> bool {
        matches!(self.defect, Some(Defect::VanishesAfter(frames)) if self.frames_sent >= frames)
    }

    fn endpoint(&mut self, function: Function) -> &mut Endpoint {
        match function {
            Function::Physical => &mut self.physical,
            Function::Virtual(vf) => &mut self.vfs[vf].endpoint,
        }
    }

    /// Whose memory and interrupts a queue uses.
    fn owner(&self, queue: usize) -> Function {
        let pool = queue / QUEUES_PER_POOL;
        if pool < self.vfs.len() { Function::Virtual(pool) } else { Function::Physical }
    }

    fn queue(&mut self, direction: Direction, index: usize) -> &mut Queue {
        &mut self.queues[direction as usize][index]
    }

    fn require(&mut self, function: Function, holds: bool, offence: &'static str) -> bool {
        if !holds {
            self.board.complain(function, offence);
        }
        holds
    }

    /// Reads for a queue. A read that is refused ends in a master abort.
    fn fetch(&mut self, function: Function, address: u64, bytes: &mut [u8]) -> Option<()> {
        if self.board.read(function, address, bytes) {
            return Some(());
        }
        self.endpoint(function).config.note_master_abort();
        self.port.stalled_by.insert(function);
        None
    }
}

const fn bit(number: u32) -> u32 {
    1 << number
}

/// `width` bits, from bit `low` up.
const fn field(value: u32, low: u32, width: u32) -> usize {
    (value >> low & (bit(width) - 1)) as usize
}

/// The index of `offset` in a table of `count` entries that are `stride` bytes apart, and the rest.
fn within(offset: usize, start: usize, count: usize, stride: usize) -> Option<(usize, usize)> {
    let from_start = offset.checked_sub(start).filter(|&bytes| bytes < count * stride)?;
    Some((from_start / stride, from_start % stride))
}
