use super::*;
use arrakis_abi::control::Enforcer;

impl Machine {
    fn assign(&mut self, vnic: Handle, queue: u16, filter: Filter) -> Result<Enforcer, Error> {
        let assign = Request::AssignFilter { vnic, queue, filter: earlier(0) };
        match self.batch(SERVER, &[Request::CreateFilter(filter), assign]).as_deref() {
            Ok(&[_, Reply::Enforcer(enforcer)]) => Ok(enforcer),
            outcome => Err(outcome.unwrap_err().error),
        }
    }
}

#[test]
fn an_address_or_a_vsa_has_one_holder_within_its_grant() {
    let mut machine = Machine::new();
    for request in [
        Request::CreateVnic { address: address(SERVER) },
        Request::AcquireVsa { name: "server".into() },
    ] {
        assert_eq!(machine.refusal(CLIENT, request.clone()), Error::Denied);
        for _ in 0..2 {
            let handle = machine.make(SERVER, request.clone());
            assert_eq!(machine.refusal(SERVER, request.clone()), Error::InUse);
            assert_eq!(machine.refusal(CLIENT, Request::Close(handle)), Error::BadHandle);
            machine.close(SERVER, handle);
        }
    }
}

#[test]
fn a_received_packet_has_one_filter() {
    let mut machine = Machine::new();
    let vnic = machine.make(SERVER, Request::CreateVnic { address: address(SERVER) });
    let filter = machine.make(SERVER, Request::CreateFilter(udp(7, 8)));
    let assign = |queue| Request::AssignFilter { vnic, queue, filter };
    assert_eq!(machine.refusal(SERVER, assign(2)), Error::Invalid);
    assert_eq!(machine.call(SERVER, assign(0)), machine.call(SERVER, assign(0)));
    assert_eq!(machine.refusal(SERVER, assign(1)), Error::InUse);
    for queue in [0, 1] {
        assert_eq!(machine.assign(vnic, queue, udp(8, 9)), Err(Error::InUse));
        assert!(machine.assign(vnic, queue, Filter { receive: false, ..udp(8, 9) }).is_ok());
    }
    machine.close(SERVER, filter);
    assert!(machine.assign(vnic, 1, udp(8, 9)).is_ok());

    let more = (40000..).map_while(|port| machine.assign(vnic, 0, udp(port, port)).ok()).count();
    assert_eq!(3 + more, network::MAX_FILTERS);
    assert_eq!(machine.host.functions[&0].filters.len(), network::MAX_FILTERS);
}

#[test]
fn the_device_is_named_only_for_what_it_checks() {
    let receive = |filter| Filter { transmit: false, ..filter };
    let enforcer = |steering, all_ports, filter| {
        let mut machine = Machine::with(|grants| {
            let all = [Protocol::Tcp, Protocol::Udp].map(|protocol| (protocol, PortRange::ALL));
            grants[0].ports.extend(all.into_iter().filter(|_| all_ports));
        });
        machine.host.steering = steering;
        let vnic = machine.make(SERVER, Request::CreateVnic { address: address(SERVER) });
        machine.assign(vnic, 0, filter).unwrap()
    };
    assert_eq!(enforcer(Steering::ByMac, true, receive(Filter::EVERYTHING)), Enforcer::Device);
    assert_eq!(enforcer(Steering::ByMac, false, receive(Filter::EVERYTHING)), Enforcer::Library);
    assert_eq!(enforcer(Steering::ByMac, true, receive(udp(7, 7))), Enforcer::Library);
    assert_eq!(enforcer(Steering::Receive, false, receive(udp(7, 7))), Enforcer::Device);
    assert_eq!(enforcer(Steering::Receive, true, Filter::EVERYTHING), Enforcer::Library);
    assert_eq!(enforcer(Steering::Both, false, udp(7, 7)), Enforcer::Device);
}

#[test]
fn an_interrupt_rings_the_doorbells_of_its_queue_while_it_is_lent() {
    let mut machine = Machine::new();
    let replies = machine.batch(SERVER, &start_up()[..4]).unwrap();
    let [vnic, doorbell] = [0, 3].map(|index| replies[index].handle().unwrap());
    assert!(machine.plane.lines(SERVER, doorbell).eq([1]));
    (0..2).for_each(|line| machine.plane.raise(&mut machine.host, SERVER, Event::Interrupt(line)));
    assert_eq!(machine.rung(), [(SERVER, doorbell)]);
    machine.close(SERVER, vnic);
    assert_eq!(machine.plane.lines(SERVER, doorbell).count(), 0);
}

#[test]
fn a_storage_function_is_kept_for_each_vsa_of_another_even_between_its_runs() {
    let mut machine = Machine::new();
    machine.make(CLIENT, Request::CreateVsic);
    machine.end(CLIENT);
    let taken = std::iter::from_fn(|| machine.call(SERVER, Request::CreateVsic).ok()).count();
    assert_eq!(taken, host::FUNCTIONS - 1);
    assert_eq!(machine.refusal(STRANGER, Request::CreateVsic), Error::Denied);
    machine.make(CLIENT, Request::CreateVsic);
}

#[test]
fn handles_and_pinned_pages_stop_at_their_quotas() {
    let mut machine =
        Machine::with(|grants| (grants[0].quotas.handles, grants[0].quotas.pinned) = (3, 8192));
    let [small, large, last] =
        [1, 4097, 4096].map(|len| machine.make(SERVER, Request::CreateMemory { len }));
    assert_eq!(machine.refusal(SERVER, Request::CreateDoorbell(Source::Nothing)), Error::Exhausted);
    machine.call(SERVER, Request::PinMemory(small)).unwrap();
    assert_eq!(machine.refusal(SERVER, Request::PinMemory(large)), Error::Exhausted);
    machine.close(SERVER, small);
    machine.call(SERVER, Request::PinMemory(large)).unwrap();
    assert_eq!(machine.refusal(SERVER, Request::PinMemory(last)), Error::Exhausted);
    assert_eq!(machine.plane.pinned(SERVER), 8192);
}
