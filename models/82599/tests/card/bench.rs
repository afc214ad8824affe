//! A card with our driver on its physical function, which is served whenever anyone looks at the clock.

use arrakis_82599::{Board, Card, Defect, Function};
use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::intel::ixgbe::{Medium, PhysicalFunction};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{Part, TransmitRing};
use arrakis_drivers::intel::vf::{Fault, Model};
use arrakis_drivers::intel::watch::Watch;
use arrakis_drivers::platform;
use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MODEL: &Model = &Model::INTEL_82599;
pub const ENTRIES: usize = 128;
/// Where memory begins for every function.
const BASE: u64 = 1 << 32;

#[derive(Default)]
pub struct Simulated {
    pub now: Duration,
    memory: Vec<u8>,
    pub wire: Vec<Vec<u8>>,
    pub interrupts: Vec<(Function, usize)>,
    pub complaints: Vec<&'static str>,
    /// Reads and writes of VFs' registers.
    pub accesses: (usize, usize),
    /// Whether the physical function's last access was a write, which need not have arrived yet.
    pub is_posted: bool,
}

impl Simulated {
    pub fn bytes(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        self.memory.get_mut(address.checked_sub(BASE)? as usize..)?.get_mut(..len)
    }
}

impl Board for Simulated {
    fn now(&self) -> Duration {
        self.now
    }

    fn read(&mut self, _: Function, address: u64, bytes: &mut [u8]) -> bool {
        self.bytes(address, bytes.len()).map(|memory| bytes.copy_from_slice(memory)).is_some()
    }

    fn write(&mut self, _: Function, address: u64, bytes: &[u8]) {
        self.bytes(address, bytes.len())
            .into_iter()
            .for_each(|memory| memory.copy_from_slice(bytes));
    }

    fn interrupt(&mut self, function: Function, vector: usize) {
        self.interrupts.push((function, vector));
    }

    fn wire_has_room(&self) -> bool {
        true
    }

    fn send(&mut self, frame: Vec<u8>) {
        self.wire.push(frame);
    }

    fn complain(&mut self, _: Function, offence: &'static str) {
        self.complaints.push(offence);
    }
}

type Shared = Rc<RefCell<Card<Simulated>>>;

/// A function's registers, or memory from an address on.
#[derive(Clone)]
pub struct View(Shared, Result<Function, u64>);

impl Mmio for View {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let (mut card, mut bytes) = (self.0.borrow_mut(), vec![0; size_of::<T>()]);
        match self.1 {
            Ok(function) => {
                card.board.accesses.0 += usize::from(function != Function::Physical);
                card.board.is_posted &= function != Function::Physical;
                card.read(function, offset, &mut bytes);
            }
            Err(start) => {
                assert!(card.board.read(Function::Physical, start + offset as u64, &mut bytes))
            }
        }
        T::read_from_bytes(&bytes).ok().unwrap()
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let mut card = self.0.borrow_mut();
        match self.1 {
            Ok(function) => {
                card.board.accesses.1 += usize::from(function != Function::Physical);
                card.board.is_posted |= function == Function::Physical;
                card.write(function, offset, value.as_bytes());
            }
            Err(start) => {
                card.board.write(Function::Physical, start + offset as u64, value.as_bytes())
            }
        }
    }
}

impl Dma for View {
    fn device_address(&self) -> u64 {
        self.1.unwrap_err()
    }
}

/// Any complaint that a test has not taken fails it.
pub struct Bench {
    card: Shared,
    pf: RefCell<Option<PhysicalFunction<View>>>,
    vfs: usize,
}

impl Clock for Bench {
    fn now(&self) -> Duration {
        let is_pf = |&mut (function, _): &mut (Function, usize)| function == Function::Physical;
        if let Ok(Some(pf)) = self.pf.try_borrow_mut().as_deref_mut()
            && self.board().interrupts.extract_if(.., is_pf).count() > 0
        {
            _ = pf.serve();
        }
        let mut board = self.board();
        board.now += Duration::from_micros(250);
        board.now
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.board().complaints, [""; 0]);
        }
    }
}

pub fn mac(vf: usize) -> [u8; 6] {
    [2, 0x41, 10, 0, 2, vf as u8]
}

impl Bench {
    /// With no driver.
    pub fn bare(vfs: usize, defect: Option<Defect>) -> Self {
        let card = Card::new(Simulated::default(), vfs, [2, 0, 0, 0, 0, 1], defect);
        let bench = Self { card: Rc::new(card.into()), pf: None.into(), vfs };
        (0..vfs)
            .map(Function::Virtual)
            .chain([Function::Physical])
            .for_each(|each| bench.enable(each));
        bench
    }

    /// With every VF open and receiving.
    pub fn new(vfs: usize) -> Self {
        let bench = Self::bare(vfs, None);
        bench.start(Medium::Backplane).unwrap();
        bench
    }

    pub fn start(&self, medium: Medium) -> Result<(), platform::Error> {
        self.pf.take();
        let mut pf = PhysicalFunction::new(
            self.registers(Function::Physical),
            medium,
            self.vfs,
            1514,
            self,
        )?;
        pf.serve()?;
        for vf in 0..self.vfs {
            pf.open(vf, mac(vf));
            pf.set_receiving(vf, true);
        }
        self.pf.replace(Some(pf));
        Ok(())
    }

    pub fn enable(&self, function: Function) {
        self.card().write_config(function, 4, &[6]);
    }

    pub fn card(&self) -> RefMut<'_, Card<Simulated>> {
        self.card.borrow_mut()
    }

    pub fn board(&self) -> RefMut<'_, Simulated> {
        RefMut::map(self.card(), |card| &mut card.board)
    }

    pub fn pf(&self) -> RefMut<'_, PhysicalFunction<View>> {
        RefMut::map(self.pf.borrow_mut(), |pf| pf.as_mut().unwrap())
    }

    pub fn registers(&self, function: Function) -> View {
        View(self.card.clone(), Ok(function))
    }

    pub fn allocate(&self, len: usize) -> View {
        let memory = &mut self.board().memory;
        let start = memory.len();
        memory.resize(start + len.next_multiple_of(128), 0);
        View(self.card.clone(), Err(BASE + start as u64))
    }

    /// Puts bytes in new memory, and returns their address.
    pub fn store(&self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len()).device_address();
        self.board().write(Function::Physical, address, bytes);
        address
    }

    pub fn take_wire(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.board().wire)
    }

    pub fn join(&self, vf: usize) -> Result<Watch<View>, Fault> {
        Watch::start(MODEL, self.registers(Function::Virtual(vf)), mac(vf), self)
    }

    /// Joins a VF, and starts its first queue pair.
    pub fn vf(&self, vf: usize) -> (Watch<View>, Pair<'_>) {
        (self.join(vf).unwrap(), self.pair(vf, 0))
    }

    pub fn pair(&self, vf: usize, queue: u16) -> Pair<'_> {
        let registers = || self.registers(Function::Virtual(vf));
        let ring = || self.allocate(ENTRIES * 16 + 64);
        let receive = ReceiveRing::new(MODEL, registers(), queue, ring(), self).unwrap();
        let transmit = TransmitRing::new(MODEL, registers(), queue, ring(), self).unwrap();
        let mut pair = Pair { bench: self, receive, transmit };
        pair.refill();
        pair
    }
}

/// Buffers are known by their addresses.
pub struct Pair<'a> {
    bench: &'a Bench,
    pub receive: ReceiveRing<View, View, u64, ENTRIES>,
    pub transmit: TransmitRing<View, View, u64, ENTRIES>,
}

impl Pair<'_> {
    fn refill(&mut self) {
        while self.receive.room() > 0 {
            let address = self.bench.allocate(BUFFER_SIZE).device_address();
            self.receive.post(address, address);
        }
        self.receive.announce();
    }

    pub fn restart(&mut self) {
        self.receive.restart(self.bench, drop).unwrap();
        self.transmit.restart(self.bench, drop).unwrap();
        self.refill();
    }

    /// Sends a frame in buffers of `part` bytes.
    pub fn send_as(&mut self, frame: &[u8], offload: Offload, part: usize) {
        let describe = |bytes: &[u8]| Part {
            address: self.bench.store(bytes),
            len: bytes.len() as u16,
            buffer: 0,
        };
        let parts: Vec<_> = frame.chunks(part).map(describe).collect();
        self.transmit.reclaim(drop).unwrap();
        self.transmit.push(frame.len(), offload, parts.into_iter());
        self.transmit.announce();
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.send_as(frame, Offload::NONE, frame.len());
    }

    /// Each whole frame that has come, and whether the card vouched for it.
    pub fn checked(&mut self) -> Vec<(Vec<u8>, bool)> {
        let mut frames = Vec::new();
        while let Some((address, Received::Frame { len, verified })) = self.receive.receive() {
            frames.push((self.bench.board().bytes(address, len).unwrap().to_vec(), verified));
            self.receive.post(address, address);
        }
        self.receive.announce();
        frames
    }

    pub fn frames(&mut self) -> Vec<Vec<u8>> {
        self.checked().into_iter().map(|(frame, _)| frame).collect()
    }
}
