use super::*;
use arrakis_abi::control::MAX_BATCH;

#[test]
fn a_batch_that_fails_anywhere_leaves_nothing() {
    let mut machine = Machine::new();
    let mut refused = std::collections::BTreeSet::new();
    for patience in 0.. {
        machine.host.patience = patience;
        let Err(refusal) = machine.batch(SERVER, &start_up()) else { break };
        assert_eq!(refusal.error, Error::NoMemory);
        refused.insert(refusal.index);
        machine.assert_empty();
    }
    // Assigning a VSA needs no memory.
    assert_eq!(refused.len(), start_up().len() - 1);
    machine.host.patience = 0;
    machine.end(SERVER);
    machine.assert_empty();
}

#[test]
fn a_paused_batch_goes_on_where_it_was_or_is_undone() {
    let whole = Machine::new().batch(SERVER, &start_up());
    let mut machine = Machine::new();
    (machine.host.is_hurried, machine.host.delays) = (true, 3);
    assert_eq!(machine.batch(SERVER, &start_up()), whole);
    machine.end(SERVER);

    let requests = start_up().map(|request| postcard::to_allocvec(&request).unwrap()).concat();
    let progress = machine.plane.serve(&mut machine.host, SERVER, Batch::new(requests).unwrap());
    let Ok(Progress::Paused(rest)) = progress else { panic!("{progress:?}") };
    assert_eq!(machine.host.functions.len(), 1);
    machine.plane.abandon(&mut machine.host, SERVER, rest);
    machine.assert_empty();
}

#[test]
fn only_the_last_request_may_be_one_that_cannot_be_undone() {
    let mut machine = Machine::new();
    let old = machine.make(SERVER, Request::CreateMemory { len: 1 });
    let lasting = [
        Request::Close(old),
        Request::PinMemory(old),
        Request::Accept(earlier(0)),
        Request::ResizeVsa { vsa: earlier(0), size: 0 },
    ];
    for request in lasting {
        let outcome = machine.batch(SERVER, &[Request::CreateVsic, request, Request::Grant]);
        assert_eq!(outcome, Err(Refusal { index: 1, error: Error::Invalid }));
    }
    machine.batch(SERVER, &[Request::Grant, Request::Close(old)]).unwrap();
    machine.assert_empty();
}

#[test]
fn a_malformed_batch_is_refused_with_its_place() {
    let mut machine = Machine::new();
    let invalid = |index| Some(Refusal { index, error: Error::Invalid });
    assert_eq!(Batch::new(vec![]).err(), invalid(0));
    assert_eq!(Batch::new(vec![1, 0x7f]).err(), invalid(1));
    assert_eq!(
        machine.batch(SERVER, &vec![Request::Grant; MAX_BATCH + 1]).err(),
        invalid(MAX_BATCH)
    );
    // A reply with no handle, the request itself, and one that is yet to come.
    for index in 0..3 {
        let outcome = machine.batch(SERVER, &[Request::Grant, Request::PinMemory(earlier(index))]);
        assert_eq!(outcome, Err(Refusal { index: 1, error: Error::BadHandle }));
    }
}

#[test]
fn replies_that_outgrow_a_message_undo_their_batch() {
    let everything = (Protocol::Tcp, PortRange { first: 60000, last: 60000 });
    let mut machine = Machine::with(|grants| grants[0].ports = vec![everything; 256]);
    let mut requests = vec![Request::Grant; MAX_BATCH];
    requests[0] = Request::CreateVsic;
    assert_eq!(machine.batch(SERVER, &requests).unwrap_err().error, Error::Invalid);
    machine.assert_empty();
}

#[test]
fn random_batches_change_nothing_when_refused_and_leak_nothing() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut machine =
        Machine::with(|grants| grants.iter_mut().for_each(|grant| grant.quotas.handles = 24));
    let (mut latest, mut served) = (Handle(0), std::collections::HashSet::new());
    for _ in 0..100_000 {
        let app = random.u16(..5) / 2;
        let own = machine.plane.tenant(app).objects.iter().map(|(handle, _)| handle);
        let known: Vec<_> = own.chain([latest]).collect();
        let requests: Vec<_> =
            (0..random.usize(..4).max(1)).map(|_| any_request(&mut random, &known)).collect();
        machine.host.patience = if random.u8(..8) == 0 { random.usize(..4) } else { usize::MAX };
        let before = (machine.host.outstanding(), machine.plane.all_handles());
        match machine.batch(app, &requests) {
            Ok(replies) => {
                latest = replies.iter().find_map(Reply::handle).unwrap_or(latest);
                served.extend(requests.iter().map(core::mem::discriminant));
            }
            Err(_) => assert_eq!((machine.host.outstanding(), machine.plane.all_handles()), before),
        }
        let _ = machine.ring(app, *random.choice(&known).unwrap());
        if random.u8(..40) == 0 {
            machine.end(app);
            // Chance alone would seldom get this far.
            let _ = machine.batch(app, &start_up()[..random.usize(8..12)]);
        }
    }
    assert_eq!(served.len(), 18, "{served:?}");
    (0..3).for_each(|app| machine.end(app));
    machine.assert_empty();
}

fn any_request(random: &mut fastrand::Rng, known: &[Handle]) -> Request {
    let [one, other] = [(); 2].map(|()| match random.u8(..4) {
        0 => earlier(random.usize(..2)),
        _ => *random.choice(known).unwrap(),
    });
    let (queue, address) = (random.u16(..3), address(random.u16(..3)));
    let source = *random
        .choice(&[Source::Console, Source::Peer(one), Source::Queue { vic: one, queue }])
        .unwrap();
    let name = if random.u8(..4) > 0 { files() } else { "other".into() };
    match random.u8(..21) {
        0 => Request::Grant,
        1 => Request::CreateMemory { len: random.u64(..9000) },
        2 => Request::PinMemory(one),
        3 => Request::CreateVnic { address },
        4 => Request::CreateFilter(udp(7 + queue, random.u16(7..11))),
        5 => Request::AssignFilter { vnic: one, queue, filter: other },
        6 => Request::CreateVsic,
        7 => Request::StartVsic { vsic: one, rings: other, depth: 2 },
        8 => Request::AcquireVsa { name: ["server", "client"][random.usize(..2)].into() },
        9 => Request::ResizeVsa { vsa: one, size: random.u64(..9000) },
        10 => Request::AssignVsa { vsic: one, vsa: other },
        11 => Request::CreateDoorbell(source),
        12 => Request::AddSource { doorbell: other, source },
        13 => Request::Listen(name),
        14 => Request::Accept(one),
        15 => Request::Connect { name, len: 1 },
        16 => Request::OpenDoorbell { name: "bell".into() },
        _ => Request::Close(one),
    }
}
