//! The requests, and the table behind them.

use std::collections::HashMap;
use std::io::Write;

/// With the longest key, the reply to a `get` still fits a frame.
const MAX_VALUE: usize = 1100;
const MAX_KEY: usize = 250;
const MAX_ENTRIES: usize = 100_000;

pub const TOO_LARGE: &[u8] = b"SERVER_ERROR object too large for cache\r\n";
const MALFORMED: &[u8] = b"CLIENT_ERROR bad command line format\r\n";

/// For each key, the whole reply to its `get`. Nothing expires or is evicted.
#[derive(Default)]
pub struct Cache(HashMap<Box<[u8]>, Vec<u8>>);

impl Cache {
    pub fn answer(&mut self, request: &[u8]) -> &[u8] {
        let Some(end) = request.iter().position(|&byte| byte == b'\r') else { return MALFORMED };
        let mut words = request[..end].split(|&byte| byte == b' ');
        match [(); 6].map(|()| words.next()) {
            [_, Some(key), ..] if !(1..=MAX_KEY).contains(&key.len()) => MALFORMED,
            [Some(b"get"), Some(key), None, ..] => {
                self.0.get(key).map_or(b"END\r\n", Vec::as_slice)
            }
            [Some(b"delete"), Some(key), None, ..] => match self.0.remove(key) {
                Some(_) => b"DELETED\r\n",
                None => b"NOT_FOUND\r\n",
            },
            [Some(b"set"), Some(key), Some(flags), Some(b"0"), Some(len), None] => {
                self.set(key, flags, len, &request[end..]).unwrap_or(MALFORMED)
            }
            _ => b"ERROR\r\n",
        }
    }

    /// `rest` is the value, with the line ends before and after it.
    fn set(&mut self, key: &[u8], flags: &[u8], len: &[u8], rest: &[u8]) -> Option<&'static [u8]> {
        let number = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let (flags, len) = (number(flags)?, number(len)? as usize);
        rest.strip_prefix(b"\r\n")?.strip_suffix(b"\r\n").filter(|value| value.len() == len)?;
        if len > MAX_VALUE {
            return Some(TOO_LARGE);
        }
        if !self.0.contains_key(key) {
            if self.0.len() == MAX_ENTRIES {
                return Some(b"SERVER_ERROR out of memory storing object\r\n");
            }
            self.0.insert(key.into(), Vec::with_capacity(key.len() + len + 32));
        }
        let reply = self.0.get_mut(key)?;
        reply.clear();
        reply.extend_from_slice(b"VALUE ");
        reply.extend_from_slice(key);
        write!(reply, " {flags} {len}").ok()?;
        reply.extend_from_slice(rest);
        reply.extend_from_slice(b"END\r\n");
        Some(b"STORED\r\n")
    }
}
