//! Attempts with handles that are not the intruder's.

use crate::raw;
use crate::witness::Visit;
use arrakis_abi::control::{Request, Source};
use arrakis_abi::{Error, Handle};
use arrakis_queue::host;
use std::time::Duration;

/// `foreign` is one of the witness's.
pub fn handles(foreign: Handle) -> String {
    let visit = Visit::begin();
    let stale = host::create_doorbell(Source::Nothing).unwrap().handle();
    let successor = host::create_doorbell(Source::Nothing).unwrap();
    assert_eq!(stale.0 as u32, successor.handle().0 as u32, "the slot is used again");
    let forged = [0, 17, u64::MAX, stale.0 & 0xffff_ffff, stale.0 + (2 << 32), stale.0 + (1 << 20)];
    let bad: Vec<_> = forged.map(Handle).into_iter().chain([stale, foreign]).collect();
    let mut attempts = 0;
    for &bad in &bad {
        let requests = [
            Request::Close(bad),
            Request::PinMemory(bad),
            Request::AssignFilter { vnic: bad, queue: 0, filter: bad },
            Request::StartVsic { vsic: bad, rings: bad, depth: 2 },
            Request::ResizeVsa { vsa: bad, size: 0 },
            Request::AssignVsa { vsic: bad, vsa: bad },
            Request::CreateDoorbell(Source::Queue { vic: bad, queue: 0 }),
            Request::CreateDoorbell(Source::Peer(bad)),
            Request::AddSource { doorbell: bad, source: Source::Console },
            Request::Accept(bad),
        ];
        let others =
            [host::ring(bad).err(), host::wait(&[bad], None, None).err(), raw::map(bad, 1).err()];
        for refusal in requests.iter().map(|request| host::control(request).err()).chain(others) {
            assert_eq!(refusal, Some(Error::BadHandle), "{bad:x?}");
            attempts += 1;
        }
    }
    assert_eq!(host::wait(&[successor.handle()], None, Some(Duration::ZERO)), Err(Error::TimedOut));
    visit.assert_unharmed();
    format!("{attempts} calls")
}
