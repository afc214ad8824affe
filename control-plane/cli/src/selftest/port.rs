//! A VNIC under test, driven as any application drives one.

use super::frames::Station;
use anyhow::{Context, Result, bail};
use arrakis_abi::control::{Enforcer, NicModel, Source};
use arrakis_abi::filter::Filter;
use arrakis_drivers::hal::Clock;
use arrakis_queue::host::{self, OwnedHandle};
use arrakis_queue::link::{Checksums, Link};
use arrakis_queue::{Nic, memory::PlainMapper};
use rustix::time::{ClockId, clock_gettime};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

/// For anything that should take no time at all.
pub const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }
}

/// Tries until there is an answer. It naps between tries, since an emulated card may need this CPU.
pub fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    Monotonic.wait_for(limit, || {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_micros(100));
            None
        })
    })
}

pub struct Port {
    filters: Vec<OwnedHandle>,
    pub nic: Nic,
    pub station: Station,
    pub model: NicModel,
}

impl Port {
    /// It has no filter and no receive buffers yet.
    pub fn open(address: IpAddr) -> Result<Self> {
        let IpAddr::V4(ip) = address else { bail!("{address} names no VNIC") };
        let (vnic, info) = host::create_vnic(address)?;
        let doorbell = host::create_doorbell(Source::Queue { vic: info.handle, queue: 0 })?;
        let nic = Nic::start(vnic, &info, doorbell, &mut PlainMapper, &Monotonic)?;
        Ok(Self {
            filters: Vec::new(),
            nic,
            station: Station { mac: info.mac, ip },
            model: info.model,
        })
    }

    /// Lets it send, and perhaps receive, all that its address covers.
    pub fn allow(&mut self, receive: bool) -> Result<()> {
        self.filters.clear();
        let filter = host::create_filter(Filter { receive, ..Filter::EVERYTHING })?;
        self.nic.assign_filter(filter.handle())?;
        self.filters.push(filter);
        Ok(())
    }

    /// Whether a card reads and writes this application's memory.
    pub fn is_direct(&self) -> bool {
        !matches!(self.model, NicModel::Mediated | NicModel::Linked)
    }

    /// Its own address in ARP. With none, a neighbour answers whatever its subnet, and remembers nothing.
    pub fn asker(&self) -> Station {
        let must_be_own = self.model.enforcers().1 == Enforcer::Mediator;
        Station {
            ip: if must_be_own { self.station.ip } else { Ipv4Addr::UNSPECIFIED },
            ..self.station
        }
    }

    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        within(PATIENCE, || self.nic.can_transmit().then_some(()))
            .context("the transmit ring stays full")?;
        self.nic.transmit(frame.len(), |buffer| buffer.copy_from_slice(frame));
        self.nic.flush();
        Ok(())
    }

    /// Passes over frames until `pick` wants one, since a real network has others.
    pub fn poll<T>(&mut self, mut pick: impl FnMut(&[u8], Checksums) -> Option<T>) -> Option<T> {
        loop {
            let (frame, checksums) = self.nic.receive()?;
            let picked = pick(&frame, checksums);
            self.nic.recycle(frame);
            self.nic.flush();
            if picked.is_some() {
                return picked;
            }
        }
    }
}
