//! The Ethernet addresses of hosts on the link, and the packets that wait for one.

use alloc::{vec, vec::Vec};

use crate::random::{Map, Random};
use crate::types::{MILLISECOND, NEVER, Nanos, SECOND};
use crate::wire::{Ip, Mac};

const MAX_KNOWN: usize = 8192;
const MAX_SOUGHT: usize = 1024;
/// Packets that may wait, in all and for one neighbour.
const MAX_WAITING: usize = 2048;
const MAX_WAITING_EACH: usize = 256;
/// An older answer is still used, while the question is asked again.
const FRESH: Nanos = 60 * SECOND;
const RETRY: Nanos = 200 * MILLISECOND;
const TRIES: u8 = 15;

#[derive(Default)]
struct Search {
    tries: u8,
    waiting: Vec<Vec<u8>>,
}

pub struct Neighbours {
    /// Each with the time at which it goes stale.
    known: Map<Ip, (Mac, Nanos)>,
    sought: Map<Ip, Search>,
    waiting: usize,
    retry_at: Nanos,
}

/// What a round of retries leaves to be done.
#[derive(Default)]
pub struct Retries {
    pub ask: Vec<Ip>,
    /// The packets of neighbours that never answered.
    pub undeliverable: Vec<Vec<u8>>,
}

impl Neighbours {
    pub fn new(random: &mut Random) -> Self {
        Self { known: random.map(), sought: random.map(), waiting: 0, retry_at: NEVER }
    }

    pub fn get(&self, ip: Ip) -> Option<(Mac, Nanos)> {
        self.known.get(&ip).copied()
    }

    pub fn is_of_interest(&self, ip: Ip) -> bool {
        self.known.contains_key(&ip) || self.sought.contains_key(&ip)
    }

    /// Records an answer, and returns the packets that waited for it.
    pub fn learn(&mut self, ip: Ip, mac: Mac, now: Nanos) -> Vec<Vec<u8>> {
        if self.known.len() >= MAX_KNOWN && !self.known.contains_key(&ip) {
            // Forgetting a live neighbour costs only one more question.
            self.known.clear();
        }
        self.known.insert(ip, (mac, now + FRESH));
        let waiting = self.sought.remove(&ip).unwrap_or_default().waiting;
        self.waiting -= waiting.len();
        if self.sought.is_empty() {
            self.retry_at = NEVER;
        }
        waiting
    }

    /// Starts to look for `ip`. True if the first request is to be sent now.
    pub fn seek(&mut self, ip: Ip, now: Nanos) -> bool {
        let is_new = self.sought.len() < MAX_SOUGHT && !self.sought.contains_key(&ip);
        if is_new {
            self.sought.insert(ip, Search::default());
            self.retry_at = self.retry_at.min(now + RETRY);
        }
        is_new
    }

    /// Room for a packet to a neighbour that is being sought, if there is any.
    pub fn hold(&mut self, ip: Ip, len: usize) -> Option<&mut [u8]> {
        let search = self.sought.get_mut(&ip)?;
        if self.waiting == MAX_WAITING || search.waiting.len() == MAX_WAITING_EACH {
            return None;
        }
        self.waiting += 1;
        Some(search.waiting.push_mut(vec![0; len]))
    }

    pub fn holds_packets(&self) -> bool {
        self.waiting > 0
    }

    #[inline]
    pub fn retry_at(&self) -> Nanos {
        self.retry_at
    }

    pub fn retry(&mut self, now: Nanos) -> Retries {
        let mut retries = Retries::default();
        self.sought.retain(|ip, search| {
            search.tries += 1;
            if search.tries < TRIES {
                retries.ask.push(*ip);
                return true;
            }
            self.known.remove(ip);
            retries.undeliverable.append(&mut search.waiting);
            false
        });
        self.waiting -= retries.undeliverable.len();
        self.retry_at = if self.sought.is_empty() { NEVER } else { now + RETRY };
        retries
    }
}
