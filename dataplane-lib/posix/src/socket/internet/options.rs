//! The options of TCP and UDP sockets.

use super::{Socket, network};
use crate::errno::*;
use crate::socket::options::{decode, encode};
use alloc::vec::Vec;
use arrakis_abi::report::State;
use arrakis_net::{Families, Options, Protocol, RECEIVE_BUFFER, SEND_BUFFER};
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use linux_raw_sys::net::*;

pub const IP: u32 = IPPROTO_IP as u32;
pub const IPV6: u32 = IPPROTO_IPV6 as u32;
pub const TCP: u32 = IPPROTO_TCP as u32;

/// A level and a name.
type Key = (u32, u32);

const CONGESTION_CONTROL: [u8; 16] = *b"reno\0\0\0\0\0\0\0\0\0\0\0\0";
/// What Linux gives for the segment size until there is a connection.
const LEAST_SEGMENT: u32 = 536;

/// The options of which the stack knows nothing, and their first values. Those after the first three are
/// hints, which change no call's result.
const NOTED: [(Key, u32); 10] = [
    ((TCP, TCP_CORK), 0),
    ((IP, IP_PKTINFO), 0),
    ((IPV6, IPV6_RECVPKTINFO), 0),
    ((IP, IP_BIND_ADDRESS_NO_PORT), 0),
    ((SOL_SOCKET, SO_OOBINLINE), 0),
    ((SOL_SOCKET, SO_PRIORITY), 0),
    ((TCP, TCP_DEFER_ACCEPT), 0),
    ((TCP, TCP_FASTOPEN), 0),
    ((TCP, TCP_NOTSENT_LOWAT), 0),
    ((TCP, TCP_QUICKACK), 1),
];

pub struct Notes([AtomicU32; NOTED.len()]);

impl Default for Notes {
    fn default() -> Self {
        Self(NOTED.map(|(_, value)| value.into()))
    }
}

impl Clone for Notes {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|value| value.load(Relaxed).into()))
    }
}

impl Notes {
    #[inline]
    fn find(&self, key: Key) -> Result<&AtomicU32> {
        Ok(&self.0[NOTED.iter().position(|&(other, _)| other == key).ok_or(ENOPROTOOPT)?])
    }

    #[inline]
    pub fn is_set(&self, key: Key) -> bool {
        self.find(key).is_ok_and(|value| value.load(Relaxed) != 0)
    }
}

/// The option, if it is one that is on or off.
fn switch(options: &mut Options, key: Key) -> Option<&mut bool> {
    Some(match key {
        (SOL_SOCKET, SO_REUSEADDR) => &mut options.reuse_address,
        (SOL_SOCKET, SO_REUSEPORT) => &mut options.reuse_port,
        (SOL_SOCKET, SO_BROADCAST) => &mut options.broadcast,
        (SOL_SOCKET, SO_KEEPALIVE) => &mut options.keep_alive,
        (TCP, TCP_NODELAY) => &mut options.no_delay,
        (IP, IP_RECVERR) | (IPV6, IPV6_RECVERR) => &mut options.reports_errors,
        _ => return None,
    })
}

impl Socket {
    fn has_level(&self, level: u32) -> bool {
        match level {
            TCP => self.protocol == Protocol::Tcp,
            IPV6 => self.domain == AF_INET6,
            _ => true,
        }
    }

    pub(super) fn set(&self, key: Key, bytes: &[u8]) -> Result<()> {
        require(self.has_level(key.0), ENOPROTOOPT)?;
        if key == (TCP, TCP_CONGESTION) {
            return require(bytes.split(|&byte| byte == 0).next() == Some(b"reno"), ENOENT);
        }
        let value: i32 = match bytes {
            &[byte] if key.0 == IP => byte.into(),
            _ => decode(bytes)?,
        };
        if let Ok(note) = self.notes.find(key) {
            let was_set = note.swap(value as u32, Relaxed) != 0;
            return if key == (TCP, TCP_CORK) && was_set && value == 0 {
                self.uncork()
            } else {
                Ok(())
            };
        }
        let within = |least, most| require((least..=most).contains(&value), EINVAL).and(Ok(value));
        network().with_burst(|state| {
            let mut options = state.stack.options(self.id)?;
            match key {
                (SOL_SOCKET, SO_LINGER) => {
                    let [on, seconds] = decode::<[u32; 2]>(bytes)?;
                    options.linger = (on != 0).then_some(Duration::from_secs(seconds.into()));
                }
                // Linux, too, overrules these, and a program reads back what it got.
                (SOL_SOCKET, SO_RCVBUF | SO_SNDBUF | SO_RCVBUFFORCE | SO_SNDBUFFORCE) => {}
                (SOL_SOCKET, SO_RCVLOWAT) if matches!(value, 0 | 1) => {}
                (TCP, TCP_KEEPIDLE) => options.keep_idle = within(1, 32767)? as u16,
                (TCP, TCP_KEEPINTVL) => options.keep_interval = within(1, 32767)? as u16,
                (TCP, TCP_KEEPCNT) => options.keep_count = within(1, 127)? as u8,
                (TCP, TCP_MAXSEG) if value == 0 => options.max_segment = None,
                (TCP, TCP_MAXSEG) => options.max_segment = Some(within(88, 32767)? as u16),
                (TCP, TCP_USER_TIMEOUT) => {
                    let millis = within(0, i32::MAX)? as u64;
                    options.user_timeout = (millis != 0).then_some(Duration::from_millis(millis));
                }
                (IP, IP_TTL) | (IPV6, IPV6_UNICAST_HOPS) if value == -1 => {
                    options.hop_limit = Options::default().hop_limit;
                }
                (IP, IP_TTL) | (IPV6, IPV6_UNICAST_HOPS) => {
                    options.hop_limit = within(1, 255)? as u8
                }
                (IP, IP_TOS) | (IPV6, IPV6_TCLASS) => {
                    // The two low bits would claim that TCP heeds congestion marks.
                    let allowed = if self.protocol == Protocol::Tcp { !3 } else { !0 };
                    options.traffic_class = value.max(0) as u8 & allowed;
                }
                (IPV6, IPV6_V6ONLY) => {
                    require(state.stack.local_addr(self.id)?.port() == 0, EINVAL)?;
                    options.families = if value == 0 { Families::Both } else { Families::Ipv6 };
                }
                key => *switch(&mut options, key).ok_or(ENOPROTOOPT)? = value != 0,
            }
            Ok(state.stack.set_options(self.id, options)?)
        })
    }

    pub(super) fn get(&self, key: Key) -> Result<Vec<u8>> {
        require(self.has_level(key.0), EOPNOTSUPP)?;
        let mut options = network().with(|state| state.stack.options(self.id))?;
        let value: u32 = match key {
            (SOL_SOCKET, SO_LINGER) => {
                return encode(options.linger.map_or([0; 2], |wait| [1, wait.as_secs() as u32]));
            }
            (TCP, TCP_CONGESTION) => return encode(CONGESTION_CONTROL),
            (TCP, TCP_INFO) => return encode(self.tcp_info()),
            (SOL_SOCKET, SO_ERROR) => {
                let error = network().with(|state| state.stack.take_error(self.id))?;
                error.map_or(0, |error| Errno::from(error).0 as u32)
            }
            (SOL_SOCKET, SO_ACCEPTCONN) => {
                network().with(|state| state.stack.is_listening(self.id)).into()
            }
            (SOL_SOCKET, SO_RCVBUF) => RECEIVE_BUFFER as u32,
            (SOL_SOCKET, SO_SNDBUF) => SEND_BUFFER as u32,
            (SOL_SOCKET, SO_RCVLOWAT | SO_SNDLOWAT) => 1,
            (TCP, TCP_KEEPIDLE) => options.keep_idle.into(),
            (TCP, TCP_KEEPINTVL) => options.keep_interval.into(),
            (TCP, TCP_KEEPCNT) => options.keep_count.into(),
            (TCP, TCP_MAXSEG) => match network().with(|state| state.stack.path(self.id)) {
                Ok(path) => path.segment_size as u32,
                Err(_) => options.max_segment.map_or(LEAST_SEGMENT, u32::from),
            },
            (TCP, TCP_USER_TIMEOUT) => {
                options.user_timeout.map_or(0, |limit| limit.as_millis() as u32)
            }
            (IP, IP_TTL) | (IPV6, IPV6_UNICAST_HOPS) => options.hop_limit.into(),
            (IP, IP_TOS) | (IPV6, IPV6_TCLASS) => options.traffic_class.into(),
            (IP, IP_FREEBIND | IP_TRANSPARENT) => 0,
            (IPV6, IPV6_V6ONLY) => (options.families == Families::Ipv6).into(),
            key => match switch(&mut options, key) {
                Some(&mut is_on) => is_on.into(),
                None => self.notes.find(key)?.load(Relaxed),
            },
        };
        encode(value)
    }

    /// `struct tcp_info`, in words. What the stack does not know is zero.
    fn tcp_info(&self) -> [u32; 26] {
        let word = |offset: usize| offset / 4;
        let (listed, path) =
            network().with(|state| (state.stack.describe(self.id), state.stack.path(self.id)));
        let mut info = [0; 26];
        info[0] = listed.as_ref().map_or(7, |listed| state_number(listed.state));
        if let Some(listed) = listed.filter(|listed| listed.state == State::Listen) {
            info[word(offset_of!(tcp_info, tcpi_unacked))] = listed.receive_queue;
            info[word(offset_of!(tcp_info, tcpi_sacked))] = listed.send_queue;
        }
        if let Ok(path) = path {
            info[word(offset_of!(tcp_info, tcpi_snd_mss))] = path.segment_size as u32;
            info[word(offset_of!(tcp_info, tcpi_rtt))] = path.round_trip.as_micros() as u32;
            info[word(offset_of!(tcp_info, tcpi_total_retrans))] = path.retransmissions;
        }
        info
    }
}

/// As in Linux's `tcp_states.h`.
fn state_number(state: State) -> u32 {
    match state {
        State::Established => 1,
        State::SynSent => 2,
        State::SynReceived => 3,
        State::FinWait1 => 4,
        State::FinWait2 => 5,
        State::TimeWait => 6,
        State::Unconnected => 7,
        State::CloseWait => 8,
        State::LastAck => 9,
        State::Listen => 10,
        State::Closing => 11,
    }
}
