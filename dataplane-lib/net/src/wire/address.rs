//! Addresses as numbers. Those of `core::net` are arrays in an enum, which the compiler moves a byte at a time.

use core::hash::{Hash, Hasher};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const MAPPED: u128 = 0xffff << 32;

/// An IPv6 address, or an IPv4 one in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ip(pub u128);

impl Ip {
    /// `::`
    pub const ANY: Self = Self(0);
    pub const BROADCAST: Self = Self::v4(u32::MAX);

    #[inline]
    pub const fn v4(bits: u32) -> Self {
        Self(MAPPED | bits as u128)
    }

    #[inline]
    pub fn is_ipv4(self) -> bool {
        self.0 >> 32 == MAPPED >> 32
    }

    #[inline]
    pub fn is_ipv6(self) -> bool {
        !self.is_ipv4()
    }

    /// The bytes of an IPv4 address.
    #[inline]
    pub fn short(self) -> [u8; 4] {
        (self.0 as u32).to_be_bytes()
    }

    #[inline]
    pub fn octets(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    #[inline]
    pub fn is_unspecified(self) -> bool {
        self == Self::v4(0) || self == Self::ANY
    }

    #[inline]
    pub fn is_loopback(self) -> bool {
        if self.is_ipv4() { self.0 as u32 >> 24 == 127 } else { self.0 == 1 }
    }

    #[inline]
    pub fn is_multicast(self) -> bool {
        if self.is_ipv4() { self.0 as u32 >> 28 == 0xe } else { self.0 >> 120 == 0xff }
    }

    /// Whether it is of IPv6, and good on one link only.
    #[inline]
    pub fn is_link_local(self) -> bool {
        self.0 >> 118 == 0xfe80 >> 6
    }

    /// The loopback address of its family.
    pub fn localhost(self) -> Self {
        if self.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
    }
}

impl From<[u8; 4]> for Ip {
    #[inline]
    fn from(octets: [u8; 4]) -> Self {
        Self::v4(u32::from_be_bytes(octets))
    }
}

impl From<[u8; 16]> for Ip {
    #[inline]
    fn from(octets: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(octets))
    }
}

impl From<Ipv4Addr> for Ip {
    fn from(ip: Ipv4Addr) -> Self {
        Self::v4(ip.to_bits())
    }
}

impl From<Ipv6Addr> for Ip {
    fn from(ip: Ipv6Addr) -> Self {
        Self(ip.to_bits())
    }
}

impl From<IpAddr> for Ip {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => ip.into(),
            IpAddr::V6(ip) => ip.into(),
        }
    }
}

impl From<Ip> for IpAddr {
    fn from(ip: Ip) -> Self {
        Ipv6Addr::from_bits(ip.0).to_canonical()
    }
}

/// One end of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub ip: Ip,
    pub port: u16,
}

impl From<SocketAddr> for End {
    fn from(address: SocketAddr) -> Self {
        Self { ip: address.ip().into(), port: address.port() }
    }
}

impl From<End> for SocketAddr {
    fn from(end: End) -> Self {
        Self::new(end.ip.into(), end.port)
    }
}

/// The two ends of a conversation. They are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub local: End,
    pub remote: End,
}

impl Flow {
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// Leaves out the local address, of which a peer has no choice.
impl Hash for Flow {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(u32::from(self.local.port) << 16 | u32::from(self.remote.port));
        state.write_u128(self.remote.ip.0);
    }
}

#[test]
fn an_address_is_what_the_standard_library_says() {
    let all = "0.0.0.0 127.0.0.1 127.255.0.9 128.0.0.1 223.255.255.255 224.0.0.1 239.1.2.3 240.0.0.1 \
               169.254.0.1 :: ::1 ::2 ::7f00:1 ::e000:1 ff02::1 fe80::1 febf::1 fec0::1 1::ffff:7f00:1";
    for text in all.split(' ') {
        let theirs: IpAddr = text.parse().unwrap();
        let ours = Ip::from(theirs);
        assert_eq!(IpAddr::from(ours), theirs);
        let is_link_local = matches!(theirs, IpAddr::V6(ip) if ip.is_unicast_link_local());
        assert_eq!(
            [ours.is_ipv4(), ours.is_unspecified(), ours.is_loopback(), ours.is_multicast()],
            [
                theirs.is_ipv4(),
                theirs.is_unspecified(),
                theirs.is_loopback(),
                theirs.is_multicast()
            ],
            "{text}"
        );
        assert_eq!(ours.is_link_local(), is_link_local, "{text}");
    }
}
