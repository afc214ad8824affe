//! The physical function's registers, by the names that Intel's drivers give them.

pub use crate::intel::registers::{Lock, Registers, STATUS, pause};

pub const CTRL: usize = 0x0_0000;
pub const CTRL_EXT: usize = 0x0_0018;
pub const ESDP: usize = 0x0_0020;
pub const VFLRE: [usize; 2] = [0x0_0600, 0x0_01c0];
pub const VFLREC: usize = 0x0_0700;
pub const MBVFICR: usize = 0x0_0710;
pub const EICR: usize = 0x0_0800;
pub const EIAC: usize = 0x0_0810;
pub const EIMS: usize = 0x0_0880;
pub const EIMC: usize = 0x0_0888;
pub const GPIE: usize = 0x0_0898;
pub const IVAR_MISC: usize = 0x0_0a00;
pub const RDRXCTL: usize = 0x0_2f00;
pub const QDE: usize = 0x0_2f04;
pub const RXCTRL: usize = 0x0_3000;
pub const FCRTH: usize = 0x0_3260;
pub const RXPBSIZE: usize = 0x0_3c00;
pub const HLREG0: usize = 0x0_4240;
pub const MAXFRS: usize = 0x0_4268;
pub const AUTOC: usize = 0x0_42a0;
pub const LINKS: usize = 0x0_42a4;
pub const AUTOC2: usize = 0x0_42a8;
pub const ANLP1: usize = 0x0_42b0;
pub const MMNGC: usize = 0x0_42d0;
pub const RTTDCS: usize = 0x0_4900;
pub const RTTDQSEL: usize = 0x0_4904;
pub const RTTBCNRM: usize = 0x0_4980;
pub const RTTBCNRC: usize = 0x0_4984;
pub const DMATXCTL: usize = 0x0_4a80;
pub const PFMAILBOX: usize = 0x0_4b00;
pub const RFCTL: usize = 0x0_5008;
pub const FCTRL: usize = 0x0_5080;
pub const VLNCTRL: usize = 0x0_5088;
pub const MCSTCTRL: usize = 0x0_5090;
pub const VMTXSW: usize = 0x0_5180;
pub const VT_CTL: usize = 0x0_51b0;
pub const VFRE: usize = 0x0_51e0;
pub const MTA: usize = 0x0_5200;
pub const MRQC: usize = 0x0_5818;
pub const VMVIR: usize = 0x0_8000;
pub const VFTE: usize = 0x0_8110;
pub const MTQC: usize = 0x0_8120;
pub const PFVFSPOOF: usize = 0x0_8200;
pub const PFDTXGSWC: usize = 0x0_8220;
pub const SECRXCTRL: usize = 0x0_8d00;
pub const SECRXSTAT: usize = 0x0_8d04;
pub const VFTA: usize = 0x0_a000;
pub const RAL: usize = 0x0_a200;
pub const RAH: usize = 0x0_a204;
pub const MPSAR: usize = 0x0_a600;
pub const SAQF: usize = 0x0_e000;
pub const DAQF: usize = 0x0_e200;
pub const SDPQF: usize = 0x0_e400;
pub const FTQF: usize = 0x0_e600;
pub const L34T_IMIR: usize = 0x0_e800;
pub const VMOLR: usize = 0x0_f000;
pub const VLVF: usize = 0x0_f100;
pub const VLVFB: usize = 0x0_f200;
pub const UTA: usize = 0x0_f400;
pub const EEC: usize = 0x1_0010;
pub const SWSM: usize = 0x1_0140;
pub const GSSR: usize = 0x1_0160;
pub const GCR_EXT: usize = 0x1_1050;
pub const PFMBMEM: usize = 0x1_3000;

pub const QUEUES: usize = 128;
/// Within a queue's block.
pub const QUEUE_CONTROL: usize = 0x28;
pub const QUEUE_ENABLE: u32 = 1 << 25;

pub fn receive_block(queue: usize) -> usize {
    (if queue < 64 { 0x1000 } else { 0xd000 }) + queue % 64 * 0x40
}

pub fn transmit_block(queue: usize) -> usize {
    0x6000 + queue * 0x40
}
