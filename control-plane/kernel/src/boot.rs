//! From the boot protocol's hand-over to the first idle CPU.

use crate::application::Application;
use crate::arch::{apic, cpu, power, smp, trap};
use crate::firmware::{BootInfo, Origin};
use crate::io::{Io, Setting};
use crate::kernel::Kernel;
use crate::loader::Loader;
use crate::memory::{self, MemoryObject, PAGE, frames, heap, physical::firmware_bytes};
use crate::{clock, console, fail, log};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::boot::{MAGIC, Machine, Span};
use arrakis_abi::{console::FromMachine, grant::Grant};
use arrakis_drivers::firmware::acpi::{self, Acpi};
use arrakis_policy::{supervisor::Supervisor, terminal::Terminal};

/// Memory left outside the grants, for what drivers take after boot.
const DRIVER_RESERVE: u64 = 1 << 20;

pub fn start(mut info: BootInfo) -> ! {
    let entered_at = cpu::ticks();
    let low_page = info.set_memory_aside();
    let BootInfo { ram, image, origin } = info;
    memory::init(ram);
    let rsdp = origin.rsdp(firmware_bytes).unwrap_or_default();
    console::init(origin.is_command(), acpi::console(firmware_bytes, rsdp));
    let acpi = Acpi::read(firmware_bytes, rsdp).unwrap_or_else(|error| fail!("{error}"));
    power::init(acpi.soft_off);
    cpu::init(0);
    apic::init(acpi.dmar.map(|dmar| !dmar.opts_out_of_x2apic()));
    let calibration = clock::Calibration::begin(acpi.timer_port, entered_at);

    let image = firmware_bytes(image.start, (image.end - image.start) as usize).unwrap_or_default();
    let machine = postcard::from_bytes::<Machine>(image).ok().filter(|m| m.magic == MAGIC);
    let machine = machine.unwrap_or_else(|| fail!("the boot image is missing or of another build"));
    console::set_verbose(machine.verbose);
    if let Origin::Firmware { unix_time, .. } = origin {
        let names = machine.applications.iter().map(|app| app.grant.name.clone());
        let nanoseconds = unix_time.unwrap_or_default().saturating_mul(clock::SECOND);
        console::attach(Terminal::new(names, nanoseconds));
    }
    let part = |span: Span| {
        span.of(image)
            .filter(|bytes| (bytes.as_ptr() as u64).is_multiple_of(PAGE))
            .unwrap_or_else(|| fail!("the boot image is cut short or misaligned"))
    };
    let program = |span, name: &str| match Loader::parse(part(span)) {
        Some(loader) => Rc::new(loader),
        None => fail!("the {name} is not a static x86-64 ELF program"),
    };
    let loader = program(machine.loader, "loader");

    let grants: Vec<_> = machine.applications.iter().map(|app| &app.grant).collect();
    let setting = Setting { acpi: &acpi, origin, claim: machine.claim, chosen: &machine.devices };
    let io = Io::new(&setting, &grants);
    let cpus = low_page.map_or(1, |page| smp::start(&acpi.apic_ids, page));
    make_room(&grants, io.set_aside());
    calibration.finish();
    let (free, milliseconds) = (frames::free_bytes() >> 20, clock::now() / 1_000_000);
    log!("{cpus} CPUs at {} MHz, {free} MiB free, after {milliseconds} ms", clock::megahertz());

    let supervisor = Supervisor::new(&machine.applications);
    let applications = machine.applications.into_iter().map(|app| {
        let loader = if app.service { program(app.root, &app.grant.name) } else { loader.clone() };
        Application::new(app.grant, loader, Rc::new(MemoryObject::image(part(app.root))))
    });
    let mut kernel = Kernel::new(io, applications.collect(), supervisor, cpus);
    if !origin.is_command() {
        kernel.poll_console_later();
        clock::interrupt_at(0);
    }
    trap::install(kernel);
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
