//! What the two ends of a mailbox say, in Linux's protocol. A message's first word is its kind and flags.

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

/// None that we send or read is longer.
pub type Message = [u32; 5];

pub fn mac_words([a, b, c, d, e, f]: [u8; 6]) -> [u32; 2] {
    [u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0])]
}

pub fn names_mac(message: &Message, mac: [u8; 6]) -> bool {
    [message[1], message[2] & 0xffff] == mac_words(mac)
}
