//! Sockets, pipes and waiting for them, against Linux; and frames put straight on the card's wire.

use arrakis_tests::link::on_own_link;
use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, eventually, same_as_linux};
use smoltcp::wire::{IpAddress, Ipv4Packet, UdpPacket};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

const TWO_CPUS: &[&str] = &["--cpus", "2"];

#[test]
fn tcp_behaves_as_on_linux() {
    same_as_linux("network/tcp", &[], &[], &[]);
    same_as_linux("network/tcp", &[], TWO_CPUS, &[]);
}

#[test]
fn udp_behaves_as_on_linux() {
    same_as_linux("network/udp", &[], &[], &[]);
}

/// In a namespace, since the machine itself may have IPv6 switched off, or have a route for it.
#[test]
fn ipv6_behaves_as_on_linux() {
    on_own_link(|| _ = same_as_linux("network/ipv6", &[], &[], &[]));
}

#[test]
fn options_and_flags_behave_as_on_linux() {
    on_own_link(|| _ = same_as_linux("network/options", &[], &[], &[]));
}

#[test]
fn epoll_poll_and_select_behave_as_on_linux() {
    same_as_linux("network/readiness", &[], &[], &[]);
    same_as_linux("network/readiness", &[], TWO_CPUS, &[]);
}

#[test]
fn pipes_behave_as_on_linux() {
    same_as_linux("network/pipes", &[], TWO_CPUS, &[]);
}

const OUR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];
const OUR_IP: [u8; 4] = [10, 0, 2, 9];
const GUEST_IP: [u8; 4] = [10, 0, 2, 15];
const ARP: [u8; 2] = [8, 6];
const IP: usize = 14;
const UDP: usize = IP + 20;
const PAYLOAD: usize = UDP + 8;

fn ip_address([a, b, c, d]: [u8; 4]) -> IpAddress {
    IpAddress::v4(a, b, c, d)
}

/// The only other host on the link of a machine.
struct Neighbour {
    wire: UnixStream,
    guest_mac: [u8; 6],
    _machine: Running,
}

impl Neighbour {
    fn new(sandbox: &Sandbox, program: &str, options: &[&str]) -> Self {
        let (path, program) = (sandbox.path("wire"), sandbox.compile(program, &[]));
        let listener = UnixListener::bind(&path).unwrap();
        let machine = sandbox.run(&[options, &["--wire", &path, "--", &program]].concat()).start();
        machine.wait_for("ready");
        let (wire, _) = listener.accept().unwrap();
        wire.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut this = Self { wire, guest_mac: [0xff; 6], _machine: machine };

        let request = [&[0, 1, 8, 0, 6, 4, 0, 1][..], &OUR_MAC, &OUR_IP, &[0; 6], &GUEST_IP];
        this.send(&[&this.guest_mac[..], &OUR_MAC, &ARP, &request.concat(), &[0; 18]].concat());
        let reply = this.receive();
        assert_eq!((&reply[12..14], &reply[28..32]), (&ARP[..], &GUEST_IP[..]));
        this.guest_mac.copy_from_slice(&reply[22..28]);
        this
    }

    fn send(&mut self, frame: &[u8]) {
        self.wire.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut len = [0; 4];
        self.wire.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.wire.read_exact(&mut frame).unwrap();
        frame
    }

    /// A frame for port 7. `spoil` gets it before the IP header's checksum is made.
    fn datagram(&self, payload: &[u8], spoil: fn(&mut [u8])) -> Vec<u8> {
        let len = |headers: usize| ((headers + payload.len()) as u16).to_be_bytes();
        let ip = [&[0x45, 0][..], &len(28), &[0, 0, 0, 0, 64, 17, 0, 0], &OUR_IP, &GUEST_IP];
        let udp = [[4, 0], [0, 7], len(8), [0, 0]];
        let mut frame =
            [&self.guest_mac[..], &OUR_MAC, &[8, 0], &ip.concat(), &udp.concat(), payload].concat();
        UdpPacket::new_unchecked(&mut frame[UDP..])
            .fill_checksum(&ip_address(OUR_IP), &ip_address(GUEST_IP));
        spoil(&mut frame);
        Ipv4Packet::new_unchecked(&mut frame[IP..]).fill_checksum();
        frame
    }

    fn expect(&mut self, payload: &[u8]) {
        let frame = self.receive();
        assert_eq!(&frame[PAYLOAD..], payload);
        assert!(Ipv4Packet::new_unchecked(&frame[IP..]).verify_checksum());
        let udp = UdpPacket::new_unchecked(&frame[UDP..]);
        assert!(
            udp.checksum() != 0 && udp.verify_checksum(&ip_address(GUEST_IP), &ip_address(OUR_IP))
        );
    }
}

#[test]
fn malformed_frames_are_counted_and_dropped() {
    let sandbox = Sandbox::new();
    let mut neighbour = Neighbour::new(&sandbox, "network/repeat", &[]);
    let spoilers: [fn(&mut [u8]); 8] = [
        |frame| frame[IP] = 0x75,        // IP version
        |frame| frame[IP] = 0x44,        // IP header length
        |frame| frame[IP + 2] = 4,       // longer than its frame
        |frame| frame[IP + 6] = 0x20,    // a fragment that is no multiple of eight bytes
        |frame| frame[IP + 12] = 127,    // from loopback
        |frame| frame[UDP + 4] = 4,      // UDP length
        |frame| frame[PAYLOAD + 9] ^= 1, // UDP checksum
        |frame| frame[12..14].copy_from_slice(&ARP),
    ];
    let mut frames = spoilers.map(|spoil| neighbour.datagram(&[1; 41], spoil)).to_vec();
    let bad_header_checksum = frames.push_mut(neighbour.datagram(&[1; 41], |_| {}));
    bad_header_checksum[IP + 8] ^= 1;
    for frame in &frames {
        neighbour.send(frame);
    }

    let sound = b"\x01only this one is answered";
    neighbour.send(&neighbour.datagram(sound, |_| {}));
    neighbour.expect(sound);
    let counted =
        || sandbox.status().applications.remove(0).reported.unwrap().counters.packets_malformed;
    eventually("the count", || (counted() >= frames.len() as u64).then_some(()));
    assert_eq!(counted(), frames.len() as u64);
}

#[test]
fn a_burst_longer_than_the_ring_arrives_whole() {
    let sandbox = Sandbox::new();
    let mut neighbour = Neighbour::new(&sandbox, "network/repeat", &[]);
    let payloads: Vec<_> = (0..8).map(|round| [&[255][..], &[round; 1400]].concat()).collect();
    for payload in &payloads {
        neighbour.send(&neighbour.datagram(payload, |_| {}));
    }
    for payload in &payloads {
        (0..255).for_each(|_| neighbour.expect(payload));
    }
}

#[test]
fn a_thread_that_fell_asleep_before_there_was_a_vnic_hears_of_its_frames() {
    for options in [&[], TWO_CPUS] {
        let sandbox = Sandbox::new();
        let mut neighbour = Neighbour::new(&sandbox, "network/latecomer", options);
        for payload in
            [b"wakes a thread that has no doorbell", b"and then the same one, which has it"]
        {
            neighbour.send(&neighbour.datagram(payload, |_| {}));
            neighbour.expect(payload);
        }
    }
}
