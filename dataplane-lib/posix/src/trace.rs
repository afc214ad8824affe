//! Naming system calls in the log: every call under `--trace`, and each unserved one once.

use crate::edge::{arena::application, entry, start::log};
use crate::errno::{ENOSYS, Result};
use crate::table;
use arrakis_abi::call::NUMBERS;
use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

/// From the start of [`NUMBERS`].
const OUR_OWN: &str = "\
    arrakis_control arrakis_map arrakis_wait arrakis_ring arrakis_dispatch arrakis_reexec \
    arrakis_console_write arrakis_console_read arrakis_report";

struct Name(u64);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let linux = table::NAMES.iter().find(|&&(number, _)| u64::from(number) == self.0);
        let own = || OUR_OWN.split(' ').nth(self.0.checked_sub(*NUMBERS.start())? as usize);
        match linux.map(|(_, name)| &name["__NR_".len()..]).or_else(own) {
            Some(name) => out.write_str(name),
            None => write!(out, "number {}", self.0),
        }
    }
}

#[cold]
pub fn call(number: u64, [a, b, c, d, ..]: [u64; 6], result: Result) {
    let (tid, name) = (entry::current().tid.load(Relaxed), Name(number));
    let (sign, value) = result.map_or_else(|errno| ("errno ", errno.0), |value| ("", value));
    log(format_args!("[{tid}] {name}({a:#x}, {b:#x}, {c:#x}, {d:#x}) = {sign}{value}"));
}

#[cold]
pub fn unserved(number: u64) -> Result {
    // Numbers past Linux's share one record, which bounds the set.
    if application().unserved.lock().insert(number.min(1024)) {
        log(format_args!("system call {} is not served; the program gets ENOSYS", Name(number)));
    }
    Err(ENOSYS)
}
