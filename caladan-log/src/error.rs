use crate::device::DeviceError;

/// Why a log or a queue refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// After a failed write or flush, every later change fails too, until the log is reopened.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// Trimming makes room.
    #[error("the log is full")]
    Full,
    /// The entry exceeds [`MAX_ENTRY`](crate::MAX_ENTRY), or would not fit even in the empty log.
    #[error("the entry is too large for the log")]
    TooLarge,
    /// Only from a bare ring: commit, then append again.
    #[doc(hidden)]
    #[error("too many bytes are waiting for a commit")]
    Backlog,
    /// A buffer could not grow. Nothing changed.
    #[error("there is no memory for the log's buffer")]
    OutOfMemory,
    /// The sequence number has been trimmed, or not yet given out.
    #[error("the log has no such entry")]
    NoSuchEntry,
    /// Something that was durable no longer reads back.
    #[error("the log is damaged at byte {offset}")]
    Damaged {
        /// Where on the device the unreadable header or commit starts.
        offset: u64,
    },
    /// The device was left untouched.
    #[error("the device holds something other than a Caladan log")]
    NotALog,
    /// The device was left untouched.
    #[error("the log has format version {0}, which this release cannot read")]
    UnsupportedVersion(u32),
    /// The device is too small for a new log, or shorter than the log on it.
    #[error("the log needs a device of {needed} bytes")]
    TooSmall {
        /// The least size that would do.
        needed: u64,
    },
    /// The log's space is not whole blocks of 4096 bytes, or its last commit ends inside one of this
    /// device's sectors, which an append would have to rewrite.
    #[error("the log is not aligned to this device's sectors")]
    Misaligned,
}

impl From<alloc::collections::TryReserveError> for Error {
    fn from(_: alloc::collections::TryReserveError) -> Error {
        Error::OutOfMemory
    }
}
