//! Asking a machine for all that goes into a [`Report`].

use super::report::*;
use crate::machine::Console;
use crate::plan::protocol_name;
use anyhow::{Result, bail};
use arrakis_abi::console::{Answer, Question};
use arrakis_abi::control::Enforcer;
use arrakis_abi::filter::{self, Protocol};
use arrakis_abi::grant::{self, Grant};
use arrakis_abi::report::{Header, LIST_LEN, read_list};
use arrakis_abi::status::{ApplicationStatus, FilterStatus, MachineStatus};
use std::time::{Duration, Instant};
use zerocopy::FromBytes;

/// How long applications have, together, to list their sockets.
const SURVEY_TIME: Duration = Duration::from_secs(1);
const SURVEY_POLL: Duration = Duration::from_millis(5);

/// `round` differs from that of any earlier call.
pub fn gather(
    console: &Console,
    round: u32,
    disks: impl FnOnce() -> Result<Vec<Disk>>,
) -> Result<Report> {
    let Answer::Machine(MachineStatus { resources, heap, entries, dma_faults, is_dma_unconfined }) =
        console.ask(Question::Machine)?
    else {
        bail!("the machine does not describe itself");
    };
    let machine = Machine {
        host: console.host,
        protection: match console.host {
            super::Host::Kernel if is_dma_unconfined => super::protection::without_iommu(),
            super::Host::Kernel => Vec::new(),
            super::Host::Linux => super::protection::on_linux(resources.iommu_domains > 0),
        },
        memory: resources.frames * arrakis_abi::PAGE_SIZE as u64,
        threads: resources.threads,
        handles: resources.handles,
        heap,
        nic_functions: resources.nic_functions,
        storage_functions: resources.storage_functions,
        iommu_domains: resources.iommu_domains,
        dma_faults,
        entries,
    };
    for app in 0..console.applications.len() as u16 {
        console.ask(Question::Survey { app, round })?;
    }
    let deadline = Instant::now() + SURVEY_TIME;
    let mut applications = Vec::new();
    for (app, booted) in (0..).zip(&console.applications) {
        let Answer::Application(status) = console.ask(Question::Application(app))? else {
            bail!("the machine does not describe {}", booted.grant.name);
        };
        let read = |offset, len| read_report(console, app, offset, len);
        // The mediator has no library, and so no account of its own.
        let reported = if booted.service { None } else { reported(read, round, deadline)? };
        applications.push(application(&booted.grant, *status, reported));
    }
    Ok(Report { machine, applications, disks: disks()? })
}

/// It is short if the application ends meanwhile.
fn read_report(console: &Console, app: u16, offset: usize, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < len {
        let (offset, len) = ((offset + bytes.len()) as u32, (len - bytes.len()) as u32);
        match console.ask(Question::Report { app, offset, len })? {
            Answer::Bytes(chunk) if !chunk.is_empty() => bytes.extend(chunk),
            _ => break,
        }
    }
    Ok(bytes)
}

/// All that `read` gives is the application's to choose. It becomes numbers and addresses, and never text.
fn reported(
    read: impl Fn(usize, usize) -> Result<Vec<u8>>,
    round: u32,
    deadline: Instant,
) -> Result<Option<Reported>> {
    let (header, has_answered) = loop {
        let is_late = Instant::now() >= deadline;
        let Ok(header) = Header::read_from_bytes(&read(0, size_of::<Header>())?) else {
            return Ok(None);
        };
        // Another round is that of a run which began after we asked.
        let is_ours = header.survey.round == round;
        let has_answered = is_ours && u64::from(header.survey.answers) >= header.listers;
        if has_answered || is_late || !is_ours {
            break (header, has_answered);
        }
        std::thread::sleep(SURVEY_POLL);
    };
    let len = header.survey.listed_len as usize;
    let list = read(size_of::<Header>(), len.min(LIST_LEN))?;
    let (mut sockets, is_sound) = read_list(&list, round);
    sockets.sort_by_key(|one| (one.protocol == Protocol::Udp, one.state, one.local, one.peer));
    let sockets = sockets.into_iter().map(|one| Socket {
        protocol: protocol_name(one.protocol).into(),
        state: one.state,
        local: one.local,
        peer: one.peer,
        receive_queue: one.receive_queue,
        send_queue: one.send_queue,
    });
    let complete = has_answered && is_sound && list.len() == len && header.survey.omitted == 0;
    Ok(Some(Reported { counters: header.counters, sockets: sockets.collect(), complete }))
}

fn application(
    grant: &Grant,
    status: ApplicationStatus,
    reported: Option<Reported>,
) -> Application {
    let ApplicationStatus { life, holdings, .. } = status;
    let count = |used: u32, limit: u32| Quota { used: used.into(), limit: limit.into() };
    let limit = |limit: Option<(grant::Rate, Enforcer)>| {
        limit.map(|(given, by)| Limit { rate: rate(given), enforcer: enforcer(by) })
    };
    let vnics = holdings.vnics.into_iter().map(|vnic| Vnic {
        address: vnic.address,
        ipv6: (grant.addresses.iter().find(|granted| granted.ip == vnic.address))
            .and_then(|granted| Some(granted.ipv6?.ip)),
        mac: mac(vnic.mac),
        mediated: vnic.mediated,
        steering: enforcer(vnic.steering),
        anti_spoofing: enforcer(vnic.anti_spoofing),
        refused: vnic.refused,
        rate: limit(vnic.rate),
        filters: vnic.filters.into_iter().map(filter).collect(),
    });
    let vsics = (holdings.vsics.into_iter()).map(|vsic| Vsic {
        mediated: vsic.mediated,
        refused: vsic.refused,
        rate: limit(vsic.rate),
        vsas: vsic.vsas,
    });
    let vsas = grant.vsas.iter().map(|granted| {
        let held = holdings.vsas.iter().find(|held| held.name == granted.name);
        Vsa {
            name: granted.name.clone(),
            writable: !granted.read_only,
            size: held.map(|held| held.size),
            enforcer: held.and_then(|held| held.enforcer).map(enforcer),
        }
    });
    Application {
        name: grant.name.clone(),
        state: life.phase,
        standby: life.standby,
        starts: life.starts,
        last_exit: life.last_exit,
        memory: Quota { used: status.memory, limit: grant.memory },
        pinned: Quota { used: holdings.pinned, limit: grant.quotas.pinned.min(grant.memory) },
        threads: count(status.threads, grant.quotas.threads),
        processes: count(status.processes, grant.quotas.processes),
        handles: count(holdings.handles, grant.quotas.handles),
        cpu_seconds: status.cpu_time.as_secs_f64(),
        page_faults: status.page_faults,
        dma_faults: status.dma_faults,
        rates: Rates {
            network: rate(holdings.rates.network),
            storage: rate(holdings.rates.storage),
        },
        vnics: vnics.collect(),
        vsics: vsics.collect(),
        vsas: vsas.collect(),
        reported,
    }
}

fn filter(FilterStatus { filter, queue, enforcer: by }: FilterStatus) -> Filter {
    let endpoint = |endpoint: filter::Endpoint| Endpoint {
        mac: endpoint.mac.map(mac),
        addresses: endpoint.addresses.map(|range| [range.first, range.last]),
        ports: endpoint.ports.map(|range| [range.first, range.last]),
    };
    Filter {
        queue,
        receive: filter.receive,
        transmit: filter.transmit,
        protocol: filter.protocol.map(|protocol| match protocol {
            Protocol::Ip(number) => format!("ip/{number}"),
            Protocol::Ethernet(kind) => format!("ethernet/{kind:#06x}"),
            transport => protocol_name(transport).into(),
        }),
        peers: filter.peers.into_iter().map(endpoint).collect(),
        services: filter.services.into_iter().map(endpoint).collect(),
        enforcer: enforcer(by),
    }
}

fn rate(rate: grant::Rate) -> Rate {
    Rate { bytes_per_second: rate.bytes, operations_per_second: rate.operations }
}

fn enforcer(enforcer: Enforcer) -> String {
    format!("{enforcer:?}").to_lowercase()
}

fn mac(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrakis_abi::report::{self, State, Survey};
    use zerocopy::IntoBytes;

    fn read(header: Header, list: &[u8]) -> Reported {
        let mut memory = [header.as_bytes(), list].concat();
        memory.resize(size_of::<report::Report>(), 0);
        let read = |offset, len| Ok(memory[offset..offset + len].to_vec());
        reported(read, 1, Instant::now()).unwrap().unwrap()
    }

    #[test]
    fn whatever_an_application_writes_is_read_within_bounds_and_marked() {
        let socket = report::Socket {
            protocol: Protocol::Udp,
            state: State::Unconnected,
            local: ([0; 4], 7).into(),
            peer: None,
            receive_queue: 0,
            send_queue: 0,
        };
        let list = postcard::to_allocvec(&(1u32, socket)).unwrap().repeat(3);
        let survey = Survey { round: 1, answers: 1, listed_len: list.len() as u32, omitted: 0 };
        let sound = Header { survey, listers: 1, ..Header::default() };
        assert!(read(sound, &list).complete);
        for header in [
            Header { listers: u64::MAX, ..sound },
            Header { survey: Survey { listed_len: u32::MAX, ..survey }, ..sound },
            Header { survey: Survey { omitted: 1, ..survey }, ..sound },
            Header { survey: Survey { round: 9, ..survey }, ..sound },
        ] {
            let reported = read(header, &list);
            assert_eq!((reported.complete, reported.sockets.len()), (false, 3), "{header:?}");
        }
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let mut list = list.clone();
            for _ in 0..3 {
                let place = random.usize(..list.len());
                list[place] = random.u8(..);
            }
            assert!(read(sound, &list).sockets.len() <= 3);
        }
    }
}
