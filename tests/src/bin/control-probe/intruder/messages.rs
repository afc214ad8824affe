//! Seeded nonsense, straight to the control plane's sockets on Linux.

use super::bare::kernel;
use super::random::any_word;
use crate::pause;
use arrakis_abi::Error;
use arrakis_abi::call::{self, MAX_MESSAGE};
use arrakis_abi::control::Source;
use arrakis_abi::linux::{self, Answer, Call, descriptor};
use arrakis_queue::host;
use fastrand::Rng;
use std::collections::BTreeMap;
use zerocopy::{FromBytes, IntoBytes};

/// `None` if the other end has been shut.
fn send(socket: u64, bytes: &[u8], files: &[u32]) -> Option<()> {
    let (part, len) = ([bytes.as_ptr() as u64, bytes.len() as u64], 16 + 4 * files.len() as u32);
    let rights = [&[len, 0, libc::SOL_SOCKET as u32, libc::SCM_RIGHTS as u32], files].concat();
    let rights_len = if files.is_empty() { 0 } else { len.into() };
    let header = [0, 0, part.as_ptr() as u64, 1, rights.as_ptr() as u64, rights_len, 0];
    match kernel(libc::SYS_sendmsg, [socket, header.as_ptr() as u64, libc::MSG_NOSIGNAL as u64]) {
        0.. => Some(()),
        errno if [libc::EPIPE, libc::ECONNRESET].contains(&(-errno as i32)) => None,
        errno => panic!("sending gave errno {}", -errno),
    }
}

/// Sends a socket for the answer between other descriptors, and says what came back on it.
fn ask(bytes: &[u8], before: &[u32], after: &[u32]) -> String {
    let (mut pair, mut answer) = ([0u32; 2], [0u8; size_of::<Answer>()]);
    let kind = (libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC) as u64;
    kernel(libc::SYS_socketpair, [libc::AF_UNIX as u64, kind, 0, pair.as_mut_ptr() as u64]);
    send(descriptor::CALLS, bytes, &[before, &pair[1..], after].concat()).expect("it listens");
    kernel(libc::SYS_close, [pair[1].into()]);
    let part = [answer.as_mut_ptr() as u64, answer.len() as u64];
    let mut header = [0, 0, part.as_ptr() as u64, 1, 0, 0, 0];
    let len = kernel(libc::SYS_recvmsg, [pair[0].into(), header.as_mut_ptr() as u64]);
    kernel(libc::SYS_close, [pair[0].into()]);
    match Error::decode(Answer::read_from_bytes(&answer).unwrap().result) {
        _ if len == 0 => "unanswered".into(),
        Ok(_) => "served".into(),
        Err(error) => format!("{error:?}"),
    }
}

/// Ends the application, since its last messages make the control plane hang up.
pub fn nonsense(count: u64, seed: u64) -> ! {
    const NUMBERS: [u64; 5] = [call::CONTROL, call::MAP, call::WAIT, call::RING, linux::KNOCK];
    /// Files that are no sockets.
    const FILES: [u32; 3] =
        [descriptor::BOARD as _, descriptor::ROOT as _, descriptor::PROGRAM as _];
    let (mut random, mut outcomes) = (Rng::with_seed(seed), BTreeMap::<String, u64>::new());
    let held =
        [host::create_memory(8192), host::create_doorbell(Source::Nothing)].map(Result::unwrap);
    for _ in 0..count {
        let known = NUMBERS.get(random.usize(..=NUMBERS.len())).copied();
        let number = known.unwrap_or_else(|| any_word(&mut random, 0) | 1 << 16);
        let own = held.get(random.usize(..4)).map(|object| object.handle().0);
        let arguments = [own.unwrap_or_else(|| any_word(&mut random, 0)), any_word(&mut random, 0)];
        // Small bytes go furthest into a request.
        let (len, most) =
            (random.usize(..2 * MAX_MESSAGE) >> random.u32(..14), 255 >> random.u8(..8));
        let mut bytes = Call { number, arguments }.as_bytes().to_vec();
        bytes.extend(std::iter::repeat_with(|| random.u8(..=most)).take(len));
        let files = FILES.repeat(20);
        let outcome = match random.u8(..8) {
            0 => send(descriptor::CALLS, &bytes, &[]).map(|()| "unasked".into()).unwrap(),
            1 => ask(&bytes, &files[..random.usize(1..files.len())], &[]),
            2 => ask(&bytes, &[], &files[..random.usize(1..files.len())]),
            _ => ask(&bytes, &[], &[]),
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    for outcome in ["served", "unanswered", "BadHandle", "Invalid", "Unsupported"] {
        assert!(outcomes.contains_key(outcome), "none was {outcome}: {outcomes:?}");
    }
    assert_eq!(host::grant().unwrap().name, "intruder");
    pause(&format!("{count} messages: {outcomes:?}"));

    // Output for no stream, and a call whose answer comes back as a call that is cut short.
    let circular = Call { number: 0, arguments: [0; 2] };
    while send(descriptor::OUTPUT, &[0xff; 9], &[]).is_some() {}
    while send(descriptor::CALLS, circular.as_bytes(), &[descriptor::CALLS as u32]).is_some() {}
    kernel(libc::SYS_exit_group, [0]);
    unreachable!()
}
