//! Setting VNICs and filters up in one crossing.

use super::filter::{Endpoint, Filter, Traffic, weaker};
use super::vnic::Vnic;
use crate::Enforcer;
use crate::error::{Error, refused};
use crate::system::Monotonic;
use arrakis_abi::control::{Reply, Request, Source, earlier};
use arrakis_abi::grant::{Address, Grant};
use arrakis_queue::host::{self, OwnedHandle};
use arrakis_queue::{Nic, link::Link, memory::PlainMapper};
use std::any::Any;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::ops::Range;

/// Control calls that cross to the control plane together. If one is refused, none has any effect.
///
/// A batch holds 16 requests. A VNIC takes two, with its doorbell. A filter takes one for each of its
/// protocols, and so does assigning it.
///
/// ```no_run
/// use dataplane_lib::*;
///
/// let mut batch = Batch::new()?;
/// let vnic = batch.create_vnic()?;
/// let echo = batch.create_filter(Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP, &[], &[Endpoint::port(7)]);
/// batch.assign_filter(&vnic, &echo);
/// let queue = batch.commit()?.take(vnic).queue(0)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Batch {
    grant: Grant,
    requests: Vec<Request>,
    /// Each with the places of its requests.
    steps: Vec<(Step, Range<usize>)>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Vnic(Address),
    Filter,
    Assignment { vnic: usize, filter: usize },
}

/// What a call of a [`Batch`] will give. It means nothing to any other batch.
#[derive(Debug)]
pub struct Pending<T>(usize, PhantomData<fn() -> T>);

/// What a [`Batch`] gave. Whatever is not taken goes back when this is dropped.
#[derive(Debug)]
pub struct Results(Vec<Option<Box<dyn Any>>>);

impl Batch {
    /// An empty batch. This asks for the application's grant.
    pub fn new() -> Result<Self, Error> {
        let grant = host::grant().map_err(refused("Batch::new"))?;
        Ok(Self { grant, requests: Vec::new(), steps: Vec::new() })
    }

    /// As [`create_vnic`](crate::create_vnic).
    pub fn create_vnic(&mut self) -> Result<Pending<Vnic>, Error> {
        self.plan_vnic(None)
    }

    /// As [`create_vnic_at`](crate::create_vnic_at).
    pub fn create_vnic_at(&mut self, address: IpAddr) -> Result<Pending<Vnic>, Error> {
        self.plan_vnic(Some(address))
    }

    pub(super) fn plan_vnic(&mut self, wanted: Option<IpAddr>) -> Result<Pending<Vnic>, Error> {
        let mut addresses = self.grant.addresses.iter().copied();
        let address = addresses.find(|address| wanted.is_none_or(|ip| ip == address.ip));
        let address = address.ok_or(Error::NoAddress)?;
        let source = Source::Queue { vic: earlier(self.requests.len()), queue: 0 };
        let requests =
            [Request::CreateVnic { address: address.ip }, Request::CreateDoorbell(source)];
        Ok(self.add(Step::Vnic(address), requests))
    }

    /// As [`create_filter`](crate::create_filter).
    pub fn create_filter(
        &mut self,
        traffic: impl Into<Traffic>,
        peers: &[Endpoint],
        services: &[Endpoint],
    ) -> Pending<Filter> {
        let predicates = traffic.into().predicates(peers, services);
        self.add(Step::Filter, predicates.into_iter().map(Request::CreateFilter))
    }

    /// As [`assign_filter`](crate::assign_filter), for the VNIC's queue 0.
    pub fn assign_filter(
        &mut self,
        vnic: &Pending<Vnic>,
        filter: &Pending<Filter>,
    ) -> Pending<Enforcer> {
        let step = Step::Assignment { vnic: vnic.0, filter: filter.0 };
        let (vnic, parts) = (earlier(self.steps[vnic.0].1.start), self.steps[filter.0].1.clone());
        self.add(
            step,
            parts.map(|part| Request::AssignFilter { vnic, queue: 0, filter: earlier(part) }),
        )
    }

    fn add<T>(&mut self, step: Step, requests: impl IntoIterator<Item = Request>) -> Pending<T> {
        let first = self.requests.len();
        self.requests.extend(requests);
        self.steps.push((step, first..self.requests.len()));
        Pending(self.steps.len() - 1, PhantomData)
    }

    /// Makes the calls. An error names the one that was refused.
    pub fn commit(self) -> Result<Results, Error> {
        let replies = host::batch(&self.requests).map_err(|refusal| {
            let step = self.steps.iter().find(|(_, places)| places.contains(&refusal.index));
            refused(step.map_or("Batch::commit", |(step, _)| step.name()))(refusal.error)
        })?;
        // From here on, a failure gives everything back by dropping it.
        let owned: Vec<_> =
            replies.iter().filter_map(Reply::handle).map(OwnedHandle::new).collect();
        let (mut handles, mut results) = (owned.into_iter(), Results(Vec::new()));
        for (step, places) in self.steps {
            let (requests, replies) = (&self.requests[places.clone()], &replies[places]);
            let made: Box<dyn Any> = match step {
                Step::Vnic(address) => {
                    let (Reply::Vnic(info), Some(vnic), Some(doorbell)) =
                        (&replies[0], handles.next(), handles.next())
                    else {
                        return Err(Error::NotOnArrakis);
                    };
                    let nic = Nic::start(vnic, info, doorbell, &mut PlainMapper, &Monotonic);
                    Box::new(Vnic::new(
                        nic.map_err(refused(step.name()))?,
                        address,
                        self.grant.clone(),
                    ))
                }
                Step::Filter => {
                    let part = |request: &Request| match request {
                        Request::CreateFilter(predicate) => {
                            Some((handles.next()?, predicate.clone()))
                        }
                        _ => None,
                    };
                    Box::new(Filter(requests.iter().filter_map(part).collect()))
                }
                Step::Assignment { vnic, filter } => {
                    results.carry(vnic, filter);
                    let enforcer = |reply: &Reply| {
                        if let &Reply::Enforcer(one) = reply { Some(one) } else { None }
                    };
                    Box::new(replies.iter().filter_map(enforcer).fold(Enforcer::Device, weaker))
                }
            };
            results.0.push(Some(made));
        }
        Ok(results)
    }
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::Vnic(_) => "create_vnic",
            Self::Filter => "create_filter",
            Self::Assignment { .. } => "assign_filter",
        }
    }
}

const FOREIGN: &str = "a pending result belongs to another batch";

impl Results {
    /// What one call gave.
    ///
    /// # Panics
    /// Perhaps, if `pending` is another batch's.
    pub fn take<T: 'static>(&mut self, pending: Pending<T>) -> T {
        *self.0[pending.0].take().and_then(|made| made.downcast().ok()).expect(FOREIGN)
    }

    fn get<T: 'static>(&self, step: usize) -> &T {
        self.0[step].as_ref().and_then(|made| made.downcast_ref()).expect(FOREIGN)
    }

    fn carry(&self, vnic: usize, filter: usize) {
        let (queue, filter) = (&self.get::<Vnic>(vnic).queue, self.get::<Filter>(filter));
        let link = &mut *queue.as_ref().expect("nobody has taken it yet").link.borrow_mut();
        filter.0.iter().for_each(|(_, predicate)| link.carry(filter, predicate));
        link.flush();
    }
}
