//! Socket options.

use super::calls::with_socket;
use super::{address, network};
use crate::edge::user;
use crate::errno::{EINVAL, ENOPROTOOPT, Errno, Result, require};
use crate::time::{self, MICROSECOND};
use arrakis_net::{Options, Protocol, RECEIVE_BUFFER, SEND_BUFFER};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use linux_raw_sys::net::*;
use zerocopy::{FromBytes, IntoBytes};

const IP: u32 = IPPROTO_IP as u32;
const TCP: u32 = IPPROTO_TCP as u32;

/// The option, if it is one that is on or off.
fn switch(options: &mut Options, key: (u32, u32)) -> Option<&mut bool> {
    Some(match key {
        (SOL_SOCKET, SO_REUSEADDR) => &mut options.reuse_address,
        (SOL_SOCKET, SO_REUSEPORT) => &mut options.reuse_port,
        (SOL_SOCKET, SO_BROADCAST) => &mut options.broadcast,
        (SOL_SOCKET, SO_KEEPALIVE) => &mut options.keep_alive,
        (TCP, TCP_NODELAY) => &mut options.no_delay,
        _ => return None,
    })
}

fn read<T: FromBytes>(address: u64, len: u32) -> Result<T> {
    require(len as usize >= size_of::<T>(), EINVAL)?;
    user::read(address)
}

pub fn setsockopt(descriptor: i32, level: u32, name: u32, address: u64, len: u32) -> Result {
    with_socket(descriptor, |_, socket| {
        require(level != TCP || socket.protocol == Protocol::Tcp, ENOPROTOOPT)?;
        let value: i32 = read(address, len)?;
        let within = |most: i32| require((1..=most).contains(&value), EINVAL).and(Ok(value));
        let timeout = || time::duration(read(address, len)?, MICROSECOND);
        network().with(|state| {
            let mut options = state.stack.options(socket.id)?;
            match (level, name) {
                (SOL_SOCKET, SO_RCVTIMEO_OLD) => socket.receive_timeout.store(timeout()?, Relaxed),
                (SOL_SOCKET, SO_SNDTIMEO_OLD) => socket.send_timeout.store(timeout()?, Relaxed),
                (SOL_SOCKET, SO_LINGER) => {
                    let [on, seconds] = read::<[u32; 2]>(address, len)?;
                    options.linger = (on != 0).then_some(Duration::from_secs(seconds.into()));
                }
                (TCP, TCP_KEEPIDLE) => options.keep_idle = within(32767)? as u16,
                (TCP, TCP_KEEPINTVL) => options.keep_interval = within(32767)? as u16,
                (TCP, TCP_KEEPCNT) => options.keep_count = within(127)? as u8,
                (TCP, TCP_USER_TIMEOUT) => {
                    let millis = u64::try_from(value).map_err(|_| EINVAL)?;
                    options.user_timeout = (millis != 0).then_some(Duration::from_millis(millis));
                }
                (IP, IP_TTL) => options.hop_limit = within(255)? as u8,
                // Hints, which Linux too may round or overrule.
                (SOL_SOCKET, SO_RCVBUF | SO_SNDBUF) | (TCP, TCP_QUICKACK | TCP_CORK) => {}
                key => *switch(&mut options, key).ok_or(ENOPROTOOPT)? = value != 0,
            }
            state.stack.set_options(socket.id, options)?;
            Ok(0)
        })
    })
}

pub fn getsockopt(
    descriptor: i32,
    level: u32,
    name: u32,
    address: u64,
    len_address: u64,
) -> Result {
    with_socket(descriptor, |_, socket| {
        let is_tcp = socket.protocol == Protocol::Tcp;
        require(level != TCP || is_tcp, crate::errno::EOPNOTSUPP)?;
        let answer = |bytes: &[u8]| {
            user::write(len_address, address::write_limited(bytes, address, len_address)?)
                .and(Ok(0))
        };
        let timeout = |nanos| answer(time::split(nanos, MICROSECOND).as_bytes());
        let mut options = network().with(|state| state.stack.options(socket.id))?;
        let value: u32 = match (level, name) {
            (SOL_SOCKET, SO_RCVTIMEO_OLD) => return timeout(socket.receive_timeout.load(Relaxed)),
            (SOL_SOCKET, SO_SNDTIMEO_OLD) => return timeout(socket.send_timeout.load(Relaxed)),
            (SOL_SOCKET, SO_LINGER) => {
                return answer(
                    options.linger.map_or([0; 2], |wait| [1, wait.as_secs() as u32]).as_bytes(),
                );
            }
            (SOL_SOCKET, SO_ERROR) => {
                let error = network().with(|state| state.stack.take_error(socket.id))?;
                error.map_or(0, |error| Errno::from(error).0.into())
            }
            (SOL_SOCKET, SO_TYPE) => {
                if is_tcp {
                    SOCK_STREAM
                } else {
                    SOCK_DGRAM
                }
            }
            (SOL_SOCKET, SO_PROTOCOL) => {
                if is_tcp {
                    TCP
                } else {
                    IPPROTO_UDP as u32
                }
            }
            (SOL_SOCKET, SO_DOMAIN) => AF_INET,
            (SOL_SOCKET, SO_ACCEPTCONN) => {
                network().with(|state| state.stack.is_listening(socket.id)).into()
            }
            (SOL_SOCKET, SO_RCVBUF) => RECEIVE_BUFFER as u32,
            (SOL_SOCKET, SO_SNDBUF) => SEND_BUFFER as u32,
            (TCP, TCP_KEEPIDLE) => options.keep_idle.into(),
            (TCP, TCP_KEEPINTVL) => options.keep_interval.into(),
            (TCP, TCP_KEEPCNT) => options.keep_count.into(),
            (TCP, TCP_USER_TIMEOUT) => {
                options.user_timeout.map_or(0, |limit| limit.as_millis() as u32)
            }
            (IP, IP_TTL) => options.hop_limit.into(),
            key => (*switch(&mut options, key).ok_or(ENOPROTOOPT)?).into(),
        };
        answer(value.as_bytes())
    })
}
