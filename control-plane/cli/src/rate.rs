//! Rates, as people write them.

use crate::size::split_amount;
use arrakis_abi::grant::Rate;
use serde::de::{self, Deserialize, Deserializer};
use std::{fmt, str::FromStr};

/// One limit, in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Limit {
    Bytes(u64),
    Operations(u64),
    None,
}

const OPERATIONS: [&str; 9] =
    ["op", "ops", "operation", "operations", "io", "p", "packet", "packets", "pkt"];

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["none", "unlimited"].contains(&text.trim().to_ascii_lowercase().as_str()) {
            return Ok(Self::None);
        }
        let malformed =
            || format!("`{text}` is not a rate; write one such as 100Mbit/s, 50MB/s or 2000op/s");
        let (amount, unit) = split_amount(text).ok_or_else(malformed)?;
        let unit: String = unit.split_whitespace().collect();
        let lower = unit.to_ascii_lowercase();
        let per_second = ["/s", "/sec", "/second", "ps"].iter().find(|end| lower.ends_with(**end));
        let unit = &unit[..unit.len() - per_second.ok_or_else(malformed)?.len()];
        let (scale, base) = split_prefix(unit);
        let count = |divisor: u128| match u64::try_from(amount.times(scale) / divisor) {
            Ok(0) => Err(format!("the rate `{text}` would let nothing through")),
            Ok(count) => Ok(count),
            Err(_) => Err(format!("the rate `{text}` is too large")),
        };
        match base.to_ascii_lowercase().as_str() {
            "b" if !shows_case(text) => Err(format!(
                "`{text}` could be bits or bytes; write `bit/s` or `B/s`, as in 100Mbit/s"
            )),
            "b" if base == "B" => count(1).map(Self::Bytes),
            "byte" | "bytes" => count(1).map(Self::Bytes),
            "b" | "bit" | "bits" => count(8).map(Self::Bytes),
            _ if !amount.is_whole_times(scale) => Err(malformed()),
            name if OPERATIONS.contains(&name) => count(1).map(Self::Operations),
            _ => Err(malformed()),
        }
    }
}

/// Text all in one case says nothing by the case of its `b`.
fn shows_case(text: &str) -> bool {
    text.contains(char::is_uppercase) && text.contains(char::is_lowercase)
}

/// What a unit's prefix multiplies by, and the rest of the unit.
fn split_prefix(unit: &str) -> (u128, &str) {
    let lower = unit.to_ascii_lowercase();
    let Some(power) = ["k", "m", "g", "t"].iter().position(|prefix| lower.starts_with(prefix))
    else {
        return (1, unit);
    };
    let (base, len) = if lower[1..].starts_with("ib") { (1024u128, 2) } else { (1000, 1) };
    (base.pow(power as u32 + 1), &unit[len..])
}

/// A [`Rate`]: one limit, or one on bytes and one on operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits(pub Rate);

impl Limits {
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let mut rate = Rate::default();
        for text in texts {
            let is_repeated = match text.parse()? {
                Limit::Bytes(count) => rate.bytes.replace(count).is_some(),
                Limit::Operations(count) => rate.operations.replace(count).is_some(),
                Limit::None => texts.len() > 1,
            };
            if is_repeated {
                return Err(format!("the rates `{}` contradict each other", texts.join("` and `")));
            }
        }
        Ok(Self(rate))
    }
}

impl<'de> Deserialize<'de> for Limits {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "expected a rate such as \"100Mbit/s\", or a list of two")]
        enum Written {
            One(String),
            Several(Vec<String>),
        }
        match Written::deserialize(input)? {
            Written::One(text) => Self::parse(&[text]),
            Written::Several(texts) => Self::parse(&texts),
        }
        .map_err(de::Error::custom)
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let scaled = |count: f64| {
            let power = (count.log10() as usize / 3).min(4);
            let number = (count / 1000f64.powi(power as i32) * 100.0).round() / 100.0;
            format!("{number} {}", ["", "k", "M", "G", "T"][power])
        };
        let bytes = (self.0.bytes.map(|bytes| bytes as f64))
            .map(|bytes| format!("{}B/s ({}bit/s)", scaled(bytes), scaled(bytes * 8.0)));
        let operations = self.0.operations.map(|count| format!("{count} op/s"));
        let limits: Vec<String> = bytes.into_iter().chain(operations).collect();
        formatter.write_str(&if limits.is_empty() { "none".into() } else { limits.join(", ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_rate_agree() {
        let bits = ["100Mb/s", "100 Mbit/s", "100mbit/s", "100Mbps", "0.1Gb/s", "100 MBIT / SEC"];
        let bytes = ["12.5MB/s", "12500 kB/s", "12500KB/s", "12.5 MBps", "12_500_000 bytes/s"];
        for text in bits.into_iter().chain(bytes) {
            assert_eq!(text.parse(), Ok(Limit::Bytes(12_500_000)), "{text}");
        }
        assert_eq!("1MiB/s".parse(), Ok(Limit::Bytes(1 << 20)));
        for text in ["2000op/s", "2k ops/s", "2000 IOPS", "2kiops", "2kpps", "2000 packets/s"] {
            assert_eq!(text.parse(), Ok(Limit::Operations(2000)), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (texts, advice) in [
            (&["100mb/s"][..], "bits or bytes"),
            (&["100mbps"], "bits or bytes"),
            (&["100MB/S"], "bits or bytes"),
            (&["100MBPS"], "bits or bytes"),
            (&["1mib/s"], "bits or bytes"),
            (&["800b/s"], "bits or bytes"),
            (&["1.5op/s"], "not a rate"),
            (&["100M/s"], "not a rate"),
            (&["100MB"], "not a rate"),
            (&["100"], "not a rate"),
            (&["1,5MB/s"], "not a rate"),
            (&["1é/s"], "not a rate"),
            (&["0MB/s"], "nothing through"),
            (&["99999999999TB/s"], "too large"),
            (&["1MB/s", "8Mb/s"], "contradict"),
        ] {
            let texts: Vec<String> = texts.iter().map(|&text| text.into()).collect();
            let error = Limits::parse(&texts).unwrap_err();
            assert!(error.contains(advice), "{texts:?}: {error}");
        }
    }
}
