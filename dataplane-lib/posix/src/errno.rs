//! Linux's error numbers.

use linux_raw_sys::errno;

/// It is as wide as a result, so that either comes back in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u64);

pub type Result<T = u64> = core::result::Result<T, Errno>;

macro_rules! errnos {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(errno::$name as u64);)*
    };
}

errnos! {
    E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADF EBUSY ECHILD ECONNABORTED
    ECONNREFUSED ECONNRESET EDESTADDRREQ EEXIST EFAULT EFBIG EHOSTUNREACH EINPROGRESS EINTR EINVAL
    EIO EISCONN EISDIR ELOOP EMFILE EMLINK EMSGSIZE ENAMETOOLONG ENETDOWN ENETUNREACH ENOBUFS ENFILE ENODEV ENOLCK ENOENT ENOEXEC
    ENOMEM ENOPROTOOPT ENOSPC ENOSYS ENOTCONN ENOTDIR ENOTEMPTY ENOTSOCK ENOTTY ENXIO EOPNOTSUPP EPERM EPIPE
    EPROTONOSUPPORT EPROTOTYPE ERANGE EROFS ESOCKTNOSUPPORT ESPIPE ESRCH ETIMEDOUT EXDEV
}

/// A signal came first. The call is made again after the handler if that has `SA_RESTART`, and is EINTR
/// if not. The program never sees this or [`ALWAYS_RESTART`].
pub const RESTART: Errno = Errno(512);
pub const ALWAYS_RESTART: Errno = Errno(513);

impl Errno {
    pub fn encode(result: Result) -> u64 {
        result.unwrap_or_else(|Errno(code)| code.wrapping_neg())
    }

    pub fn decode(register: u64) -> Result {
        match register.wrapping_neg() {
            code @ 1..4096 => Err(Errno(code)),
            _ => Ok(register),
        }
    }

    /// A number from another application, which must not pass for one of the library's own signs.
    pub fn from_peer(code: u16) -> Self {
        let is_real = (1..=errno::EHWPOISON as u16).contains(&code);
        Some(Self(code.into()))
            .filter(|errno| is_real && ![EINTR, EAGAIN, EPIPE].contains(errno))
            .unwrap_or(EIO)
    }

    /// For a call that Linux restarts after a handler with `SA_RESTART`.
    pub fn restartable(self) -> Self {
        if self == EINTR { RESTART } else { self }
    }
}

impl From<arrakis_abi::Error> for Errno {
    fn from(error: arrakis_abi::Error) -> Self {
        use arrakis_abi::Error;
        match error {
            Error::Invalid => EINVAL,
            Error::BadAddress => EFAULT,
            Error::Denied => EACCES,
            Error::InUse => EBUSY,
            Error::NoMemory | Error::Exhausted => ENOMEM,
            Error::NoSpace => ENOSPC,
            Error::WouldBlock => EAGAIN,
            Error::Interrupted => EINTR,
            Error::TimedOut => ETIMEDOUT,
            Error::Closed => EPIPE,
            _ => EIO,
        }
    }
}

/// Fails with `errno` unless `condition` holds.
#[inline]
pub fn require(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(errno) }
}
