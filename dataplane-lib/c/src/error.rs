//! Rust's errors, as errno and a message.

use dataplane_lib::caladan::{self, device::DeviceError};
use dataplane_lib::{Error, Refusal};
use libc::*;
use std::cell::RefCell;
use std::io::{self, ErrorKind, Write};

thread_local! {
    static MESSAGE: RefCell<Vec<u8>> = RefCell::new(vec![0]);
}

/// An errno, whose message has been left for [`dp_error`].
pub struct Failure(i32);

/// Why this thread's last failing call failed. The text lasts until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn dp_error() -> *const c_char {
    MESSAGE.with_borrow(|message| message.as_ptr().cast())
}

/// Does a call's work, and gives its value or a negative errno.
pub fn outcome<T: From<i32>>(work: impl FnOnce() -> Result<T, Failure>) -> T {
    work().unwrap_or_else(|Failure(errno)| T::from(-errno))
}

pub fn invalid(cause: &str) -> Failure {
    failure(EINVAL, cause)
}

fn failure(errno: i32, cause: impl std::fmt::Display) -> Failure {
    MESSAGE.with_borrow_mut(|message| {
        message.clear();
        write!(message, "{cause}\0").expect("a vector takes all");
    });
    Failure(errno)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno = match error {
            Error::NotOnArrakis => ENOSYS,
            Error::Refused { cause: Refusal::Denied, .. } | Error::Filtered => EACCES,
            Error::Refused { cause: Refusal::InUse, .. } | Error::Occupied { .. } => EBUSY,
            Error::Refused { cause: Refusal::NoMemory, .. } => ENOMEM,
            Error::Refused { cause: Refusal::NoSpace, .. } => ENOSPC,
            Error::Refused { cause: Refusal::Exhausted, .. } | Error::QueueFull => ENOBUFS,
            Error::Refused { cause: Refusal::Invalid, .. } => EINVAL,
            Error::NoQueue | Error::BadPacket | Error::ForeignPacket => EINVAL,
            Error::NoAddress => EADDRNOTAVAIL,
            _ => EIO,
        };
        failure(errno, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let errno = match error.kind() {
            ErrorKind::WouldBlock => EAGAIN,
            ErrorKind::NotConnected => ENOTCONN,
            ErrorKind::AddrInUse => EADDRINUSE,
            ErrorKind::AddrNotAvailable => EADDRNOTAVAIL,
            ErrorKind::ConnectionRefused => ECONNREFUSED,
            ErrorKind::ConnectionReset => ECONNRESET,
            ErrorKind::ConnectionAborted => ECONNABORTED,
            ErrorKind::BrokenPipe => EPIPE,
            ErrorKind::TimedOut => ETIMEDOUT,
            ErrorKind::NetworkUnreachable => ENETUNREACH,
            ErrorKind::HostUnreachable => EHOSTUNREACH,
            ErrorKind::PermissionDenied => EACCES,
            ErrorKind::OutOfMemory => ENOMEM,
            ErrorKind::Unsupported => EOPNOTSUPP,
            ErrorKind::InvalidInput => EINVAL,
            _ => EIO,
        };
        failure(errno, error)
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        let errno = match error {
            DeviceError::OutOfRange => ERANGE,
            DeviceError::NoSpace => ENOSPC,
            DeviceError::TimedOut => ETIMEDOUT,
            DeviceError::ReadOnly => EROFS,
            _ => EIO,
        };
        failure(errno, error)
    }
}

impl From<caladan::Error> for Failure {
    fn from(error: caladan::Error) -> Self {
        let errno = match error {
            caladan::Error::Device(error) => return error.into(),
            caladan::Error::Full | caladan::Error::TooSmall { .. } => ENOSPC,
            caladan::Error::TooLarge => EMSGSIZE,
            caladan::Error::OutOfMemory => ENOMEM,
            caladan::Error::NoSuchEntry => ENOENT,
            caladan::Error::Damaged { .. } => EBADMSG,
            _ => EINVAL,
        };
        failure(errno, error)
    }
}
