//! Numbers and hash tables that a peer cannot predict.

use core::hash::{Hash, Hasher};

use foldhash::fast::FixedState;
use siphasher::sip::SipHasher13;

pub type Map<K, V> = hashbrown::HashMap<K, V, FixedState>;

/// A keyed hash of a counter.
pub struct Random {
    key: SipHasher13,
    counter: u64,
}

impl Random {
    pub fn new(seed: &[u8; 16]) -> Self {
        Self { key: SipHasher13::new_with_key(seed), counter: 0 }
    }

    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        self.key.hash(&self.counter.to_le_bytes())
    }

    pub fn fork(&mut self) -> Self {
        Self { key: SipHasher13::new_with_keys(self.next(), self.next()), counter: 0 }
    }

    /// The same number for the same value, which must be longer than the counter.
    pub fn digest(&self, value: impl Hash) -> u64 {
        let mut hasher = self.key;
        value.hash(&mut hasher);
        hasher.finish()
    }

    pub fn map<K, V>(&mut self) -> Map<K, V> {
        Map::with_hasher(FixedState::with_seed(self.next()))
    }
}
