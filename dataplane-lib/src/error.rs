use crate::Refusal;

/// Why a call failed. Sockets give [`std::io::Error`] instead, and storage requests a
/// [`DeviceError`](crate::caladan::device::DeviceError).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No control plane answered.
    #[error("this program needs Arrakis; start it with `arrakis run`")]
    NotOnArrakis,
    /// The control plane said no.
    #[error("{call}: {cause}")]
    Refused {
        /// The function that asked.
        call: &'static str,
        /// Why.
        cause: Refusal,
    },
    /// The VSA keeps its size.
    #[error("shrinking the VSA would cut off what it holds, which needs {needed} bytes")]
    Occupied {
        /// The least size that loses nothing.
        needed: u64,
    },
    /// The VSA keeps its size. Its log or file system is damaged or of a newer format, or the device failed.
    #[error("the VSA cannot shrink, because what it holds cannot be read")]
    Unreadable,
    /// A VNIC needs an address, and the grant has none that fits.
    #[error("the application's grant has no such network address")]
    NoAddress,
    /// The queue does not exist, or was taken before.
    #[error("the VNIC has no such queue left")]
    NoQueue,
    /// No transmit filter of the queue matches the packet.
    #[error("no filter of the queue lets the packet out")]
    Filtered,
    /// The packet breaks a limit that [`send_packet`](crate::send_packet) states.
    #[error("the packet's length, or its number of parts, is out of range")]
    BadPacket,
    /// Zero copy works within one queue.
    #[error("the packet belongs to another queue")]
    ForeignPacket,
    /// The transmit ring is full, or the program holds every buffer.
    #[error("the queue has no room for the packet")]
    QueueFull,
}

/// Names the call that a refusal answers.
pub(crate) fn refused(call: &'static str) -> impl Fn(Refusal) -> Error {
    move |cause| match cause {
        Refusal::Unsupported => Error::NotOnArrakis,
        cause => Error::Refused { call, cause },
    }
}
