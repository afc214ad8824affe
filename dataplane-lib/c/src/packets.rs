//! VNICs, filters, and frames in place.

use crate::error::{invalid, outcome};
use crate::{dp_address, hand_over, slice, slice_mut, timeout};
use dataplane_lib::*;
use std::mem::{MaybeUninit, transmute};
use std::net::SocketAddr;

/// A filter's directions and protocols. Naming no protocol means all.
pub const DP_RECEIVE: u32 = 1;
pub const DP_TRANSMIT: u32 = 2;
pub const DP_TCP: u32 = 4;
pub const DP_UDP: u32 = 8;

/// `None` if there is no flag, or an unknown one.
fn known_flags(bits: u32) -> Option<Flags> {
    let known = [
        (DP_RECEIVE, Flags::RECEIVE),
        (DP_TRANSMIT, Flags::TRANSMIT),
        (DP_TCP, Flags::TCP),
        (DP_UDP, Flags::UDP),
    ];
    let set = known.into_iter().filter(|(bit, _)| bits & bit != 0);
    let (found, flags) = set.reduce(|one, other| (one.0 | other.0, one.1 | other.1))?;
    (found == bits).then_some(flags)
}

/// Who enforces a rule. The library binds only a program that cooperates.
pub const DP_DEVICE: i32 = 0;
pub const DP_MEDIATOR: i32 = 1;
pub const DP_LIBRARY: i32 = 2;

/// A virtual network interface card.
pub struct dp_vnic(Vnic);
/// A VNIC's receive and transmit rings.
pub struct dp_queue(pub(crate) Queue);
/// The right to send or receive the packets that match a predicate.
pub struct dp_filter(Filter);

/// One end of a packet's journey. All zeros is a wildcard.
#[repr(C)]
pub struct dp_endpoint {
    /// Port 0 is any.
    pub address: dp_address,
    /// The end of a range of ports, or 0 for the one.
    pub last_port: u16,
}

/// One of a queue's buffers. Give it to exactly one of the calls that send, or to dp_packet_done.
#[repr(C)]
pub struct dp_packet {
    /// The frame, from its Ethernet header on.
    pub data: *mut u8,
    /// It may be changed, up to 1514.
    pub len: usize,
    /// Whether the card found the IPv4 checksum, and the TCP or UDP one, to be right.
    pub checksums_verified: bool,
    /// The library's own.
    pub internal: [MaybeUninit<u64>; 4],
}

impl dp_packet {
    fn lend(mut packet: Packet) -> Self {
        let (len, checksums_verified) = (packet.len(), packet.checksums_verified());
        // The pointer covers the whole buffer, into which C may lengthen the frame.
        let _ = packet.set_len(MAX_PACKET);
        let data = packet.as_mut_ptr();
        // SAFETY: any bytes fit, and `transmute` checks their number.
        let internal = unsafe { transmute::<Packet, [MaybeUninit<u64>; 4]>(packet) };
        Self { data, len, checksums_verified, internal }
    }

    /// # Safety
    /// It came from [`lend`](Self::lend), has not been taken, and its queue is open.
    unsafe fn take<'a>(&self) -> Packet<'a> {
        // SAFETY: passed on to the caller.
        let mut packet = unsafe { transmute::<[MaybeUninit<u64>; 4], Packet>(self.internal) };
        // One that is too long is made empty, and so is refused all the same.
        let _ = packet.set_len(self.len).or_else(|_| packet.set_len(0));
        packet
    }
}

/// Takes a VNIC for the grant's address.
#[unsafe(no_mangle)]
pub extern "C" fn dp_create_vnic(vnic: &mut MaybeUninit<Box<dp_vnic>>) -> i32 {
    outcome(|| Ok(hand_over(vnic, dp_vnic(create_vnic()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_vnic_address(vnic: &dp_vnic) -> dp_address {
    SocketAddr::new(vnic.0.address(), 0).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_vnic_mac(vnic: &dp_vnic, mac: &mut MaybeUninit<[u8; 6]>) {
    mac.write(vnic.0.mac());
}

/// Hands a queue over, once. It outlives the VNIC's handle.
#[unsafe(no_mangle)]
pub extern "C" fn dp_vnic_queue(
    vnic: &mut dp_vnic,
    index: u16,
    queue: &mut MaybeUninit<Box<dp_queue>>,
) -> i32 {
    outcome(|| Ok(hand_over(queue, dp_queue(vnic.0.queue(index)?))))
}

/// Asks for the traffic between remote `peers` and our `services`. An empty list is a wildcard.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_create_filter(
    flags: u32,
    peers: *const dp_endpoint,
    peer_count: usize,
    services: *const dp_endpoint,
    service_count: usize,
    filter: &mut MaybeUninit<Box<dp_filter>>,
) -> i32 {
    let endpoint = |&dp_endpoint { address, last_port }: &dp_endpoint| {
        let ports = match (address.port, last_port) {
            (0, 0) => Endpoint::ANY,
            (port, 0) => Endpoint::port(port),
            (first, last) => Endpoint::ports(first..=last),
        };
        if address.version == 0 { Ok(ports) } else { address.get().map(|at| ports.at(at.ip())) }
    };
    // SAFETY: the header asks this of the caller.
    let lists = unsafe { [slice(peers, peer_count), slice(services, service_count)] };
    let [peers, services] =
        lists.map(|list| list.iter().map(endpoint).collect::<Result<Vec<_>, _>>());
    outcome(|| {
        let flags =
            known_flags(flags).ok_or_else(|| invalid("a filter has no flag, or an unknown one"))?;
        Ok(hand_over(filter, dp_filter(create_filter(flags, &peers?, &services?)?)))
    })
}

/// Lets a queue carry a filter's traffic for as long as the queue lives. Returns the enforcer.
#[unsafe(no_mangle)]
pub extern "C" fn dp_assign_filter(queue: &dp_queue, filter: &dp_filter) -> i32 {
    outcome(|| {
        Ok(match assign_filter(&queue.0, &filter.0)? {
            Enforcer::Device => DP_DEVICE,
            Enforcer::Mediator => DP_MEDIATOR,
            _ => DP_LIBRARY,
        })
    })
}

/// Waits until there may be a packet. Returns false after `timeout_us`; a negative one is for ever.
#[unsafe(no_mangle)]
pub extern "C" fn dp_queue_wait(queue: &dp_queue, timeout_us: i64) -> bool {
    create_doorbell(&queue.0).wait(timeout(timeout_us))
}

/// Takes up to `capacity` packets, and at most 32, without blocking. Returns how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_receive_packets(
    queue: &dp_queue,
    packets: *mut MaybeUninit<dp_packet>,
    capacity: usize,
) -> usize {
    // SAFETY: the header asks this of the caller.
    let places = unsafe { slice_mut(packets, capacity) }.iter_mut();
    places
        .zip(receive_packets(&queue.0))
        .map(|(place, packet)| place.write(dp_packet::lend(packet)))
        .count()
}

/// Takes a buffer of `len` bytes to fill and send.
#[unsafe(no_mangle)]
pub extern "C" fn dp_allocate_packet(
    queue: &dp_queue,
    len: usize,
    packet: &mut MaybeUninit<dp_packet>,
) -> i32 {
    outcome(|| {
        packet.write(dp_packet::lend(allocate_packet(&queue.0, len)?));
        Ok(0)
    })
}

/// Gives a buffer back unsent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_packet_done(packet: &dp_packet) {
    // SAFETY: the header asks this of the caller.
    packet_done(unsafe { packet.take() });
}

/// Sends one frame, gathered from `parts`. The card fills in checksums. Sent or not, the buffers go back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_send_packet(
    queue: &dp_queue,
    parts: *const dp_packet,
    count: usize,
) -> i32 {
    // SAFETY: the header asks this of the caller.
    let parts = unsafe { slice(parts, count).iter().map(|part| part.take()) };
    outcome(|| Ok(send_packet(&queue.0, parts).map(|()| 0)?))
}

/// Sends each packet as a frame, with one register write. Returns how many were not dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dp_send_packets(
    queue: &dp_queue,
    packets: *const dp_packet,
    count: usize,
) -> usize {
    // SAFETY: the header asks this of the caller.
    send_packets(&queue.0, unsafe { slice(packets, count).iter().map(|packet| [packet.take()]) })
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_vnic_close(vnic: Box<dp_vnic>) {
    drop(vnic);
}

#[unsafe(no_mangle)]
pub extern "C" fn dp_filter_close(filter: Box<dp_filter>) {
    drop(filter);
}

/// None of its packets may be used afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn dp_queue_close(queue: Box<dp_queue>) {
    drop(queue);
}
