//! Linux's error numbers, for the calls that are Linux's.

use arrakis_abi::Error;
use linux_raw_sys::errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(u32);

macro_rules! errors {
    ($($name:ident)*) => { $(pub const $name: Errno = Errno(errno::$name);)* };
}

errors!(EACCES EAGAIN EBUSY ECHILD EEXIST EFAULT EINTR EINVAL ENODEV ENOMEM ENOSYS EPERM ESRCH);
errors!(ETIMEDOUT);

impl Errno {
    /// The value of a call's return register.
    pub fn encode(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }
}

/// For the code that Arrakis's own calls share with Linux's.
impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            EACCES | EPERM => Self::Denied,
            EEXIST | EBUSY => Self::InUse,
            EFAULT => Self::BadAddress,
            ENOMEM => Self::NoMemory,
            _ => Self::Invalid,
        }
    }
}
