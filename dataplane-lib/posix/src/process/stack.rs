//! A new program's stack: its arguments, its environment and the auxiliary vector.

use super::elf::{Loaded, SEGMENT_HEADER_LEN};
use super::exec::Plan;
use crate::edge::layout::{PAGE, VDSO_PAGE};
use crate::edge::pages::{self, Backing, READ_WRITE};
use crate::edge::{host, user};
use crate::errno::Result;
use alloc::vec::Vec;
use linux_raw_sys::auxvec::*;
use linux_raw_sys::general::{MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, RLIMIT_STACK};
use zerocopy::IntoBytes;

const GUARD: u64 = 1 << 20;
/// The stack is one mapping, sized by `RLIMIT_STACK` within these bounds. The least holds any arguments.
const LEAST: u64 = 4 << 20;
const MOST: u64 = 1 << 30;

struct Stack(u64);

impl Stack {
    fn push(&mut self, bytes: &[u8]) -> Result {
        self.0 -= bytes.len() as u64;
        user::write_bytes(self.0, bytes).and(Ok(self.0))
    }

    fn push_string(&mut self, text: &[u8]) -> Result {
        self.push(&[0])?;
        self.push(text)
    }

    /// Lays strings out in rising order, which programs that retitle themselves rely on, and returns their
    /// addresses and a null.
    fn push_strings(&mut self, strings: &[Vec<u8>]) -> Result<Vec<u64>> {
        let mut addresses = alloc::vec![0; strings.len() + 1];
        for (index, text) in strings.iter().enumerate().rev() {
            addresses[index] = self.push_string(text)?;
        }
        Ok(addresses)
    }
}

/// Returns the stack pointer.
pub fn build(plan: &Plan, program: &Loaded, interpreter: Option<&Loaded>) -> Result {
    let limit = super::current().settings.lock().limits[RLIMIT_STACK as usize][0];
    let len = limit.clamp(LEAST, MOST).next_multiple_of(PAGE);
    let guard = pages::map(0, GUARD + len, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, Backing::Zeros)?;
    pages::protect(guard + GUARD, len, READ_WRITE)?;
    super::current().space().lock().stack = guard + GUARD..guard + GUARD + len;

    let mut stack = Stack(guard + GUARD + len - 8);
    let path = stack.push_string(&plan.path)?;
    let environment = stack.push_strings(&plan.environment)?;
    let arguments = stack.push_strings(&plan.arguments)?;
    let who = super::users::credentials();
    let auxiliary = [
        (AT_SYSINFO_EHDR, VDSO_PAGE),
        (AT_PHDR, program.segment_table),
        (AT_PHENT, SEGMENT_HEADER_LEN.into()),
        (AT_PHNUM, program.segment_count.into()),
        (AT_ENTRY, program.entry),
        (AT_BASE, interpreter.map_or(0, |interpreter| interpreter.bias)),
        (AT_PAGESZ, PAGE),
        (AT_CLKTCK, 100),
        (AT_HWCAP, core::arch::x86_64::__cpuid(1).edx.into()),
        (AT_UID, who.user.real.into()),
        (AT_EUID, who.user.effective.into()),
        (AT_GID, who.group.real.into()),
        (AT_EGID, who.group.effective.into()),
        (AT_SECURE, 0),
        (AT_EXECFN, path),
        (AT_PLATFORM, stack.push_string(b"x86_64")?),
        (AT_RANDOM, stack.push(&host::random::<[u8; 16]>())?),
        (AT_NULL, 0),
    ];
    let mut words = alloc::vec![plan.arguments.len() as u64];
    words.extend(arguments.into_iter().chain(environment));
    words.extend(auxiliary.into_iter().flat_map(|(key, value)| [key.into(), value]));
    let rsp = (stack.0 - words.as_bytes().len() as u64) & !15;
    user::write_bytes(rsp, words.as_bytes()).and(Ok(rsp))
}
