//! What an application's processes share.

use crate::edge::{channel, devices::Devices, lock::Lock, stacks};
use crate::file::{console::Input, doorbell::Doorbells, signals};
use crate::memory::segments::Segments;
use crate::network::Network;
use crate::process::Processes;
use crate::reporter::Reporter;
use crate::socket::unix;
use crate::time::timer::Timers;
use crate::vfs::Vfs;
use crate::wait::Waiter;
use alloc::collections::BTreeSet;
use arrakis_abi::Handle;
use arrakis_abi::grant::Grant;
use arrakis_abi::root::Launch;
use core::sync::atomic::AtomicU64;

pub struct Application {
    pub launch: Launch,
    pub grant: Grant,
    /// The memory object of the root image.
    pub root_object: Handle,
    pub processes: Lock<Processes>,
    pub devices: Devices,
    pub channels: channel::Slots,
    pub stacks: stacks::Slots,
    pub doorbells: Doorbells,
    pub segments: Segments,
    pub signal_readers: signals::Readers,
    pub timers: Timers,
    pub unix_names: unix::Names,
    pub network: Network,
    pub vfs: Vfs,
    pub input: Input,
    pub reporter: Reporter,
    /// Held while one epoll goes into another, so that no two threads close a circle.
    pub epoll_nesting: Lock<()>,
    pub lock_wait_nanos: AtomicU64,
    /// Wakes the keeper.
    pub keeper: Waiter,
    /// The unserved calls that the log has named.
    pub unserved: Lock<BTreeSet<u64>>,
}

impl Application {
    pub fn new(root: &'static [u8], root_object: Handle) -> Self {
        let mut launch: Launch = postcard::from_bytes(root).expect("the root image has an index");
        let grant = arrakis_queue::host::grant().expect("an application has a grant");
        let entries = core::mem::take(&mut launch.entries);
        Self {
            vfs: Vfs::new(root, entries, &launch, &grant),
            network: Network::new(&grant),
            launch,
            grant,
            root_object,
            processes: Lock::default(),
            devices: Devices::default(),
            channels: channel::Slots::default(),
            stacks: stacks::Slots::default(),
            doorbells: Doorbells::default(),
            segments: Segments::default(),
            signal_readers: signals::Readers::default(),
            timers: Timers::default(),
            unix_names: unix::Names::default(),
            input: Input::default(),
            reporter: Reporter::new(),
            epoll_nesting: Lock::default(),
            lock_wait_nanos: AtomicU64::new(0),
            keeper: Waiter::default(),
            unserved: Lock::default(),
        }
    }
}
