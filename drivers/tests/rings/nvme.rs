use crate::{Access, Memory};
use arrakis_drivers::hal::{Dma, Mmio};
use arrakis_drivers::nvme::io::{self, Blocks, Direction, PAGE, PrpList};
use arrakis_drivers::nvme::queue::{Doorbells, Full, QueuePair, Status};
use fastrand::Rng;

const DEPTH: u32 = 8;
const TAIL: usize = 8;
const HEAD: usize = 12;

/// Knows of the queues only what the doorbells tell it.
struct Controller {
    submissions: Memory,
    completions: Memory,
    doorbells: Memory,
    fetched: u32,
    posted: u32,
}

fn connect() -> (QueuePair<Memory, Memory>, Controller) {
    let [submissions, completions, doorbells] = [(); 3].map(|()| Memory::new(PAGE));
    completions.write(0, [0xffu8; PAGE]);
    let bells = Doorbells { registers: doorbells.clone(), submission: TAIL, completion: HEAD };
    let queue = QueuePair::new(submissions.clone(), completions.clone(), DEPTH as u16, bells);
    (queue, Controller { submissions, completions, doorbells, fetched: 0, posted: 0 })
}

impl Controller {
    fn fetch(&mut self) -> Option<[u32; 16]> {
        let index = self.fetched % DEPTH;
        (index != self.doorbells.read::<u32>(TAIL)).then(|| {
            self.fetched += 1;
            self.submissions.read(index as usize * 64)
        })
    }

    fn post(&mut self, id: u32, status: u32) {
        let head: u32 = self.doorbells.read(HEAD);
        assert_ne!((self.posted + 1) % DEPTH, head, "the completion queue is full");
        let phase = 1 - self.posted / DEPTH % 2;
        let entry = [!id, 0, 0, status << 17 | phase << 16 | id];
        self.completions.write((self.posted % DEPTH) as usize * 16, entry);
        self.posted += 1;
    }
}

#[test]
fn commands_complete_in_any_order_over_many_laps() {
    let (mut queue, mut controller) = connect();
    let mut rng = Rng::with_seed(1);
    let (mut next, mut working, mut posted) = (0, Vec::new(), std::collections::VecDeque::new());
    for _ in 0..5000 {
        match rng.u8(..4) {
            0 => next += u16::from(queue.submit(io::flush(next, 1)).is_ok()),
            1 => queue.ring(),
            2 => {
                working
                    .extend(std::iter::from_fn(|| controller.fetch()).map(|words| words[0] >> 16));
                if let Some(index) = rng.choice(0..working.len()) {
                    let id = working.swap_remove(index);
                    controller.post(id, id % 0x800);
                    posted.push_back(id);
                }
            }
            _ => {
                let seen = queue.poll().map(|done| (u32::from(done.id), done.status, done.result));
                assert_eq!(seen, posted.pop_front().map(|id| (id, Status(id as u16 % 0x800), !id)));
            }
        }
    }
    assert!(controller.posted > 50 * DEPTH);
}

#[test]
fn a_batch_costs_one_register_write() {
    let (mut queue, controller) = connect();
    (0..7).for_each(|id| queue.submit(io::flush(id, 1)).unwrap());
    assert_eq!(queue.submit(io::flush(7, 1)), Err(Full));
    queue.ring();
    queue.ring();
    assert_eq!(queue.poll(), None);
    assert_eq!(controller.doorbells.accesses(), [Access::Write(TAIL)]);
}

#[test]
fn there_are_never_more_completions_than_commands() {
    let (mut queue, controller) = connect();
    queue.submit(io::flush(0, 1)).unwrap();
    controller.completions.write(0, [0xffu8; PAGE]);
    assert_eq!(std::iter::from_fn(|| queue.poll()).count(), 1);
}

#[test]
fn a_write_has_the_specified_layout() {
    let (mut queue, mut controller) = connect();
    let blocks = Blocks { namespace: 3, first: 0x1_0000_0002, count: 8 };
    queue.submit(io::transfer(0xabcd, Direction::Write, blocks, [0x1000, 0x2000])).unwrap();
    queue.ring();
    let words = [0xabcd_0001, 3, 0, 0, 0, 0, 0x1000, 0, 0x2000, 0, 2, 1, 7, 0, 0, 0];
    assert_eq!(controller.fetch(), Some(words));
}

#[test]
fn data_pointers_lead_to_the_pages_of_any_range() {
    const AREA: u64 = 0x40_0000;
    let page = Memory::new(PAGE);
    let list = PrpList::new(&page, AREA);
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let len = 512 * rng.usize(1..40);
        let offset = (512 * rng.usize(..4200)).min(PrpList::AREA - len);
        let later_pages = offset / PAGE + 1..(offset + len).div_ceil(PAGE);
        let [first, rest] = list.describe(offset, len);
        let entry = |index| page.read((rest - page.device_address()) as usize + 8 * index);
        let seen: Vec<u64> = match later_pages.len() {
            1 => vec![rest],
            count => (0..count).map(entry).collect(),
        };
        assert_eq!(first, AREA + offset as u64);
        assert_eq!(seen, later_pages.map(|index| AREA + (index * PAGE) as u64).collect::<Vec<_>>());
    }
}
