//! The gateway between real clients and a mock guest: a stack of its own, on the card's wire.

use super::*;
use crate::plan::GATEWAY;
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant as Tick;
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, IpCidr, Ipv4Packet};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const ECHO: u16 = 7;
const CLOSED: u16 = 9;
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

fn read_frame(mut wire: &UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    wire.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    wire.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(mut wire: &UnixStream, frame: &[u8]) {
    wire.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
}

fn blocking(wire: OwnedFd) -> UnixStream {
    let wire = UnixStream::from(wire);
    wire.set_nonblocking(false).unwrap();
    wire.set_read_timeout(PATIENCE).unwrap();
    wire
}

struct Card(UnixStream, Option<Vec<u8>>);
struct Frame(Vec<u8>);
struct Slot<'a>(&'a UnixStream);

impl phy::Device for Card {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Slot<'a>;

    fn receive(&mut self, _: Tick) -> Option<(Frame, Slot<'_>)> {
        Some((Frame(self.1.take()?), Slot(&self.0)))
    }

    fn transmit(&mut self, _: Tick) -> Option<Slot<'_>> {
        Some(Slot(&self.0))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Slot<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = vec![0; len];
        let result = write(&mut frame);
        write_frame(self.0, &frame);
        result
    }
}

/// Turns a UDP packet or fragment round, which changes no checksum.
fn reflect(frame: &mut [u8]) -> bool {
    let swap = |bytes: &mut [u8], len| bytes[..2 * len].rotate_left(len);
    let (ethernet, packet) = frame.split_at_mut(ETHERNET_HEADER_LEN);
    let header = Ipv4Packet::new_unchecked(&*packet);
    if ethernet[12..] != [8, 0] || header.next_header() != IpProtocol::Udp {
        return false;
    }
    if header.frag_offset() == 0 {
        swap(&mut packet[20..], 2);
    }
    swap(&mut packet[12..], 4);
    swap(ethernet, 6);
    true
}

/// Echoes UDP and `connections` TCP streams. Like a booting machine, it first ignores some frames
/// and then refuses some connections. Later it loses a frame now and then, if `lossy`.
fn echo(wire: UnixStream, connections: usize, lossy: bool) {
    let (sender, frames) = mpsc::channel();
    let reader = wire.try_clone().unwrap();
    thread::spawn(
        move || while read_frame(&reader).is_ok_and(|frame| sender.send(frame).is_ok()) {},
    );
    frames.iter().take(3).for_each(drop);

    let mut card = Card(wire, None);
    let mut interface = Interface::new(
        Config::new(EthernetAddress([2, 0, 0, 0, 0, 1]).into()),
        &mut card,
        Tick::ZERO,
    );
    interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(GUEST.into(), 24)]));
    let (mut sockets, start, mut received) = (SocketSet::new(Vec::new()), Instant::now(), 0);
    loop {
        card.1 = match frames.recv_timeout(Duration::from_millis(5)) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            frame => frame.ok(),
        };
        if let Some(frame) = &mut card.1 {
            received += 1;
            if reflect(frame) {
                write_frame(&card.0, frame);
                continue;
            }
            if lossy && received % 200 == 0 {
                continue;
            }
            for _ in 0..if received == 5 { connections } else { 0 } {
                let buffer = || SocketBuffer::new(vec![0; 1 << 15]);
                let mut socket = Socket::new(buffer(), buffer());
                socket.listen(ECHO).unwrap();
                sockets.add(socket);
            }
        }
        interface.poll(Tick::ZERO + (start.elapsed() * 10).into(), &mut card, &mut sockets);
        for (_, socket) in sockets.iter_mut() {
            let socket: &mut Socket = smoltcp::socket::AnySocket::downcast_mut(socket).unwrap();
            let mut bytes =
                vec![0; socket.recv_queue().min(socket.send_capacity() - socket.send_queue())];
            match socket.recv_slice(&mut bytes) {
                Ok(_) if bytes == b"reset" => socket.abort(),
                Ok(1..) => _ = socket.send_slice(&bytes),
                Err(_) if socket.state() == State::CloseWait => socket.close(),
                _ => {}
            }
        }
    }
}

fn start(protocol: Protocol, port: u16) -> (SocketAddr, UnixStream, UnixStream, JoinHandle<()>) {
    let mut ports = Ports::new().unwrap();
    let address = ports.publish(Publish { protocol, host_port: 0, port }, GUEST).unwrap();
    let (wires, gateway) = ports.start().unwrap();
    (address, blocking(wires.card), blocking(wires.uplink), gateway)
}

fn connect(address: SocketAddr) -> TcpStream {
    let client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(PATIENCE).unwrap();
    client
}

fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn read_all(mut client: &TcpStream) -> Result<Vec<u8>, ErrorKind> {
    let mut bytes = Vec::new();
    client.read_to_end(&mut bytes).map(|_| bytes).map_err(|error| error.kind())
}

#[test]
fn a_crowd_that_comes_before_the_server_is_served() {
    let (address, card, _uplink, _) = start(Protocol::Tcp, ECHO);
    let clients: Vec<_> = (0..150).map(|_| connect(address)).collect();
    for (number, mut client) in clients.iter().enumerate() {
        client.write_all(&noise(number, 1)).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    }
    thread::spawn(|| echo(card, 150, false));
    for (number, client) in clients.iter().enumerate() {
        assert_eq!(read_all(client), Ok(noise(number, 1)));
    }
    assert_eq!(read_all(&connect(address)), Err(ErrorKind::ConnectionReset), "no listener is left");
}

#[test]
fn a_long_stream_survives_lost_frames() {
    let (address, card, _uplink, _) = start(Protocol::Tcp, ECHO);
    thread::spawn(|| echo(card, 1, true));
    let (client, sent) = (connect(address), noise(1 << 20, 2));
    thread::scope(|scope| {
        scope.spawn(|| {
            (&client).write_all(&sent).and_then(|()| client.shutdown(Shutdown::Write)).unwrap()
        });
        assert!(read_all(&client).unwrap() == sent);
    });
}

#[test]
fn a_reset_reaches_the_client_as_one() {
    let (address, card, _uplink, _) = start(Protocol::Tcp, ECHO);
    thread::spawn(|| echo(card, 1, false));
    let mut client = connect(address);
    client.write_all(b"reset").unwrap();
    assert_eq!(read_all(&client), Err(ErrorKind::ConnectionReset));
}

#[test]
fn datagrams_of_any_size_return_to_their_own_sender() {
    let (address, card, _uplink, _) = start(Protocol::Udp, ECHO);
    let clients = [0, 1, 1472, 1473, 2952, 65507].map(|len| {
        let client = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        client.set_read_timeout(PATIENCE).unwrap();
        client.send_to(&noise(len, 3), address).unwrap();
        (client, len)
    });
    thread::spawn(|| echo(card, 0, false));
    for (client, len) in clients {
        let mut answer = vec![0; 1 << 16];
        assert_eq!(client.recv_from(&mut answer).unwrap(), (len, address));
        assert!(answer[..len] == noise(len, 3));
    }
}

#[test]
fn other_frames_pass_both_ways_whatever_is_in_them() {
    let (_, card, uplink, gateway) = start(Protocol::Udp, CLOSED);
    let mut random = fastrand::Rng::with_seed(4);
    for seed in 0..2000 {
        let mut frame = noise(random.usize(..80), seed);
        if frame.len() >= 34 {
            let len = random.u8(..=frame.len() as u8);
            frame[12..18].copy_from_slice(&[8, [0, 0, 6][random.usize(..3)], 0x45, 0, 0, len]);
            frame[23] = [6, 17][random.usize(..2)];
            frame[26..34].copy_from_slice([GUEST.octets(), GATEWAY.octets()].as_flattened());
        }
        write_frame(&card, &frame);
        assert_eq!(read_frame(&uplink).unwrap(), frame);
        write_frame(&uplink, &frame);
        assert_eq!(read_frame(&card).unwrap(), frame);
    }
    drop(card);
    gateway.join().unwrap();
}
