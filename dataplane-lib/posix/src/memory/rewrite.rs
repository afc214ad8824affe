//! Turning a `syscall` instruction into a jump to the library.
//!
//! `syscall` is two bytes and `jmp rel32` five, so the jump borrows the three bytes that follow, unchanged,
//! as the top of its displacement. They decide, to within 256 bytes, where it lands, and a stub is put
//! there. Only the instruction's own two bytes are written, in one store: a thread that is running them,
//! or that jumps or returns to the next instruction, stays correct, and nothing needs to be decoded.
//! Where the landing page is taken, the site keeps going through the host.

use super::around;
use crate::edge::entry::ENTRY_OFFSET;
use crate::edge::layout::PAGE;
use crate::edge::pages::{self, Backing};
use crate::edge::user;
use crate::errno::{EBUSY, EINVAL, Result, require};
use crate::process;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;
use linux_raw_sys::general::{MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const JUMP: u8 = 0xe9;
const STUB_LEN: u64 = 16;

#[derive(Clone, Default)]
pub struct Code {
    /// Private, read-only mappings of files. Code that a program writes itself is left alone.
    ranges: Vec<Range<u64>>,
    stub_pages: BTreeSet<u64>,
    /// Each stub's site.
    stubs: BTreeMap<u64, u64>,
    /// Sites that have trapped, and whether a rewrite was tried.
    seen: BTreeMap<u64, bool>,
}

impl Code {
    pub(super) fn add(&mut self, range: Range<u64>) {
        self.ranges.push(range);
    }

    /// Gives pages over to the program, to change or move, with their instructions as they were.
    pub(super) fn release(&mut self, range: &Range<u64>) {
        if !self.ranges.iter().any(|code| code.start < range.end && range.start < code.end) {
            return;
        }
        for (_, site) in
            self.stubs.extract_if(.., |_, site| *site < range.end && *site + 5 > range.start)
        {
            restore(site);
        }
        self.ranges = self.ranges.iter().flat_map(|code| around(code, range)).collect();
    }

    pub(super) fn forget(&mut self, gone: &Range<u64>) {
        if self.ranges.iter().any(|code| code.start < gone.end && gone.start < code.end) {
            self.ranges = self.ranges.iter().flat_map(|code| around(code, gone)).collect();
            self.stubs.retain(|_, site| !gone.contains(site));
            self.seen.retain(|site, _| !gone.contains(site));
        }
        // The program knows nothing of stub pages, and may take their addresses.
        if self.stub_pages.extract_if(gone.clone(), |_| true).count() > 0 {
            self.stubs.extract_if(gone.clone(), |_, _| true).for_each(|(_, site)| restore(site));
        }
    }

    fn rewrite(&mut self, site: u64) -> Result<()> {
        let [first, second, after @ ..] = user::read::<[u8; 6]>(site)?;
        // The borrowed bytes must never change, as those of another site would.
        require(
            [first, second] == SYSCALL && !after.windows(2).any(|pair| pair == SYSCALL),
            EINVAL,
        )?;
        let nearest = (site + 5)
            .wrapping_add_signed(i32::from_le_bytes([0, after[0], after[1], after[2]]).into());
        let slots = (0..256).map(|low| nearest.wrapping_add(low));
        let mut free =
            slots.filter(|stub| stub.is_multiple_of(STUB_LEN) && !self.stubs.contains_key(stub));
        let stub = free.next().ok_or(EBUSY)?;

        let page = stub & !(PAGE - 1);
        if !self.stub_pages.contains(&page) {
            pages::map(
                page,
                PAGE,
                PROT_READ | PROT_EXEC,
                MAP_PRIVATE | MAP_FIXED_NOREPLACE,
                Backing::Zeros,
            )?;
            self.stub_pages.insert(page);
        }
        let back = i32::try_from((site + 2).wrapping_sub(stub + 7) as i64).map_err(|_| EINVAL)?;
        // lea rcx, [rip + back]; jmp gs:[ENTRY_OFFSET]
        let code = [
            &[0x48, 0x8d, 0x0d][..],
            &back.to_le_bytes(),
            &[0x65, 0xff, 0x24, 0x25],
            &ENTRY_OFFSET.to_le_bytes(),
        ];
        pages::edit_code(stub, || user::write_bytes(stub, &code.concat()))?;
        pages::edit_code(site, || pages::swap_instruction(site, [JUMP, (stub - nearest) as u8]))?;
        self.stubs.insert(stub, site);
        Ok(())
    }
}

fn restore(site: u64) {
    _ = pages::edit_code(site, || pages::swap_instruction(site, SYSCALL));
}

/// Notes that the `syscall` at `site` went through the host, and rewrites it the second time. Most sites
/// run once, and a rewrite costs more than several bounces.
#[cold]
pub fn trapped(site: u64) {
    let space = process::current().space();
    let code = &mut space.lock().code;
    let is_ours = code.ranges.iter().any(|code| code.contains(&site) && code.contains(&(site + 5)));
    if !is_ours || site % 64 == 63 {
        return;
    }
    let is_due = code.seen.get(&site) == Some(&false);
    code.seen.entry(site).and_modify(|tried| *tried = true).or_insert(false);
    if is_due {
        _ = code.rewrite(site);
    }
}

/// Where the program is, as far as it can tell: a thread in a stub is still at its site.
pub fn original_place(rip: u64) -> u64 {
    let space = process::current().space();
    space.lock().code.stubs.get(&(rip & !(STUB_LEN - 1))).copied().unwrap_or(rip)
}
