mod batches;
mod devices;
mod host;
mod mediation;
mod peers;

use super::*;
use arrakis_abi::control::{Source, earlier};
use arrakis_abi::filter::{Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::grant::{Address, Share, VsaGrant};
use core::net::IpAddr;
use host::Books;
use std::{string::ToString, vec};

const SERVER: App = 0;
const CLIENT: App = 1;
/// Its grant names nothing.
const STRANGER: App = 2;

fn address(app: App) -> IpAddr {
    [10, 0, 2, 15 + app as u8].into()
}

fn files() -> String {
    "files".into()
}

fn udp(first: u16, last: u16) -> Filter {
    let services = vec![Endpoint { ports: Some(PortRange { first, last }), ..Endpoint::ANY }];
    Filter { protocol: Some(Protocol::Udp), services, ..Filter::EVERYTHING }
}

struct Machine {
    plane: Plane<Books>,
    host: Books,
}

impl Machine {
    fn new() -> Self {
        Self::with(|_| {})
    }

    /// The server exports `files` and waits on `bell`; the client may read the one and ring the other.
    fn with(change: impl FnOnce(&mut [Grant; 3])) -> Self {
        let mut grants = ["server", "client", "stranger"]
            .map(|name| Grant { name: name.into(), ..Grant::default() });
        for (app, grant) in (0..).zip(&mut grants[..2]) {
            grant.addresses =
                vec![Address { ip: address(app), prefix_len: 24, gateway: None, ipv6: None }];
            grant.ports = vec![(Protocol::Udp, PortRange { first: 7, last: 9 })];
            grant.vsas = vec![VsaGrant { name: grant.name.clone(), size: 8192, read_only: false }];
        }
        grants[0].exports = vec![Share { name: "files".into(), writable: true }];
        grants[1].imports = vec![Share { name: "files".into(), writable: false }];
        grants[0].doorbells.wait = vec!["bell".to_string()];
        grants[1].doorbells.ring = vec!["bell".to_string()];
        change(&mut grants);
        crate::grant::check(&grants).unwrap();
        // No manifest may say so, but it lets one batch make both ends of a channel.
        grants[0].imports = grants[1].imports.clone();
        Self { plane: Plane::new(grants), host: Books::new() }
    }

    fn batch(&mut self, app: App, requests: &[Request]) -> Result<Vec<Reply>, Refusal> {
        let encode = |request| postcard::to_allocvec(request).unwrap();
        let mut batch = Batch::new(requests.iter().flat_map(encode).collect())?;
        let replies = loop {
            match self.plane.serve(&mut self.host, app, batch)? {
                Progress::Done(replies) => break replies,
                Progress::Paused(rest) => batch = rest,
            }
        };
        let mut rest = &replies[..];
        Ok(requests.iter().map(|_| Reply::take(&mut rest).unwrap()).collect())
    }

    fn call(&mut self, app: App, request: Request) -> Result<Reply, Error> {
        self.batch(app, &[request])
            .map(|mut replies| replies.remove(0))
            .map_err(|refusal| refusal.error)
    }

    #[track_caller]
    fn make(&mut self, app: App, request: Request) -> Handle {
        self.call(app, request).unwrap().handle().unwrap()
    }

    #[track_caller]
    fn refusal(&mut self, app: App, request: Request) -> Error {
        self.call(app, request).unwrap_err()
    }

    #[track_caller]
    fn close(&mut self, app: App, handle: Handle) {
        self.call(app, Request::Close(handle)).unwrap();
    }

    fn ring(&mut self, app: App, handle: Handle) -> Result<(), Error> {
        self.plane.ring(&mut self.host, app, handle)
    }

    /// The doorbells that have rung since the last look.
    fn rung(&mut self) -> Vec<(App, Handle)> {
        core::mem::take(&mut self.host.rung)
    }

    fn end(&mut self, app: App) {
        self.plane.end(&mut self.host, app);
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!(self.host.outstanding(), [0; 3]);
        assert_eq!((self.plane.all_handles(), self.plane.channels.len()), (0, 0));
        assert!(self.plane.listeners.is_empty());
        assert!(self.plane.tenants.iter().all(|tenant| tenant.pinned == 0));
    }
}

/// Makes one of nearly everything that the server may have.
fn start_up() -> [Request; 14] {
    [
        Request::CreateVnic { address: address(SERVER) },
        Request::CreateFilter(udp(7, 7)),
        Request::AssignFilter { vnic: earlier(0), queue: 1, filter: earlier(1) },
        Request::CreateDoorbell(Source::Queue { vic: earlier(0), queue: 1 }),
        Request::CreateMemory { len: 8192 },
        Request::PinMemory(earlier(4)),
        Request::CreateVsic,
        Request::StartVsic { vsic: earlier(6), rings: earlier(4), depth: 2 },
        Request::AcquireVsa { name: "server".into() },
        Request::AssignVsa { vsic: earlier(6), vsa: earlier(8) },
        Request::Listen(files()),
        Request::AddSource { doorbell: earlier(3), source: Source::Peer(earlier(10)) },
        Request::Connect { name: files(), len: 1 },
        Request::OpenDoorbell { name: "bell".into() },
    ]
}
