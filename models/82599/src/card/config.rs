//! Configuration space. There is no SR-IOV capability, since QEMU would hide it, and QEMU keeps the BARs'
//! addresses and the MSI-X table itself.

use super::{Board, Card, Function};

pub const CONFIG_LEN: usize = 4096;
pub const MSIX_BAR: usize = 3;
pub const MSIX_BAR_LEN: u64 = 0x4000;

const COMMAND: usize = 0x04;
const STATUS_HIGH: usize = 0x07;
const MSIX: usize = 0x70;
const EXPRESS: usize = 0xa0;
const DEVICE_CONTROL_HIGH: usize = EXPRESS + 9;

const MEMORY_SPACE: u8 = 0x02;
const BUS_MASTER: u8 = 0x04;
const RECEIVED_MASTER_ABORT: u8 = 0x20;
const INITIATE_FLR: u8 = 0x80;

pub struct Config {
    bytes: Vec<u8>,
    at_reset: Vec<u8>,
}

impl Config {
    pub fn new(function: Function, is_foreign: bool) -> Self {
        let device: u32 = match function {
            Function::Physical if is_foreign => 0x1528,
            // The KX4 mezzanine card, which has no module to identify.
            Function::Physical => 0x10f7,
            Function::Virtual(_) => 0x10ed,
        };
        let table_size = function.vectors() as u32 - 1;
        let mut bytes = vec![0; CONFIG_LEN];
        for (offset, value) in [
            (0x00, device << 16 | 0x8086),
            // It has capabilities.
            (COMMAND, 0x0010_0000),
            // Ethernet, revision 1.
            (0x08, 0x0200_0001),
            // Two 64-bit BARs.
            (0x10, 4),
            (0x10 + 4 * MSIX_BAR, 4),
            (0x2c, 0x8086),
            (0x34, MSIX as u32),
            (MSIX, table_size << 16 | (EXPRESS as u32) << 8 | 0x11),
            (MSIX + 4, MSIX_BAR as u32),
            (MSIX + 8, 0x2000 | MSIX_BAR as u32),
            // An endpoint that can be reset, on eight lanes at 5 GT/s.
            (EXPRESS, 0x0002_0010),
            (EXPRESS + 0x04, 0x1000_0002),
            (EXPRESS + 0x0c, 0x82),
            (EXPRESS + 0x10, 0x0082_0000),
        ] {
            bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
        }
        Self { at_reset: bytes.clone(), bytes }
    }

    pub fn decodes_memory(&self) -> bool {
        self.bytes[COMMAND] & MEMORY_SPACE != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    pub fn note_master_abort(&mut self) {
        self.bytes[STATUS_HIGH] |= RECEIVED_MASTER_ABORT;
    }
}

impl<B: Board> Card<B> {
    pub fn read_config(&mut self, function: Function, offset: usize, bytes: &mut [u8]) {
        let has_vanished = self.has_vanished();
        match self.endpoint(function).config.bytes.get(offset..offset.saturating_add(bytes.len())) {
            Some(present) if !has_vanished => bytes.copy_from_slice(present),
            _ => bytes.fill(0xff),
        }
    }

    pub fn write_config(&mut self, function: Function, offset: usize, bytes: &[u8]) {
        for (at, &byte) in (offset..CONFIG_LEN).zip(bytes) {
            let kept = &mut self.endpoint(function).config.bytes[at];
            match at {
                STATUS_HIGH => *kept &= !byte,
                DEVICE_CONTROL_HIGH if byte & INITIATE_FLR != 0 => self.reset_function(function),
                _ if [COMMAND, COMMAND + 1, EXPRESS + 8, DEVICE_CONTROL_HIGH].contains(&at) => {
                    *kept = byte
                }
                _ if at == MSIX + 3 => *kept = byte & 0xc0,
                _ => {}
            }
        }
        self.transmit();
    }

    /// A function-level reset, which alone ends a stall that the function caused.
    pub fn reset_function(&mut self, function: Function) {
        let config = &mut self.endpoint(function).config;
        config.bytes.clone_from(&config.at_reset);
        match function {
            Function::Physical => self.reset_port(),
            Function::Virtual(vf) => self.reset_virtual(vf),
        }
        self.port.stalled_by.remove(&function);
    }
}
