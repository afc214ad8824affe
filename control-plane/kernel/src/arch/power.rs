//! ACPI's fixed hardware: its timer, and turning the machine off.

use arrakis_drivers::firmware::acpi::SoftOff;
use spin::Once;
use x86_64::instructions::port::Port;

/// QEMU's `isa-debug-exit`, which exits with twice the value plus one.
const DEBUG_EXIT: u16 = 0xf4;
const SLEEP_TYPE: u16 = 7 << 10;
const SLEEP_ENABLE: u16 = 1 << 13;

static SOFT_OFF: Once<Option<SoftOff>> = Once::new();

pub fn init(soft_off: Option<SoftOff>) {
    SOFT_OFF.call_once(|| soft_off);
}

pub fn read_timer(port: u16) -> u32 {
    // SAFETY: reading the timer has no effect.
    unsafe { Port::new(port).read() }
}

pub fn off(success: bool) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe {
        if crate::console::has_command() {
            Port::new(DEBUG_EXIT).write(u8::from(!success));
        }
        if let Some(Some(SoftOff { port, sleep_type })) = SOFT_OFF.get() {
            // Some chipsets want the type before the order.
            let mut control = Port::<u16>::new(*port);
            let typed =
                control.read() & !(SLEEP_TYPE | SLEEP_ENABLE) | u16::from(sleep_type & 7) << 10;
            control.write(typed);
            control.write(typed | SLEEP_ENABLE);
        }
    }
    loop {
        x86_64::instructions::hlt();
    }
}
