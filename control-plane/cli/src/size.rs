//! Numbers of bytes, as people write them.

use serde::Deserialize;
use std::{fmt, str::FromStr};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A decimal number, kept exact.
#[derive(Clone, Copy)]
pub(crate) struct Amount {
    digits: u128,
    decimals: u32,
}

impl Amount {
    pub fn times(self, unit: u128) -> u128 {
        self.digits * unit / 10u128.pow(self.decimals)
    }

    pub fn is_whole_times(self, unit: u128) -> bool {
        (self.digits * unit).is_multiple_of(10u128.pow(self.decimals))
    }
}

/// The number that `text` starts with, and the unit after it.
pub(crate) fn split_amount(text: &str) -> Option<(Amount, &str)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim_end().replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.len() > 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some((Amount { digits: digits.parse().ok()?, decimals: fraction.len() as u32 }, unit))
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a size; write one such as 512MiB or 1.5GiB");
        let (amount, unit) = split_amount(text).ok_or_else(malformed)?;
        let number = text.trim().trim_end_matches(unit).trim_end();
        let power = match unit.to_ascii_lowercase().as_str() {
            "" if amount.digits == 0 => 0,
            "" => return Err(format!("the size `{number}` needs a unit, as in \"{number}MiB\"")),
            "b" | "bytes" => 0,
            "k" | "ki" | "kib" => 1,
            "m" | "mi" | "mib" => 2,
            "g" | "gi" | "gib" => 3,
            "t" | "ti" | "tib" => 4,
            "kb" | "mb" | "gb" | "tb" => {
                let binary = format!("{number}{}iB", unit[..1].to_ascii_uppercase());
                return Err(format!("`{text}` could count in 1000s or in 1024s; write {binary}"));
            }
            _ => return Err(malformed()),
        };
        if power == 0 && amount.decimals > 0 {
            return Err(malformed());
        }
        let bytes = amount.times(1 << (10 * power));
        bytes.try_into().map(Self).map_err(|_| format!("the size `{text}` is too large"))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::plan::parse_scalar(input)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let unit = 1u64 << (10 * power);
        let decimals = if self.0.is_multiple_of(unit) { 0 } else { 1 };
        write!(formatter, "{:.decimals$} {}", self.0 as f64 / unit as f64, UNITS[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_size_agree() {
        for text in ["1GiB", "1 gib", " 1G ", "1Gi", "1024MiB", "1.0\u{a0}GIB", "1073741824B"] {
            assert_eq!(text.parse(), Ok(Size(GIB)), "{text}");
        }
        assert_eq!("1.5GiB".parse(), Ok(Size(1536 * MIB)));
    }

    #[test]
    fn nothing_is_guessed() {
        for (text, advice) in [
            ("1GB", "write 1GiB"),
            ("256 mb", "write 256MiB"),
            ("512", "needs a unit"),
            ("1,5GiB", "not a size"),
            ("1.024B", "not a size"),
            ("-1MiB", "not a size"),
            ("", "not a size"),
            ("99999999999TiB", "too large"),
        ] {
            let error = text.parse::<Size>().unwrap_err();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn sizes_print_in_their_largest_unit() {
        let printed = [0, 1023, 64 * GIB, 1536 * MIB].map(|bytes| Size(bytes).to_string());
        assert_eq!(printed, ["0 B", "1023 B", "64 GiB", "1.5 GiB"]);
    }
}
