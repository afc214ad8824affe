//! The calls that have no safe interface: BPF's, and a packet socket's address.

#![allow(unsafe_code)]

use arrakis_abi::filter::ether_type::ARP;
use aya_ebpf_bindings::bindings::bpf_cmd::*;
use aya_ebpf_bindings::bindings::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type, bpf_prog_type,
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// # Safety
/// The pointers that `fill` sets must be good for the command.
unsafe fn bpf(command: bpf_cmd::Type, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: zeros are valid attributes; the rest is passed on to the caller.
    unsafe {
        let mut attributes = std::mem::MaybeUninit::<bpf_attr>::zeroed();
        fill(attributes.assume_init_mut());
        match libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of::<bpf_attr>())
        {
            ..0 => Err(io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    }
}

/// A map from each queue's number to its socket.
pub fn map_of<'a>(sockets: impl ExactSizeIterator<Item = BorrowedFd<'a>>) -> io::Result<OwnedFd> {
    // SAFETY: each command uses its own member of the union, and the first gives a new descriptor. The
    // second reads a key and a value of four bytes.
    unsafe {
        let map = OwnedFd::from_raw_fd(bpf(BPF_MAP_CREATE, |all| {
            let map = &mut all.__bindgen_anon_1;
            (map.map_type, map.max_entries) =
                (bpf_map_type::BPF_MAP_TYPE_XSKMAP, sockets.len() as u32);
            (map.key_size, map.value_size) = (4, 4);
        })?);
        for (queue, socket) in (0u32..).zip(sockets.map(|socket| socket.as_raw_fd())) {
            bpf(BPF_MAP_UPDATE_ELEM, |all| {
                let entry = &mut all.__bindgen_anon_2;
                (entry.map_fd, entry.key) = (map.as_raw_fd() as u32, address(&queue));
                entry.__bindgen_anon_1.value = address(&socket);
            })?;
        }
        Ok(map)
    }
}

/// Runs a program on each frame that an interface receives, for as long as the result is open.
pub fn attach(code: &[bpf_insn], interface: u32) -> io::Result<OwnedFd> {
    // SAFETY: each command uses its own member of the union, only reads, and gives a new descriptor.
    unsafe {
        let program = OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, |all| {
            let program = &mut all.__bindgen_anon_3;
            (program.prog_type, program.license) = (bpf_prog_type::BPF_PROG_TYPE_XDP, address(c""));
            (program.insns, program.insn_cnt) = (address(code), code.len() as u32);
        })?);
        let link = bpf(BPF_LINK_CREATE, |all| {
            all.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            all.link_create.__bindgen_anon_2.target_ifindex = interface;
            all.link_create.attach_type = bpf_attach_type::BPF_XDP;
        })?;
        Ok(OwnedFd::from_raw_fd(link))
    }
}

/// A socket that gets a copy of each ARP frame of an interface, and the interface's MAC address.
pub fn listen_for_arp(interface: u32) -> io::Result<(OwnedFd, [u8; 6])> {
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut len = size_of::<libc::sockaddr_ll>() as libc::socklen_t;
    // SAFETY: zeros are a valid address, and both calls are given its length.
    let (failed, name) = unsafe {
        let mut name: libc::sockaddr_ll = std::mem::zeroed();
        (name.sll_family, name.sll_protocol) = (libc::AF_PACKET as u16, ARP.to_be());
        name.sll_ifindex = interface as i32;
        let (socket, pointer) = (socket.as_raw_fd(), (&raw mut name).cast::<libc::sockaddr>());
        (
            libc::bind(socket, pointer, len) < 0
                || libc::getsockname(socket, pointer, &raw mut len) < 0,
            name,
        )
    };
    match name.sll_addr {
        _ if failed => Err(io::Error::last_os_error()),
        [mac @ .., _, _] if name.sll_hatype == libc::ARPHRD_ETHER => Ok((socket, mac)),
        _ => Err(io::Error::other("it is not Ethernet")),
    }
}
