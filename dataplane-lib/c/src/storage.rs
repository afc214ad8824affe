//! VSAs: asynchronous I/O, and Caladan logs.

use crate::error::outcome;
use crate::{hand_over, slice, slice_mut};
use dataplane_lib::caladan::{Device, Log};
use dataplane_lib::*;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

/// A VSA, with the VSIC that reaches it.
pub struct dp_volume(Volume);
/// A durable log that fills a volume.
pub struct dp_log(Log<Volume>);

/// Reads, writes and flushes at any offset and length. They start at the next dp_next_completion and may
/// complete in any order, but take effect as if carried out one by one.
pub struct dp_storage {
    storage: Storage,
    /// Each request's tag, and where a read's bytes go.
    requests: HashMap<RequestId, (u64, Option<*mut u8>)>,
}

#[repr(C)]
pub struct dp_completion {
    /// What the request was made with.
    pub tag: u64,
    /// 0, or a negative errno.
    pub result: i32,
}

/// Takes a VSA that the grant names and a VSIC for it, and first grows it to `least_size` if it is smaller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_open_volume(
    name: *const c_char,
    least_size: u64,
    volume: &mut MaybeUninit<Box<dp_volume>>,
) -> i32 {
    // SAFETY: the header asks this of the caller.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    outcome(|| {
        let mut vsa = acquire_vsa(&name)?;
        if vsa.size() < least_size {
            resize_vsa(&mut vsa, least_size)?;
        }
        Ok(hand_over(volume, dp_volume(assign_vsa(create_vsic()?, vsa)?)))
    })
}

/// In bytes.
#[unsafe(no_mangle)]
pub extern "C" fn dp_volume_size(volume: &dp_volume) -> u64 {
    volume.0.size()
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_volume_close(volume: Box<dp_volume>) {
    drop(volume);
}

/// Takes the volume over.
#[unsafe(no_mangle)]
pub extern "C" fn dp_create_storage(volume: Box<dp_volume>) -> Box<dp_storage> {
    Box::new(dp_storage { storage: Storage::new(volume.0), requests: HashMap::new() })
}

/// `buffer` must last until the request's completion is taken, which fills it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_read(
    storage: &mut dp_storage,
    tag: u64,
    offset: u64,
    buffer: *mut c_void,
    len: usize,
) {
    let id = storage.storage.read(offset, vec![vec![0; len]]);
    storage.requests.insert(id, (tag, Some(buffer.cast())));
}

/// The bytes are copied at once. They are durable after a later flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_write(
    storage: &mut dp_storage,
    tag: u64,
    offset: u64,
    bytes: *const c_void,
    len: usize,
) {
    // SAFETY: the header asks this of the caller.
    let id = storage.storage.write(offset, vec![unsafe { slice(bytes.cast(), len) }.to_vec()]);
    storage.requests.insert(id, (tag, None));
}

/// Makes every earlier write durable.
#[unsafe(no_mangle)]
pub extern "C" fn dp_flush(storage: &mut dp_storage, tag: u64) {
    storage.requests.insert(storage.storage.flush(), (tag, None));
}

/// Takes a finished request. Returns false if there is none yet, or with `block`, if none is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_next_completion(
    storage: &mut dp_storage,
    block: bool,
    completion: &mut MaybeUninit<dp_completion>,
) -> bool {
    let next = if block { storage.storage.wait() } else { storage.storage.poll() };
    let Some(Completion { id, result, buffers, .. }) = next else { return false };
    let (tag, buffer) = storage.requests.remove(&id).expect("each request is noted");
    if let (Ok(()), Some(buffer)) = (result, buffer) {
        // SAFETY: `dp_read` asks this of the caller.
        unsafe { slice_mut(buffer, buffers[0].len()) }.copy_from_slice(&buffers[0]);
    }
    completion.write(dp_completion { tag, result: outcome(|| Ok(result.map(|()| 0)?)) });
    true
}

/// Requests that have not completed may or may not take effect.
#[unsafe(no_mangle)]
pub extern "C" fn dp_storage_close(storage: Box<dp_storage>) {
    drop(storage);
}

/// Recovers the volume's log, or starts one if it is all zeros. It takes the volume over even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_open(volume: Box<dp_volume>, log: &mut MaybeUninit<Box<dp_log>>) -> i32 {
    outcome(|| Ok(hand_over(log, dp_log(Log::open(volume.0)?))))
}

/// Adds an entry, which is not yet durable. Returns its sequence number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_log_append(log: &mut dp_log, bytes: *const c_void, len: usize) -> i64 {
    // SAFETY: the header asks this of the caller.
    outcome(|| Ok(log.0.append(unsafe { slice(bytes.cast(), len) })?.sequence() as i64))
}

/// Commits what is waiting, without blocking. Every entry numbered below the result is durable.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_poll(log: &mut dp_log) -> i64 {
    outcome(|| Ok(log.0.poll()? as i64))
}

/// Blocks until every entry is durable.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_sync(log: &mut dp_log) -> i32 {
    outcome(|| Ok(log.0.sync().map(|()| 0)?))
}

/// Syncs, and shows `visit` each entry from the oldest. `visit` may not use the log.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_each(
    log: &mut dp_log,
    visit: extern "C" fn(context: *mut c_void, sequence: u64, bytes: *const c_void, len: usize),
    context: *mut c_void,
) -> i32 {
    outcome(|| {
        for entry in log.0.entries()? {
            let entry = entry?;
            visit(context, entry.sequence, entry.bytes.as_ptr().cast(), entry.bytes.len());
        }
        Ok(0)
    })
}

/// Syncs, and durably removes the entries below `sequence`.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_trim(log: &mut dp_log, sequence: u64) -> i32 {
    outcome(|| Ok(log.0.trim(sequence).map(|()| 0)?))
}

/// Makes every entry durable, and closes the log even if that fails.
#[unsafe(no_mangle)]
pub extern "C" fn dp_log_close(log: Box<dp_log>) -> i32 {
    outcome(|| Ok(log.0.close().map(|_| 0)?))
}
