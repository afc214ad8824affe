//! Grants, and what they let an application hold and filter.

use arrakis_abi::Error;
use arrakis_abi::call::MAX_MESSAGE;
use arrakis_abi::control::Reply;
use arrakis_abi::filter::{AddressRange, Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::grant::{Address, Grant, VsaGrant};
use arrakis_abi::rules::{Direction, Rules};
use arrakis_policy::grant::{self, Fault};
use arrakis_policy::{MAX_NAME, filter, mac_address};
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
        addresses: vec![Address {
            ip: ip(address),
            prefix_len: 24,
            gateway: Some(ip("10.0.2.2")),
            ipv6: None,
        }],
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
    assert!(Reply::Grant(largest.into()).append_to(Vec::new()).unwrap().len() <= MAX_MESSAGE);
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
fn a_filter_names_only_headers_that_its_protocol_has_and_ends_that_are_its_own() {
    let mut grant = granted("a", "10.0.2.15");
    grant.addresses.extend(granted("a", "10.0.2.16").addresses);
    let check = |protocol, service| {
        filter::check(&grant, &Filter { protocol, services: vec![service], ..Filter::EVERYTHING })
    };
    let range = |first, last| {
        let addresses = Some(AddressRange { first: ip(first), last: ip(last) });
        Endpoint { addresses, ..Endpoint::ANY }
    };
    let mac = |address| Endpoint { mac: Some(mac_address(ip(address))), ..Endpoint::ANY };
    let port = Endpoint { ports: Some(ports(40000, 40000)), ..Endpoint::ANY };
    let [icmp, lldp] = [Protocol::Ip(1), Protocol::Ethernet(0x88cc)].map(Some);
    for (protocol, service, outcome) in [
        (icmp, range("10.0.2.15", "10.0.2.16"), Ok(())),
        (icmp, range("10.0.2.15", "10.0.2.17"), Err(Error::Denied)),
        (icmp, range("0.0.0.0", "255.255.255.255"), Err(Error::Denied)),
        (icmp, range("10.0.2.16", "10.0.2.15"), Err(Error::Invalid)),
        (icmp, range("10.0.2.15", "::1"), Err(Error::Invalid)),
        (icmp, port, Err(Error::Invalid)),
        (Some(Protocol::IPV4), port, Ok(())),
        (lldp, mac("10.0.2.16"), Ok(())),
        (lldp, mac("10.0.2.17"), Err(Error::Denied)),
        (lldp, range("10.0.2.15", "10.0.2.15"), Err(Error::Invalid)),
        (Some(Protocol::Ip(6)), Endpoint::ANY, Err(Error::Invalid)),
        (Some(Protocol::Ethernet(0x8100)), Endpoint::ANY, Err(Error::Denied)),
    ] {
        assert_eq!(check(protocol, service), outcome, "{protocol:?} {service:?}");
    }
}

#[test]
fn two_filters_overlap_exactly_when_some_frame_matches_both() {
    let mut random = fastrand::Rng::with_seed(2);
    let grant = granted("a", "10.0.2.15");
    let (address, mac) = (grant.addresses[0], mac_address(ip("10.0.2.15")));
    // Every kind of frame that the filters below can tell apart.
    let mut frames = Vec::new();
    for (peer, host, from, to) in (0..81).map(|n| (n % 3, n / 3 % 3, n / 9 % 3, n / 27)) {
        let ethernet = [mac, [peer; 6]].concat();
        frames.push([&ethernet[..], &[0x88, 0xcc]].concat());
        for protocol in [1, 6, 17] {
            let ip = [
                8, 0, 0x45, 0, 0, 24, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 2, host, 10, 0, 2, 15,
            ];
            frames.push([&ethernet[..], &ip, &[0x80, from, 0x80, to]].concat());
        }
    }
    let mut any_filter = || loop {
        let mut end = |is_peer: bool| {
            let [hosts, numbers] = [(); 2].map(|()| {
                let [a, b] = [random.u8(..3), random.u8(..3)];
                random.bool().then_some([a.min(b), a.max(b)])
            });
            Endpoint {
                mac: (is_peer && random.bool()).then(|| [random.u8(..3); 6]),
                addresses: hosts.filter(|_| is_peer).map(|[first, last]| AddressRange {
                    first: [10, 0, 2, first].into(),
                    last: [10, 0, 2, last].into(),
                }),
                ports: numbers.map(|[a, b]| ports(0x8000 + u16::from(a), 0x8000 + u16::from(b))),
            }
        };
        let (mut peers, services) = (vec![end(true), end(true)], vec![end(false)]);
        peers.truncate(random.usize(..3));
        let named = [
            Protocol::Tcp,
            Protocol::Udp,
            Protocol::Ip(1),
            Protocol::IPV4,
            Protocol::Ethernet(0x88cc),
        ];
        let protocol = named.get(random.usize(..6)).copied();
        let filter = Filter { protocol, peers, services, ..Filter::EVERYTHING };
        if filter::check(&grant, &filter).is_ok() {
            return filter;
        }
    };
    for _ in 0..1000 {
        let filters = [any_filter(), any_filter()];
        let rules = filters.clone().map(|filter| {
            let mut rules = Rules::new(address, mac, grant.clone());
            rules.add(filter);
            rules
        });
        assert_eq!(
            filter::overlap(&filters[0], &filters[1], address),
            frames.iter().any(|frame| rules.iter().all(|one| one.allow(Direction::Receive, frame))),
            "{filters:?}"
        );
    }
}

fn dual(name: &str, ipv4: &str, ipv6: &str, gateway: Option<&str>) -> Grant {
    let (ip, gateway) = (ipv6.parse().unwrap(), gateway.map(|text| text.parse().unwrap()));
    let mut grant = granted(name, ipv4);
    grant.addresses[0].ipv6 = Some(arrakis_abi::grant::Ipv6Address { ip, prefix_len: 64, gateway });
    grant
}

#[test]
fn an_ipv6_address_is_one_hosts_alone() {
    let first = dual("a", "10.0.2.15", "fd00::15", Some("fe80::1"));
    let fault = |address, gateway| {
        let second = dual("b", "10.0.2.16", address, gateway);
        grant::check([&first, &second]).err().map(|error| error.fault)
    };
    assert_eq!(fault("fd00::16", Some("fd00::1")), None);
    assert_eq!(fault("fd00::15", None), Some(Fault::AddressTaken(ip("fd00::15"), "a".into())));
    for address in ["::", "::1", "::ffff:10.0.2.16", "ff02::1"] {
        assert_eq!(fault(address, None), Some(Fault::NotAHost(ip(address), 64)));
    }
    for gateway in ["fd00::16", "fd01::1"] {
        assert_eq!(fault("fd00::16", Some(gateway)), Some(Fault::Gateway(ip(gateway))));
    }
}

#[test]
fn a_filter_may_name_only_its_own_ipv6_address() {
    let grant = dual("a", "10.0.2.15", "fd00::15", None);
    let at = |first, last| {
        let addresses = Some(AddressRange { first: ip(first), last: ip(last) });
        Filter { services: vec![Endpoint { addresses, ..Endpoint::ANY }], ..Filter::EVERYTHING }
    };
    let (four, six) = (at("10.0.2.15", "10.0.2.15"), at("fd00::15", "fd00::15"));
    assert_eq!(filter::check(&grant, &six), Ok(()));
    assert_eq!(filter::check(&grant, &at("fd00::15", "fd00::16")), Err(Error::Denied));
    assert!(filter::overlap(&six, &Filter::EVERYTHING, grant.addresses[0]));
    assert!(!filter::overlap(&six, &four, grant.addresses[0]));
}
