//! Mediated VICs, driven with none of the library's own checks.

use super::Outcome;
use arrakis_abi::Handle;
use arrakis_abi::control::Source;
use arrakis_abi::filter::Filter;
use arrakis_abi::mediator::TRANSMIT_RING;
use arrakis_queue::disk::Operation;
use arrakis_queue::host::{self, OwnedHandle};
use arrakis_queue::link::{Checksums, MAX_FRAME};
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::ring::Shared;
use arrakis_queue::ring::blocks::{Client, DATA, Request};
use arrakis_queue::ring::packets::{Consumer, Producer};
use dataplane_lib::caladan::device::DeviceError;
use std::net::IpAddr;
use std::time::Duration;

pub struct Vsic {
    pub memory: Shared,
    handle: Handle,
    doorbell: OwnedHandle,
    ring: Client,
    vsas: Vec<OwnedHandle>,
}

impl Vsic {
    pub fn create() -> Outcome<Self> {
        let (vsic, info) = host::create_vsic()?;
        let len = info.ring_len.ok_or("the VSIC is not mediated")?;
        let memory = Shared::map(vsic, len as usize, &mut PlainMapper)?;
        let (ring, doorbell) = (
            Client::new(memory.clone()),
            host::create_doorbell(Source::Queue { vic: info.handle, queue: 0 })?,
        );
        Ok(Self { memory, handle: info.handle, doorbell, ring, vsas: Vec::new() })
    }

    pub fn assign(&mut self, name: &str) -> Outcome<Handle> {
        let (vsa, info) = host::acquire_vsa(name)?;
        host::assign_vsa(self.handle, info.handle)?;
        self.vsas.push(vsa);
        Ok(info.handle)
    }

    pub fn call(&mut self, request: Request) -> Result<(), DeviceError> {
        self.ring.submit(request).expect("the ring is empty");
        if self.ring.publish() {
            host::ring(self.handle).unwrap();
        }
        loop {
            self.ring.arm();
            match self.ring.poll() {
                Some((_, result)) => return result,
                None => _ = host::wait(&[self.doorbell.handle()], None, None),
            }
        }
    }

    pub fn write(&mut self, vsa: Handle, offset: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        self.memory.write(DATA, bytes);
        self.call(Request {
            operation: Operation::Write,
            vsa,
            offset,
            len: bytes.len() as u32,
            staged: 0,
        })
    }

    pub fn read(&mut self, vsa: Handle, offset: u64, len: u32) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0xcc; len as usize];
        self.memory.write(DATA, &bytes);
        self.call(Request { operation: Operation::Read, vsa, offset, len, staged: 0 })?;
        self.memory.read(DATA, &mut bytes);
        Ok(bytes)
    }
}

pub struct Vnic {
    pub memory: Shared,
    pub mac: [u8; 6],
    handle: Handle,
    transmit: Producer,
    receive: Consumer,
    _filter: OwnedHandle,
}

impl Vnic {
    pub fn create(address: IpAddr) -> Outcome<Self> {
        let (vnic, info) = host::create_vnic(address)?;
        let filter = host::create_filter(Filter::EVERYTHING)?;
        host::assign_filter(info.handle, 0, filter.handle())?;
        let memory = Shared::map(vnic, info.registers_len as usize, &mut PlainMapper)?;
        let transmit = Producer::new(memory.part(0, TRANSMIT_RING));
        let receive = Consumer::new(memory.part(TRANSMIT_RING, memory.size() - TRANSMIT_RING));
        Ok(Self { memory, mac: info.mac, handle: info.handle, transmit, receive, _filter: filter })
    }

    pub fn send(&mut self, frame: &[u8]) {
        while !self.transmit.push(frame, Checksums::Good) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.transmit.publish() {
            host::ring(self.handle).unwrap();
        }
    }

    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let mut frame = vec![0; MAX_FRAME];
        self.receive.look();
        let (len, _) = self.receive.pop(&mut frame)?.unwrap();
        self.receive.release();
        frame.truncate(len);
        Some(frame)
    }
}
