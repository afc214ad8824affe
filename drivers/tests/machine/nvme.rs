//! The NVMe driver against drives that are older, poorer or sicker than QEMU's.

use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::nvme::controller::Rings;
use arrakis_drivers::nvme::primary::{Memory, Namespace, Primary};
use arrakis_drivers::nvme::queue::Command;
use arrakis_drivers::nvme::quirks::Quirks;
use arrakis_drivers::platform::{Error, PAGE};
use std::{cell::RefCell, rc::Rc, time::Duration};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const BUFFER: usize = 4 * PAGE;
const NAMESPACE: Namespace = Namespace { id: 3, sectors: 1 << 20, sector_size: 4096 };

/// It takes only 32-bit accesses, moves 128 KiB at most, has queues of 32, and has one namespace.
#[derive(Default)]
struct Drive {
    version: u32,
    can_zero: bool,
    deallocates_to_zeros: bool,
    /// What its status reads as, once it has stopped answering.
    sickness: Option<u32>,
    configuration: u32,
    /// The admin rings, the I/O rings and the buffer.
    ram: Vec<u8>,
    done: [usize; 2],
    zeroed: Vec<(u32, u32)>,
    now: Duration,
}

impl Drive {
    fn serve(&mut self, queue: usize, tail: usize) {
        let depth = [64, 32][queue];
        while self.done[queue] % depth != tail && self.sickness.is_none() {
            let (nth, rings) = (self.done[queue], 2 * queue * PAGE);
            let command =
                Command::read_from_prefix(&self.ram[rings + nth % depth * 64..]).unwrap().0;
            let is_done = self.carry_out(queue, command);
            let last = u32::from(command.id)
                | (!(nth / depth) as u32 & 1) << 16
                | u32::from(!is_done) << 18;
            last.write_to_prefix(&mut self.ram[rings + PAGE + nth % depth * 16 + 12..]).unwrap();
            self.done[queue] += 1;
        }
    }

    fn carry_out(
        &mut self,
        queue: usize,
        Command { opcode, namespace, dwords, .. }: Command,
    ) -> bool {
        let page = &mut self.ram[BUFFER..];
        page.fill(0);
        match (queue, opcode, dwords[0]) {
            (0, 6, 1) => (page[77], page[516], page[520]) = (5, 4, u8::from(self.can_zero) << 3),
            // Its format is number 17.
            (0, 6, 0) if namespace == 3 => {
                (page[2], page[26], page[33], page[198]) =
                    (16, 0x21, self.deallocates_to_zeros.into(), 12)
            }
            (0, 6, 0) => return namespace == 1,
            (0, 6, 6) if self.version >= 0x2_0000 => page[1] = 8,
            (0, 6, other) => panic!("version {:x} takes {other} for something else", self.version),
            (1, 8, first) => self.zeroed.push((first, (dwords[2] & 0xffff) + 1)),
            _ => {}
        }
        true
    }
}

/// The drive's registers, or with an offset a page of RAM.
#[derive(Clone)]
struct Part(Rc<RefCell<Drive>>, Option<usize>);

impl Mmio for Part {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let drive = self.0.borrow();
        if let Some(page) = self.1 {
            return T::read_from_prefix(&drive.ram[page + offset..]).unwrap().0;
        }
        let value = match offset {
            0 => 31,
            8 => drive.version,
            0x1c => drive.sickness.unwrap_or(drive.configuration & 1),
            _ => 0,
        };
        T::read_from_bytes(value.as_bytes()).expect("32 bits")
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let mut drive = self.0.borrow_mut();
        if let Some(page) = self.1 {
            return value.write_to_prefix(&mut drive.ram[page + offset..]).unwrap();
        }
        match (offset, u32::read_from_bytes(value.as_bytes()).expect("32 bits")) {
            (0x14, value) => drive.configuration = value,
            (0x1000 | 0x1008, tail) => drive.serve(offset / 8 % 2, tail as usize),
            _ => {}
        }
    }
}

impl Dma for Part {
    fn device_address(&self) -> u64 {
        self.1.unwrap() as u64
    }
}

impl Clock for Part {
    fn now(&self) -> Duration {
        self.0.borrow_mut().now += Duration::from_millis(10);
        self.0.borrow().now
    }
}

fn start(drive: Drive, quirks: Quirks) -> (Part, Result<Primary<Part, Part, Part>, Error>) {
    let registers = Part(Rc::new(Drive { ram: vec![0; 5 * PAGE], ..drive }.into()), None);
    let page = |nth: usize| Part(registers.0.clone(), Some(nth * PAGE));
    let rings = |first| Rings { submissions: page(first), completions: page(first + 1) };
    let memory = Memory { admin: rings(0), io: rings(2), buffer: page(4), lent_admin: rings(0) };
    (registers.clone(), Primary::start(registers.clone(), memory, registers, quirks))
}

#[test]
fn zeroing_goes_only_as_far_as_the_drive_can_be_trusted() {
    let (sound, broken) = (Quirks::default(), Quirks::of((0x144d, 0xa822)));
    for (version, can_zero, deallocates_to_zeros, quirks, most) in [
        (0x1_0000, true, true, sound, 128 << 10),
        (0x2_0000, true, true, sound, 1 << 20),
        (0x2_0000, false, true, sound, 0),
        (0x2_0000, true, false, sound, 0),
        (0x2_0000, true, true, broken, 0),
    ] {
        let (drive, primary) =
            start(Drive { version, can_zero, deallocates_to_zeros, ..Drive::default() }, quirks);
        let mut primary = primary.unwrap();
        assert_eq!(primary.first_namespace(), Ok(NAMESPACE));
        assert_eq!((primary.max_zeroes(), primary.can_be_divided()), (most, false));
        assert_eq!(primary.zero(NAMESPACE, 4096..4096 + (8 << 20)).is_ok(), most > 0);
        let step = most / 4096;
        let expected = (1..2049).step_by(step.max(1) as usize).filter(|_| most > 0);
        assert!(expected.map(|first| (first, step)).eq(drive.0.borrow().zeroed.iter().copied()));
    }
}

#[test]
fn a_holder_gets_rings_that_fit_its_memory_and_the_drive() {
    let (drive, primary) = start(Drive::default(), Quirks::default());
    let lend = |pages: u64, depth| {
        let memory = 1 << 32..(1 << 32) + pages * PAGE as u64;
        primary.as_ref().unwrap().start_lent(drive.clone(), memory, depth).unwrap()
    };
    assert_eq!([lend(2, 1), lend(1, 2), lend(2, 65)], [None; 3]);
    drive.0.borrow_mut().done = [0; 2];
    let info = lend(3, 65).unwrap();
    assert_eq!((info.depth, info.submission_doorbell, info.completion_doorbell), (32, 8, 12));
}

#[test]
fn a_drive_that_stops_answering_is_an_error_that_says_how() {
    let silent = Error::Timeout("complete a command");
    for (status, error, seconds) in
        [(u32::MAX, Error::Vanished, 1), (3, Error::Failed, 1), (1, silent, 90)]
    {
        let (drive, primary) = start(Drive::default(), Quirks::default());
        drive.0.borrow_mut().sickness = Some(status);
        assert_eq!(primary.unwrap().flush(1), Err(error));
        assert!(drive.now() < Duration::from_secs(seconds));
    }
    let gone = Drive { sickness: Some(u32::MAX), ..Drive::default() };
    assert_eq!(start(gone, Quirks::default()).1.err(), Some(Error::Vanished));
}
