//! On the wire every application has the interface's MAC address. This changes frames to and from that.

use arrakis_abi::filter::ether_type::{ARP, IPV4, IPV6};
use smoltcp::wire::{Icmpv6Packet, IpProtocol, Ipv6Packet};
use std::net::IpAddr;

const HEADER: usize = 14;
pub const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

fn kind(frame: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(12..)?.first_chunk()?))
}

/// Whom a frame is for. For a question of who has an address, that is whoever has it.
pub fn addressee(frame: &[u8]) -> Option<IpAddr> {
    let ipv4 = |at: usize| Some(IpAddr::from(*frame.get(at..)?.first_chunk::<4>()?));
    let ipv6 = |at: usize| Some(IpAddr::from(*frame.get(at..)?.first_chunk::<16>()?));
    let is_question = || {
        frame.get(HEADER + 6) == Some(&IpProtocol::Icmpv6.into())
            && frame.get(HEADER + 40) == Some(&SOLICITATION)
    };
    match kind(frame)? {
        ARP => ipv4(HEADER + 24),
        IPV4 => ipv4(HEADER + 16),
        IPV6 => ipv6(HEADER + if is_question() { 48 } else { 24 }),
        _ => None,
    }
}

/// Makes a frame come from `mac`, and tell its neighbours so.
pub fn disguise(frame: &mut [u8], mac: [u8; 6]) -> Option<()> {
    frame.get_mut(6..12)?.copy_from_slice(&mac);
    match kind(frame)? {
        ARP => frame.get_mut(HEADER + 8..HEADER + 14)?.copy_from_slice(&mac),
        IPV6 => {
            let mut packet = Ipv6Packet::new_checked(&mut frame[HEADER..]).ok()?;
            let (from, to) = (packet.src_addr(), packet.dst_addr());
            if packet.next_header() == IpProtocol::Icmpv6
                && let message @ [SOLICITATION | ADVERTISEMENT, ..] = packet.payload_mut()
                && let Some([1 | 2, 1, given @ ..]) = message.get_mut(24..32)
            {
                given.copy_from_slice(&mac);
                Icmpv6Packet::new_unchecked(message).fill_checksum(&from, &to);
            }
        }
        _ => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv6Addr;

    #[test]
    fn a_solicitation_is_for_its_target_and_stays_sound_in_disguise() {
        let [from, to, target] =
            [1, 2, 3].map(|last| Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last));
        let header = [0x86, 0xdd, 0x60, 0, 0, 0, 0, 32, 58, 255];
        let message =
            [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0], &target.octets()[..], &[1; 8]].concat();
        let mut frame = [&[2; 12][..], &header, &from.octets(), &to.octets(), &message].concat();
        assert_eq!(addressee(&frame), Some(target.into()));
        for len in 0..=frame.len() {
            addressee(&frame[..len]);
            disguise(&mut frame[..len], [6; 6]);
        }
        assert_eq!([&frame[6..12], &frame[80..]], [[6; 6]; 2]);
        assert!(Icmpv6Packet::new_unchecked(&frame[54..]).verify_checksum(&from, &to));
    }
}
