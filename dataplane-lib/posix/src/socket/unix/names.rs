//! Finding a Unix socket by a path, or by an abstract name.

use super::end::End;
use crate::edge::arena::application;
use crate::edge::{host, lock::Lock};
use crate::errno::*;
use crate::socket::address::{self, Address};
use crate::vfs::path::{self, Follow};
use crate::vfs::{Node, open, permission};
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::{format, vec::Vec};
use arrakis_fs::New;
use linux_raw_sys::general::{AT_FDCWD, W_OK};
use linux_raw_sys::net::AF_UNIX;

/// The size of `sun_path`.
const MAX_NAME: usize = 108;

#[derive(Default)]
pub struct Names(Lock<BTreeMap<Key, Weak<End>>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    File(Node),
    /// Each type of socket has abstract names of its own.
    Abstract(u32, Vec<u8>),
}

/// `sun_path`, as the program gets it back.
#[derive(Clone, Default)]
pub struct Name(pub Option<Arc<[u8]>>);

impl Name {
    pub fn address(&self) -> Address {
        Address::new(AF_UNIX, self.0.as_deref().as_slice())
    }
}

/// A path without its final zero, or an abstract name with its first.
fn parse(address: &[u8]) -> Result<&[u8]> {
    let (family, name) = address::split(address)?;
    require(family == AF_UNIX && name.len() <= MAX_NAME, EINVAL)?;
    Ok(match name.iter().position(|&byte| byte == 0) {
        Some(end @ 1..) => &name[..end],
        _ => name,
    })
}

/// Gives `end` the name in `address`, or a new one if that is empty.
pub fn bind(end: &Arc<End>, address: &[u8]) -> Result<(Name, Key)> {
    let (name, key) = match parse(address)? {
        [] => {
            let name = format!("\0{:05x}", host::random::<u32>() >> 12).into_bytes();
            (name.clone(), Key::Abstract(end.kind, name))
        }
        name @ [0, ..] => (name.to_vec(), Key::Abstract(end.kind, name.to_vec())),
        name => {
            let made =
                open::create(&path::resolve(AT_FDCWD, name, Follow::Never)?, New::Socket, 0o777);
            let node = made.map_err(|errno| if errno == EEXIST { EADDRINUSE } else { errno })?;
            ([name, &[0]].concat(), Key::File(node))
        }
    };
    let mut names = application().unix_names.0.lock();
    require(!names.contains_key(&key), EADDRINUSE)?;
    names.insert(key.clone(), Arc::downgrade(end));
    Ok((Name(Some(name.into())), key))
}

pub fn unbind(key: &Key) {
    application().unix_names.0.lock().remove(key);
}

pub fn find(kind: u32, address: &[u8]) -> Result<Arc<End>> {
    let key = match parse(address)? {
        [] => return Err(EINVAL),
        name @ [0, ..] => Key::Abstract(kind, name.to_vec()),
        name => {
            let node = path::resolve(AT_FDCWD, name, Follow::Yes)?.node()?;
            permission::check(node, W_OK).and(Ok(Key::File(node)))?
        }
    };
    let end = application().unix_names.0.lock().get(&key).and_then(Weak::upgrade);
    end.ok_or(ECONNREFUSED).and_then(|end| require(end.kind == kind, EPROTOTYPE).and(Ok(end)))
}
