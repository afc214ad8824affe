//! The same work through a packet socket. On Linux, no interface may have the middlebox's address.

#![allow(unsafe_code)]

use crate::Outcome;
use arrakis_examples::balancer::Balancer;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;

pub fn serve(interface: &str, start: impl FnOnce([u8; 6]) -> Balancer) -> Outcome {
    let (mut socket, mac) = open(interface).map_err(|error| format!("{interface}: {error}"))?;
    let (mut balancer, mut frame) = (start(mac), [0; 2048]);
    loop {
        let len = socket.read(&mut frame)?;
        if balancer.forward(&mut frame[..len]) {
            // A frame that finds no room is lost, as on any network.
            _ = socket.write(&frame[..len]);
        }
    }
}

/// A socket for every frame of the interface, and its MAC address.
fn open(interface: &str) -> io::Result<(File, [u8; 6])> {
    let check = |is_fine: bool| if is_fine { Ok(()) } else { Err(io::Error::last_os_error()) };
    let (name, every_type) = (CString::new(interface)?, (libc::ETH_P_ALL as u16).to_be());
    // SAFETY: zeros are a valid `sockaddr_ll`, each pointer is to a live value of the length that is
    // given, and the new descriptor gets one owner.
    unsafe {
        let mut address: libc::sockaddr_ll = std::mem::zeroed();
        let mut len = size_of_val(&address) as u32;
        (address.sll_family, address.sll_protocol) = (libc::AF_PACKET as u16, every_type);
        address.sll_ifindex = libc::if_nametoindex(name.as_ptr()) as i32;
        check(address.sll_ifindex != 0)?;
        let descriptor = libc::socket(libc::AF_PACKET, libc::SOCK_RAW, every_type.into());
        check(descriptor >= 0)?;
        let socket = File::from_raw_fd(descriptor);
        check(libc::bind(descriptor, (&raw const address).cast(), len) == 0)?;
        check(libc::getsockname(descriptor, (&raw mut address).cast(), &mut len) == 0)?;
        let [mac @ .., _, _] = address.sll_addr;
        Ok((socket, mac))
    }
}
