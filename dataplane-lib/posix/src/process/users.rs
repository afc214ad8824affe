//! Whom a process runs as. Its threads share that, as POSIX has it.
//!
//! Users keep a program to its own rules. They are no boundary: the grant is.

use super::current;
use crate::edge::user;
use crate::errno::{EINVAL, EPERM, Result, require};
use alloc::{sync::Arc, vec::Vec};
use zerocopy::IntoBytes;

pub const MAX_GROUPS: u32 = 65536;
/// Leaves an id as it is.
const KEEP: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    groups: Arc<Vec<u32>>,
}

#[derive(Clone, Copy, Default)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

pub fn credentials() -> Credentials {
    current().settings.lock().credentials.clone()
}

impl Credentials {
    pub fn is_root(&self) -> bool {
        self.user.effective == 0
    }

    pub fn is_in(&self, group: u32) -> bool {
        self.group.effective == group || self.groups.contains(&group)
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let reaches = |id| id == target.user.real || id == target.user.saved;
        self.is_root() || reaches(self.user.real) || reaches(self.user.effective)
    }

    /// As `access` judges them.
    pub fn into_real(mut self) -> Self {
        (self.user.effective, self.group.effective) = (self.user.real, self.group.real);
        self
    }

    pub fn after_exec(&mut self) {
        (self.user.saved, self.group.saved) = (self.user.effective, self.group.effective);
    }
}

/// The calls come in pairs, which differ only in this.
pub const USER: bool = true;
pub const GROUP: bool = false;

fn ids<const IS_USER: bool>() -> Ids {
    let own = credentials();
    if IS_USER { own.user } else { own.group }
}

/// Sets the real, effective and saved ids to what `choose` makes of the old ones and of being root. Others
/// may only exchange the ids that they have.
fn change<const IS_USER: bool>(choose: impl FnOnce(Ids, bool) -> Result<[u32; 3]>) -> Result {
    let own = &mut current().settings.lock().credentials;
    let is_root = own.is_root();
    let ids = if IS_USER { &mut own.user } else { &mut own.group };
    let (new, old) = (choose(*ids, is_root)?, [ids.real, ids.effective, ids.saved]);
    require(is_root || new.iter().all(|id| *id == KEEP || old.contains(id)), EPERM)?;
    let [real, effective, saved] =
        [0, 1, 2].map(|at| if new[at] == KEEP { old[at] } else { new[at] });
    *ids = Ids { real, effective, saved };
    Ok(0)
}

pub fn get_real<const IS_USER: bool>() -> Result {
    Ok(ids::<IS_USER>().real.into())
}

pub fn get_effective<const IS_USER: bool>() -> Result {
    Ok(ids::<IS_USER>().effective.into())
}

pub fn get_three<const IS_USER: bool>(real: u64, effective: u64, saved: u64) -> Result {
    let ids = ids::<IS_USER>();
    user::write(real, ids.real)?;
    user::write(effective, ids.effective)?;
    user::write(saved, ids.saved).and(Ok(0))
}

pub fn set_one<const IS_USER: bool>(id: u32) -> Result {
    require(id != KEEP, EINVAL)?;
    change::<IS_USER>(|_, is_root| Ok(if is_root { [id; 3] } else { [KEEP, id, KEEP] }))
}

pub fn set_two<const IS_USER: bool>(real: u32, effective: u32) -> Result {
    change::<IS_USER>(|old, is_root| {
        require(is_root || [KEEP, old.real, old.effective].contains(&real), EPERM)?;
        let saves = real != KEEP || ![KEEP, old.real].contains(&effective);
        let new = if effective == KEEP { old.effective } else { effective };
        Ok([real, effective, if saves { new } else { KEEP }])
    })
}

pub fn set_three<const IS_USER: bool>(real: u32, effective: u32, saved: u32) -> Result {
    change::<IS_USER>(|_, _| Ok([real, effective, saved]))
}

pub fn getgroups(capacity: i32, answer: u64) -> Result {
    let groups = credentials().groups;
    if capacity != 0 {
        require(capacity >= groups.len() as i32, EINVAL)?;
        user::write_bytes(answer, groups.as_bytes())?;
    }
    Ok(groups.len() as u64)
}

pub fn setgroups(count: u32, list: u64) -> Result {
    require(credentials().is_root(), EPERM)?;
    require(count <= MAX_GROUPS, EINVAL)?;
    let bytes = user::readable(list, count as usize * size_of::<u32>())?;
    let mut groups: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
    groups.sort_unstable();
    current().settings.lock().credentials.groups = groups.into();
    Ok(0)
}
