//! Asking and answering who has an IPv6 address (RFC 4861).

use arrakis_queue::link::Link;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Output;
use crate::wire::{Envelope, ICMPV6, Ip, Mac, Malformed, Marks, put};

pub const SOLICITATION: u8 = 135;
pub const ADVERTISEMENT: u8 = 136;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC: u8 = 1;
const TARGET_MAC: u8 = 2;
/// A message that has crossed a router has less.
const HOP_LIMIT: u8 = 255;
const ALL_NODES: Ip = Ip(0xff02 << 112 | 1);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Message {
    kind: u8,
    code: u8,
    checksum: [u8; 2],
    flags: [u8; 4],
    target: [u8; 16],
}

/// The group in which the holder of `ip` is asked for.
fn solicited_group(ip: Ip) -> Ip {
    Ip(0xff02 << 112 | 0x1_ff00_0000 | ip.0 & 0xff_ffff)
}

/// The Ethernet address in the option of this `kind`, if there is one.
fn find_mac(mut options: &[u8], kind: u8) -> Result<Option<Mac>, Malformed> {
    let mut found = None;
    while let [this, eighths, ..] = *options {
        let option = options.split_off(..8 * usize::from(eighths)).ok_or(Malformed)?;
        let mac: &Mac = option.last_chunk().ok_or(Malformed)?;
        if this == kind {
            found =
                Some(*Some(mac).filter(|mac| eighths == 1 && mac[0] & 1 == 0).ok_or(Malformed)?);
        }
    }
    Ok(found)
}

impl<L: Link> Output<L> {
    /// Whether `group` is one in which neighbours may speak of us.
    pub fn is_in_group(&self, group: Ip) -> bool {
        self.routes
            .address(group)
            .is_some_and(|own| group == ALL_NODES || group == solicited_group(own))
    }

    /// Takes a solicitation or an advertisement whose checksum is right.
    pub(super) fn receive_discovery(
        &mut self,
        ip: &Envelope,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let (message, options) = Message::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let target = Ip::from(message.target);
        if message.code != 0 || ip.marks.hop_limit != HOP_LIMIT || target.is_ipv4() {
            return Err(Malformed);
        }
        let is_question = message.kind == SOLICITATION;
        let mac = find_mac(options, if is_question { SOURCE_MAC } else { TARGET_MAC })?;
        if is_question && self.routes.is_own(target) {
            // One who checks that an address is free has none yet.
            if ip.from.is_unspecified() {
                self.send_discovery(ADVERTISEMENT, OVERRIDE, ALL_NODES, target);
            } else if self.routes.is_peer(ip.from) {
                mac.inspect(|&mac| self.learn(ip.from, mac));
                self.send_discovery(ADVERTISEMENT, SOLICITED | OVERRIDE, ip.from, target);
            }
        } else if let Some(mac) = mac
            && !is_question
            && self.neighbours.is_of_interest(target)
        {
            self.learn(target, mac);
        } else {
            self.counters.ignored += 1;
        }
        Ok(())
    }

    pub(super) fn solicit(&mut self, ip: Ip) {
        self.send_discovery(SOLICITATION, 0, solicited_group(ip), ip);
    }

    fn send_discovery(&mut self, kind: u8, flags: u8, to: Ip, target: Ip) {
        let Some(from) = self.routes.address(to) else { return };
        let (flags, target) = ([flags, 0, 0, 0], target.octets());
        let message = Message { kind, code: 0, checksum: [0; 2], flags, target };
        let option = [if kind == SOLICITATION { SOURCE_MAC } else { TARGET_MAC }, 1];
        let mut bytes = [0; size_of::<Message>() + 8];
        put(put(put(&mut bytes, message.as_bytes()), &option), &self.mac);
        let marks = Marks { hop_limit: HOP_LIMIT, ..Marks::USUAL };
        self.send_datagram(&Envelope { from, to, protocol: ICMPV6, marks }, &mut bytes, false);
    }
}
