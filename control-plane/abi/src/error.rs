/// Why the control plane refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the control plane does not offer this call")]
    Unsupported = 1,
    #[error("an argument is malformed or out of range")]
    Invalid,
    #[error("a pointer does not lead to usable memory")]
    BadAddress,
    #[error("the handle is closed, foreign or of another kind")]
    BadHandle,
    #[error("the application's grant does not allow it")]
    Denied,
    #[error("it already has a holder")]
    InUse,
    #[error("the application's memory grant is used up")]
    NoMemory,
    #[error("no room is left in the storage pool")]
    NoSpace,
    #[error("a quota is used up, or no virtual function or queue is left")]
    Exhausted,
    #[error("the device failed or did not answer in time")]
    Device,
    #[error("nothing is ready yet")]
    WouldBlock,
    #[error("a signal interrupted the wait")]
    Interrupted,
    #[error("the deadline passed")]
    TimedOut,
    #[error("the other end is closed")]
    Closed,
    #[error("the grant demands enforcement that nothing on this machine can give")]
    Unenforceable,
    /// Never sent: it stands for an error or a reply of a later release.
    #[error("the control plane's answer is unknown to this release of the library")]
    Unknown,
}

/// What Linux answers to our calls, so no error may have this number.
const ENOSYS: u64 = 38;

impl Error {
    const ALL: [Self; 16] = [
        Self::Unsupported,
        Self::Invalid,
        Self::BadAddress,
        Self::BadHandle,
        Self::Denied,
        Self::InUse,
        Self::NoMemory,
        Self::NoSpace,
        Self::Exhausted,
        Self::Device,
        Self::WouldBlock,
        Self::Interrupted,
        Self::TimedOut,
        Self::Closed,
        Self::Unenforceable,
        Self::Unknown,
    ];

    /// Packs a call's result into its return register. Errors are -1 to -4095, as on Linux.
    #[doc(hidden)]
    pub fn encode(result: Result<u64, Self>) -> u64 {
        result.unwrap_or_else(|error| (error as u64).wrapping_neg())
    }

    /// The inverse of `encode`.
    #[doc(hidden)]
    pub fn decode(register: u64) -> Result<u64, Self> {
        match register.wrapping_neg() {
            ENOSYS => Err(Self::Unsupported),
            code @ 1..4096 => Err(*Self::ALL.get(code as usize - 1).unwrap_or(&Self::Unknown)),
            _ => Ok(register),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Error;

    #[test]
    fn results_survive_the_return_register() {
        for result in Error::ALL.map(Err).into_iter().chain([Ok(0), Ok(1 << 47)]) {
            assert_eq!(Error::decode(Error::encode(result)), result);
        }
        assert_eq!(Error::decode(-38i64 as u64), Err(Error::Unsupported));
        assert_eq!(Error::decode(-99i64 as u64), Err(Error::Unknown));
    }
}
