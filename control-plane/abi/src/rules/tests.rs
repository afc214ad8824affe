use super::Direction::{Receive, Transmit};
use super::*;
use crate::filter::PortRange;
use alloc::vec;

const MAC: [u8; 6] = [2, 0x41, 10, 0, 2, 15];
const IPV4: [u8; 2] = [8, 0];
const US: [u8; 4] = [10, 0, 2, 15];
const PEER: [u8; 4] = [10, 0, 2, 2];
const STRANGER: [u8; 4] = [10, 0, 2, 99];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// Rules under a grant of UDP ports 7 to 9.
fn rules(filters: impl IntoIterator<Item = Filter>) -> Rules {
    let address = Address { ip: US.into(), prefix_len: 24, gateway: None };
    let ports = vec![(Protocol::Udp, PortRange { first: 7, last: 9 })];
    let grant = Grant { name: "test".into(), addresses: vec![address], ports, ..Grant::default() };
    let mut rules = Rules::new(address, MAC, grant);
    filters.into_iter().for_each(|filter| rules.add(filter));
    rules
}

fn echo() -> Filter {
    let port = Endpoint { ports: Some(PortRange { first: 7, last: 7 }), ..Endpoint::ANY };
    Filter { protocol: Some(Protocol::Udp), services: vec![port], ..Filter::EVERYTHING }
}

fn frame(protocol: u8, from: ([u8; 4], u16), to: ([u8; 4], u16)) -> Vec<u8> {
    let header = [0x45, 0, 0, 28, 0, 0, 0, 0, 64, protocol, 0, 0];
    let ports = [from.1.to_be_bytes(), to.1.to_be_bytes()].concat();
    [&MAC[..], &MAC, &IPV4, &header, &from.0, &to.0, &ports, &[0; 4]].concat()
}

fn of_type(ether_type: [u8; 2]) -> Vec<u8> {
    [&MAC[..], &MAC, &ether_type, &[0; 46]].concat()
}

/// A reply that says where `ip` is.
fn arp(mac: [u8; 6], ip: [u8; 4]) -> Vec<u8> {
    [&[0xff; 6][..], &MAC, &[8, 6], &ARP_KIND, &[0, 2], &mac, &ip, &[0; 6], &PEER].concat()
}

#[test]
fn nothing_is_sent_as_another() {
    let rules = rules([Filter::EVERYTHING]);
    for mut own in [arp(MAC, US), frame(UDP, (US, 7), (PEER, 1)), of_type([0x88, 0xcc])] {
        assert!(rules.allow(Transmit, &own));
        own[11] += 1;
        assert!(!rules.allow(Transmit, &own));
    }
    assert!(!rules.allow(Transmit, &arp(MAC, STRANGER)));
    assert!(!rules.allow(Transmit, &arp([2; 6], US)));
    // A length, VLAN tags, IPv6 and a pause frame.
    for kind in [46u16, 0x8100, 0x88a8, 0x86dd, 0x8808] {
        assert!(!rules.allow(Transmit, &of_type(kind.to_be_bytes())));
    }
    let mut ports_in_padding = frame(UDP, (US, 7), (PEER, 1));
    ports_in_padding[17] = 20;
    assert!(!rules.allow(Transmit, &ports_in_padding));
}

#[test]
fn nothing_passes_without_a_filter_for_its_direction() {
    let rules = rules([Filter { transmit: false, ..Filter::EVERYTHING }]);
    assert!(rules.allow(Receive, &arp(MAC, US)));
    assert!(!rules.allow(Transmit, &arp(MAC, US)));
    assert!(!rules.allow(Transmit, &frame(UDP, (US, 7), (PEER, 1))));
}

#[test]
fn a_service_admits_its_own_traffic_and_arp() {
    let rules = rules([echo()]);
    assert!(rules.allow(Receive, &frame(UDP, (PEER, 1), (US, 7))));
    assert!(rules.allow(Transmit, &frame(UDP, (US, 7), (PEER, 1))));
    assert!(rules.allow(Receive, &arp(MAC, US)));
    assert!(!rules.allow(Receive, &frame(UDP, (PEER, 7), (US, 8))));
    assert!(!rules.allow(Receive, &frame(TCP, (PEER, 1), (US, 7))));
    assert!(!rules.allow(Receive, &frame(ICMP, (PEER, 1), (US, 7))));
    assert!(!rules.allow(Receive, &of_type([0x88, 0xcc])));
}

#[test]
fn peers_are_the_remote_end_in_both_directions() {
    let peer = Endpoint { addresses: Some(core::net::IpAddr::from(PEER).into()), ..Endpoint::ANY };
    let rules = rules([Filter { peers: vec![peer], ..echo() }]);
    for (remote, allowed) in [(PEER, true), (STRANGER, false)] {
        assert_eq!(rules.allow(Receive, &frame(UDP, (remote, 1), (US, 7))), allowed);
        assert_eq!(rules.allow(Transmit, &frame(UDP, (US, 7), (remote, 1))), allowed);
    }
}

#[test]
fn a_wildcard_stops_at_the_grant() {
    let rules = rules([Filter::EVERYTHING]);
    for (port, allowed) in [(9, true), (10, false), (40000, true)] {
        assert_eq!(rules.allow(Receive, &frame(UDP, (PEER, 1), (US, port))), allowed);
    }
    assert!(rules.allow(Receive, &frame(ICMP, (PEER, 0), (US, 0))));
    assert!(rules.allow(Receive, &frame(UDP, (PEER, 1), ([10, 0, 2, 255], 7))));
    assert!(!rules.allow(Receive, &frame(UDP, (PEER, 1), (STRANGER, 7))));
    assert!(!rules.allow(Transmit, &frame(UDP, (STRANGER, 7), (PEER, 1))));
    assert!(!rules.allow(Transmit, &frame(UDP, ([255; 4], 7), (PEER, 1))));
}

#[test]
fn only_a_first_fragment_is_judged_by_its_ports() {
    let mut fragment = frame(UDP, (PEER, 1), (US, 8));
    fragment[20] = 0x20;
    assert!(!rules([echo()]).allow(Receive, &fragment));
    fragment[21] = 1;
    assert!(rules([echo()]).allow(Receive, &fragment));
}

#[test]
fn headers_that_end_early_are_refused() {
    let mut whole = frame(UDP, (PEER, 1), (US, 7));
    let rules = rules([Filter::EVERYTHING]);
    assert!((0..38).all(|len| !rules.allow(Receive, &whole[..len])));
    for first_byte in 0..=255 {
        whole[14] = first_byte;
        assert_eq!(rules.allow(Receive, &whole), first_byte == 0x45);
    }
}
