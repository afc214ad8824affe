//! The options of TCP and UDP sockets.

use super::{Socket, network};
use crate::errno::{EINVAL, ENOPROTOOPT, EOPNOTSUPP, Errno, Result, require};
use crate::socket::options::{decode, encode};
use alloc::vec::Vec;
use arrakis_net::{Options, Protocol, RECEIVE_BUFFER, SEND_BUFFER};
use core::time::Duration;
use linux_raw_sys::net::*;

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

pub fn set(socket: &Socket, key: (u32, u32), bytes: &[u8]) -> Result<()> {
    require(key.0 != TCP || socket.protocol == Protocol::Tcp, ENOPROTOOPT)?;
    let value: i32 = decode(bytes)?;
    let within = |most: i32| require((1..=most).contains(&value), EINVAL).and(Ok(value));
    network().with(|state| {
        let mut options = state.stack.options(socket.id)?;
        match key {
            (SOL_SOCKET, SO_LINGER) => {
                let [on, seconds] = decode::<[u32; 2]>(bytes)?;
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
        Ok(())
    })
}

pub fn get(socket: &Socket, key: (u32, u32)) -> Result<Vec<u8>> {
    require(key.0 != TCP || socket.protocol == Protocol::Tcp, EOPNOTSUPP)?;
    let mut options = network().with(|state| state.stack.options(socket.id))?;
    let value: u32 = match key {
        (SOL_SOCKET, SO_LINGER) => {
            return encode(options.linger.map_or([0; 2], |wait| [1, wait.as_secs() as u32]));
        }
        (SOL_SOCKET, SO_ERROR) => {
            let error = network().with(|state| state.stack.take_error(socket.id))?;
            error.map_or(0, |error| Errno::from(error).0.into())
        }
        (SOL_SOCKET, SO_ACCEPTCONN) => {
            network().with(|state| state.stack.is_listening(socket.id)).into()
        }
        (SOL_SOCKET, SO_RCVBUF) => RECEIVE_BUFFER as u32,
        (SOL_SOCKET, SO_SNDBUF) => SEND_BUFFER as u32,
        (TCP, TCP_KEEPIDLE) => options.keep_idle.into(),
        (TCP, TCP_KEEPINTVL) => options.keep_interval.into(),
        (TCP, TCP_KEEPCNT) => options.keep_count.into(),
        (TCP, TCP_USER_TIMEOUT) => options.user_timeout.map_or(0, |limit| limit.as_millis() as u32),
        (IP, IP_TTL) => options.hop_limit.into(),
        key => (*switch(&mut options, key).ok_or(ENOPROTOOPT)?).into(),
    };
    encode(value)
}
