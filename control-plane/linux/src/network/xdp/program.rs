//! The BPF program that picks out granted packets, compiled from the grants.

use super::{Claim, frames::SOLICITATION};
use arrakis_abi::filter::{Protocol, ether_type};
use aya_ebpf_bindings::bindings::bpf_func_id::BPF_FUNC_redirect_map;
use aya_ebpf_bindings::bindings::{xdp_action::XDP_PASS, *};
use std::mem::offset_of;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

// Registers.
const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
const FRAME: u8 = 2;
const END: u8 = 3;
const SCRATCH: u8 = 4;
const ADDRESS: u8 = 5;
const PROTOCOL: u8 = 6;
const PORT: u8 = 7;

/// The port of a packet that shows none: a later fragment, or neither TCP nor UDP.
const NO_PORT: u32 = 1 << 16;
const TCP: u32 = 6;
const UDP: u32 = 17;
const ICMPV6: u32 = 58;

type Code = Vec<bpf_insn>;

fn instruction(code: u32, to: u8, from: u8, off: i16, value: u32) -> Code {
    let registers = bpf_insn::new_bitfield_1(to, from);
    vec![bpf_insn {
        code: code as u8,
        _bitfield_align_1: [],
        _bitfield_1: registers,
        off,
        imm: value as i32,
    }]
}

fn compute(operation: u32, register: u8, value: u32) -> Code {
    instruction(BPF_ALU64 | operation | BPF_K, register, 0, 0, value)
}

fn combine(operation: u32, to: u8, from: u8) -> Code {
    instruction(BPF_ALU64 | operation | BPF_X, to, from, 0, 0)
}

fn field(to: u8, offset: usize) -> Code {
    instruction(BPF_LDX | BPF_MEM | BPF_W, to, CONTEXT, offset as i16, 0)
}

/// Loads a big-endian number of 1, 2 or 4 bytes from the frame.
fn load(to: u8, offset: i16, bytes: u32) -> Code {
    let size = [BPF_B, BPF_H, BPF_W][bytes.ilog2() as usize];
    let mut code = instruction(BPF_LDX | BPF_MEM | size, to, FRAME, offset, 0);
    if bytes > 1 {
        code.extend(instruction(BPF_ALU | BPF_END | BPF_TO_BE, to, 0, 0, 8 * bytes));
    }
    code
}

/// Runs `code` unless the register passes the test.
fn unless(register: u8, test: u32, value: u32, code: &[Code]) -> Code {
    let code = code.concat();
    [instruction(BPF_JMP32 | test | BPF_K, register, 0, code.len() as i16, value), code].concat()
}

fn exit() -> Code {
    instruction(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)
}

fn pass() -> Code {
    [compute(BPF_MOV, RESULT, XDP_PASS), exit()].concat()
}

/// Leaves the frame to Linux unless it has this many bytes from [`FRAME`].
fn require(len: u32) -> Code {
    let is_within = instruction(BPF_JMP | BPF_JLE | BPF_X, SCRATCH, END, pass().len() as i16, 0);
    [combine(BPF_MOV, SCRATCH, FRAME), compute(BPF_ADD, SCRATCH, len), is_within, pass()].concat()
}

/// `sockets` is a map from each queue to its socket.
pub fn steering(claims: &[Claim], sockets: BorrowedFd) -> Code {
    let redirect = [
        field(2, offset_of!(xdp_md, rx_queue_index)),
        instruction(
            BPF_LD | BPF_DW | BPF_IMM,
            1,
            BPF_PSEUDO_MAP_FD as u8,
            0,
            sockets.as_raw_fd() as u32,
        ),
        instruction(0, 0, 0, 0, 0),
        compute(BPF_MOV, 3, XDP_PASS),
        instruction(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map),
        exit(),
    ]
    .concat();
    let (mut ipv4, mut ipv6) = (parse_ipv4(), parse_ipv6());
    for claim in claims {
        let tests = ports_of(claim, &redirect);
        match claim.address {
            IpAddr::V4(address) => {
                ipv4.extend(unless(ADDRESS, BPF_JNE, address.to_bits(), &[tests]))
            }
            IpAddr::V6(address) => ipv6.extend((0..4).fold(tests, |rest, word: i16| {
                let wanted = (address.to_bits() >> (96 - 32 * word)) as u32;
                [load(SCRATCH, 14 + 24 + 4 * word, 4), unless(SCRATCH, BPF_JNE, wanted, &[rest])]
                    .concat()
            })),
        }
    }
    [
        field(FRAME, offset_of!(xdp_md, data)),
        field(END, offset_of!(xdp_md, data_end)),
        require(14 + 20),
        load(SCRATCH, 12, 2),
        compute(BPF_MOV, PORT, NO_PORT),
        unless(SCRATCH, BPF_JNE, ether_type::IPV4.into(), &[ipv4, pass()]),
        unless(SCRATCH, BPF_JNE, ether_type::IPV6.into(), &[ipv6]),
        pass(),
    ]
    .concat()
}

fn with_ports(code: &[Code]) -> Code {
    [TCP, UDP].map(|protocol| unless(PROTOCOL, BPF_JNE, protocol, code)).concat()
}

/// Sets [`ADDRESS`], [`PROTOCOL`] and perhaps [`PORT`].
fn parse_ipv4() -> Code {
    let read_port = [
        load(SCRATCH, 14, 1),
        compute(BPF_AND, SCRATCH, 0xf),
        compute(BPF_LSH, SCRATCH, 2),
        combine(BPF_ADD, FRAME, SCRATCH),
        require(14 + 4),
        load(PORT, 14 + 2, 2),
    ];
    [
        load(ADDRESS, 14 + 16, 4),
        load(PROTOCOL, 14 + 9, 1),
        load(SCRATCH, 14 + 6, 2),
        unless(SCRATCH, BPF_JSET, 0x1fff, &[with_ports(&read_port)]),
    ]
    .concat()
}

/// Sets [`PROTOCOL`] and perhaps [`PORT`]. For a neighbour solicitation it moves [`FRAME`], so that the
/// target lies where the destination did.
fn parse_ipv6() -> Code {
    let to_target = [require(14 + 40 + 24), compute(BPF_ADD, FRAME, 24)];
    let icmp =
        [load(SCRATCH, 14 + 40, 1), unless(SCRATCH, BPF_JNE, SOLICITATION.into(), &to_target)];
    [
        require(14 + 40 + 4),
        load(PROTOCOL, 14 + 6, 1),
        with_ports(&[load(PORT, 14 + 40 + 2, 2)]),
        unless(PROTOCOL, BPF_JNE, ICMPV6, &icmp),
    ]
    .concat()
}

/// Decides the fate of a packet for a claim's address.
fn ports_of(claim: &Claim, redirect: &Code) -> Code {
    let (mut tests, redirect) = (Vec::new(), std::slice::from_ref(redirect));
    for &(protocol, ports) in &claim.ports {
        let number = if protocol == Protocol::Tcp { TCP } else { UDP };
        let below_last = unless(PORT, BPF_JGT, ports.last.into(), redirect);
        let within = unless(PORT, BPF_JLT, ports.first.into(), &[below_last]);
        tests.extend(unless(PROTOCOL, BPF_JNE, number, &[within]));
    }
    if !claim.is_shared {
        tests.extend(unless(PORT, BPF_JNE, NO_PORT, redirect));
    }
    [tests, pass()].concat()
}
