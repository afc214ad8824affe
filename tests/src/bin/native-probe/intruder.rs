//! An importer that goes round its library, and asks the owner's file server for what it should not have.

#![allow(unsafe_code)]

use arrakis_abi::control::Source;
use arrakis_abi::{Error, Handle};
use arrakis_fs::remote::*;
use arrakis_fs::{Access, Allocate, Attributes, ROOT, Rename};
use arrakis_queue::host;
use arrakis_queue::ring::Shared;
use fastrand::Rng;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

const NAMES: [&[u8]; 9] =
    [b"", b".", b"..", b"secret", b"../secret", b"/data/secret", b"out", b"hello", b"a\0b"];
/// How far from a known inode's number the others lie.
const SPREAD: u64 = 12;

struct Client {
    channel: Handle,
    doorbell: Handle,
    memory: Shared,
}

impl Client {
    fn ask(&self, message: &[u8]) -> Result<Answer, Error> {
        self.memory.write(MESSAGE, message);
        self.memory.u32(MESSAGE_LEN).store(message.len() as u32, SeqCst);
        let asked = self.memory.u32(ASKED).fetch_add(1, SeqCst) + 1;
        host::ring(self.channel)?;
        while self.memory.u32(ANSWERED).load(SeqCst) != asked {
            host::wait(&[self.doorbell], None, None)?;
        }
        let mut answer = vec![0; self.memory.u32(MESSAGE_LEN).load(SeqCst) as usize];
        self.memory.read(MESSAGE, &mut answer);
        Ok(postcard::from_bytes(&answer).expect("the owner's answers are well formed"))
    }
}

/// The root's number, or one near `known`.
fn any_inode(rng: &mut Rng, known: u64) -> u64 {
    if rng.u8(..3) == 0 { ROOT } else { rng.u64(known.saturating_sub(SPREAD)..known + SPREAD) }
}

fn any_call(rng: &mut Rng, known: u64) -> Call<'static> {
    let mut name = || (any_inode(rng, known), *rng.choice(&NAMES).unwrap());
    let (found, other) = (name(), name());
    let file = Target { ino: any_inode(rng, known), found, hold: rng.bool() };
    let mut number = || rng.choice([0, 0, 1, 4096, 1 << 44, 1 << 63, u64::MAX]).unwrap();
    let (offset, len) = (number(), number());
    let calls = [
        Call::Lookup(found),
        Call::Readdir(file.ino, offset),
        Call::Stat(file),
        Call::Readlink(file),
        Call::Read { file, offset, len: len as u32 },
        Call::Read { file, offset: 0, len: 100 },
    ];
    let changes = [
        Change::SetAttributes(file, Attributes { mode: Some(0o4777), ..Attributes::default() }),
        Change::Create { name: found, is_directory: rng.bool(), access: Access::default() },
        Change::Link(file, other),
        Change::Unlink(found),
        Change::Rmdir(found),
        Change::Rename(found, other, Rename::Replace),
        Change::Write { file, offset: Some(offset), len: len as u32 },
        Change::Truncate(file, len),
        Change::Fallocate { file, offset, len, how: Allocate::PunchHole },
    ];
    if rng.bool() { rng.choice(calls).unwrap() } else { Call::Change(rng.choice(changes).unwrap()) }
}

/// Sends forged and garbled requests. Says whether any was refused, served, made a change or read a secret.
pub fn intrude(export: &str, rounds: u32) -> Result<String, Error> {
    let (channel, _) = host::connect(export, CHANNEL_LEN as u64)?;
    let doorbell = host::create_doorbell(Source::Peer(channel.handle()))?;
    // SAFETY: the control plane picks an unused range, which is never unmapped.
    let memory =
        unsafe { Shared::new(host::map(0, CHANNEL_LEN, 3, 1, channel.handle(), 0)?, CHANNEL_LEN) };
    let client = Client { channel: channel.handle(), doorbell: doorbell.handle(), memory };
    let (mut rng, mut outcomes) = (Rng::with_seed(1), std::collections::BTreeSet::new());
    let mut known = ROOT;
    for call in [Call::Top, Call::Lookup((ROOT, b"hello"))] {
        let request = Request { released: Vec::new(), call: Some(call) };
        if let Ok(Reply::Stat(stat)) = client.ask(&postcard::to_allocvec(&request).unwrap())? {
            known = stat.ino;
        }
    }
    for _ in 0..rounds {
        let call = any_call(&mut rng, known);
        let request = Request { released: vec![any_inode(&mut rng, known)], call: Some(call) };
        let mut message = postcard::to_allocvec(&request).unwrap();
        let is_garbled = rng.u8(..4) == 0;
        if is_garbled {
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
        }
        let answer = client.ask(&message)?;
        let mut data = [0; 10];
        client.memory.read(DATA, &mut data);
        outcomes.insert(match (answer, call) {
            _ if &data == b"classified" => "leaked",
            (Ok(Reply::Stat(stat)), _) if stat.mode == 0o604 => "leaked",
            (Ok(Reply::Entry(Some(entry))), _) if entry.name == b"private" => "leaked",
            (Ok(_), Call::Change(_)) if !is_garbled => "changed",
            (Ok(_), _) => "served",
            (Err(_), _) => "refused",
        });
    }
    Ok(Vec::from_iter(outcomes).join(" "))
}

pub fn map_shared(file: &File) -> io::Result<()> {
    const MMAP: u64 = 9;
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    let result = unsafe { host::syscall(MMAP, [0, 4096, 1, 1, file.as_raw_fd() as u64, 0]) } as i64;
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(()) }
}
