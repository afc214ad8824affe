//! `/dev/doorbell/NAME`: a doorbell between applications.
//!
//! The keeper waits for the doorbell, and only while some reader has taken its last ring. So a peer that
//! rings without end costs this application no more than it chooses to read.

use super::buffers::Buffers;
use super::{File, Object, READABLE, WRITABLE};
use crate::edge::arena::application;
use crate::edge::lock::Lock;
use crate::errno::{EACCES, EAGAIN, EINVAL, Result, require};
use crate::wait::Watchers;
use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use arrakis_abi::Handle;
use arrakis_abi::control::Source;
use arrakis_abi::grant::Grant;
use arrakis_queue::host::{OwnedHandle, create_doorbell, open_doorbell, ring};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use linux_raw_sys::general::*;

/// The doorbells that have been opened, by their place in [`names`].
#[derive(Default)]
pub struct Doorbells(Lock<BTreeMap<usize, Named>>);

struct Named {
    name: OwnedHandle,
    /// Made for the first reader.
    doorbell: Option<OwnedHandle>,
    readers: Vec<Weak<Reader>>,
}

struct Reader {
    rung: AtomicBool,
    watchers: Arc<Watchers>,
}

pub struct Open {
    name: Handle,
    reader: Option<Arc<Reader>>,
}

/// A name that the application may both wait for and ring comes twice, and the first counts.
pub fn names(grant: &Grant) -> impl Iterator<Item = &str> {
    grant.doorbells.wait.iter().chain(&grant.doorbells.ring).map(|name| name.as_str())
}

impl Doorbells {
    pub fn open(&self, index: usize, flags: u32) -> Result<Arc<File>> {
        let grant = &application().grant;
        let name = names(grant).nth(index).ok_or(EINVAL)?;
        let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
        require(!reads || grant.doorbells.wait.iter().any(|granted| granted == name), EACCES)?;
        require(!writes || grant.doorbells.ring.iter().any(|granted| granted == name), EACCES)?;

        let mut all = self.0.lock();
        let named = match all.entry(index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Named {
                name: open_doorbell(name)?,
                doorbell: None,
                readers: Vec::new(),
            }),
        };
        let watchers = Arc::<Watchers>::default();
        let mut open = Open { name: named.name.handle(), reader: None };
        if reads {
            if named.doorbell.is_none() {
                named.doorbell = Some(create_doorbell(Source::Peer(open.name))?);
            }
            let reader = Reader { rung: AtomicBool::new(false), watchers: watchers.clone() };
            named.readers.retain(|reader| reader.strong_count() > 0);
            named.readers.push(Arc::downgrade(open.reader.insert(Arc::new(reader))));
            application().keeper.wake();
        }
        Ok(File::new(Object::Doorbell(open), flags, watchers))
    }

    /// Adds the doorbells that the keeper is to wait for.
    pub fn awaited(&self, doorbells: &mut impl Extend<Handle>) {
        let is_waiting = |reader: Arc<Reader>| !reader.rung.load(SeqCst);
        let all = self.0.lock();
        let awaited = all
            .values()
            .filter(|named| named.readers.iter().flat_map(Weak::upgrade).any(is_waiting));
        doorbells.extend(awaited.flat_map(|named| &named.doorbell).map(OwnedHandle::handle));
    }

    pub fn announce(&self, rung: Handle) {
        let all = self.0.lock();
        let named =
            all.values().filter(|named| named.doorbell.iter().any(|own| own.handle() == rung));
        for reader in named.flat_map(|named| &named.readers).flat_map(Weak::upgrade) {
            if !reader.rung.swap(true, SeqCst) {
                reader.watchers.notify(READABLE);
            }
        }
    }
}

impl Open {
    pub fn readiness(&self) -> u32 {
        let rung = self.reader.as_ref().is_some_and(|reader| reader.rung.load(SeqCst));
        if rung { READABLE | WRITABLE } else { WRITABLE }
    }

    /// Gives the number 1 in eight bytes, as an eventfd would, however often it has rung.
    pub fn read(&self, to: &mut Buffers) -> Result<usize> {
        require(to.remaining() >= 8, EINVAL)?;
        require(
            self.reader.as_ref().is_some_and(|reader| reader.rung.swap(false, SeqCst)),
            EAGAIN,
        )?;
        application().keeper.wake();
        to.put(&1u64.to_le_bytes())
    }

    pub fn write(&self, from: &Buffers) -> Result<usize> {
        ring(self.name)?;
        Ok(from.remaining())
    }
}
