//! Setting up a VNIC, a filter and a doorbell, in one batch and in separate calls.

use anyhow::Result;
use arrakis_abi::control::{Reply, Request, Source, earlier};
use arrakis_abi::filter::Filter;
use arrakis_queue::host::{self, OwnedHandle};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// Functions are lent in turn, and with this rest each has settled from its last reset.
const REST: Duration = Duration::from_millis(25);

/// Prints the microseconds of each way, `rounds` times.
pub fn run(rounds: usize) -> Result<()> {
    let address = host::grant()?.addresses[0].ip;
    // The first waits for the link.
    drop(batched(address)?);
    for _ in 0..rounds {
        println!("= {} {}", timed(|| batched(address))?, timed(|| separate(address))?);
    }
    Ok(())
}

/// The calls of `getppid` mark the span in a trace.
fn timed(set_up: impl FnOnce() -> Result<Vec<OwnedHandle>>) -> Result<f64> {
    std::thread::sleep(REST);
    _ = std::os::unix::process::parent_id();
    let start = Instant::now();
    let _held = set_up()?;
    let time = start.elapsed();
    _ = std::os::unix::process::parent_id();
    Ok(time.as_secs_f64() * 1e6)
}

fn batched(address: IpAddr) -> Result<Vec<OwnedHandle>> {
    let replies = host::batch(&[
        Request::CreateVnic { address },
        Request::CreateFilter(Filter::EVERYTHING),
        Request::AssignFilter { vnic: earlier(0), queue: 0, filter: earlier(1) },
        Request::CreateDoorbell(Source::Queue { vic: earlier(0), queue: 0 }),
    ]);
    let replies = replies.map_err(|refusal| refusal.error)?;
    Ok(replies.iter().filter_map(Reply::handle).map(OwnedHandle::new).collect())
}

fn separate(address: IpAddr) -> Result<Vec<OwnedHandle>> {
    let (vnic, _) = host::create_vnic(address)?;
    let filter = host::create_filter(Filter::EVERYTHING)?;
    host::assign_filter(vnic.handle(), 0, filter.handle())?;
    let doorbell = host::create_doorbell(Source::Queue { vic: vnic.handle(), queue: 0 })?;
    Ok(vec![vnic, filter, doorbell])
}
