//! Advisory locks: `flock`, and byte ranges through `fcntl`.

use super::open::{OpenNode, with_open};
use crate::edge::{arena, lock::Lock, user};
use crate::errno::*;
use crate::file::{File, Object, WRITABLE};
use crate::process;
use crate::wait::{self, Watchers};
use alloc::vec::Vec;
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const TO_THE_END: u64 = i64::MAX as u64;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Process(u32),
    Description(usize),
    /// `flock`'s locks meet only each other.
    Whole(usize),
}

#[derive(Clone, Copy)]
struct Claim {
    owner: Owner,
    start: u64,
    end: u64,
    is_exclusive: bool,
}

impl Claim {
    fn stops(&self, other: &Claim) -> bool {
        self.owner != other.owner
            && matches!(self.owner, Owner::Whole(_)) == matches!(other.owner, Owner::Whole(_))
            && (self.is_exclusive || other.is_exclusive)
            && self.start < other.end
            && other.start < self.end
    }
}

/// One inode's locks.
#[derive(Default)]
pub struct Locks {
    /// One owner's claims do not overlap, and its neighbours of one kind are joined.
    claims: Lock<Vec<Claim>>,
    watchers: Watchers,
}

impl Locks {
    fn obstacle(&self, wanted: &Claim) -> Option<Claim> {
        self.claims.lock().iter().find(|held| held.stops(wanted)).copied()
    }

    /// Replaces what the owner holds in the claim's range with the claim, or with nothing.
    fn set(&self, mut claim: Claim, holds: bool) -> Result<()> {
        let mut claims = self.claims.lock();
        require(!holds || !claims.iter().any(|held| held.stops(&claim)), EAGAIN)?;
        let (start, end) = (claim.start, claim.end);
        let touching =
            |held: &mut Claim| held.owner == claim.owner && held.start <= end && start <= held.end;
        for held in claims.extract_if(.., touching).collect::<Vec<_>>() {
            if holds && held.is_exclusive == claim.is_exclusive {
                (claim.start, claim.end) = (claim.start.min(held.start), claim.end.max(held.end));
            } else {
                let rest = [Claim { end: start, ..held }, Claim { start: end, ..held }];
                claims.extend(rest.into_iter().filter(|part| part.start < part.end));
            }
        }
        claims.extend(holds.then_some(claim));
        claims.sort_unstable_by_key(|claim| claim.start);
        drop(claims);
        self.watchers.notify(WRITABLE);
        Ok(())
    }

    fn take(&self, claim: Claim, waits: bool) -> Result {
        arena::has_room()?;
        let attempt = || self.set(claim, true).and(Ok(0));
        if !waits {
            return attempt();
        }
        let _watch = self.watchers.watch(WRITABLE);
        wait::until(FOREVER, || false, attempt).map_err(Errno::restartable)
    }

    fn release(&self, owner: Owner) {
        if self.claims.lock().extract_if(.., |held| held.owner == owner).count() > 0 {
            self.watchers.notify(WRITABLE);
        }
    }

    pub fn release_process(&self, pid: u32) {
        self.release(Owner::Process(pid));
    }

    pub fn release_description(&self, id: usize) {
        self.release(Owner::Description(id));
        self.release(Owner::Whole(id));
    }
}

/// A lock on an imported file would bind neither its owner nor its other importers.
fn check_lockable(open: &OpenNode) -> Result<()> {
    require(open.inode.node().import().is_none(), ENOLCK)
}

pub fn flock(descriptor: i32, operation: u32) -> Result {
    with_open(descriptor, EINVAL, |_, open| {
        check_lockable(open)?;
        let (locks, owner, kind) =
            (&open.inode.locks, Owner::Whole(open.id()), operation & !LOCK_NB);
        require(matches!(kind, LOCK_SH | LOCK_EX | LOCK_UN), EINVAL)?;
        let claim = Claim { owner, start: 0, end: TO_THE_END, is_exclusive: kind == LOCK_EX };
        if kind != LOCK_UN && locks.set(claim, true).is_ok() {
            return Ok(0);
        }
        // As on Linux, a lock is let go before waiting to change its kind.
        locks.release(owner);
        if kind == LOCK_UN { Ok(0) } else { locks.take(claim, operation & LOCK_NB == 0) }
    })
}

/// Linux's `struct flock`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    kind: u16,
    whence: u16,
    padding: u32,
    start: i64,
    len: i64,
    pid: i32,
    tail: u32,
}

impl Request {
    fn claim(&self, open: &OpenNode, owner: Owner) -> Result<Claim> {
        let base = match self.whence.into() {
            SEEK_SET => 0,
            SEEK_CUR => open.seek(0, SEEK_CUR)?,
            SEEK_END => open.size()?,
            _ => return Err(EINVAL),
        };
        let from =
            base.checked_add_signed(self.start).filter(|&from| from <= TO_THE_END).ok_or(EINVAL)?;
        let to = if self.len == 0 {
            TO_THE_END
        } else {
            from.checked_add_signed(self.len).ok_or(EINVAL)?
        };
        require(matches!(self.kind.into(), F_RDLCK | F_WRLCK | F_UNLCK), EINVAL)?;
        let is_exclusive = u32::from(self.kind) == F_WRLCK;
        Ok(Claim { owner, start: from.min(to), end: from.max(to).min(TO_THE_END), is_exclusive })
    }
}

pub fn fcntl(file: &File, command: u32, address: u64) -> Result {
    let Object::Node(open) = &file.object else { return Err(EINVAL) };
    check_lockable(open)?;
    let (request, locks) = (user::read::<Request>(address)?, &open.inode.locks);
    let owner = match command {
        F_GETLK | F_SETLK | F_SETLKW => Owner::Process(process::current().pid()),
        _ => require(request.pid == 0, EINVAL).and(Ok(Owner::Description(open.id())))?,
    };
    let (claim, unlocks) = (request.claim(open, owner)?, u32::from(request.kind) == F_UNLCK);
    if matches!(command, F_GETLK | F_OFD_GETLK) {
        require(!unlocks, EINVAL)?;
        let answer =
            locks.obstacle(&claim).map_or(Request { kind: F_UNLCK as u16, ..request }, |held| {
                Request {
                    kind: if held.is_exclusive { F_WRLCK } else { F_RDLCK } as u16,
                    whence: SEEK_SET as u16,
                    start: held.start as i64,
                    len: if held.end == TO_THE_END { 0 } else { (held.end - held.start) as i64 },
                    pid: if let Owner::Process(pid) = held.owner { pid as i32 } else { -1 },
                    ..request
                }
            });
        return user::write(address, answer).and(Ok(0));
    }
    if unlocks {
        return locks.set(claim, false).and(Ok(0));
    }
    require(if claim.is_exclusive { file.can_write() } else { file.can_read() }, EBADF)?;
    locks.take(claim, matches!(command, F_SETLKW | F_OFD_SETLKW))
}
