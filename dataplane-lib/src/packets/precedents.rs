//! Spares the rules the frames that are like the last one which they passed.
//!
//! A server's filters name its ports and no peers, so all of its traffic is alike to them.

use arrakis_abi::filter::Filter;
use arrakis_abi::rules::{Direction, Rules};

/// All that rules which ignore the peer see of an IPv4 packet.
type Case = [u64; 3];

#[derive(Debug, Default)]
pub struct Precedents {
    /// By direction. No case is all zeros.
    passed: [Case; 2],
    /// Some filter looks at more than a case holds.
    are_useless: bool,
}

impl Precedents {
    /// A new filter only lets more through, so what has passed still would.
    pub fn note(&mut self, filter: &Filter) {
        let names_mac = filter.services.iter().any(|service| service.mac.is_some());
        self.are_useless |= names_mac || !filter.peers.is_empty();
    }

    /// The same as [`Rules::allow`].
    #[inline(always)]
    pub fn allow(&mut self, rules: &Rules, direction: Direction, start: &[u8]) -> bool {
        let passed = &self.passed[direction as usize];
        let differs = |case: Case| (0..3).fold(0, |bits, at| bits | case[at] ^ passed[at]);
        case(direction, start).is_some_and(|case| differs(case) == 0)
            || self.judge(rules, direction, start)
    }

    #[inline(never)]
    fn judge(&mut self, rules: &Rules, direction: Direction, start: &[u8]) -> bool {
        let is_allowed = rules.allow(direction, start);
        if let Some(case) = case(direction, start).filter(|_| is_allowed && !self.are_useless) {
            self.passed[direction as usize] = case;
        }
        is_allowed
    }
}

/// There is none unless the frame is IPv4 with no options, and long enough for ports.
#[inline(always)]
fn case(direction: Direction, start: &[u8]) -> Option<Case> {
    let headers = start.first_chunk::<38>()?;
    let word = |at: usize| u64::from_be_bytes(std::array::from_fn(|byte| headers[at + byte]));
    let (kind, len) = (word(12) >> 40, (word(12) >> 16) as u16);
    let place_and_protocol = word(20) & 0x1fff_00ff << 32;
    let own_end = match direction {
        Direction::Receive => [word(30) & 0xffff_ffff_0000_ffff, 0],
        Direction::Transmit => {
            [word(26) & 0xffff_ffff << 32 | word(30) & 0xffff << 16, word(6) >> 16]
        }
    };
    (kind == 0x08_0045 && len >= 24).then_some([place_and_protocol | 1, own_end[0], own_end[1]])
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrakis_abi::filter::{Endpoint, PortRange, Protocol};
    use arrakis_abi::grant::{Address, Grant};

    #[test]
    fn no_change_to_a_frame_gets_past_on_its_precedent() {
        let (mac, ip) = ([2, 0, 0, 0, 0, 1], [10, 0, 2, 15]);
        let address = Address { ip: ip.into(), prefix_len: 24, gateway: None, ipv6: None };
        let grant = Grant { ports: vec![(Protocol::Udp, PortRange::ALL)], ..Grant::default() };
        let port = Endpoint { ports: Some(PortRange { first: 7, last: 7 }), ..Endpoint::ANY };
        let header = [8, 0, 0x45, 0, 0, 24, 0, 0, 0, 0, 64, 17, 0, 0];
        let frame = [&mac[..], &mac, &header, &ip, &ip, &[0, 7, 0, 7]].concat();
        let with_mac = Endpoint { mac: Some(mac), ..port };
        for (peers, service) in [(vec![], port), (vec![port], port), (vec![], with_mac)] {
            let protocol = Some(Protocol::Udp);
            let filter = Filter { protocol, peers, services: vec![service], ..Filter::EVERYTHING };
            let (mut rules, mut precedents) =
                (Rules::new(address, mac, grant.clone()), Precedents::default());
            precedents.note(&filter);
            rules.add(filter);
            for direction in [Direction::Receive, Direction::Transmit] {
                for bit in 0..8 * frame.len() {
                    let mut changed = frame.clone();
                    changed[bit / 8] ^= 1 << (bit % 8);
                    assert!(precedents.allow(&rules, direction, &frame));
                    let verdict = precedents.allow(&rules, direction, &changed);
                    assert_eq!(
                        verdict,
                        rules.allow(direction, &changed),
                        "{direction:?}, bit {bit}"
                    );
                }
            }
        }
    }
}
