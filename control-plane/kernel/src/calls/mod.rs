//! The table of system calls.

mod clone;
mod control;
mod futex;
mod memory;
mod signal;
mod streams;
mod system;
pub mod time;
mod wait;

use crate::arch::trap::General;
use crate::errno::{ENOSYS, Errno};
use crate::kernel::Kernel;
use crate::memory::OutOfMemory;
use crate::task::Id;
use arrakis_abi::console::Exit;
use arrakis_abi::{Error, Handle, call};
use linux_raw_sys::general as linux;

/// Why a call gives no value.
pub enum Stop {
    Failed(Errno),
    /// The failure of one of Arrakis's own calls.
    Refused(Error),
    /// The thread sleeps, has ended, or goes on elsewhere.
    Unfinished,
}

pub type Outcome = Result<u64, Stop>;

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<OutOfMemory> for Stop {
    fn from(error: OutOfMemory) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Kernel {
    /// Makes one attempt at the call of this CPU's thread.
    pub fn serve_call(&mut self, id: Id) {
        let General { rax: number, rdi, rsi, rdx, r10, r8, r9, .. } =
            self.threads[id].registers.general;
        let arguments = [rdi, rsi, rdx, r10, r8, r9];
        let is_ours = call::NUMBERS.contains(&number);
        let mut failure = None;
        let result = self.retrying(id, |kernel| {
            let call = kernel.threads[id].call_mut();
            // A call that pauses would otherwise start again for ever.
            if let Some(error) = failure.filter(|_| core::mem::replace(&mut call.is_retried, true))
            {
                return Err(error);
            }
            let outcome = match (call.populating.take(), is_ours) {
                (Some(populating), _) => kernel.populate(id, populating),
                (None, true) => kernel.arrakis_call(id, number, arguments),
                (None, false) => kernel.linux_call(id, number, arguments),
            };
            let result = outcome.map(Some).or_else(|stop| match stop {
                Stop::Unfinished => Ok(None),
                Stop::Refused(error) => Err(Error::encode(Err(error))),
                Stop::Failed(errno) if is_ours => Err(Error::encode(Err(errno.into()))),
                Stop::Failed(errno) => Err(errno.encode()),
            });
            result.inspect_err(|&error| failure = Some(error))
        });
        if let Ok(Some(value)) | Err(value) = result {
            self.threads[id].finish(value);
        }
    }

    fn arrakis_call(&mut self, id: Id, number: u64, arguments: [u64; 6]) -> Outcome {
        let [a, b, c, d, ..] = arguments;
        match number {
            call::CONTROL => self.control(id, a, b, c, d),
            call::MAP => self.map_object(id, arguments),
            call::WAIT => self.wait(id, arguments),
            call::RING => Ok(self.plane.borrow_mut().ring(self, id.app, Handle(a)).map(|()| 0)?),
            call::DISPATCH => self.set_dispatch(id, a, b, c),
            call::REEXEC => self.reexec(id, a),
            call::CONSOLE_WRITE => self.console_write(id, a, b, c),
            call::CONSOLE_READ => self.console_read(id, a, b),
            call::REPORT => Ok(self.application(id).start_info.report.0),
            call::MACHINE => Ok(self.application(id).start_info.machine.0),
            _ => Err(Error::Unsupported.into()),
        }
    }

    fn linux_call(&mut self, id: Id, number: u64, arguments: [u64; 6]) -> Outcome {
        let [a, b, c, d, e, _] = arguments;
        let process = self.threads[id].process;
        match u32::try_from(number).map_err(|_| ENOSYS)? {
            linux::__NR_mmap => self.mmap(id, arguments),
            linux::__NR_munmap => self.munmap(id, a, b),
            linux::__NR_mprotect => self.mprotect(id, a, b, c),
            linux::__NR_mremap => self.mremap(id, a, b, c, d as u32, e),
            linux::__NR_madvise => self.madvise(id, a, b, c as u32),

            linux::__NR_clone => self.clone_thread(id, a as u32, b, c, d, e),
            linux::__NR_exit => {
                self.exit_thread(id, a as u8);
                Err(Stop::Unfinished)
            }
            linux::__NR_exit_group => {
                self.exit_process(process, Exit::Code(a as u8));
                Err(Stop::Unfinished)
            }
            linux::__NR_wait4 => self.wait4(id, a as i32, b, c as u32, d),
            linux::__NR_waitid => self.waitid(id, a as u32, b as i32, c, d as u32, e),
            linux::__NR_getpid => Ok(process.number.into()),
            linux::__NR_gettid => Ok(id.number.into()),
            linux::__NR_getppid => {
                Ok(self.processes[process].parent.map_or(0, |p| p.number.into()))
            }
            linux::__NR_arch_prctl => self.arch_prctl(id, a as u32, b),

            linux::__NR_futex => self.futex(id, arguments),
            linux::__NR_set_robust_list => self.set_robust_list(id, a, b),
            linux::__NR_set_tid_address => {
                self.threads[id].clear_on_exit = a;
                Ok(id.number.into())
            }

            linux::__NR_rt_sigaction => self.sigaction(id, a as u32, b, c, d),
            linux::__NR_rt_sigprocmask => self.sigprocmask(id, a as u32, b, c, d),
            linux::__NR_rt_sigreturn => self.sigreturn(id),
            linux::__NR_sigaltstack => self.sigaltstack(id, a, b),
            linux::__NR_rt_sigpending => self.sigpending(id, a, b),
            linux::__NR_rt_sigsuspend => self.sigsuspend(id, a, b),
            linux::__NR_rt_sigtimedwait => self.sigtimedwait(id, a, b, c, d),
            linux::__NR_kill => self.kill_processes(id, a as i32, b as u32),
            linux::__NR_tgkill => self.tgkill(id, a as i32, b as i32, c as u32, None),
            linux::__NR_rt_sigqueueinfo => self.sigqueueinfo(id, a as i32, b as u32, c),
            linux::__NR_rt_tgsigqueueinfo => self.tgkill(id, a as i32, b as i32, c as u32, Some(d)),

            linux::__NR_clock_gettime => self.clock_gettime(id, a as i32, b),
            linux::__NR_clock_nanosleep => self.clock_nanosleep(id, a as u32, b as u32, c, d),
            linux::__NR_setitimer => self.setitimer(id, a as u32, b, c),
            linux::__NR_getitimer => self.getitimer(id, a as u32, b),

            linux::__NR_sched_yield => self.yield_cpu(id),
            linux::__NR_sched_getaffinity => self.sched_getaffinity(id, a as u32, b as u32, c),
            linux::__NR_getcpu => self.getcpu(id, a, b),
            linux::__NR_getrusage => self.getrusage(id, a as i32, b),
            linux::__NR_getrandom => self.getrandom(id, a, b, c as u32),
            linux::__NR_sysinfo => self.sysinfo(id, a),
            _ => Err(ENOSYS.into()),
        }
    }
}
