//! Grants, and what they let an application hold and filter.

use arrakis_abi::Error;
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::control::{Enforcer, Reply};
use arrakis_abi::filter::{Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::grant::{Address, Grant, VsaGrant};
use arrakis_policy::grant::{self, Fault};
use arrakis_policy::{Holders, MAX_NAME, filter, mac_address};
use std::net::IpAddr;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn ports(first: u16, last: u16) -> PortRange {
    PortRange { first, last }
}

fn granted(name: &str, address: &str) -> Grant {
    Grant {
        name: name.into(),
        addresses: vec![Address { ip: ip(address), prefix_len: 24, gateway: Some(ip("10.0.2.2")) }],
        ports: vec![(Protocol::Tcp, ports(90, 99)), (Protocol::Tcp, ports(80, 89))],
        vsas: vec![VsaGrant { name: name.into(), size: 4096, read_only: false }],
        memory: 1 << 20,
        ..Grant::default()
    }
}

fn serving(protocol: Option<Protocol>, address: Option<&str>, ports: Option<PortRange>) -> Filter {
    let services =
        vec![Endpoint { mac: None, addresses: address.map(|text| ip(text).into()), ports }];
    Filter { receive: true, transmit: false, protocol, peers: vec![], services }
}

#[test]
fn a_malformed_grant_is_refused_with_its_cause() {
    let fault = |spoil: fn(&mut Grant)| {
        let mut grant = granted("a", "10.0.2.15");
        spoil(&mut grant);
        grant::check([&grant]).err().map(|error| error.fault)
    };
    assert_eq!(fault(|_| {}), None);
    assert_eq!(fault(|g| g.name = "a\nb".into()), Some(Fault::Name("a\nb".into())));
    assert_eq!(fault(|g| g.vsas[0].name.clear()), Some(Fault::Name("".into())));
    assert_eq!(fault(|g| g.ports[0].1.last = 1), Some(Fault::Ports(90, 1)));
    assert_eq!(fault(|g| g.addresses[0].ip = ip("fd00::1")), Some(Fault::Ipv6(ip("fd00::1"))));
    assert_eq!(
        fault(|g| g.addresses[0].prefix_len = 30),
        Some(Fault::NotAHost(ip("10.0.2.15"), 30))
    );
    assert_eq!(
        fault(|g| g.addresses[0].prefix_len = 33),
        Some(Fault::NotAHost(ip("10.0.2.15"), 33))
    );
    assert_eq!(fault(|g| g.addresses[0].prefix_len = 31), Some(Fault::Gateway(ip("10.0.2.2"))));
    assert_eq!(fault(|g| g.addresses[0].ip = ip("10.0.2.2")), Some(Fault::Gateway(ip("10.0.2.2"))));
    let too_many = Fault::TooMany { what: "port ranges", limit: grant::MAX_PORT_RANGES };
    assert_eq!(fault(|g| g.ports = g.ports.repeat(200)), Some(too_many));
    for address in ["0.0.0.1", "127.0.0.1", "224.0.0.1", "10.0.2.0"] {
        let fault = grant::check([&granted("a", address)]).unwrap_err().fault;
        assert_eq!(fault, Fault::NotAHost(ip(address), 24));
    }
}

#[test]
fn applications_share_no_name_address_or_vsa() {
    let first = granted("a", "10.0.2.15");
    let refusal = |second: Grant| grant::check([&first, &second]).err().map(|e| e.to_string());
    assert_eq!(refusal(granted("b", "10.0.2.16")), None);
    assert!(refusal(granted("a", "10.0.2.16")).unwrap().contains("same name"));
    assert_eq!(
        refusal(granted("b", "10.0.2.15")).unwrap(),
        r#"application "b": the address 10.0.2.15 is already granted to "a""#
    );
    assert_eq!(
        refusal(Grant { vsas: first.vsas.clone(), ..granted("b", "10.0.2.16") }).unwrap(),
        r#"application "b": the VSA "a" is already granted to "a""#
    );
}

#[test]
fn the_largest_grant_fits_in_a_control_message() {
    let name = |n| format!("{n:0MAX_NAME$}");
    let address = |n| granted("a", &format!("10.0.2.{}", 100 + n)).addresses[0];
    let largest = Grant {
        name: name(0),
        addresses: (0..grant::MAX_ADDRESSES).map(address).collect(),
        ports: vec![(Protocol::Udp, ports(65535, 65535)); grant::MAX_PORT_RANGES],
        vsas: (0..grant::MAX_VSAS)
            .map(|n| VsaGrant { name: name(n), size: u64::MAX, read_only: false })
            .collect(),
        memory: u64::MAX,
        ..Grant::default()
    };
    assert_eq!(grant::check([&largest]), Ok(()));
    assert!(postcard::to_allocvec(&Reply::Grant(largest)).unwrap().len() <= MAX_MESSAGE);
}

#[test]
fn an_address_or_a_vsa_has_one_holder() {
    let (grant, mut holders) = (granted("a", "10.0.2.15"), Holders::default());
    assert_eq!(holders.take_address(&grant, ip("10.0.2.16")), Err(Error::Denied));
    assert_eq!(holders.take_vsa(&grant, "b"), Err(Error::Denied));
    for _ in 0..2 {
        assert_eq!(holders.take_address(&grant, ip("10.0.2.15")), Ok(()));
        assert_eq!(holders.take_address(&grant, ip("10.0.2.15")), Err(Error::InUse));
        assert_eq!(holders.take_vsa(&grant, "a"), Ok(4096));
        assert_eq!(holders.take_vsa(&grant, "a"), Err(Error::InUse));
        holders.release_address(ip("10.0.2.15"));
        holders.release_vsa("a");
    }
}

#[test]
fn a_mac_address_is_local_unicast_and_holds_the_address() {
    assert_eq!(mac_address(ip("10.0.2.15")), [0x02, 0x41, 10, 0, 2, 15]);
    assert_eq!(mac_address(ip("fd00::1"))[0] & 3, 2);
}

#[test]
fn a_filter_stays_within_the_grant() {
    let grant = granted("a", "10.0.2.15");
    let check = |filter| filter::check(&grant, &filter);
    let tcp = Some(Protocol::Tcp);
    assert_eq!(check(serving(None, None, None)), Ok(()));
    assert_eq!(check(serving(tcp, Some("10.0.2.15"), Some(ports(80, 99)))), Ok(()));
    assert_eq!(check(serving(None, None, Some(ports(40000, 40001)))), Ok(()));
    assert_eq!(check(serving(tcp, Some("10.0.2.16"), None)), Err(Error::Denied));
    assert_eq!(check(serving(None, None, Some(ports(80, 80)))), Err(Error::Denied));
    assert_eq!(check(serving(tcp, None, Some(ports(81, 80)))), Err(Error::Invalid));
    assert_eq!(check(Filter { receive: false, ..serving(None, None, None) }), Err(Error::Invalid));
    let peers = vec![Endpoint::ANY; filter::MAX_ENDPOINTS + 1];
    assert_eq!(check(Filter { peers, ..serving(None, None, None) }), Err(Error::Invalid));
    let offline = Grant { addresses: vec![], ..grant.clone() };
    assert_eq!(filter::check(&offline, &serving(None, None, None)), Err(Error::Denied));
}

#[test]
fn a_port_range_is_allowed_exactly_when_each_of_its_ports_is() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        // Around the ends of the port numbers, and of the ephemeral ports.
        let base = [0, 32760, 60990, 65520][random.usize(..4)];
        let mut range = || {
            let [a, b] = [(); 2].map(|()| base + random.u16(..16));
            ports(a.min(b), a.max(b))
        };
        let ranges = [Protocol::Tcp, Protocol::Udp, Protocol::Tcp].map(|each| (each, range()));
        let (grant, wanted) =
            (Grant { ports: ranges.into(), ..granted("a", "10.0.2.15") }, range());
        assert_eq!(
            filter::check(&grant, &serving(Some(Protocol::Tcp), None, Some(wanted))).is_ok(),
            (wanted.first..=wanted.last).all(|port| grant.allows_port(Protocol::Tcp, port)),
            "{wanted:?} in {ranges:?}"
        );
    }
}

#[test]
fn the_device_enforces_only_the_receiving_of_a_whole_address() {
    let narrow = granted("a", "10.0.2.15");
    let all = [Protocol::Tcp, Protocol::Udp].map(|protocol| (protocol, PortRange::ALL));
    let wide = Grant { ports: all.into(), ..narrow.clone() };
    let enforcer = |grant, filter| filter::enforcer(grant, &filter, ip("10.0.2.15"));
    let whole = || serving(None, Some("10.0.2.15"), None);
    assert_eq!(enforcer(&wide, whole()), Ok(Enforcer::Device));
    assert_eq!(enforcer(&narrow, whole()), Ok(Enforcer::Library));
    let peers = vec![Endpoint { addresses: Some(ip("10.0.2.2").into()), ..Endpoint::ANY }];
    for narrower in [
        Filter { transmit: true, ..whole() },
        Filter { peers, ..whole() },
        serving(Some(Protocol::Udp), None, None),
        serving(None, None, Some(ports(7, 7))),
    ] {
        assert_eq!(enforcer(&wide, narrower), Ok(Enforcer::Library));
    }
    assert_eq!(enforcer(&wide, serving(None, Some("10.0.2.16"), None)), Err(Error::Invalid));
}
