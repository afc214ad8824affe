//! What programs that linked the first release send and expect. A case here may be added, and never changed.

use crate::channel::ChannelInfo;
use crate::control::*;
use crate::filter::{Endpoint, Filter, PortRange, Protocol};
use crate::grant::*;
use crate::report::{self, Counters, Socket, State};
use crate::start::MachinePage;
use crate::{Error, Handle, call, linux, mediator, meter};
use alloc::{vec, vec::Vec};
use core::mem::offset_of;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use serde::Serialize;

const ONE: Handle = Handle(0x21);
const OTHER: Handle = Handle(0x22);
const IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 2, 15));
const MAC: [u8; 6] = [1, 2, 3, 4, 5, 6];
const PORTS: PortRange = PortRange { first: 7, last: 9 };
const RATE: Rate = Rate { bytes: Some(100), operations: None };

fn bytes(hex: &str) -> Vec<u8> {
    let words = hex.split_whitespace().flat_map(|word| word.as_bytes().chunks(2));
    words.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

fn encoded(value: impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&value).unwrap()
}

#[test]
fn old_requests_mean_the_same() {
    let peer = Endpoint { mac: Some(MAC), addresses: Some(IP.into()), ports: Some(PORTS) };
    let filter = Filter {
        receive: true,
        transmit: false,
        protocol: Some(Protocol::Udp),
        peers: vec![peer],
        services: vec![Endpoint::ANY],
    };
    for (hex, request) in [
        ("00 21", Request::Close(ONE)),
        ("01", Request::Grant),
        ("02 8020", Request::CreateMemory { len: 4096 }),
        ("03 21", Request::PinMemory(ONE)),
        ("04 000a00020f", Request::CreateVnic { address: IP }),
        (
            "05 01 00 0101 01 01010203040506 01000a00020f000a00020f 010709 01 000000",
            Request::CreateFilter(filter),
        ),
        ("06 01 00 22", Request::AssignFilter { vnic: earlier(0), queue: 0, filter: OTHER }),
        ("07", Request::CreateVsic),
        ("08 21 22 40", Request::StartVsic { vsic: ONE, rings: OTHER, depth: 64 }),
        ("09 21 02 22", Request::StartVirtio { vic: ONE, namespace: 2, rings: OTHER }),
        ("0a 0161", Request::AcquireVsa { name: "a".into() }),
        ("0b 21 8020", Request::ResizeVsa { vsa: ONE, size: 4096 }),
        ("0c 21 22", Request::AssignVsa { vsic: ONE, vsa: OTHER }),
        ("0d 01 21 00", Request::CreateDoorbell(Source::Queue { vic: ONE, queue: 0 })),
        ("0d 02", Request::CreateDoorbell(Source::Console)),
        ("0e 21 03 22", Request::AddSource { doorbell: ONE, source: Source::Peer(OTHER) }),
        ("0f 21 0164 00", Request::SetRate { vic: ONE, rate: RATE }),
        ("10 0161", Request::Listen("a".into())),
        ("11 21", Request::Accept(ONE)),
        ("12 0161 8020", Request::Connect { name: "a".into(), len: 4096 }),
        ("13 0161", Request::OpenDoorbell { name: "a".into() }),
        ("14", Request::OpenMeters),
    ] {
        assert_eq!(postcard::take_from_bytes(&bytes(hex)), Ok((request, &[][..])));
    }
}

fn grant() -> Grant {
    let ipv6 = Some(Ipv6Address { ip: Ipv6Addr::LOCALHOST, prefix_len: 64, gateway: None });
    Grant {
        name: "a".into(),
        addresses: vec![Address { ip: IP, prefix_len: 24, gateway: None, ipv6 }],
        ports: vec![(Protocol::Tcp, PORTS)],
        vsas: vec![VsaGrant { name: "b".into(), size: 4096, read_only: false }],
        memory: 5,
        cpus: vec![6],
        quotas: Quotas { threads: 1, processes: 2, handles: 3, pinned: 4 },
        rates: Rates { network: RATE, storage: Rate::default() },
        enforce: true,
        doorbells: Doorbells { wait: vec!["c".into()], ring: vec![] },
        exports: vec![Share { name: "d".into(), writable: true }],
        imports: vec![],
    }
}

#[test]
fn replies_start_as_old_programs_expect() {
    let model = NicModel::Intel82599;
    let vnic = VnicInfo { handle: ONE, model, mac: MAC, queues: 2, registers_len: 4096 };
    let uring = linux::Uring {
        index: 1,
        submission_head: 2,
        submission_tail: 3,
        submission_array: 4,
        completion_head: 5,
        completion_tail: 6,
        completion_flags: 7,
        completions: 8,
    };
    let vsic = VsicInfo {
        handle: ONE,
        submission_doorbell: 8,
        completion_doorbell: 12,
        depth: 64,
        max_transfer: 4096,
        max_zeroes: 0,
        ring_len: None,
        uring: Some(uring),
        virtio_namespaces: Some(9),
    };
    let extents = vec![Extent { namespace: 2, offset: 0, len: 4096 }];
    let channel = ChannelInfo { handle: ONE, len: 4096, peer: "a".into(), writable: true };
    for (hex, reply) in [
        ("00", Reply::Done),
        ("01 21", Reply::Handle(ONE)),
        (
            "02 0161 01 000a00020f 18 00 01 00000000000000000000000000000001 40 00 01 000709
             01 0162 8020 00 05 0106 01020304 016400 0000 01 010163 00 01016401 00",
            Reply::Grant(grant().into()),
        ),
        ("03 8020", Reply::Pinned(4096)),
        ("04 21 01 010203040506 02 8020", Reply::Vnic(vnic)),
        ("05 21 08 0c 40 8020 00 00 010102030405060708 0109", Reply::Vsic(vsic)),
        ("06 21 8004 01 02008020", Reply::Vsa(VsaInfo { handle: ONE, sector_size: 512, extents })),
        ("07 04 08", Reply::Doorbells([4, 8])),
        ("08 02", Reply::Enforcer(Enforcer::Library)),
        ("09 21 8020 0161 01", Reply::Channel(channel)),
    ] {
        let framed = reply.append_to(Vec::new()).unwrap();
        assert_eq!(framed[..2], (framed.len() as u16 - 2).to_le_bytes());
        assert!(framed[2..].starts_with(&bytes(hex)), "{reply:?} is {framed:02x?}");
    }
}

#[test]
fn a_reply_may_have_grown() {
    let batch = bytes("0400 01 21 ffff  0100 00  0100 7f");
    let mut rest = &batch[..];
    assert_eq!(Reply::take(&mut rest), Ok(Reply::Handle(ONE)));
    assert_eq!(Reply::take(&mut rest), Ok(Reply::Done));
    assert_eq!(Reply::take(&mut rest), Err(Error::Unknown));
}

#[test]
fn variants_keep_their_numbers() {
    use {Error::*, NicModel::*, State::*};
    let cards = [Intel82576, Intel82599, Intel82576UnderLinux, Intel82599UnderLinux];
    assert_eq!(encoded((cards, [Virtio, Mediated, Linked])), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(encoded([Enforcer::Device, Enforcer::Mediator]), [0, 1]);
    assert_eq!(encoded([Protocol::Ip(9), Protocol::Ethernet(9)]), [2, 9, 3, 9]);
    assert_eq!(encoded([Listen, Established, TimeWait]), [0, 2, 10]);
    let errors = [Unsupported, Invalid, BadAddress, BadHandle, Denied, InUse, NoMemory, NoSpace];
    let more = [Exhausted, Device, WouldBlock, Interrupted, TimedOut, Closed, Unenforceable];
    assert!(errors.into_iter().chain(more).map(|error| error as u8).eq(1..=15));
}

#[test]
fn calls_and_shared_pages_stay_where_they_are() {
    let calls = [call::CONTROL, call::MAP, call::WAIT, call::RING, call::CONSOLE_WRITE];
    assert_eq!(calls, [0x4100, 0x4101, 0x4102, 0x4103, 0x4106]);
    assert_eq!([call::REPORT, call::MACHINE], [0x4108, 0x4109]);
    assert_eq!([linux::KNOCK, linux::FIND_RING, linux::SUBMIT], [0x4180, 0x4181, 0x4182]);
    assert_eq!([call::MAX_MESSAGE, call::MAX_DOORBELLS, MAX_BATCH], [8192, 64, 16]);

    assert_eq!([meter::NETWORK, meter::STORAGE], [0, 128]);
    assert_eq!([mediator::TRANSMIT_RING, linux::LINK_LEN], [0x2_1000, 0x20_1000]);
    assert_eq!((size_of::<linux::Switch>(), linux::RING_DEPTH), (98, 256));
    assert_eq!(offset_of!(MachinePage, tsc_scale), 8);
    assert_eq!(offset_of!(MachinePage, wanted_cpus), 24);

    assert_eq!(offset_of!(report::Header, counters), 24);
    assert_eq!(offset_of!(Counters, lock_wait_nanos), 80);
    assert_eq!([size_of::<report::Header>(), report::LIST_LEN], [280, 252 << 10]);
    let (protocol, state, local) = (Protocol::Tcp, State::Listen, (IP, 7).into());
    let socket = Socket { protocol, state, local, peer: None, receive_queue: 1, send_queue: 2 };
    assert_eq!(encoded(socket), bytes("00 00 000a00020f07 00 01 02"));
}
