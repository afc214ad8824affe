use super::Direction::{Receive, Transmit};
use super::*;
use crate::filter::PortRange;
use crate::grant::Ipv6Address;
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
    let address = Address { ip: US.into(), prefix_len: 24, gateway: None, ipv6: None };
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

const US_6: [u8; 16] = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x15];
const PEER_6: [u8; 16] = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2];
const ICMP_6: u8 = 58;

fn dual_rules(filter: Filter) -> Rules {
    let mut rules = rules([filter]);
    rules.address.ipv6 = Some(Ipv6Address { ip: US_6.into(), prefix_len: 64, gateway: None });
    rules
}

fn frame_6(protocol: u8, from: [u8; 16], to: [u8; 16], payload: &[&[u8]]) -> Vec<u8> {
    let payload = payload.concat();
    let header = [0x86, 0xdd, 0x60, 0, 0, 0, 0, payload.len() as u8, protocol, 255];
    [&MAC[..], &MAC, &header, &from, &to, &payload].concat()
}

/// Judges a frame, and checks that its headers alone get the same verdict.
fn judge(rules: &Rules, direction: Direction, frame: &[u8]) -> bool {
    let verdict = rules.allow(direction, frame);
    assert_eq!(rules.allow(direction, &frame[..frame.len().min(Rules::HEADERS)]), verdict);
    verdict
}

#[test]
fn ipv6_stays_within_the_grant() {
    let (all, ports) = (dual_rules(Filter::EVERYTHING), |port: u8| [0, port, 0, port, 0, 0, 0, 0]);
    let sent = |from, port| frame_6(UDP, from, PEER_6, &[&ports(port)]);
    let received = |to, port| frame_6(UDP, PEER_6, to, &[&ports(port)]);
    assert!(judge(&all, Transmit, &sent(US_6, 9)) && judge(&all, Receive, &received(US_6, 9)));
    assert!(!judge(&all, Transmit, &sent(US_6, 10)) && !judge(&all, Receive, &received(US_6, 10)));
    assert!(
        !judge(&all, Transmit, &sent(PEER_6, 9)) && !judge(&all, Receive, &received(PEER_6, 9))
    );
    assert!(!judge(&all, Transmit, &sent(Ipv4Addr::from(US).to_ipv6_mapped().octets(), 9)));
    assert!((0..58).all(|len| !all.allow(Transmit, &sent(US_6, 9)[..len])));

    let only_ipv4 = Filter { protocol: Some(Protocol::IPV4), ..Filter::EVERYTHING };
    for rules in [rules([Filter::EVERYTHING]), dual_rules(only_ipv4), dual_rules(echo())] {
        assert!(
            !judge(&rules, Transmit, &sent(US_6, 9)) && !judge(&rules, Receive, &received(US_6, 9))
        );
    }
}

#[test]
fn no_ipv6_header_hides_a_port() {
    let all = dual_rules(Filter::EVERYTHING);
    let behind = |header, next, place, port| {
        let extension = [next, 0, 0, place, 0, 0, 0, 0];
        judge(&all, Transmit, &frame_6(header, US_6, PEER_6, &[&extension, &[0, port, 0, 1]]))
    };
    assert!([0, 43, 51, 60].into_iter().all(|header| !behind(header, UDP, 0, 10)));
    assert!(behind(44, UDP, 1, 9) && behind(44, UDP, 8, 10));
    assert!(!behind(44, UDP, 1, 10) && !behind(44, UDP, 7, 10) && !behind(44, 60, 1, 9));
}

#[test]
fn neighbours_are_told_only_the_truth() {
    let send = |rules: &Rules, protocol, payload: &[&[u8]]| {
        judge(rules, Transmit, &frame_6(protocol, US_6, PEER_6, payload))
    };
    let [ask, tell] = [135, 136].map(|kind| [kind, 0, 0, 0, 0, 0, 0, 0]);
    let (narrow, all) = (dual_rules(echo()), dual_rules(Filter::EVERYTHING));
    assert!(send(&narrow, ICMP_6, &[&ask, &PEER_6, &[1, 1], &MAC]));
    assert!(send(&narrow, ICMP_6, &[&tell, &US_6, &[2, 1], &MAC]));
    assert!(send(&all, ICMP_6, &[&[128; 8]]) && !send(&narrow, ICMP_6, &[&[128; 8]]));

    assert!(!send(&all, ICMP_6, &[&tell, &PEER_6, &[2, 1], &MAC]));
    assert!(!send(&all, ICMP_6, &[&tell, &US_6, &[2, 1], &[2; 6]]));
    assert!(!send(&all, ICMP_6, &[&ask, &PEER_6, &[1, 1], &[2; 6]]));
    assert!(!send(&all, ICMP_6, &[&tell, &US_6, &[2, 1], &MAC, &[2, 1], &[2; 6]]));
    let first_fragment = [ICMP_6, 0, 0, 1, 0, 0, 0, 0];
    assert!(
        !send(&all, 44, &[&first_fragment, &tell, &US_6]) && !send(&all, 44, &[&first_fragment])
    );
    // Router solicitations and advertisements, and redirects.
    assert!([133, 134, 137].into_iter().all(|kind| !send(&all, ICMP_6, &[&[kind; 16]])));
}
