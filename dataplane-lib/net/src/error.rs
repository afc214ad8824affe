/// Why a call failed. Each variant names the Linux errno that the same call would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// EAGAIN
    #[error("the call would block")]
    WouldBlock,
    /// EINPROGRESS
    #[error("the connection is being made")]
    InProgress,
    /// EALREADY
    #[error("a connection is already being made")]
    Already,
    /// EISCONN
    #[error("the socket is already connected")]
    IsConnected,
    /// ENOTCONN
    #[error("the socket is not connected")]
    NotConnected,
    /// EDESTADDRREQ
    #[error("a destination address is required")]
    DestinationRequired,
    /// EADDRINUSE
    #[error("the address is in use")]
    AddressInUse,
    /// EADDRNOTAVAIL
    #[error("the address is not available")]
    AddressNotAvailable,
    /// EAFNOSUPPORT
    #[error("the address family is not supported")]
    FamilyNotSupported,
    /// ECONNREFUSED
    #[error("the connection was refused")]
    ConnectionRefused,
    /// ECONNRESET
    #[error("the peer reset the connection")]
    ConnectionReset,
    /// ECONNABORTED
    #[error("the connection was aborted")]
    ConnectionAborted,
    /// EPIPE
    #[error("the socket is closed for sending")]
    BrokenPipe,
    /// ETIMEDOUT
    #[error("the peer stopped answering")]
    TimedOut,
    /// ENETUNREACH
    #[error("there is no route to the network")]
    NetworkUnreachable,
    /// EHOSTUNREACH
    #[error("the host cannot be reached")]
    HostUnreachable,
    /// EMSGSIZE
    #[error("the datagram is too long")]
    MessageTooLong,
    /// EACCES
    #[error("the socket may not broadcast")]
    AccessDenied,
    /// ENOBUFS
    #[error("there is no memory for the socket's buffers")]
    NoBuffers,
    /// EOPNOTSUPP
    #[error("the protocol has no such operation")]
    NotSupported,
    /// EINVAL
    #[error("the argument, or the socket's state, does not allow the call")]
    Invalid,
    /// EBADF
    #[error("the socket has been closed")]
    BadSocket,
    /// EFAULT. For the closures of `send` and `recv` to return.
    #[error("the caller's buffer could not be copied")]
    Fault,
}

pub type Result<T> = core::result::Result<T, Error>;
