use super::*;
use arrakis_abi::channel::{MAX_LEN, MAX_PER_CLIENT};
use core::sync::atomic::Ordering::Relaxed;

fn connect() -> Request {
    Request::Connect { name: files(), len: 1 }
}

impl Machine {
    fn doorbell(&mut self, app: App, source: Handle) -> Handle {
        self.make(app, Request::CreateDoorbell(Source::Peer(source)))
    }

    fn is_closed(&self, app: App, channel: Handle) -> bool {
        self.plane.mappable(app, channel).unwrap().words[0].load(Relaxed) != 0
    }
}

#[test]
fn a_name_is_served_and_reached_only_as_granted() {
    let mut machine = Machine::new();
    assert_eq!(machine.refusal(CLIENT, Request::Listen(files())), Error::Denied);
    assert_eq!(machine.refusal(CLIENT, connect()), Error::Closed);
    let listener = machine.make(SERVER, Request::Listen(files()));
    assert_eq!(machine.refusal(SERVER, Request::Listen(files())), Error::InUse);
    assert_eq!(machine.refusal(STRANGER, connect()), Error::Denied);
    let nobody = Request::Connect { name: "other".into(), len: 1 };
    assert_eq!(machine.refusal(CLIENT, nobody), Error::Denied);
    for len in [0, MAX_LEN + 1, u64::MAX] {
        assert_eq!(
            machine.refusal(CLIENT, Request::Connect { name: files(), len }),
            Error::Invalid
        );
    }
    assert_eq!(machine.refusal(SERVER, Request::Accept(listener)), Error::WouldBlock);
    for (app, request, peer) in
        [(CLIENT, connect(), "server"), (SERVER, Request::Accept(listener), "client")]
    {
        let Ok(Reply::Channel(info)) = machine.call(app, request) else { panic!() };
        assert_eq!((info.len, &*info.peer, info.writable), (4096, peer, false));
    }
}

#[test]
fn one_doorbell_serves_a_listener_and_its_channels_and_misses_nothing() {
    let mut machine = Machine::new();
    let listener = machine.make(SERVER, Request::Listen(files()));
    let ours = machine.make(CLIENT, connect());
    let server = [(SERVER, machine.doorbell(SERVER, listener))];
    assert_eq!(machine.rung(), server);
    machine.ring(CLIENT, ours).unwrap();
    let theirs = machine.make(SERVER, Request::Accept(listener));
    assert_eq!(machine.rung(), server);
    machine.ring(CLIENT, ours).unwrap();
    assert_eq!(machine.rung(), server);

    machine.ring(SERVER, theirs).unwrap();
    let doorbell = machine.make(CLIENT, Request::CreateDoorbell(Source::Console));
    assert_eq!(machine.rung(), []);
    machine.call(CLIENT, Request::AddSource { doorbell, source: Source::Peer(ours) }).unwrap();
    assert_eq!(machine.rung(), [(CLIENT, doorbell)]);
}

#[test]
fn the_end_of_a_server_closes_its_channels_accepted_or_not() {
    let mut machine = Machine::new();
    let listener = machine.make(SERVER, Request::Listen(files()));
    let channels = [(); 2].map(|()| machine.make(CLIENT, connect()));
    let doorbells = channels.map(|channel| machine.doorbell(CLIENT, channel));
    let accepted = machine.make(SERVER, Request::Accept(listener));
    let lent = machine.plane.mappable(SERVER, accepted).unwrap().clone();
    assert!(!machine.is_closed(CLIENT, channels[0]));

    machine.end(SERVER);
    let rung = machine.rung();
    assert!(lent.is_revoked.get());
    for (channel, doorbell) in channels.into_iter().zip(doorbells) {
        assert!(machine.is_closed(CLIENT, channel) && rung.contains(&(CLIENT, doorbell)));
        assert_eq!(machine.ring(CLIENT, channel), Err(Error::Closed));
    }
    machine.make(SERVER, Request::Listen(files()));
    machine.make(CLIENT, connect());
}

#[test]
fn a_channel_counts_against_its_client_until_the_server_lets_go() {
    let mut machine = Machine::new();
    let listener = machine.make(SERVER, Request::Listen(files()));
    let count = std::iter::from_fn(|| machine.call(CLIENT, connect()).ok()).count();
    assert_eq!((count, machine.refusal(CLIENT, connect())), (MAX_PER_CLIENT, Error::Exhausted));
    let accepted = machine.make(SERVER, Request::Accept(listener));
    machine.end(CLIENT);
    assert_eq!(machine.refusal(SERVER, Request::Accept(listener)), Error::WouldBlock);
    assert!(machine.is_closed(SERVER, accepted));
    assert_eq!(machine.plane.pinned(CLIENT), 4096);
    machine.close(SERVER, accepted);
    machine.close(SERVER, listener);
    machine.assert_empty();
}

#[test]
fn a_named_doorbell_rings_only_as_granted_and_is_kept_for_its_waiter() {
    let mut machine = Machine::new();
    let open = || Request::OpenDoorbell { name: "bell".into() };
    assert_eq!(machine.refusal(STRANGER, open()), Error::Denied);
    let ringer = machine.make(CLIENT, open());
    assert_eq!(
        machine.refusal(CLIENT, Request::CreateDoorbell(Source::Peer(ringer))),
        Error::Denied
    );
    for _ in 0..2 {
        (0..3).for_each(|_| machine.ring(CLIENT, ringer).unwrap());
        let named = machine.make(SERVER, open());
        let doorbell = machine.doorbell(SERVER, named);
        machine.ring(CLIENT, ringer).unwrap();
        assert_eq!(machine.rung(), [(SERVER, doorbell); 2]);
        machine.end(SERVER);
    }
}
