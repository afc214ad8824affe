//! `execve`. Everything that can be refused is checked first, into a [`Plan`]; then the library restarts in
//! a fresh address space and carries the plan out.

use super::elf::Image;
use super::users::credentials;
use super::{current, exit, find, stack, thread};
use crate::edge::entry::{self, Launcher, Registers};
use crate::edge::start::{self, log};
use crate::edge::{host, layout, user};
use crate::errno::{E2BIG, EACCES, ELOOP, ENAMETOOLONG, ENOEXEC, ENOMEM, Result, require};
use crate::signal;
use crate::vfs::{self, Inode, path, permission};
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general::{AT_FDCWD, SIGKILL, SIGSEGV, X_OK};

/// Linux's limits.
const MAX_ARGUMENT: usize = 128 << 10;
const MAX_ARGUMENTS: usize = 2 << 20;
const MAX_SCRIPT_DEPTH: usize = 4;

pub struct Plan {
    pub(super) program: Image,
    pub(super) interpreter: Option<Image>,
    /// As the caller gave it.
    pub(super) path: Vec<u8>,
    pub(super) arguments: Vec<Vec<u8>>,
    pub(super) environment: Vec<Vec<u8>>,
    /// Where the program is, with no symbolic link on the way.
    location: Vec<u8>,
}

fn open_executable(name: &[u8]) -> Result<(Arc<Inode>, Vec<u8>)> {
    let (inode, found) = path::open(AT_FDCWD, name, path::Follow::Yes)?;
    let stat = inode.node().stat()?;
    require(
        stat.kind == vfs::Kind::File && permission::allows(&credentials(), &stat, X_OK),
        EACCES,
    )?;
    Ok((inode, found.location()?))
}

/// The interpreter and its optional argument, if `head` starts a script.
fn script_command(head: &[u8]) -> Option<Vec<Vec<u8>>> {
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.trim_ascii();
    let (program, rest) =
        line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    Some(
        [program, rest.trim_ascii()]
            .into_iter()
            .filter(|word| !word.is_empty())
            .map(Vec::from)
            .collect(),
    )
}

impl Plan {
    pub fn new(
        path: &[u8],
        mut arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
    ) -> Result<Self> {
        if arguments.is_empty() {
            arguments = vec![Vec::new()];
        }
        let mut name = path.to_vec();
        for _ in 0..=MAX_SCRIPT_DEPTH {
            let (inode, location) = open_executable(&name)?;
            let mut head = [0; 256];
            let len = inode.read(0, &mut head)?;
            if let Some(command) = script_command(&head[..len]) {
                arguments[0] =
                    core::mem::replace(&mut name, command.first().ok_or(ENOEXEC)?.clone());
                arguments.splice(0..0, command);
                continue;
            }
            let program = Image::parse(inode)?;
            let interpreter = match program.interpreter()? {
                Some(name) => Some(Image::parse(open_executable(&name)?.0)?),
                None => None,
            };
            return Ok(Self {
                program,
                interpreter,
                path: path.to_vec(),
                arguments,
                environment,
                location,
            });
        }
        Err(ELOOP)
    }
}

/// Reads a null-ended array of strings, and takes their size from `room`.
fn read_strings(mut address: u64, room: &mut usize) -> Result<Vec<Vec<u8>>> {
    let mut strings = Vec::new();
    while let Some(pointer @ 1..) = user::read_optional::<u64>(address)? {
        crate::edge::arena::has_room()?;
        let string = user::read_string(pointer, MAX_ARGUMENT)
            .map_err(|errno| if errno == ENAMETOOLONG { E2BIG } else { errno })?;
        *room = room.checked_sub(string.len() + 1 + size_of::<u64>()).ok_or(E2BIG)?;
        strings.try_reserve(1).map_err(|_| ENOMEM)?;
        strings.push(string);
        address += 8;
    }
    Ok(strings)
}

pub fn execve(name: u64, arguments: u64, environment: u64) -> Result {
    let mut room = MAX_ARGUMENTS;
    let arguments = read_strings(arguments, &mut room)?;
    let environment = read_strings(environment, &mut room)?;
    // For the copies that loading makes, when it is too late to refuse.
    crate::edge::arena::has_room_for(3 * (MAX_ARGUMENTS - room))?;
    let plan = Plan::new(&path::read(name)?, arguments, environment)?;
    signal::block_all()?;
    thread().plan.set(Some(Box::new(plan)));

    exit::end_other_threads();
    let process = current();
    process.live_threads.store(1, SeqCst);
    process.last_thread.store(0, SeqCst);
    process.timers.lock().created.clear();
    let closed = process.files.lock().take_close_on_exec();
    closed.into_iter().for_each(|file| file.close(process));
    let errno = start::reexec();
    log(format_args!(
        "process {} cannot get a new address space: errno {}",
        process.pid(),
        errno.0
    ));
    exit::by_signal(SIGKILL)
}

/// The block of the thread that restarted the library.
pub fn successor() -> Launcher {
    let process = find(host::getpid()).expect("a process that restarts is listed");
    process.threads.lock()[0].launcher()
}

pub extern "C" fn resume() -> ! {
    current().leave_address_space();
    super::begin();
    entry::enter_program()
}

/// Loads the thread's plan, if it has one, and points the thread's registers at the new program.
pub(super) fn load_planned() {
    let Some(plan) = thread().plan.take() else { return };
    let process = current();
    for (signal, action) in (1..).zip(process.actions.lock().iter_mut()) {
        *action = action.after_exec();
        action.install(signal);
    }
    thread().signals.stack.take();
    super::identity::set_name(plan.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    let mut settings = process.settings.lock();
    settings.credentials.after_exec();
    settings.program = Arc::new(plan.location.clone());
    settings.arguments =
        Arc::new(plan.arguments.iter().flat_map(|text| text.iter().copied().chain([0])).collect());
    drop(settings);

    let loaded = load(&plan);
    drop(plan);
    match loaded {
        Ok(registers) => entry::current().registers.set(registers),
        Err(errno) => {
            log(format_args!(
                "process {} cannot load its program: errno {}",
                process.pid(),
                errno.0
            ));
            exit::by_signal(if signal::is_held() { SIGKILL } else { SIGSEGV })
        }
    }
}

fn load(plan: &Plan) -> Result<Registers> {
    const INTERRUPTS_ON: u64 = 0x202;
    let program = plan.program.load()?;
    let interpreter = plan.interpreter.as_ref().map(Image::load).transpose()?;
    let rsp = stack::build(plan, &program, interpreter.as_ref())?;
    let rip = interpreter.unwrap_or(program).entry;
    // A fault within the library's range would pass for the library's own.
    require(layout::is_programs(rip, 1), ENOEXEC)?;
    Ok(Registers { rip, rsp, flags: INTERRUPTS_ON, ..Registers::default() })
}
