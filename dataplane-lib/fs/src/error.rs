//! Why an operation or a mount failed.

use caladan_log::device::DeviceError;

pub type Result<T, E = Error> = core::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing visible changed, and a request is in flight. Wait for the device, call
    /// [`poll`](crate::FileSystem::poll), and try again.
    #[error("the operation waits for the device")]
    Pending,
    #[error("no such file or directory")]
    NotFound,
    #[error("the name exists")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("the name is too long")]
    NameTooLong,
    #[error("invalid argument")]
    Invalid,
    #[error("a directory cannot have a second name")]
    NotPermitted,
    #[error("too many links")]
    TooManyLinks,
    #[error("the file would be too large")]
    TooLarge,
    #[error("no space left")]
    NoSpace,
    #[error("the file system is read-only")]
    ReadOnly,
    #[error("stored data is damaged")]
    Damaged,
    /// After a failed write or flush, every change and sync fails until the next mount.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

/// A refusal to mount, which leaves the device as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MountError {
    #[error("the storage area holds something that is not an Arrakis file system")]
    Foreign,
    #[error("the storage area is empty, and is read-only")]
    Blank,
    #[error("the file system has format version {0}, which is newer than this program")]
    Newer(u32),
    #[error("the file system is truncated: it needs {needed} bytes and has {size}")]
    Truncated { needed: u64, size: u64 },
    #[error("a file system needs at least 1 MiB, and the storage area has {0} bytes")]
    TooSmall(u64),
    #[error("the file system's {0} is damaged")]
    Damaged(&'static str),
    #[error(transparent)]
    Device(#[from] DeviceError),
}
