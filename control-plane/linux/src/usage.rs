//! What an application uses, as `/proc` tells it.

use crate::application::Application;
use crate::machine::Machine;
use arrakis_abi::{PAGE_SIZE, linux::board};
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Usage {
    /// Its processes' own pages, and its memory objects.
    pub memory: u64,
    pub threads: u32,
    pub processes: u32,
    pub cpu_time: Duration,
    pub page_faults: u64,
}

struct Member {
    id: u32,
    threads: u32,
    /// Whether it runs in its parent's address space, as the first program does in the keeper's.
    is_lodger: bool,
}

fn read(id: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default()
}

/// Gives `true` where Linux will not say, so that nothing is ever counted twice.
#[allow(unsafe_code)]
fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: u32 = 1;
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) <= 0 }
}

/// A process and all below it. The first of a namespace adopts its orphans, so that is all of them.
fn family(first: u32) -> Vec<Member> {
    let mut members = vec![Member { id: first, threads: 0, is_lodger: false }];
    let mut next = 0;
    while let Some(&Member { id: parent, .. }) = members.get(next) {
        for task in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            members[next].threads += 1;
            let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|id| id.parse().ok());
            members.extend(children.map(|id| Member {
                id,
                threads: 0,
                is_lodger: share_memory(parent, id),
            }));
        }
        next += 1;
    }
    members
}

/// Counts a page that `fork` shared once for each process, and is quick.
fn memory_at_most(id: u32) -> u64 {
    let pages: Vec<u64> =
        read(id, "statm").split(' ').filter_map(|count| count.parse().ok()).collect();
    pages.get(1..3).map_or(0, |pages| pages[0].saturating_sub(pages[1]) * PAGE_SIZE as u64)
}

/// Shares such a page out, and walks the page tables to do so.
fn memory_exactly(id: u32) -> u64 {
    let text = read(id, "smaps_rollup");
    let amount = text.lines().find_map(|line| line.strip_prefix("Pss_Anon:")?.strip_suffix("kB"));
    amount.and_then(|amount| amount.trim().parse().ok()).map_or(0, |kibibytes: u64| kibibytes << 10)
}

impl Application {
    fn family(&self) -> Vec<Member> {
        self.run.as_ref().map_or(Vec::new(), |run| family(run.process.id()))
    }

    /// It is exact where that decides whether the grant is kept.
    fn memory(&self, family: &[Member]) -> u64 {
        let objects = if self.run.is_some() { self.object_memory() } else { 0 };
        let total = |measure: fn(u32) -> u64| {
            objects
                + family.iter().filter(|one| !one.is_lodger).map(|one| measure(one.id)).sum::<u64>()
        };
        Some(total(memory_at_most))
            .filter(|&most| most <= self.grant.memory)
            .unwrap_or_else(|| total(memory_exactly))
    }

    pub fn usage(&self) -> Usage {
        let family = self.family();
        let mut usage = Usage {
            memory: self.memory(&family),
            processes: family.len() as u32,
            ..Usage::default()
        };
        for member in family {
            // From the tenth field on, faults and then times, each with its reaped children's.
            let stat = read(member.id, "stat");
            let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(7).take(8);
            let fields: Vec<u64> = fields.map(|field| field.parse().unwrap_or(0)).collect();
            usage.threads += member.threads;
            usage.page_faults += fields.iter().take(4).sum::<u64>();
            usage.cpu_time += TICK * fields.iter().skip(4).sum::<u64>() as u32;
        }
        usage
    }
}

impl Machine {
    /// Tells each application what it uses, and kills one that is past its grant.
    pub fn watch_memory(&mut self) {
        for application in &mut self.host.applications {
            let (used, granted) =
                (application.memory(&application.family()), application.grant.memory);
            let Some(run) = &mut application.run else { continue };
            run.board.u64(board::MEMORY_USED).store(used, Relaxed);
            if used > granted && run.fatal_signal.is_none() {
                run.kill(libc::SIGKILL as u8);
                self.host.warnings.push(format!(
                    "{} uses {} MiB, which is past its memory grant of {} MiB, and is killed",
                    application.grant.name,
                    used.div_ceil(1 << 20),
                    granted >> 20
                ));
            }
        }
    }
}
