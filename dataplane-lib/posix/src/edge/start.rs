//! The first code in an address space, and the last.

use super::entry::{self, Launcher};
use super::host::{self, Signals};
use super::{arena, machine, vdso};
use crate::app::Application;
use crate::errno::{EINVAL, Errno, Result};
use arrakis_abi::console::Stream;
use arrakis_abi::control::{Reply, Request};
use arrakis_abi::start::StartInfo;
use arrakis_abi::{Error, Handle, call};
use core::fmt::Write;

/// Linux and the kernel leave the stack aligned differently.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    core::arch::naked_asm!("and rsp, -16", "call {}", sym begin)
}

extern "C" fn begin(given: Option<&StartInfo>) -> ! {
    // SAFETY: nothing has run yet.
    let start = &unsafe { arrakis_queue::host::linux::start(given) };
    let (launcher, work) = set_up(start).unwrap_or_else(|errno| {
        log(format_args!("the memory grant is too small to start (errno {})", errno.0));
        host::exit_process(crate::keeper::CANNOT_RUN)
    });
    entry::catch_calls();
    launcher.adopt(work)
}

fn set_up(start: &StartInfo) -> Result<(Launcher, extern "C" fn() -> !)> {
    let root = machine::attach(start)?;
    vdso::install()?;
    if start.resume != 0 {
        arena::attach(Handle(!start.resume))?;
        return Ok((crate::process::exec::successor(), crate::process::exec::resume));
    }
    let object = create_arena_object()?;
    arena::attach(object)?;
    // SAFETY: this is the application's first code, and `Application::new` only builds a value.
    unsafe { arena::create(object, || Application::new(root, start.root)) }?;
    let work = if start.standby == 0 { crate::keeper::run } else { crate::keeper::stand_by };
    Ok((crate::keeper::create()?, work))
}

/// The one control call that is made before there is a heap.
fn create_arena_object() -> Result<Handle> {
    let (mut request, mut reply) = ([0; 16], [0; call::MAX_MESSAGE]);
    let request = postcard::to_slice(&Request::CreateMemory { len: arena::LEN }, &mut request)
        .map_err(|_| EINVAL)?;
    let reply_address = reply.as_mut_ptr().expose_provenance() as u64;
    let arguments =
        [host::address_of(request), request.len() as u64, reply_address, reply.len() as u64];
    // SAFETY: only reads `request` and writes `reply`.
    Error::decode(unsafe { host::raw(call::CONTROL, arguments) })?;
    match Reply::take(&mut &reply[..]) {
        Ok(Reply::Handle(object)) => Ok(object),
        _ => Err(EINVAL),
    }
}

/// Starts the library again in a fresh address space. Returns only if the host refuses.
pub fn reexec() -> Errno {
    // SAFETY: the thread goes on from `_start`, and all that it still needs is in the arena.
    let refusal = Error::decode(unsafe { host::raw(call::REEXEC, [!arena::object().0]) });
    refusal.err().unwrap_or(Error::Invalid).into()
}

/// Writes one line to the operator. It allocates nothing, so it works when nothing else does.
pub fn log(line: core::fmt::Arguments) {
    struct Line([u8; 512], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            let len = text.len().min(self.0.len() - 1 - self.1);
            self.0[self.1..][..len].copy_from_slice(&text.as_bytes()[..len]);
            self.1 += len;
            Ok(())
        }
    }
    let mut text = Line([b'\n'; 512], 0);
    _ = text.write_fmt(line);
    let mut rest = &text.0[..=text.1];
    while !rest.is_empty() {
        match host::console_write(Stream::Log, rest, Signals::Wait) {
            Ok(written) => rest = &rest[written..],
            Err(crate::errno::EINTR) => {}
            Err(_) => return,
        }
    }
}

/// The thread may hold a lock, so the whole application ends; its storage recovers as after a power cut.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    log(format_args!("the library failed: {}", info.message()));
    if let Some(location) = info.location() {
        log(format_args!("at {location}"));
    }
    super::linux::end_application(linux_raw_sys::general::SIGKILL);
    _ = host::kill(crate::keeper::PID as i32, linux_raw_sys::general::SIGKILL);
    host::exit_process(crate::keeper::CANNOT_RUN)
}
