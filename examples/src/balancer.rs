//! The middlebox's work: which flow goes where, and the rewriting of its frames.
//!
//! Each flow gets a port of ours, from which its back end hears it. Back ends take new flows in turn, and
//! must be on our link. When the ports run out, a new flow takes that of one which has been quiet.

use crate::{HEADERS, Reply, Station};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};

/// Every grant has these ports.
const FIRST_PORT: u16 = 32768;
const MAX_FLOWS: usize = 28_000;

const ARP: [u8; 2] = [0x08, 0x06];
/// IPv4's EtherType, and a header with no options.
const PLAIN_IPV4: [u8; 3] = [0x08, 0x00, 0x45];
const TCP: u8 = 6;
const UDP: u8 = 17;

type Mac = [u8; 6];
type Client = (u8, SocketAddrV4);

pub struct Balancer {
    station: Station,
    front: SocketAddrV4,
    backends: Vec<(SocketAddrV4, Option<Mac>)>,
    /// By our port.
    flows: Vec<Flow>,
    by_client: HashMap<Client, usize>,
    /// The flow to consider next for eviction.
    hand: usize,
}

#[derive(Clone, Copy)]
struct Flow {
    client: Client,
    mac: Mac,
    /// It has spoken since the hand last passed.
    is_busy: bool,
}

/// ARP, or UDP whose sender left the checksum out.
pub fn has_no_checksum(frame: &[u8]) -> bool {
    frame.len() >= HEADERS && (frame[12..14] == ARP || frame[23] == UDP && frame[40..42] == [0, 0])
}

fn bytes<const N: usize>(frame: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| frame[at + index])
}

impl Balancer {
    pub fn new(mac: Mac, front: SocketAddrV4, backends: &[SocketAddrV4]) -> Self {
        let station = Station { mac, address: *front.ip() };
        let backends = backends.iter().map(|&backend| (backend, None)).collect();
        Self { station, front, backends, flows: Vec::new(), by_client: HashMap::new(), hand: 0 }
    }

    /// Rewrites a frame, and says whether to send it.
    pub fn forward(&mut self, frame: &mut [u8]) -> bool {
        if frame.len() < HEADERS {
            false
        } else if frame[12..14] == ARP {
            let sender = Ipv4Addr::from(bytes(frame, 28));
            for (_, mac) in self.backends.iter_mut().filter(|(backend, _)| *backend.ip() == sender)
            {
                *mac = Some(bytes(frame, 22));
            }
            matches!(self.station.turn_round(frame, false), Some(Reply::Arp))
        } else {
            self.translate(frame).is_some()
        }
    }

    fn translate(&mut self, frame: &mut [u8]) -> Option<()> {
        let (protocol, is_fragment) =
            (frame[23], u16::from_be_bytes(bytes(frame, 20)) & 0x3fff != 0);
        let is_whole = protocol == UDP || protocol == TCP && frame.len() >= 54;
        let end = |ip, port| {
            SocketAddrV4::new(bytes(frame, ip).into(), u16::from_be_bytes(bytes(frame, port)))
        };
        let (from, to) = (end(26, 34), end(30, 36));
        if frame[12..15] != PLAIN_IPV4 || is_fragment || !is_whole || to.ip() != self.front.ip() {
            return None;
        }
        let (source, destination, mac) = if to == self.front {
            let index = self.flow_of((protocol, from), bytes(frame, 6));
            let (backend, mac) = self.backends[index % self.backends.len()];
            let Some(mac) = mac else {
                self.ask_for(*backend.ip(), frame);
                return Some(());
            };
            (SocketAddrV4::new(*to.ip(), FIRST_PORT + index as u16), backend, mac)
        } else {
            let index = usize::from(to.port().checked_sub(FIRST_PORT)?);
            let is_its_backend = self.backends[index % self.backends.len()].0 == from;
            let flow = self
                .flows
                .get_mut(index)
                .filter(|flow| is_its_backend && flow.client.0 == protocol)?;
            flow.is_busy = true;
            (self.front, flow.client.1, flow.mac)
        };
        frame[..6].copy_from_slice(&mac);
        frame[6..12].copy_from_slice(&self.station.mac);
        readdress(frame, source, destination);
        Some(())
    }

    fn flow_of(&mut self, client: Client, mac: Mac) -> usize {
        let flow = Flow { client, mac, is_busy: true };
        let index = self.by_client.get(&client).copied().unwrap_or_else(|| {
            let index = self.make_room(flow);
            self.by_client.insert(client, index);
            index
        });
        self.flows[index] = flow;
        index
    }

    fn make_room(&mut self, flow: Flow) -> usize {
        if self.flows.len() < MAX_FLOWS {
            self.flows.push(flow);
            return self.flows.len() - 1;
        }
        loop {
            self.hand = (self.hand + 1) % MAX_FLOWS;
            if !std::mem::take(&mut self.flows[self.hand].is_busy) {
                self.by_client.remove(&self.flows[self.hand].client);
                return self.hand;
            }
        }
    }

    /// Turns a frame that cannot go yet into the ARP request for its back end.
    fn ask_for(&self, backend: Ipv4Addr, frame: &mut [u8]) {
        let Station { mac, address } = self.station;
        let request = [0, 1, 0x08, 0x00, 6, 4, 0, 1];
        let parts = [
            &[0xff; 6][..],
            &mac,
            &ARP,
            &request,
            &mac,
            &address.octets(),
            &[0; 6],
            &backend.octets(),
        ];
        frame.fill(0);
        frame[..HEADERS].copy_from_slice(&parts.concat());
    }
}

fn readdress(frame: &mut [u8], source: SocketAddrV4, destination: SocketAddrV4) {
    let old: [u8; 12] = bytes(frame, 26);
    frame[26..30].copy_from_slice(&source.ip().octets());
    frame[30..34].copy_from_slice(&destination.ip().octets());
    frame[34..36].copy_from_slice(&source.port().to_be_bytes());
    frame[36..38].copy_from_slice(&destination.port().to_be_bytes());
    let new: [u8; 12] = bytes(frame, 26);
    mend_checksum(frame, 24, &old[..8], &new[..8]);
    if !has_no_checksum(frame) {
        mend_checksum(frame, if frame[23] == TCP { 50 } else { 40 }, &old, &new);
    }
}

/// Accounts in the checksum at `at` for words that have changed (RFC 1624).
fn mend_checksum(frame: &mut [u8], at: usize, old: &[u8], new: &[u8]) {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], pair[1]]);
    let changes = old.chunks(2).map(|pair| !word(pair)).chain(new.chunks(2).map(word));
    let sum = changes.map(u32::from).sum::<u32>() + u32::from(!word(&frame[at..]));
    let folded = (sum % 0xffff) as u16;
    // Of the two forms of zero, this gives all ones, which UDP needs.
    frame[at..at + 2].copy_from_slice(&(!folded).to_be_bytes());
}
