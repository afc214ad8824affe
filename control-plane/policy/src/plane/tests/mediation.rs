use super::*;
use crate::placement::{self, Hardware, Placement, Reason};
use crate::vsa::Pool;
use arrakis_abi::control::Enforcer;
use arrakis_abi::mediator::{Answer, Ask, NAME, Notice, Reach, Slot, Vic, board};
use core::sync::atomic::Ordering::Relaxed;

const MEDIATOR: App = 2;
/// The server's.
const VNIC: Slot = 0;
const VSIC: Slot = 1;

struct Mediated {
    machine: Machine,
    board: Handle,
}

impl Mediated {
    /// The server is mediated, and the client direct.
    fn new() -> Self {
        let mut machine = Machine::with(|grants| grants[0].enforce = true);
        let mut grants = [SERVER, CLIENT, STRANGER].map(|app| machine.plane.grant(app).clone());
        grants[2].name = NAME.into();
        machine.plane = Plane::new(grants);
        let why = Some(Reason::Enforcement);
        machine.plane.mediate(&[Placement { network: why, storage: why }, Placement::default()]);
        Self::start(machine)
    }

    fn start(mut machine: Machine) -> Self {
        let board = machine.make(MEDIATOR, Request::CreateMemory { len: board::LEN as u64 });
        let doorbell = machine.make(MEDIATOR, Request::CreateDoorbell(Source::Nothing));
        let mut this = Self { machine, board };
        this.ask(Ask::Start { board, doorbell });
        this
    }

    fn ask(&mut self, ask: Ask) -> Reply {
        self.machine.call(MEDIATOR, Request::Mediator(ask)).unwrap()
    }

    fn describe(&mut self, slot: Slot) -> Option<Vic> {
        let Reply::Mediator(Answer::Vic(vic)) = self.ask(Ask::Describe(slot)) else { panic!() };
        vic
    }

    fn took(&self, notice: Notice) -> bool {
        let (page, (word, bit)) =
            (self.machine.plane.mappable(MEDIATOR, self.board).unwrap(), notice.place());
        Books::word(page, board::NOTICES + 8 * word).fetch_and(!bit, Relaxed) & bit != 0
    }
}

#[test]
fn the_mediator_hears_of_every_change_and_so_does_its_successor() {
    let mut it = Mediated::new();
    let replies = it.machine.batch(
        SERVER,
        &[Request::CreateVnic { address: address(SERVER) }, Request::CreateFilter(udp(7, 7))],
    );
    let [vnic, filter] = [0, 1].map(|index| replies.as_ref().unwrap()[index].handle().unwrap());
    let doorbell =
        it.machine.make(SERVER, Request::CreateDoorbell(Source::Queue { vic: vnic, queue: 0 }));
    assert!(it.took(Notice::Change(VNIC)) && it.machine.host.functions.is_empty());
    let (memory, _) = it.describe(VNIC).unwrap().memory.unwrap();

    let assigned = it.machine.call(SERVER, Request::AssignFilter { vnic, queue: 0, filter });
    assert!(assigned == Ok(Reply::Enforcer(Enforcer::Mediator)) && it.took(Notice::Change(VNIC)));
    let vic = it.describe(VNIC).unwrap();
    assert!(
        vic.memory.is_none()
            && matches!(vic.reach, Reach::Network { filters, .. } if filters == [udp(7, 7)])
    );

    it.machine.ring(SERVER, vnic).unwrap();
    assert!(it.took(Notice::Knock(VNIC)));
    it.machine.rung();
    it.machine.ring(MEDIATOR, memory).unwrap();
    assert_eq!(it.machine.rung(), [(SERVER, doorbell)]);

    it.machine.end(MEDIATOR);
    it.machine.close(SERVER, filter);
    let mut it = Mediated::start(it.machine);
    assert!(it.took(Notice::Change(VNIC)));
    let vic = it.describe(VNIC).unwrap();
    assert!(
        vic.memory.is_some()
            && matches!(vic.reach, Reach::Network { filters, .. } if filters.is_empty())
    );

    it.machine.end(SERVER);
    assert!(it.took(Notice::Change(VNIC)) && it.describe(VNIC).is_none());
    it.machine.end(MEDIATOR);
    it.machine.assert_empty();
}

#[test]
fn a_vsa_grows_only_once_the_mediator_has_zeroed_the_space() {
    let mut it = Mediated::new();
    let vsic = it.machine.make(SERVER, Request::CreateVsic);
    let vsa = it.machine.make(SERVER, Request::AcquireVsa { name: "server".into() });
    it.machine.call(SERVER, Request::AssignVsa { vsic, vsa }).unwrap();
    let resize = |it: &mut Mediated| {
        let request = postcard::to_allocvec(&Request::ResizeVsa { vsa, size: 8192 }).unwrap();
        let Machine { plane, host } = &mut it.machine;
        plane
            .serve(host, SERVER, Batch::new(request).unwrap())
            .map(|progress| matches!(progress, Progress::Done(_)))
    };
    for _ in 0..10 {
        assert_eq!(resize(&mut it), Ok(false));
        it.machine.end(MEDIATOR);
        it = Mediated::start(it.machine);
    }
    assert_eq!(resize(&mut it).unwrap_err().error, Error::Device);
    for (succeeded, outcome) in [(false, Err(Error::Device)), (true, Ok(true))] {
        assert_eq!([resize(&mut it), resize(&mut it)], [Ok(false); 2]);
        assert!(it.took(Notice::Chore));
        assert!(
            matches!(it.describe(VSIC).unwrap().reach, Reach::Storage(vsas) if vsas[0].extents.is_empty())
        );
        let Reply::Mediator(Answer::Chore(Some(chore))) = it.ask(Ask::NextChore) else { panic!() };
        it.ask(Ask::FinishChore { id: chore.id, succeeded });
        it.took(Notice::Change(VSIC));
        assert_eq!(resize(&mut it).map_err(|refusal| refusal.error), outcome);
        assert_eq!(it.took(Notice::Change(VSIC)), succeeded);
    }
    assert!(
        matches!(it.describe(VSIC).unwrap().reach, Reach::Storage(vsas) if vsas[0].extents[0].len == 8192)
    );
}

#[test]
fn on_a_plain_drive_a_change_waits_for_the_mediator_to_write_the_table() {
    let mut it = Mediated::new();
    it.machine.host.make_drive_plain();
    let is_done = |it: &mut Mediated, request: &Request| {
        let batch = Batch::new(postcard::to_allocvec(request).unwrap()).unwrap();
        let Machine { plane, host } = &mut it.machine;
        matches!(plane.serve(host, SERVER, batch).unwrap(), Progress::Done(_))
    };
    let do_chores = |it: &mut Mediated| {
        let next = || match it.ask(Ask::NextChore) {
            Reply::Mediator(Answer::Chore(Some(chore))) => {
                it.ask(Ask::FinishChore { id: chore.id, succeeded: true });
                Some((chore.extents[0].offset >> 10, chore.bytes.len()))
            }
            _ => None,
        };
        core::iter::from_fn(next).collect::<Vec<_>>()
    };
    let both_copies = [(0, 4096), (512, 4096)];
    let acquire = Request::AcquireVsa { name: "server".into() };
    assert!(!is_done(&mut it, &acquire) && !is_done(&mut it, &acquire) && it.took(Notice::Chore));
    it.machine.end(MEDIATOR);
    it = Mediated::start(it.machine);
    assert_eq!(do_chores(&mut it), both_copies);
    let (vsa, vsic) =
        (it.machine.make(SERVER, acquire), it.machine.make(SERVER, Request::CreateVsic));
    it.machine.call(SERVER, Request::AssignVsa { vsic, vsa }).unwrap();

    let grow = Request::ResizeVsa { vsa, size: 8192 };
    for chores in [&[(1024, 0)][..], &both_copies] {
        assert!(!is_done(&mut it, &grow));
        assert_eq!(do_chores(&mut it), chores);
    }
    assert!(is_done(&mut it, &grow) && it.took(Notice::Change(VSIC)));

    // Nobody comes back for this one.
    assert!(!is_done(&mut it, &Request::ResizeVsa { vsa, size: 0 }));
    assert!(do_chores(&mut it) == both_copies && it.took(Notice::Change(VSIC)));
    assert!(
        matches!(it.describe(VSIC).unwrap().reach, Reach::Storage(vsas) if vsas[0].extents.is_empty())
    );
}

#[test]
fn what_the_mediator_cannot_do_or_hold_is_refused() {
    let Mediated { mut machine, .. } = Mediated::new();
    assert_eq!(machine.refusal(SERVER, Request::Mediator(Ask::NextChore)), Error::Denied);
    (0..2).for_each(|_| _ = machine.make(SERVER, Request::CreateVsic));
    assert_eq!(machine.refusal(SERVER, Request::CreateVsic), Error::Exhausted);

    let vnic = machine.make(SERVER, Request::CreateVnic { address: address(SERVER) });
    let crowded = Filter { receive: false, peers: vec![Endpoint::ANY; 64], ..Filter::EVERYTHING };
    let other = Filter { protocol: Some(Protocol::Ethernet(0x88b5)), ..Filter::EVERYTHING };
    let outcomes = [other, crowded.clone(), crowded, udp(7, 7)].map(|filter| {
        let filter = machine.make(SERVER, Request::CreateFilter(filter));
        machine.call(SERVER, Request::AssignFilter { vnic, queue: 0, filter }).err()
    });
    assert_eq!(outcomes, [Some(Error::Unenforceable), None, None, Some(Error::Exhausted)]);
}

#[test]
fn functions_go_in_order_and_the_mediator_gets_one_only_if_it_is_needed() {
    let mut machine = Machine::new();
    let (table, pool) = machine.host.store().unwrap();
    table.create(pool, "shared", true).unwrap();
    let namespaces = pool.namespaces();
    let confines_dma = core::cell::Cell::new(true);
    let place = |functions, change: fn(&mut Grant)| {
        let mut grants = [SERVER, CLIENT].map(|app| machine.plane.grant(app).clone());
        change(&mut grants[1]);
        let hardware = Hardware {
            nic_functions: functions,
            storage_functions: functions,
            confines_dma: confines_dma.get(),
            leaks: Default::default(),
            namespaces,
            table,
        };
        let placed = placement::settle(&grants.each_ref(), hardware, true)?;
        Ok::<_, placement::Refusal>([placed[0].storage, placed[1].network, placed[1].storage])
    };
    let (none, enforced) = (Some(Reason::NoFunction), Some(Reason::Enforcement));
    assert_eq!(place(2, |_| {}), Ok([None; 3]));
    assert_eq!(place(1, |_| {}), Ok([none; 3]));
    assert_eq!(place(0, |_| {}), Err(placement::Refusal::NoFunction("NIC")));
    assert_eq!(place(2, |grant| grant.enforce = true), Ok([None, enforced, enforced]));
    assert_eq!(
        place(2, |grant| grant.vsas[0].name = "shared".into()),
        Ok([None, None, Some(Reason::SharedVsa)])
    );
    assert_eq!(
        place(2, |grant| grant.vsas[0].size = 1 << 30),
        Ok([None, None, Some(Reason::NoNamespace)])
    );
    assert!(matches!(
        place(2, |grant| grant.vsas[0].read_only = true),
        Err(placement::Refusal::Missing { .. })
    ));
    confines_dma.set(false);
    assert_eq!(place(2, |_| {}), Ok([Some(Reason::NoIommu); 3]));
}
