//! A 16550 serial port, and the 8259 that carries the first one's interrupt.
//!
//! That route needs no entry in an IOMMU's interrupt table, so the console works whatever that does.

use super::vector;
use alloc::collections::VecDeque;
use arrakis_drivers::firmware::acpi::Serial;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};
use x86_64::instructions::port::Port;

const FIRST: Serial = Serial { port: 0x3f8, baud: 115_200 };

const DATA: u16 = 0;
const INTERRUPTS: u16 = 1;
const FIFO_CONTROL: u16 = 2;
const LINE_CONTROL: u16 = 3;
const MODEM_CONTROL: u16 = 4;
const LINE_STATUS: u16 = 5;

const ON_RECEIVE: u8 = 1;
const ON_ROOM: u8 = 2;
const HAS_DATA: u8 = 1;
const HAS_ROOM: u8 = 0x20;
const IDLE: u8 = 0x40;
const FIFO_LEN: usize = 16;

const PIC_COMMAND: u16 = 0x20;
const PIC_DATA: u16 = 0x21;
const SECOND_PIC_DATA: u16 = 0xa1;

static BASE: AtomicU16 = AtomicU16::new(FIRST.port);

/// Takes the port that firmware `named`, or else the first.
pub fn init(named: Option<Serial>) {
    let Serial { port, baud } = named.unwrap_or(FIRST);
    BASE.store(port, Relaxed);
    let steps = [
        (INTERRUPTS, 0),
        // Eight bits, no parity.
        (LINE_CONTROL, 0x80),
        (DATA, (FIRST.baud / baud) as u8),
        (DATA + 1, 0),
        (LINE_CONTROL, 3),
        (FIFO_CONTROL, 0xc7),
        (MODEM_CONTROL, 0x0b),
    ];
    steps.into_iter().for_each(|(register, value)| write(register, value));
    let steps = [
        // Edge-triggered, with automatic end of interrupt and every other line masked.
        (PIC_COMMAND, 0x11),
        (PIC_DATA, vector::FIRST_INTERRUPT),
        (PIC_DATA, 4),
        (PIC_DATA, 3),
        (PIC_DATA, !(1 << (vector::SERIAL - vector::FIRST_INTERRUPT))),
        (SECOND_PIC_DATA, 0xff),
    ];
    steps.into_iter().for_each(|(port, value)| write_port(port, value));
}

/// Asks for an interrupt when there is input, or room if there is more to send. Dropping the line
/// first gives a new edge for a cause that already holds.
pub fn rearm(more_to_send: bool) {
    write(INTERRUPTS, 0);
    write(INTERRUPTS, if more_to_send { ON_RECEIVE | ON_ROOM } else { ON_RECEIVE });
}

pub fn receive() -> Option<u8> {
    // A port that is not there reads as all ones.
    let status = read(LINE_STATUS);
    (status & HAS_DATA != 0 && status != u8::MAX).then(|| read(DATA))
}

/// Fills the port's FIFO if that is empty, and returns whether it took anything.
pub fn transmit(bytes: &mut VecDeque<u8>) -> bool {
    let count = if read(LINE_STATUS) & HAS_ROOM != 0 { bytes.len().min(FIFO_LEN) } else { 0 };
    bytes.drain(..count).for_each(|byte| write(DATA, byte));
    count > 0
}

pub fn is_idle() -> bool {
    read(LINE_STATUS) & IDLE != 0
}

fn read(register: u16) -> u8 {
    // SAFETY: these devices do not touch memory.
    unsafe { Port::new(BASE.load(Relaxed) + register).read() }
}

fn write(register: u16, value: u8) {
    write_port(BASE.load(Relaxed) + register, value);
}

fn write_port(port: u16, value: u8) {
    // SAFETY: these devices do not touch memory.
    unsafe { Port::new(port).write(value) }
}
