//! Messages to the control plane.
//!
//! Each call has a socket of its own for its answer, so threads and processes need share no state.

use super::{Sleep, decode, explain, linux, word};
use arrakis_abi::Error;
use arrakis_abi::console::Stream;
use arrakis_abi::linux::{Answer, Call, MAX_OUTPUT, board, descriptor};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::errno::EINTR;
use linux_raw_sys::general::*;
use linux_raw_sys::net::*;

/// An address and a length, as in an `iovec`. Only Linux follows it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes(pub u64, pub u64);

impl Bytes {
    pub const NONE: Self = Self(0, 0);

    fn of<T>(value: *const T) -> Self {
        Self(value.expose_provenance() as u64, size_of::<T>() as u64)
    }
}

pub struct Descriptor(pub u64);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's.
        _ = unsafe { linux(__NR_close, [self.0]) };
    }
}

/// A control message that carries one descriptor.
#[repr(C)]
struct Rights {
    header: cmsghdr,
    file: u32,
}

const RIGHTS_LEN: usize = size_of::<cmsghdr>() + size_of::<u32>();

fn rights(file: u32) -> Rights {
    let (cmsg_level, cmsg_type) = (SOL_SOCKET as i32, SCM_RIGHTS as i32);
    Rights { header: cmsghdr { cmsg_len: RIGHTS_LEN, cmsg_level, cmsg_type }, file }
}

fn header(parts: &mut [Bytes; 2], rights: Option<&mut Rights>) -> msghdr {
    msghdr {
        msg_name: core::ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: parts.as_mut_ptr().cast(),
        msg_iovlen: parts.len(),
        msg_controllen: if rights.is_some() { size_of::<Rights>() } else { 0 },
        msg_control: rights
            .map_or(core::ptr::null_mut(), |rights| core::ptr::from_mut(rights).cast()),
        msg_flags: 0,
    }
}

/// Sends or receives, however many signals come meanwhile.
unsafe fn transfer(
    number: u32,
    socket: u64,
    header: &mut msghdr,
    flags: u32,
) -> Result<u64, Error> {
    loop {
        // SAFETY: passed on to the caller.
        match unsafe { linux(number, [socket, Bytes::of(&raw mut *header).0, flags.into()]) } {
            Err(EINTR) => {}
            outcome => return outcome.map_err(explain),
        }
    }
}

fn send(call: Call, bytes: Bytes, rights: Option<&mut Rights>) -> Result<u64, Error> {
    let mut parts = [Bytes::of(&raw const call), bytes];
    // SAFETY: sending only reads.
    unsafe {
        transfer(__NR_sendmsg, descriptor::CALLS, &mut header(&mut parts, rights), MSG_NOSIGNAL)
    }
}

/// Makes a call, and waits for nothing.
pub fn tell(number: u64, arguments: [u64; 2]) -> Result<u64, Error> {
    send(Call { number, arguments }, Bytes::NONE, None).and(Ok(0))
}

pub struct Answered {
    pub result: Result<u64, Error>,
    pub offset: u64,
    pub file: Option<Descriptor>,
}

/// # Safety
/// The answer's bytes overwrite `room`.
pub unsafe fn ask(
    number: u64,
    arguments: [u64; 2],
    bytes: Bytes,
    room: Bytes,
) -> Result<Answered, Error> {
    let mut pair = [0u32; 2];
    let kind = (SOCK_SEQPACKET | O_CLOEXEC).into();
    // SAFETY: only writes `pair`.
    unsafe { linux(__NR_socketpair, [AF_UNIX.into(), kind, 0, Bytes::of(&raw mut pair).0]) }
        .map_err(explain)?;
    let [ours, theirs] = pair.map(|number| Descriptor(number.into()));
    send(Call { number, arguments }, bytes, Some(&mut rights(pair[1])))?;
    drop(theirs);

    let (mut answer, mut received) = (Answer::default(), rights(0));
    let mut parts = [Bytes::of(&raw mut answer), room];
    let mut header = header(&mut parts, Some(&mut received));
    // SAFETY: writes the three locals, and `room`.
    if unsafe { transfer(__NR_recvmsg, ours.0, &mut header, MSG_CMSG_CLOEXEC) }? == 0 {
        return Err(Error::Closed);
    }
    let file = (header.msg_controllen >= RIGHTS_LEN).then(|| Descriptor(received.file.into()));
    Ok(Answered { result: Error::decode(answer.result), offset: answer.offset, file })
}

/// Serves [`CONSOLE_WRITE`](arrakis_abi::call::CONSOLE_WRITE).
pub fn write(stream: u64, Bytes(address, len): Bytes, sleep: Sleep) -> Option<Result<u64, Error>> {
    if !(Stream::Output as u64..=Stream::Log as u64).contains(&stream) {
        return Some(Err(Error::Invalid));
    }
    if word(board::CLOSED).load(Relaxed) & 1 << stream != 0 {
        return Some(Err(Error::Closed));
    }
    let (stream, len) = (stream as u8, len.min(MAX_OUTPUT as u64));
    let mut parts = [Bytes::of(&raw const stream), Bytes(address, len)];
    let header = header(&mut parts, None);
    let arguments =
        [descriptor::OUTPUT, Bytes::of(&raw const header).0, MSG_NOSIGNAL.into(), 0, 0, 0];
    Some(decode(sleep(__NR_sendmsg.into(), arguments)?).map_err(explain).and(Ok(len)))
}
