//! A map in memory, and a log of its changes: `KEY VALUE` sets a key, and `KEY` alone deletes it.

use dataplane_lib::Volume;
use dataplane_lib::caladan::{Device, Error, Log};
use std::collections::HashMap;

/// More than the log spends on an entry besides its bytes.
const OVERHEAD: usize = 16;

pub struct Store {
    log: Log<Volume>,
    values: HashMap<String, String>,
    /// About what the values would take in the log.
    live: usize,
}

impl Store {
    pub fn open(volume: Volume) -> Result<Self, Error> {
        let mut log = Log::open(volume)?;
        let changes = log.entries()?.collect::<Result<Vec<_>, _>>()?;
        let mut store = Self { log, values: HashMap::new(), live: 0 };
        changes.iter().for_each(|change| store.apply(&String::from_utf8_lossy(&change.bytes)));
        Ok(store)
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.values.get(key)
    }

    /// Sets a key, or with no value deletes it. Once this returns, the change is durable.
    pub fn put(&mut self, key: &str, value: Option<&str>) -> Result<(), Error> {
        let change = value.map_or(key.into(), |value| format!("{key} {value}"));
        let size = self.log.device().size();
        // Values keep to an eighth of the log, so that there is always room to copy them.
        if value.is_some() && (self.live + change.len()) as u64 > size / 8 {
            return Err(Error::Full);
        }
        if self.log.free() < size / 2 {
            self.compact()?;
        }
        let ticket = self.log.append(change.as_bytes())?;
        self.log.wait(ticket)?;
        self.apply(&change);
        Ok(())
    }

    fn apply(&mut self, change: &str) {
        let (key, value) = change.split_once(' ').map_or((change, None), |(k, v)| (k, Some(v)));
        let cost = |value: &str| key.len() + value.len() + OVERHEAD;
        self.live -= self.values.remove(key).map_or(0, |old| cost(&old));
        if let Some(value) = value {
            self.live += cost(value);
            self.values.insert(key.into(), value.into());
        }
    }

    /// Appends every value again, and drops all that came before. A crash in between loses nothing.
    fn compact(&mut self) -> Result<(), Error> {
        let first_copy = self.log.sequences().end;
        for (key, value) in &self.values {
            self.log.append_vectored(&[key.as_bytes(), b" ", value.as_bytes()])?;
        }
        self.log.trim(first_copy)
    }
}
