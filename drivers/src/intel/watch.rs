//! Keeps a virtual function in service through link changes and resets.

use super::mailbox::{Mailbox, News};
use super::message::{Groups, groups};
use super::vf::{Fault, Model, STATUS, read_live};
use crate::hal::{Clock, Mmio};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::{net::Ipv6Addr, time::Duration};

/// Joining can take seconds to fail, so it is not tried again sooner unless there is news.
const RETRY: Duration = Duration::from_secs(10);
const JOINED: u64 = u64::MAX;

/// How many times a function has been reset. Its rings must be started again when this changes.
pub type Epoch = u32;

/// Resets a function, and returns the MAC address that its host's administrator has given it, if any.
pub fn appointed_mac(model: &Model, registers: &impl Mmio, clock: &impl Clock) -> Option<[u8; 6]> {
    Mailbox { layout: model.mailbox?, registers, clock }.reset().ok()?
}

/// Each of a function's queues has a clone, and whichever looks first does what is needed.
#[derive(Clone, Debug)]
pub struct Watch<R> {
    model: &'static Model,
    registers: R,
    mac: [u8; 6],
    groups: Option<Groups>,
    queues: u16,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    /// Held by the queue that is at the mailbox.
    is_busy: AtomicBool,
    epoch: AtomicU32,
    /// When to join again, in seconds, or [`JOINED`].
    join_at: AtomicU64,
    /// It need not be read again until there is news.
    had_link: AtomicBool,
}

impl<R: Mmio> Watch<R> {
    /// Has the function served at `mac`, in epoch 0.
    pub fn start(
        model: &'static Model,
        registers: R,
        mac: [u8; 6],
        clock: &impl Clock,
    ) -> Result<Self, Fault> {
        let offered = match model.mailbox {
            Some(layout) => Mailbox { layout, registers: &registers, clock }.join(mac)?,
            None => model.queues,
        };
        let shared = Arc::new(Shared {
            is_busy: false.into(),
            epoch: 0.into(),
            join_at: JOINED.into(),
            had_link: false.into(),
        });
        Ok(Self { model, registers, mac, groups: None, queues: offered.min(model.queues), shared })
    }

    /// Has IPv6's questions about these addresses let in, where they must be asked for. Do it before cloning.
    pub fn listen(
        &mut self,
        addresses: impl Iterator<Item = Ipv6Addr>,
        clock: &impl Clock,
    ) -> Result<(), Fault> {
        let Some(layout) = self.model.mailbox.filter(|layout| layout.names_groups) else {
            return Ok(());
        };
        self.groups = Some(groups(addresses).ok_or(Fault::Refused("over 29 IPv6 addresses"))?);
        self.name_groups(&Mailbox { layout, registers: &self.registers, clock })
    }

    fn name_groups(&self, mailbox: &Mailbox<'_, R, impl Clock>) -> Result<(), Fault> {
        self.groups.map_or(Ok(()), |groups| mailbox.ask("multicast groups", &groups).map(drop))
    }

    /// How many queue pairs the function may use.
    pub fn queues(&self) -> u16 {
        self.queues
    }

    pub fn epoch(&self) -> Epoch {
        self.shared.epoch.load(Acquire)
    }

    /// Says whether the function can carry traffic. That takes one register read while all is well. After
    /// a reset it waits for the physical function's answers, and starts a new epoch.
    pub fn check(&self, clock: &impl Clock) -> Result<(), Fault> {
        let Some(layout) = self.model.mailbox.filter(|_| !self.shared.is_busy.swap(true, Acquire))
        else {
            return read_live(&self.registers, STATUS).map(drop);
        };
        let outcome = self.attend(&Mailbox { layout, registers: &self.registers, clock });
        self.shared.is_busy.store(false, Release);
        outcome
    }

    fn attend(&self, mailbox: &Mailbox<'_, R, impl Clock>) -> Result<(), Fault> {
        let Shared { epoch, join_at, had_link, .. } = &*self.shared;
        let news = mailbox.news().inspect_err(|_| join_at.store(0, Relaxed))?;
        if news != News::None {
            had_link.store(false, Relaxed);
        }
        if news == News::Forgotten || join_at.load(Relaxed) != JOINED {
            if news == News::None && mailbox.clock.now().as_secs() < join_at.load(Relaxed) {
                return Err(Fault::SilentMailbox);
            }
            let joined = mailbox.join(self.mac).and_then(|_| self.name_groups(mailbox));
            let retry_at = (mailbox.clock.now() + RETRY).as_secs();
            join_at.store(if joined.is_ok() { JOINED } else { retry_at }, Relaxed);
            joined?;
            epoch.fetch_add(1, Release);
            self.model.wake_queues(&self.registers);
        }
        if !had_link.load(Relaxed) {
            let (register, up) = self.model.link;
            if read_live(&self.registers, register)? & up == 0 {
                return Err(Fault::NoLink);
            }
            had_link.store(true, Relaxed);
        }
        Ok(())
    }
}
