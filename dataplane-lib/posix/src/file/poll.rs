//! `poll` and `select`.

use super::{File, READABLE, WRITABLE};
use crate::edge::arena::{self, application};
use crate::edge::{machine, user};
use crate::errno::{EAGAIN, EBADF, EINVAL, ENOMEM, Result, require};
use crate::time::{self, MICROSECOND};
use crate::wait::{self, ALWAYS};
use crate::{process, signal};
use alloc::{sync::Arc, vec, vec::Vec};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

struct Request {
    /// Its place in the program's array, or its descriptor.
    index: usize,
    file: Option<Arc<File>>,
    /// The events that count.
    wanted: u32,
    found: u32,
}

/// Waits until some request has found something, and returns how many have.
fn wait_for(requests: &mut [Request], deadline: u64) -> Result {
    let files: Vec<_> = requests
        .iter()
        .filter_map(|request| Some((request.file.clone()?, request.wanted)))
        .collect();
    let network = || files.iter().any(|(file, _)| file.needs_network());
    if network() {
        application().network.poll();
    }
    let mut look = || {
        for request in requests.iter_mut() {
            request.found =
                request.file.as_ref().map_or(POLLNVAL, |file| file.readiness() & request.wanted);
        }
        let count = requests.iter().filter(|request| request.found != 0).count();
        require(count > 0, EAGAIN).and(Ok(count as u64))
    };
    look().or_else(|_| {
        let _watches: Vec<_> =
            files.iter().map(|(file, wanted)| file.watchers.watch(*wanted)).collect();
        wait::timing_out(wait::until(deadline, network, look))
    })
}

fn room_for(count: usize) -> Result<Vec<Request>> {
    if count > 1024 {
        // Each is also listed, and watched.
        arena::has_room_for(4 * count * size_of::<Request>())?;
    }
    let mut requests = Vec::new();
    requests.try_reserve_exact(count).map_err(|_| ENOMEM).and(Ok(requests))
}

fn poll_until(address: u64, count: usize, deadline: u64) -> Result {
    require(count <= process::current().files.lock().limit, EINVAL)?;
    let entry = |index: usize| address.wrapping_add(8 * index as u64);
    let mut requests = room_for(count)?;
    for index in 0..count {
        let [descriptor, events] = user::read::<[i32; 2]>(entry(index))?;
        user::write(entry(index) + 6, 0u16)?;
        if descriptor >= 0 {
            let (file, wanted) = (super::get(descriptor).ok(), u32::from(events as u16) | ALWAYS);
            requests.push(Request { index, file, wanted, found: 0 });
        }
    }
    let ready = wait_for(&mut requests, deadline)?;
    requests
        .iter()
        .try_for_each(|request| user::write(entry(request.index) + 6, request.found as u16))?;
    Ok(ready)
}

pub fn poll(address: u64, count: u32, timeout: i32) -> Result {
    poll_until(address, count as usize, time::after_millis(timeout))
}

/// Runs `wait` until the program's timeout, and leaves the time that remains in it.
fn with_timeout(timeout: u64, unit: u64, wait: impl FnOnce(u64) -> Result) -> Result {
    let deadline = time::after_timeout(timeout, unit)?;
    let result = wait(deadline);
    if deadline != FOREVER {
        _ = user::write(timeout, time::split(deadline.saturating_sub(machine::now()), unit));
    }
    result
}

pub fn ppoll(address: u64, count: u32, timeout: u64, mask: u64) -> Result {
    with_timeout(timeout, 1, |deadline| {
        signal::with_mask(mask, || poll_until(address, count as usize, deadline))
    })
}

fn select_until(count: i32, addresses: [u64; 3], deadline: u64) -> Result {
    const MEANINGS: [u32; 3] = [READABLE | ALWAYS, WRITABLE | EPOLLERR, EPOLLPRI];
    let count = usize::try_from(count)
        .map_err(|_| EINVAL)?
        .min(process::current().files.lock().limit.max(1024));
    let mut sets = [(); 3].map(|()| vec![0u64; count.div_ceil(64)]);
    let mut requests = room_for(count)?;
    for (which, set) in sets.iter_mut().enumerate().filter(|&(which, _)| addresses[which] != 0) {
        let bits = user::readable(addresses[which], set.as_bytes().len())?;
        for descriptor in
            (0..count).filter(|descriptor| bits[descriptor / 8] >> (descriptor % 8) & 1 != 0)
        {
            let file = Some(super::get(descriptor as i32).map_err(|_| EBADF)?);
            requests.push(Request {
                index: descriptor * 3 + which,
                file,
                wanted: MEANINGS[which],
                found: 0,
            });
        }
    }
    let ready = wait_for(&mut requests, deadline)?;
    for request in requests.iter().filter(|request| request.found != 0) {
        let descriptor = request.index / 3;
        sets[request.index % 3][descriptor / 64] |= 1 << (descriptor % 64);
    }
    for (set, address) in sets.iter().zip(addresses).filter(|&(_, address)| address != 0) {
        user::write_bytes(address, set.as_bytes())?;
    }
    Ok(ready)
}

pub fn select(count: i32, read: u64, write: u64, except: u64, timeout: u64) -> Result {
    with_timeout(timeout, MICROSECOND, |deadline| {
        select_until(count, [read, write, except], deadline)
    })
}

pub fn pselect6(count: i32, read: u64, write: u64, except: u64, timeout: u64, mask: u64) -> Result {
    let mask = user::read_optional(mask)?.unwrap_or(0);
    let select = |deadline| select_until(count, [read, write, except], deadline);
    with_timeout(timeout, 1, |deadline| signal::with_mask(mask, || select(deadline)))
}
