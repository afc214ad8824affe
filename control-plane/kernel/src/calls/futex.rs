//! Futexes, and what a thread's end does to those it holds.

use super::Outcome;
use super::time::read_duration;
use crate::clock;
use crate::errno::{EAGAIN, EFAULT, EINVAL, ENOSYS, ETIMEDOUT, Errno};
use crate::kernel::Kernel;
use crate::memory::{AddressSpace, USER_END};
use crate::task::{Id, Key, OnSignal};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;

const ANY: u32 = u32::MAX;
/// A robust list's head: the first entry, an entry's distance to its word, and one being changed.
type RobustHead = [u64; 3];

fn key_in(space: &AddressSpace, address: u64, private: bool) -> Result<Key, Errno> {
    if !address.is_multiple_of(4) {
        return Err(EINVAL);
    }
    let own = Key::Futex(core::ptr::from_ref(space).addr(), address);
    if private {
        return if address < USER_END { Ok(own) } else { Err(EFAULT) };
    }
    let shared = space.regions.at(address).ok_or(EFAULT)?.backing.shared_at(address);
    // Read-only objects can be common to applications, which must not wake each other.
    let shared = shared.filter(|(object, _)| object.is_writable());
    Ok(shared.map_or(own, |(object, offset)| Key::Futex(Rc::as_ptr(object).addr(), offset)))
}

impl Kernel {
    pub fn futex_key(&self, id: Id, address: u64, private: bool) -> Result<Key, Errno> {
        key_in(&self.space(id), address, private)
    }

    pub(super) fn futex(
        &mut self,
        id: Id,
        [word, op, value, fourth, other, last]: [u64; 6],
    ) -> Outcome {
        let (op, value, last) = (op as u32, value as u32, last as u32);
        let (private, realtime) = (op & FUTEX_PRIVATE_FLAG != 0, op & FUTEX_CLOCK_REALTIME != 0);
        let command = op & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
        let bits =
            if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) { last } else { ANY };
        let key = |address| self.futex_key(id, address, private);
        // Linux wakes one even when asked for none.
        let some = |count: u32| (count as i32).max(1) as usize;
        match command {
            _ if realtime && command != FUTEX_WAIT_BITSET => Err(ENOSYS.into()),
            _ if bits == 0 => Err(EINVAL.into()),
            FUTEX_WAIT | FUTEX_WAIT_BITSET => {
                let (key, again) = (key(word)?, self.threads[id].call_mut().deadline.is_some());
                let deadline = self.deadline(id, |kernel| match (fourth, command) {
                    (0, _) => Ok(FOREVER),
                    (_, FUTEX_WAIT) => Ok(clock::now() + read_duration(&kernel.space(id), fourth)?),
                    _ => kernel.read_instant(id, fourth, realtime),
                })?;
                let late = self.is_past(deadline);
                if !(again && late) && self.space(id).load_word(word)? != value {
                    return Err(EAGAIN.into());
                }
                let on_signal = if fourth == 0 { OnSignal::Restart } else { OnSignal::Fail };
                Err(if late {
                    ETIMEDOUT.into()
                } else {
                    self.sleep(id, [(key, bits)], deadline, on_signal)
                })
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => Ok(self.wake_futex(key(word)?, bits, some(value))),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                let (from, to) = (key(word)?, key(other)?);
                let count = |n: u32| usize::try_from(n as i32).map_err(|_| EINVAL);
                let (to_wake, to_move) = (count(value)?, count(fourth as u32)?);
                if command == FUTEX_CMP_REQUEUE && self.space(id).load_word(word)? != last {
                    return Err(EAGAIN.into());
                }
                let woken = self.wake_futex(from, ANY, to_wake);
                let moved: Vec<_> = self.sleepers.on(from).take(to_move).collect();
                moved.iter().for_each(|&(sleeper, _)| self.requeue(sleeper, from, to));
                Ok(woken + moved.len() as u64)
            }
            FUTEX_WAKE_OP => {
                let (first, second) = (key(word)?, key(other)?);
                let holds = operate(&self.space(id), other, last)?;
                let woken = self.wake_futex(first, ANY, some(value));
                Ok(woken
                    + if holds { self.wake_futex(second, ANY, some(fourth as u32)) } else { 0 })
            }
            _ => Err(ENOSYS.into()),
        }
    }

    fn wake_futex(&mut self, key: Key, bits: u32, most: usize) -> u64 {
        let matching = self.sleepers.on(key).filter(|(_, theirs)| theirs & bits != 0);
        let woken: Vec<_> = matching.take(most).collect();
        woken.iter().for_each(|&(sleeper, _)| self.complete(sleeper, 0));
        woken.len() as u64
    }

    pub(super) fn set_robust_list(&mut self, id: Id, head: u64, len: u64) -> Outcome {
        if len != size_of::<RobustHead>() as u64 {
            return Err(EINVAL.into());
        }
        self.threads[id].robust_list = head;
        Ok(0)
    }

    /// Marks the robust futexes of a thread that has ended, and clears the word that joins it.
    /// Each entry of its list takes one from `budget`.
    pub fn abandon_futexes(
        &mut self,
        id: Id,
        space: &AddressSpace,
        robust_list: u64,
        word: u64,
        budget: &mut u32,
    ) {
        let mut wake_one = |word| {
            if let Ok(key) = key_in(space, word, false) {
                self.wake_futex(key, ANY, 1);
            }
        };
        if let Ok(Some([first, distance, changing])) =
            space.read_optional::<RobustHead>(robust_list)
        {
            // An entry's lowest bit is a flag.
            let listed = core::iter::successors(Some(first & !1), |&entry| {
                Some(space.read::<u64>(entry).ok()? & !1)
            })
            .take_while(|&entry| entry != robust_list)
            .take(ROBUST_LIST_LIMIT.min(*budget) as usize)
            .inspect(|_| *budget -= 1)
            .filter(|&entry| entry != changing & !1);
            let entries = listed.map(|entry| (entry, false));
            for (entry, is_changing) in
                entries.chain((changing != 0).then_some((changing & !1, true)))
            {
                let word = entry.wrapping_add(distance);
                let is_held = |value: u32| value & FUTEX_TID_MASK == id.number;
                let orphan =
                    |value| is_held(value).then_some(value & FUTEX_WAITERS | FUTEX_OWNER_DIED);
                match space.update_word(word, orphan) {
                    Ok(old) if is_held(old) && old & FUTEX_WAITERS != 0 => wake_one(word),
                    // It had let go, and may not have woken the next in line.
                    Ok(old) if is_changing && old & FUTEX_TID_MASK == 0 => wake_one(word),
                    _ => {}
                }
            }
        }
        if word != 0 && space.write(word, &0u32).is_ok() {
            wake_one(word);
        }
    }
}

/// Applies `FUTEX_WAKE_OP`'s operation to a word, and returns its comparison of the old value.
fn operate(space: &AddressSpace, word: u64, encoded: u32) -> Result<bool, Errno> {
    let (mut operand, against) = ((encoded as i32) << 8 >> 20, (encoded as i32) << 20 >> 20);
    if encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let operation: fn(u32, u32) -> u32 = match encoded >> 28 & 7 {
        FUTEX_OP_SET => |_, operand| operand,
        FUTEX_OP_ADD => u32::wrapping_add,
        FUTEX_OP_OR => |old, operand| old | operand,
        FUTEX_OP_ANDN => |old, operand| old & !operand,
        FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(ENOSYS),
    };
    let old = space.update_word(word, |old| Some(operation(old, operand as u32)))? as i32;
    match encoded >> 24 & 15 {
        FUTEX_OP_CMP_EQ => Ok(old == against),
        FUTEX_OP_CMP_NE => Ok(old != against),
        FUTEX_OP_CMP_LT => Ok(old < against),
        FUTEX_OP_CMP_LE => Ok(old <= against),
        FUTEX_OP_CMP_GT => Ok(old > against),
        FUTEX_OP_CMP_GE => Ok(old >= against),
        _ => Err(ENOSYS),
    }
}
