//! The mediator as a program: it polls while there is work, and otherwise sleeps.

#![no_std]
#![no_main]

mod devices;
mod runtime;

use arrakis_abi::Error;
use arrakis_abi::control::{Reply, Source};
use arrakis_abi::mediator::{Answer, Ask, board};
use arrakis_mediator::{Failure, Next, edge::Control, fail_chores};
use arrakis_queue::disk::Vsic;
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::ring::Shared;
use arrakis_queue::{Nic, host};
use core::convert::Infallible;
use core::time::Duration;
use devices::{Direct, Plane};
use runtime::{Clock, cpu_is_wanted, now};

type Mediator = arrakis_mediator::Mediator<Plane, Nic, Direct>;

/// How long it polls after its last work, in nanoseconds, while no other thread wants a CPU.
const SPIN: u64 = 200_000;

fn run() -> Result<Infallible, Failure> {
    let doorbell = host::create_doorbell(Source::Nothing)?.leak();
    let memory = host::create_memory(board::LEN as u64)?;
    let start = Ask::Start { board: memory.handle(), doorbell };
    let board = Shared::map(memory, board::LEN, &mut PlainMapper)?;
    let Reply::Mediator(Answer::Duties(duties)) = devices::ask(start)? else {
        return Err(Error::Unsupported.into());
    };
    let vsic = match duties.has_storage.then(|| Vsic::create(&mut PlainMapper)).transpose() {
        // A drive that has failed must not take the network with it. The operator has been told.
        Err(Error::Device) if duties.address.is_some() => fail_chores(&mut Plane).map(|()| None)?,
        vsic => vsic?,
    };
    let mut nic = duties.address.map(|ip| Nic::open(ip, &mut PlainMapper, &Clock)).transpose()?;
    if let Some(nic) = &mut nic {
        nic.listen_for((0..).map_while(|app| Plane.grant(app).ok()));
    }
    let queues = nic.iter().map(Nic::handle).chain(vsic.iter().map(Vsic::handle));
    for vic in queues {
        host::add_source(doorbell, Source::Queue { vic, queue: 0 })?;
    }

    let drive = vsic.map(|vsic| Direct { vsic, window: duties.window });
    let mut mediator = Mediator::new(Plane, board, nic, drive, now());
    let (mut busy_at, mut is_armed) = (0, false);
    loop {
        let now = now();
        match mediator.step(now)? {
            Next::Now => busy_at = now,
            // However the sleep ends, the next step says what to do.
            Next::At(time) if is_armed => {
                _ = host::wait(&[doorbell], None, Some(Duration::from_nanos(time)))
            }
            Next::At(_) if now - busy_at < SPIN && !cpu_is_wanted(now - busy_at) => {}
            Next::At(_) => {
                mediator.rest();
                mediator.wire().into_iter().for_each(Nic::arm);
                mediator.drive().into_iter().for_each(|drive| drive.vsic.arm());
                is_armed = true;
                continue;
            }
        }
        if core::mem::take(&mut is_armed) {
            mediator.wire().into_iter().for_each(Nic::disarm);
        }
    }
}
