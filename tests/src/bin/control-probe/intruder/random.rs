//! Seeded random calls, straight to the kernel, or as messages to the control plane on Linux.

#![allow(unsafe_code)]

use super::REDIS;
use super::bare::{clear_up, kernel, spawn, tally};
use arrakis_abi::call::{self, MAX_MESSAGE};
use arrakis_abi::control::{Reply, Request, Source, earlier};
use arrakis_abi::filter::{Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_queue::host;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub fn control_calls(count: u64, seed: u64) -> String {
    let (mut random, mut held) = (Rng::with_seed(seed), vec![Handle(0)]);
    let (mut replies, mut outcomes) = (vec![0u8; MAX_MESSAGE], BTreeMap::<String, u64>::new());
    let scratch =
        kernel(libc::SYS_mmap, [0, 1 << 20, 0, (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64])
            as u64;
    let is_on_linux = kernel(call::REPORT as i64, []) == -i64::from(libc::ENOSYS);
    let cross = |number: u64, arguments: [u64; 6]| match is_on_linux {
        // SAFETY: none, as for `kernel`. The library only puts the call in a message.
        true => unsafe { host::syscall(number, arguments) },
        false => kernel(number as i64, arguments) as u64,
    };
    for _ in 0..count {
        let mut bytes = Vec::new();
        for _ in 0..random.usize(..8).saturating_sub(4).max(1) {
            bytes = postcard::to_extend(&any_request(&mut random, &held), bytes).unwrap();
        }
        if random.u8(..8) == 0 {
            // The lowest bits of a handle are spared, or this would soon close those of its own library.
            bytes.truncate(random.usize(1..=bytes.len()));
            bytes.extend(std::iter::repeat_with(|| random.u8(1..)).take(12));
        }
        let to = if random.u8(..64) == 0 {
            any_word(&mut random, scratch) | 1 << 47
        } else {
            replies.as_mut_ptr() as u64
        };
        let arguments = [bytes.as_ptr() as u64, bytes.len() as u64, to, MAX_MESSAGE as u64, 0, 0];
        let outcome = Error::decode(cross(call::CONTROL, arguments));
        let mut rest = &replies[..outcome.unwrap_or(0) as usize];
        while let Ok(reply) = Reply::take(&mut rest) {
            held.extend(reply.handle().filter(|handle| !held.contains(handle)));
            if let (Reply::Done, Ok(Request::Close(closed))) = (reply, postcard::from_bytes(&bytes))
            {
                held.retain(|&handle| handle != closed || handle == Handle(0));
            }
        }
        *outcomes
            .entry(outcome.map_or_else(|error| format!("{error:?}"), |_| "served".into()))
            .or_default() += 1;

        let handle = held[random.usize(..held.len())];
        match random.u8(..16) {
            0 => _ = cross(call::RING, [handle.0, 0, 0, 0, 0, 0]),
            1 => {
                _ = cross(
                    call::WAIT,
                    [held.as_ptr() as u64, random.u64(..=held.len() as u64), 0, 0, 0, 0],
                )
            }
            2 => {
                let [len, offset] = [random.u64(..1 << 20), any_word(&mut random, 0)];
                let flags = random.u64(..4)
                    | libc::MAP_FIXED as u64
                    | (libc::MAP_POPULATE as u64 * random.u64(..2));
                cross(
                    call::MAP,
                    [scratch, len >> random.u32(..12), random.u64(..8), flags, handle.0, offset],
                );
            }
            _ if held.len() > 56 => {
                _ = host::control(&Request::Close(held.swap_remove(random.usize(..held.len()))))
            }
            _ => {}
        }
    }
    for outcome in ["served", "Denied", "BadHandle", "BadAddress", "Invalid", "InUse"] {
        assert!(outcomes.contains_key(outcome), "none was {outcome}: {outcomes:?}");
    }
    format!("{count} calls: {outcomes:?}")
}

fn any_request(random: &mut Rng, held: &[Handle]) -> Request {
    let [one, other] = [(); 2].map(|()| match random.u8(..16) {
        0 => Handle(random.u64(..)),
        1..5 => earlier(random.usize(..2)),
        _ => held[random.usize(..held.len())],
    });
    let (queue, len) = (random.u16(..5) / 4, any_word(random, 0));
    let address = [REDIS[0], REDIS[1], REDIS[2], random.u8(15..19)].into();
    let name = ["a", "unused", "redis", "witness", "alarm", ""][random.usize(..6)].to_owned();
    let source =
        [Source::Nothing, Source::Peer(one), Source::Queue { vic: one, queue }][random.usize(..3)];
    let first = [7, 6379, 40000][random.usize(..3)];
    let ports = random.bool().then(|| PortRange { first, last: first + random.u16(..3) - 1 });
    let end = Endpoint {
        mac: None,
        addresses: random.bool().then_some(address).map(std::net::IpAddr::into),
        ports,
    };
    match random.u16(..1000) {
        // These wait for devices, and would take all of the time.
        0 => Request::CreateVnic { address },
        1 => Request::CreateVsic,
        2..6 => Request::ResizeVsa { vsa: one, size: len },
        6..50 => Request::StartVsic { vsic: one, rings: other, depth: random.u16(..70) },
        50..100 => Request::AcquireVsa { name },
        100..150 => Request::AssignVsa { vsic: one, vsa: other },
        150..250 => Request::CreateMemory { len },
        250..300 => Request::PinMemory(one),
        300..400 => Request::CreateFilter(Filter {
            receive: random.bool(),
            transmit: random.bool(),
            protocol: [None, Some(Protocol::Udp), Some(Protocol::Ip(random.u8(..)))]
                [random.usize(..3)],
            peers: vec![end; random.usize(..2) << random.u32(..8)],
            services: vec![end; random.usize(..2)],
        }),
        400..470 => Request::AssignFilter { vnic: one, queue, filter: other },
        470..540 => Request::CreateDoorbell(source),
        540..600 => Request::AddSource { doorbell: other, source },
        600..630 => Request::SetRate {
            vic: one,
            rate: arrakis_abi::grant::Rate { bytes: Some(len), operations: None },
        },
        630..680 => Request::Listen(name),
        680..730 => Request::Accept(one),
        730..780 => Request::Connect { name, len },
        780..810 => Request::OpenDoorbell { name },
        810..820 => Request::Grant,
        820..825 => Request::OpenMeters,
        825..830 => {
            Request::Mediator(arrakis_abi::mediator::Ask::Start { board: one, doorbell: other })
        }
        830..900 => Request::CreateDoorbell(Source::Nothing),
        _ => Request::Close(one),
    }
}

/// A small number, a size, a boundary, or a place in a megabyte at `scratch`.
pub fn any_word(random: &mut Rng, scratch: u64) -> u64 {
    const EDGES: [u64; 7] = [
        0,
        1 << 31,
        1 << 32,
        (1 << 47) - 4096,
        1 << 63,
        0xffff_8000_0000_0000,
        0xffff_ffff_8020_0000,
    ];
    match random.u8(..8) {
        0 | 1 => random.u64(..16),
        2 => random.u64(..64) * PAGE_SIZE as u64,
        3 => EDGES[random.usize(..EDGES.len())].wrapping_sub(random.u64(..2) << random.u32(..13)),
        4 => 1 << random.u32(..64) | 1 << random.u32(..24),
        5 => scratch + random.u64(..16) * PAGE_SIZE as u64,
        _ => scratch + random.u64(..1 << 13) * 8,
    }
}

/// Short-lived children make the calls, since most soon end their maker.
pub fn linux_calls(count: u64, seed: u64) -> String {
    use libc::*;
    const CALLS: &[i64] = &[
        SYS_mmap,
        SYS_munmap,
        SYS_mprotect,
        SYS_mremap,
        SYS_madvise,
        SYS_clone,
        SYS_wait4,
        SYS_waitid,
        SYS_arch_prctl,
        SYS_futex,
        SYS_set_robust_list,
        SYS_set_tid_address,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_sigaltstack,
        SYS_rt_sigpending,
        SYS_rt_sigtimedwait,
        SYS_kill,
        SYS_tgkill,
        SYS_rt_sigqueueinfo,
        SYS_rt_tgsigqueueinfo,
        SYS_clock_gettime,
        SYS_setitimer,
        SYS_getitimer,
        SYS_sched_getaffinity,
        SYS_getcpu,
        SYS_getrusage,
        SYS_getrandom,
        SYS_sysinfo,
    ];
    const LAST_CALLS: &[i64] = &[
        SYS_rt_sigreturn,
        SYS_rt_sigsuspend,
        SYS_clock_nanosleep,
        SYS_exit,
        call::DISPATCH as i64,
    ];
    let (mut seeds, made, mut children) = (Rng::with_seed(seed), tally(), 0);
    while made.load(Relaxed) < count {
        let mut random = seeds.fork();
        let child = spawn(|| {
            let scratch =
                kernel(SYS_mmap, [0, 1 << 20, 3, (MAP_PRIVATE | MAP_ANONYMOUS) as u64]) as u64;
            for word in 0..1 << 10 {
                // SAFETY: it is within the mapping.
                unsafe {
                    (scratch as *mut u64)
                        .add(8 * word + random.usize(..8))
                        .write(any_word(&mut random, scratch))
                };
            }
            for calls in [CALLS; 300].into_iter().chain([LAST_CALLS]) {
                let (number, mut arguments) = (
                    calls[random.usize(..calls.len())],
                    [(); 6].map(|()| any_word(&mut random, scratch)),
                );
                match number {
                    libc::SYS_kill
                    | libc::SYS_tgkill
                    | libc::SYS_rt_sigqueueinfo
                    | libc::SYS_rt_tgsigqueueinfo => {
                        // Its parent must live to count.
                        arguments[0] = kernel(SYS_getpid, []) as u64;
                    }
                    libc::SYS_mmap => arguments[3] |= (MAP_ANONYMOUS as u64) * random.u64(..2),
                    _ => {}
                }
                made.fetch_add(1, Relaxed);
                if kernel(number, arguments) == 0 && number == SYS_clone {
                    return;
                }
            }
        });
        assert!(child > 0);
        children += 1;
        // Until it has ended or fallen asleep.
        let (start, mut seen) = (Instant::now(), u64::MAX);
        while std::mem::replace(&mut seen, made.load(Relaxed)) != seen
            && start.elapsed().as_secs() < 1
        {
            std::thread::sleep(Duration::from_millis(3));
        }
        clear_up();
    }
    assert!(made.load(Relaxed) <= count + 301, "a child overwrote the count");
    format!("{} calls by {children} processes", made.load(Relaxed))
}
