//! Asking and answering who has an address (RFC 826).

use arrakis_queue::link::Link;
use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Output;
use crate::wire::{BROADCAST_MAC, ETHER_ARP, Ip, Mac, Malformed};

/// Ethernet and IPv4, and the lengths of their addresses.
const FORMAT: [u8; 6] = [0, 1, 8, 0, 6, 4];
const REQUEST: u16 = 1;
const REPLY: u16 = 2;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Arp {
    format: [u8; 6],
    operation: U16,
    sender_mac: Mac,
    sender_ip: [u8; 4],
    target_mac: Mac,
    target_ip: [u8; 4],
}

impl<L: Link> Output<L> {
    pub fn receive_arp(&mut self, packet: &[u8]) -> Result<(), Malformed> {
        let (arp, _) = Arp::ref_from_prefix(packet).map_err(|_| Malformed)?;
        let (ip, mac) = (Ip::from(arp.sender_ip), arp.sender_mac);
        let is_group = mac[0] & 1 != 0;
        if arp.format != FORMAT || !matches!(arp.operation.get(), REQUEST | REPLY) || is_group {
            return Err(Malformed);
        }
        let is_for_us = self.routes.is_own(arp.target_ip.into());
        if is_for_us && arp.operation == REQUEST {
            self.send_arp(REPLY, mac, ip);
        }
        if self.routes.is_peer(ip) && (is_for_us || self.neighbours.is_of_interest(ip)) {
            self.learn(ip, mac);
        } else if !is_for_us {
            self.counters.ignored += 1;
        }
        Ok(())
    }

    pub(super) fn request(&mut self, ip: Ip) {
        self.send_arp(REQUEST, BROADCAST_MAC, ip);
    }

    fn send_arp(&mut self, operation: u16, to: Mac, target_ip: Ip) {
        let Some(own) = self.routes.address(target_ip) else { return };
        let arp = Arp {
            format: FORMAT,
            operation: operation.into(),
            sender_mac: self.mac,
            sender_ip: own.short(),
            target_mac: if operation == REPLY { to } else { [0; 6] },
            target_ip: target_ip.short(),
        };
        self.send_frame(to, ETHER_ARP, arp.as_bytes());
    }
}
