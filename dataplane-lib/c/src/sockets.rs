//! UDP and TCP.

use crate::error::{invalid, outcome};
use crate::packets::dp_queue;
use crate::{dp_address, hand_over, slice, slice_mut, timeout};
use dataplane_lib::{Network, TcpListener, TcpStream, UdpSocket};
use std::ffi::c_void;
use std::io::{Read, Write};
use std::mem::MaybeUninit;

/// An IP stack that has a queue to itself.
pub struct dp_network(Network);
/// A TCP listener, a TCP connection or a UDP socket. Its calls block until it is watched.
pub struct dp_socket(Socket);

enum Socket {
    Listener(TcpListener),
    Stream(TcpStream),
    Udp(UdpSocket),
}

/// Something changed on a watched socket. Use the socket until it gives -EAGAIN.
#[repr(C)]
pub struct dp_event {
    pub token: u64,
    pub readable: bool,
    pub writable: bool,
}

/// Starts a stack. It takes the queue over even if it fails, and none of the queue's packets may be in use.
#[unsafe(no_mangle)]
pub extern "C" fn dp_create_network(
    queue: Box<dp_queue>,
    network: &mut MaybeUninit<Box<dp_network>>,
) -> i32 {
    outcome(|| Ok(hand_over(network, dp_network(Network::new(queue.0)?))))
}

/// Accepts TCP connections at a port of the grant.
#[unsafe(no_mangle)]
pub extern "C" fn dp_listen(
    network: &dp_network,
    port: u16,
    socket: &mut MaybeUninit<Box<dp_socket>>,
) -> i32 {
    outcome(|| Ok(hand_over(socket, dp_socket(Socket::Listener(network.0.listen(port)?)))))
}

/// Opens a TCP connection, and waits until the peer has accepted it.
#[unsafe(no_mangle)]
pub extern "C" fn dp_connect(
    network: &dp_network,
    peer: dp_address,
    socket: &mut MaybeUninit<Box<dp_socket>>,
) -> i32 {
    outcome(|| Ok(hand_over(socket, dp_socket(Socket::Stream(network.0.connect(peer.get()?)?)))))
}

/// Sends and receives datagrams at a port of the grant, or at a free one for 0.
#[unsafe(no_mangle)]
pub extern "C" fn dp_bind(
    network: &dp_network,
    port: u16,
    socket: &mut MaybeUninit<Box<dp_socket>>,
) -> i32 {
    outcome(|| Ok(hand_over(socket, dp_socket(Socket::Udp(network.0.bind(port)?)))))
}

/// Takes the next connection. `peer` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn dp_accept(
    listener: &dp_socket,
    socket: &mut MaybeUninit<Box<dp_socket>>,
    peer: Option<&mut MaybeUninit<dp_address>>,
) -> i32 {
    outcome(|| {
        let Socket::Listener(listener) = &listener.0 else {
            return Err(invalid("the socket does not listen"));
        };
        let (stream, from) = listener.accept()?;
        peer.map(|peer| peer.write(from.into()));
        Ok(hand_over(socket, dp_socket(Socket::Stream(stream))))
    })
}

/// Takes some of a stream, where 0 is its end, or one datagram. Returns the length. `peer`, which may be
/// null, gets a datagram's sender.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_receive(
    socket: &dp_socket,
    buffer: *mut c_void,
    capacity: usize,
    peer: Option<&mut MaybeUninit<dp_address>>,
) -> i64 {
    // SAFETY: the header asks this of the caller, and the bytes are only written.
    let buffer = unsafe { slice_mut(buffer.cast(), capacity) };
    outcome(|| match &socket.0 {
        Socket::Listener(_) => Err(invalid("a listener carries no data")),
        Socket::Stream(stream) => Ok((&*stream).read(buffer)? as i64),
        Socket::Udp(udp) => {
            let (len, from) = udp.recv_from(buffer)?;
            peer.map(|peer| peer.write(from.into()));
            Ok(len as i64)
        }
    })
}

/// Sends some bytes on a stream, for which `peer` is null, or one datagram. Returns how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_send(
    socket: &dp_socket,
    bytes: *const c_void,
    len: usize,
    peer: Option<&dp_address>,
) -> i64 {
    // SAFETY: the header asks this of the caller.
    let bytes = unsafe { slice(bytes.cast(), len) };
    outcome(|| match (&socket.0, peer) {
        (Socket::Stream(stream), None) => Ok((&*stream).write(bytes)? as i64),
        (Socket::Udp(udp), Some(peer)) => {
            Ok(udp.send_to(bytes, peer.get()?).map(|()| len as i64)?)
        }
        _ => Err(invalid(
            "a datagram needs a peer, a stream takes none, and a listener carries no data",
        )),
    })
}

/// Makes a socket's calls give -EAGAIN where they would block, and reports it through dp_next_event.
/// No other thread may be using the socket during this call.
#[unsafe(no_mangle)]
pub extern "C" fn dp_watch(socket: &mut dp_socket, token: u64) {
    match &mut socket.0 {
        Socket::Listener(listener) => listener.watch(token),
        Socket::Stream(stream) => stream.watch(token),
        Socket::Udp(udp) => udp.watch(token),
    }
}

/// Waits for an event. Returns false after `timeout_us`; a negative one is for ever.
#[unsafe(no_mangle)]
pub extern "C" fn dp_next_event(
    network: &dp_network,
    timeout_us: i64,
    event: &mut MaybeUninit<dp_event>,
) -> bool {
    let Some(next) = network.0.next_event(timeout(timeout_us)) else { return false };
    event.write(dp_event { token: next.token, readable: next.readable, writable: next.writable });
    true
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_socket_close(socket: Box<dp_socket>) {
    drop(socket);
}

/// The stack lasts until its sockets are closed too. The last close waits up to five seconds for peers
/// to acknowledge what was sent.
#[unsafe(no_mangle)]
pub extern "C" fn dp_network_close(network: Box<dp_network>) {
    drop(network);
}
