//! The small notations that options and manifests share.

use arrakis_abi::filter::{PortRange, Protocol};
use arrakis_abi::root::Waiting;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::{fmt, marker::PhantomData, path::PathBuf, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    Tcg,
}

pub fn parse_waiting(text: &str) -> Result<Waiting, de::value::Error> {
    Waiting::deserialize(text.into_deserializer())
}

/// `PORT[-PORT][/tcp|/udp]`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports(pub Protocol, pub PortRange);

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (range, protocol) = split_protocol(text)?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (parse_port(first)?, parse_port(last)?);
        if first > last {
            return Err(format!("the ports `{text}` run backwards"));
        }
        Ok(Self(protocol, PortRange { first, last }))
    }
}

/// `[HOST_PORT:]PORT[/tcp|/udp]`. A host port of 0 is any free one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub protocol: Protocol,
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ports, protocol) = split_protocol(text)?;
        let (host_port, port) = ports.split_once(':').unwrap_or((ports, ports));
        if port.contains(':') {
            return Err(format!("`{text}` names an address, but ports are published at 127.0.0.1"));
        }
        let host_port = if host_port.trim() == "0" { 0 } else { parse_port(host_port)? };
        Ok(Self { protocol, host_port, port: parse_port(port)? })
    }
}

pub fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Udp { "udp" } else { "tcp" }
}

fn split_protocol(text: &str) -> Result<(&str, Protocol), String> {
    let (rest, name) = text.split_once('/').unwrap_or((text, "tcp"));
    match name.trim().to_ascii_lowercase().as_str() {
        "tcp" => Ok((rest, Protocol::Tcp)),
        "udp" => Ok((rest, Protocol::Udp)),
        _ => Err(format!("the protocol `{name}` is neither tcp nor udp")),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.trim().parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| format!("`{text}` is not a port from 1 to 65535"))
}

/// `ADDRESS/PREFIX`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub ip: Ipv4Addr,
    pub prefix_len: u8,
}

impl Interface {
    /// Whether `other` is on the same subnet.
    pub fn reaches(self, other: Ipv4Addr) -> bool {
        (self.ip.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix_len.into()
    }
}

impl FromStr for Interface {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ip, prefix_len) = with_prefix(text, 32).ok_or_else(|| {
            format!("`{text}` is not an IPv4 address with a prefix length, such as 10.0.2.15/24")
        })?;
        Ok(Self { ip, prefix_len })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface6 {
    pub ip: Ipv6Addr,
    pub prefix_len: u8,
}

impl FromStr for Interface6 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ip, prefix_len) = with_prefix(text, 128).ok_or_else(|| {
            format!("`{text}` is not an IPv6 address with a prefix length, such as fd00::15/64")
        })?;
        Ok(Self { ip, prefix_len })
    }
}

fn with_prefix<Ip: FromStr>(text: &str, bits: u8) -> Option<(Ip, u8)> {
    let (ip, prefix_len) = text.split_once('/')?;
    let prefix_len = prefix_len.trim().parse().ok().filter(|len| (1..=bits).contains(len))?;
    Some((ip.trim().parse().ok()?, prefix_len))
}

/// The CPUs that an application may run on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpus(pub Vec<u16>);

impl<'de> Deserialize<'de> for Cpus {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let cpus = Vec::deserialize(input).ok().filter(|cpus| !cpus.is_empty());
        let advice = "an application's `cpus` lists the ones that it may run on, as in [0, 1]";
        cpus.map(Self).ok_or_else(|| de::Error::custom(advice))
    }
}

/// `PATH[:INSIDE]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    pub source: PathBuf,
    pub inside: Option<PathBuf>,
}

impl FromStr for Copied {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (source, inside) = match text.rsplit_once(':') {
            Some((source, inside)) if inside.starts_with('/') => (source, Some(inside.into())),
            Some(_) => {
                return Err(format!("in `{text}`, the path after the colon must start with /"));
            }
            None => (text, None),
        };
        if source.is_empty() {
            return Err(format!("`{text}` names nothing to copy"));
        }
        Ok(Self { source: source.into(), inside })
    }
}

/// Reads a string or an integer through `T`'s own parser, so that its advice reaches the user.
pub fn parse_scalar<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    input: D,
) -> Result<T, D::Error> {
    struct Visitor<T>(PhantomData<T>);

    impl<T: FromStr<Err = String>> de::Visitor<'_> for Visitor<T> {
        type Value = T;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    input.deserialize_any(Visitor(PhantomData))
}

macro_rules! deserialize_by_parsing {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                parse_scalar(input)
            }
        }
    )*};
}

deserialize_by_parsing!(Ports, Publish, Interface, Interface6, Copied);
