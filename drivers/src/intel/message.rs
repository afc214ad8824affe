//! What the two ends of a mailbox say, in Linux's protocol. A message's first word is its kind and flags.

use alloc::collections::BTreeSet;
use core::net::Ipv6Addr;

pub const RESET: u32 = 0x01;
pub const SET_MAC: u32 = 0x02;
pub const SET_MULTICAST: u32 = 0x03;
pub const SET_VLAN: u32 = 0x04;
pub const SET_MAX_FRAME: u32 = 0x05;
/// This and the next two are the 82599's alone.
pub const SET_EXTRA_MAC: u32 = 0x06;
pub const NEGOTIATE: u32 = 0x08;
pub const GET_QUEUES: u32 = 0x09;
/// Sent unasked by the physical function, when its link or its own state has changed.
pub const NEWS: u32 = 0x100;

pub const KIND: u32 = 0xffff;
/// A small argument, such as a count.
pub const INFO: u32 = 0xff << 16;
/// The physical function has had a [`RESET`] since the virtual one was last reset.
pub const CLEAR_TO_SEND: u32 = 1 << 29;
pub const REFUSED: u32 = 1 << 30;
pub const GRANTED: u32 = 1 << 31;

pub const VERSION_1_0: u32 = 0;
/// The first to have [`GET_QUEUES`].
pub const VERSION_1_1: u32 = 2;

/// [`SET_MAX_FRAME`] counts the check sequence.
pub const STANDARD_FRAME: u32 = 1518;

/// None that we read is longer, and of those that we send only [`Groups`].
pub type Message = [u32; 5];

/// A [`SET_MULTICAST`] request: up to 30 hashes, two to a word.
pub type Groups = [u32; 16];

/// The groups on which IPv6 looks for these addresses. `None` if there are too many.
pub fn groups(addresses: impl Iterator<Item = Ipv6Addr>) -> Option<Groups> {
    // The top 12 bits of a MAC address as the card stores it. A group's ends as its IPv6 address does.
    let hash = |last: u16| u32::from(last.swap_bytes() >> 4);
    let all_nodes = 1;
    let hashes: BTreeSet<_> =
        addresses.map(|ip| ip.segments()[7]).chain([all_nodes]).map(hash).collect();
    let mut request = [0; 16];
    request[0] = SET_MULTICAST | (hashes.len() as u32) << 16;
    for (index, hash) in hashes.into_iter().enumerate() {
        *request.get_mut(1 + index / 2)? |= hash << (index % 2 * 16);
    }
    Some(request)
}

pub fn mac_words([a, b, c, d, e, f]: [u8; 6]) -> [u32; 2] {
    [u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0])]
}

pub fn names_mac(message: &Message, mac: [u8; 6]) -> bool {
    [message[1], message[2] & 0xffff] == mac_words(mac)
}

#[test]
fn a_request_holds_the_groups_of_29_addresses() {
    let address = |last| Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last);
    assert_eq!(groups([address(0xabcd)].into_iter()).unwrap()[..3], [0x2_0003, 0x0cda_0010, 0]);
    assert!(groups((2..=30).map(address)).is_some() && groups((2..=31).map(address)).is_none());
}
