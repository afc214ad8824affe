//! What a card does for checksums, since frames in memory have none.

use arrakis_queue::link::Checksums;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket,
};

const LEAST_HEADER: u8 = 20;

fn packet<T: AsRef<[u8]>>(kind: EthernetProtocol, payload: T) -> Option<Ipv4Packet<T>> {
    let packet = Ipv4Packet::new_checked(payload).ok().filter(|_| kind == EthernetProtocol::Ipv4);
    packet.filter(|packet| packet.version() == 4 && packet.header_len() >= LEAST_HEADER)
}

/// The protocol whose whole message the packet holds.
fn transport(packet: &Ipv4Packet<impl AsRef<[u8]>>) -> Option<IpProtocol> {
    (!packet.more_frags() && packet.frag_offset() == 0).then(|| packet.next_header())
}

/// Fills in those of the IPv4 header, and of TCP and UDP unless the packet is a fragment.
pub fn fill(frame: &mut [u8]) -> Option<()> {
    let mut frame = EthernetFrame::new_checked(frame).ok()?;
    let mut packet = packet(frame.ethertype(), frame.payload_mut())?;
    packet.fill_checksum();
    let (from, to) = (packet.src_addr().into(), packet.dst_addr().into());
    match transport(&packet)? {
        IpProtocol::Tcp => {
            TcpPacket::new_checked(packet.payload_mut()).ok()?.fill_checksum(&from, &to)
        }
        IpProtocol::Udp => {
            UdpPacket::new_checked(packet.payload_mut()).ok()?.fill_checksum(&from, &to)
        }
        _ => {}
    }
    Some(())
}

pub fn verify(frame: &[u8]) -> Checksums {
    let are_good = || {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let packet =
            packet(frame.ethertype(), frame.payload()).filter(Ipv4Packet::verify_checksum)?;
        let (from, to) = (packet.src_addr().into(), packet.dst_addr().into());
        Some(match transport(&packet)? {
            IpProtocol::Tcp => {
                TcpPacket::new_checked(packet.payload()).ok()?.verify_checksum(&from, &to)
            }
            IpProtocol::Udp => {
                UdpPacket::new_checked(packet.payload()).ok()?.verify_checksum(&from, &to)
            }
            _ => false,
        })
    };
    if are_good() == Some(true) { Checksums::Good } else { Checksums::Unchecked }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_filled_verifies_and_no_damage_panics() {
        let ip = [8, 0, 0x45, 0, 0, 31, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 2, 15, 10, 0, 2, 2];
        let mut sound = [&[2; 12][..], &ip, &[0, 7, 0, 9, 0, 11, 0, 0], b"odd"].concat();
        assert_eq!(verify(&sound), Checksums::Unchecked);
        fill(&mut sound);
        assert_eq!(verify(&sound), Checksums::Good);
        for (place, value) in
            (12..sound.len()).flat_map(|place| (0..=255).map(move |value| (place, value)))
        {
            let mut frame = sound.clone();
            frame[place] = value;
            assert_eq!(verify(&frame) == Checksums::Good, frame == sound, "{frame:?}");
            fill(&mut frame);
            fill(&mut frame[..place]);
        }
    }
}
