//! Making and resizing VSAs. Space is zeroed before it is handed out, and meanwhile the request pauses.
//!
//! The host zeroes for a direct VSA, a little in each crossing. The mediator zeroes for its own clients,
//! since it must keep their namespaces.

use super::{Host, Setback, Tenant};
use crate::vsa::{self, Pool, Table};
use alloc::{string::String, vec::Vec};
use arrakis_abi::Error;
use arrakis_abi::control::Extent;
use arrakis_abi::mediator::Chore;

/// A change for which the table has reserved space.
pub struct Zeroing {
    name: String,
    /// `None` makes the VSA.
    size: Option<u64>,
    sector_size: u32,
    /// What is left to zero.
    dirty: Vec<Extent>,
    /// Its number as the mediator's chore.
    chore: Option<u64>,
    /// How many mediators have ended meanwhile.
    attempts: u8,
    has_failed: bool,
}

/// With their back-off, this many starts take about a minute.
pub(super) const MAX_ATTEMPTS: u8 = 10;

impl Zeroing {
    /// What the mediator has yet to do for it.
    fn chore(&self) -> Option<Chore> {
        let id = self.chore.filter(|_| !self.dirty.is_empty() && !self.has_failed)?;
        let (sector_size, extents) = (self.sector_size, self.dirty.clone());
        Some(Chore { id, sector_size, extents, bytes: Vec::new() })
    }
}

type TableError<P> = vsa::Error<<P as Pool>::Error>;

fn with_table<H: Host, T>(
    host: &mut H,
    action: impl FnOnce(&mut Table, &mut H::Pool) -> Result<T, TableError<H::Pool>>,
) -> Result<T, Error> {
    use vsa::Error::{NoRoom, PoolFull, TooLarge, TooMany};
    let (table, pool) = host.store().ok_or(Error::Denied)?;
    action(table, pool).map_err(|error| match error {
        NoRoom | PoolFull | TooLarge(_) | TooMany => Error::NoSpace,
        error => host.explain(error),
    })
}

impl<H: Host> Tenant<H> {
    /// Makes a new VSA, or with a `size` resizes one. Repeating the call carries on from where it paused.
    pub(super) fn change_vsa(
        &mut self,
        host: &mut H,
        name: &str,
        size: Option<u64>,
    ) -> Result<(), Setback> {
        if host.store().is_some_and(|(table, _)| table.relayed().is_some()) {
            return Err(Setback::Later);
        }
        let is_mediated = self.has_mediated_storage();
        let is_this = |zeroing: &Zeroing| zeroing.name == name && zeroing.size == size;
        if !self.zeroings.iter().any(is_this) {
            if self.zeroings.iter().any(|other| other.name == name && other.chore().is_some()) {
                return Err(Setback::Later);
            }
            self.cancel_change(host, name);
            let (dirty, sector_size) = with_table(host, |table, pool| match size {
                None => Ok((table.reserve_new(pool, name, is_mediated)?, 0)),
                Some(size) => {
                    let area = table.get(name).ok_or(vsa::Error::NotFound)?;
                    let sector_size = area.sector_size(pool.namespaces());
                    Ok((table.reserve_size(pool, name, size)?, sector_size))
                }
            })?;
            let name = name.into();
            self.zeroings.push(Zeroing {
                name,
                size,
                sector_size,
                dirty,
                chore: None,
                attempts: 0,
                has_failed: false,
            });
        }
        let zeroing =
            self.zeroings.iter_mut().find(|zeroing| is_this(zeroing)).expect("it is there");
        let outcome = with_table(host, |table, pool| {
            if let Some(extent) = zeroing.dirty.last_mut().filter(|_| !is_mediated) {
                let done = pool.zero_some(*extent).map_err(vsa::Error::Pool)?;
                (extent.offset, extent.len) = (extent.offset + done, extent.len - done);
                zeroing.dirty.pop_if(|extent| extent.len == 0);
            }
            let commit = || match pool.window() {
                Some(_) => table.relay(pool, name),
                None => table.commit(pool, name).map(|_| false),
            };
            zeroing.dirty.is_empty().then(commit).transpose()
        });
        let outcome = match outcome {
            Ok(None) if zeroing.has_failed => Err(Error::Device.into()),
            Ok(None) => return Err(Setback::Later),
            // Once the mediator has written it, the repeated request finds nothing left to change.
            Ok(Some(true)) => Err(Setback::Later),
            outcome => outcome.map(drop).map_err(Setback::from),
        };
        self.cancel_change(host, name);
        outcome
    }

    pub(super) fn cancel_change(&mut self, host: &mut H, name: &str) {
        for zeroing in self.zeroings.extract_if(.., |zeroing| zeroing.name == name) {
            host.store().map(|(table, _)| table.cancel(&zeroing.name));
            host.resume(self.objects.app);
        }
    }

    /// Gives up on chores that mediator after mediator has left unfinished.
    pub(super) fn note_mediators_end(&mut self, host: &mut H) {
        for zeroing in self.zeroings.iter_mut().filter(|zeroing| zeroing.chore().is_some()) {
            zeroing.attempts += 1;
            zeroing.has_failed = zeroing.attempts == MAX_ATTEMPTS;
            host.resume(self.objects.app);
        }
    }

    /// Gives a number to a zeroing that is the mediator's and has none, if there is one.
    pub(super) fn number_chore(&mut self, id: u64) -> bool {
        let is_mediated = self.has_mediated_storage();
        let new = self.zeroings.iter_mut().find(|zeroing| is_mediated && zeroing.chore.is_none());
        new.map(|zeroing| zeroing.chore = Some(id)).is_some()
    }

    pub(super) fn chores(&self) -> impl Iterator<Item = Chore> {
        self.zeroings.iter().filter_map(Zeroing::chore)
    }

    pub(super) fn finish_chore(&mut self, host: &mut H, id: u64, succeeded: bool) {
        for zeroing in self.zeroings.iter_mut().filter(|zeroing| zeroing.chore == Some(id)) {
            zeroing.has_failed = !succeeded;
            zeroing.dirty.retain(|_| !succeeded);
            host.resume(self.objects.app);
        }
    }
}
