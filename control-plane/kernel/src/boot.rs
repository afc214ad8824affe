//! From the boot protocol's hand-over to the first idle CPU.

use crate::acpi::Acpi;
use crate::application::Application;
use crate::arch::{apic, cpu, power, smp, trap};
use crate::io::Io;
use crate::kernel::Kernel;
use crate::loader::Loader;
use crate::memory::{self, MemoryObject, PAGE, Ram, frames, heap};
use crate::{clock, console, fail, log};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::boot::{MAGIC, Machine, Span};
use arrakis_abi::{console::FromMachine, grant::Grant};
use arrakis_policy::supervisor::Supervisor;

/// What any boot protocol tells the kernel. Addresses are physical.
pub struct BootInfo {
    /// Memory that holds neither firmware, the kernel nor the boot image.
    pub ram: Ram,
    pub image: &'static [u8],
    pub rsdp: u64,
}

/// Memory left outside the grants, for what drivers take after boot.
const DRIVER_RESERVE: u64 = 1 << 20;

pub fn start(info: BootInfo) -> ! {
    memory::init(info.ram);
    console::init();
    let acpi = Acpi::read(info.rsdp).unwrap_or_else(|| fail!("the ACPI tables are incomplete"));
    power::init(acpi.soft_off);
    cpu::init(0);
    apic::init(acpi.local_apic);
    clock::calibrate(acpi.timer_port);

    let machine = postcard::from_bytes::<Machine>(info.image).ok().filter(|m| m.magic == MAGIC);
    let machine = machine.unwrap_or_else(|| fail!("the boot image is missing or of another build"));
    console::set_verbose(machine.verbose);
    let part = |span: Span| {
        span.of(info.image)
            .filter(|bytes| (bytes.as_ptr() as u64).is_multiple_of(PAGE))
            .unwrap_or_else(|| fail!("the boot image is cut short or misaligned"))
    };
    let program = |span, name: &str| match Loader::parse(part(span)) {
        Some(loader) => Rc::new(loader),
        None => fail!("the {name} is not a static x86-64 ELF program"),
    };
    let loader = program(machine.loader, "loader");

    let grants: Vec<_> = machine.applications.iter().map(|app| &app.grant).collect();
    let io = Io::new(&acpi, &grants, machine.claim);
    let cpus = smp::start(&acpi.apic_ids);
    make_room(&grants, io.set_aside());
    log!("{cpus} CPUs at {} MHz, {} MiB free", clock::megahertz(), frames::free_bytes() >> 20);

    let supervisor = Supervisor::new(&machine.applications);
    let applications = machine.applications.into_iter().map(|app| {
        let loader = if app.service { program(app.root, &app.grant.name) } else { loader.clone() };
        Application::new(app.grant, loader, Rc::new(MemoryObject::image(part(app.root))))
    });
    trap::install(Kernel::new(io, applications.collect(), supervisor, cpus));
    console::send(&FromMachine::Hello);
    trap::idle()
}

/// Makes sure that every application can use all of its grant at once. Some may be `set_aside` already.
fn make_room(grants: &[&Grant], set_aside: u64) {
    let sum =
        |part: fn(u64) -> u64| grants.iter().map(|g| part(g.memory)).fold(0, u64::saturating_add);
    let (granted, records) = (sum(|memory| memory), sum(heap::share_of));
    let free =
        (frames::free_bytes() + set_aside).saturating_sub(records).saturating_sub(DRIVER_RESERVE);
    if granted > free {
        fail!(
            "too little memory: the applications are granted {} MiB and the machine has {} MiB free",
            granted.div_ceil(1 << 20),
            free >> 20
        );
    }
    heap::grow(records);
}
