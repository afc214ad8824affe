//! A [`Report`], for people.

use super::report::*;
use crate::rate::Limits;
use crate::size::Size;
use arrakis_abi::console::Phase;
use arrakis_abi::grant;
use arrakis_abi::report::State;
use arrakis_abi::status::KernelEntries;
pub use arrakis_policy::terminal::ending;
use std::fmt::{self, Display, Formatter};

macro_rules! row {
    ($out:expr, $title:expr, $($text:tt)*) => {
        writeln!($out, "  {:<9} {}", $title, format_args!($($text)*))
    };
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Machine { memory, threads, handles, nic_functions, storage_functions, .. } =
            self.machine;
        let Machine { iommu_domains, dma_faults, entries, .. } = self.machine;
        let KernelEntries { calls, bounces, faults, interrupts, timer_ticks } = entries;
        let is_linux = self.machine.host == super::Host::Linux;
        writeln!(out, "machine{}", if is_linux { ", on Linux" } else { "" })?;
        row!(out, "in use", "{}, {threads} threads, {handles} handles", Size(memory))?;
        row!(
            out,
            "devices",
            "{nic_functions} network and {storage_functions} storage functions, \
             {iommu_domains} IOMMU domains, {dma_faults} DMA faults"
        )?;
        row!(
            out,
            "entries",
            "{calls} calls, {bounces} bounces, {faults} faults, {interrupts} interrupts, \
             {timer_ticks} timer ticks"
        )?;
        for Rule { description, enforcer, .. } in &self.machine.protection {
            row!(out, "rule", "{description} [{enforcer}]")?;
        }
        self.applications.iter().try_for_each(|application| write!(out, "\n{application}"))?;
        if is_linux {
            return Ok(());
        }
        writeln!(out, "\ndisks, seen from outside")?;
        for disk in self.disks.iter().filter(|disk| disk.reads + disk.writes + disk.flushes > 0) {
            let Disk { name, reads, writes, flushes, .. } = disk;
            let (read, written) = (Size(disk.bytes_read), Size(disk.bytes_written));
            row!(
                out,
                name,
                "{reads} reads ({read}), {writes} writes ({written}), {flushes} flushes"
            )?;
        }
        Ok(())
    }
}

impl Display for Application {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let last = self.last_exit.map(ending);
        let state = match (self.state, last) {
            (Phase::Exited, Some(last)) => last,
            (state, None) => format!("{state:?}").to_lowercase(),
            (state, Some(last)) => format!("{state:?}; its last run {last}").to_lowercase(),
        };
        let starts = (self.starts > 1).then(|| format!("; started {} times", self.starts));
        let standby = if self.standby { "; a standby serves its exports" } else { "" };
        writeln!(out, "application {}: {state}{}{standby}", self.name, starts.unwrap_or_default())?;
        if self.processes.used > 0 {
            self.show_use(out)?;
        }
        for (kind, rate) in [("network", self.rates.network), ("storage", self.rates.storage)] {
            if limits(rate).0.is_limited() {
                row!(out, "rate", "{kind}, {}", limits(rate))?;
            }
        }
        self.show_devices(out)?;
        self.reported.as_ref().map_or(Ok(()), |reported| reported.fmt(out))
    }
}

impl Application {
    fn show_use(&self, out: &mut Formatter) -> fmt::Result {
        let [memory, pinned] = [self.memory, self.pinned]
            .map(|Quota { used, limit }| format!("{} of {}", Size(used), Size(limit)));
        let [threads, processes, handles] = [self.threads, self.processes, self.handles]
            .map(|Quota { used, limit }| format!("{used} of {limit}"));
        row!(out, "memory", "{memory}; pinned, {pinned}")?;
        row!(out, "holds", "{threads} threads, {processes} processes, {handles} handles")?;
        row!(out, "cpu", "{:.2} s", self.cpu_seconds)?;
        row!(out, "faults", "{} page faults, {} DMA faults", self.page_faults, self.dma_faults)
    }

    fn show_devices(&self, out: &mut Formatter) -> fmt::Result {
        let kind = |mediated, refused| match mediated {
            true => format!("mediated, {refused} refused"),
            false => "direct".into(),
        };
        for vnic in &self.vnics {
            let ipv6 = vnic.ipv6.map_or(String::new(), |ipv6| format!(", {ipv6}"));
            row!(
                out,
                "vnic",
                "{}{ipv6}, {}, {}",
                vnic.address,
                vnic.mac,
                kind(vnic.mediated, vnic.refused)
            )?;
            row!(
                out,
                "  checks",
                "steering [{}], anti-spoofing [{}]",
                vnic.steering,
                vnic.anti_spoofing
            )?;
            vnic.rate.iter().try_for_each(|limit| row!(out, "  rate", "{limit}"))?;
            vnic.filters.iter().try_for_each(|filter| row!(out, "  filter", "{filter}"))?;
        }
        for vsic in &self.vsics {
            let vsas = if vsic.vsas.is_empty() { "no VSA".into() } else { vsic.vsas.join(", ") };
            row!(out, "vsic", "{}, for {vsas}", kind(vsic.mediated, vsic.refused))?;
            vsic.rate.iter().try_for_each(|limit| row!(out, "  rate", "{limit}"))?;
        }
        for vsa in &self.vsas {
            let size = vsa.size.map_or("not acquired".into(), |size| Size(size).to_string());
            let access = if vsa.writable { "writable" } else { "read-only" };
            let enforcer = vsa.enforcer.as_ref().map(|enforcer| format!(" [{enforcer}]"));
            row!(out, "vsa", "{}, {access}, {size}{}", vsa.name, enforcer.unwrap_or_default())?;
        }
        Ok(())
    }
}

fn limits(rate: Rate) -> Limits {
    Limits(grant::Rate { bytes: rate.bytes_per_second, operations: rate.operations_per_second })
}

impl Display for Limit {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{} [{}]", limits(self.rate), self.enforcer)
    }
}

impl Display for Filter {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let ways = [(self.receive, "receive"), (self.transmit, "transmit")];
        let ways: Vec<_> = ways.into_iter().filter_map(|(on, way)| on.then_some(way)).collect();
        let protocol = self.protocol.as_deref().unwrap_or("any protocol");
        write!(out, "queue {}, {}, {protocol}", self.queue, ways.join(" and "))?;
        for (title, endpoints) in [("services", &self.services), ("peers", &self.peers)] {
            if !endpoints.is_empty() {
                write!(out, ", {title}")?;
                endpoints.iter().try_for_each(|endpoint| write!(out, " {endpoint}"))?;
            }
        }
        write!(out, " [{}]", self.enforcer)
    }
}

impl Display for Endpoint {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        fn range<T: Display + PartialEq>(range: &Option<[T; 2]>) -> String {
            match range {
                None => "*".into(),
                Some([first, last]) if first == last => first.to_string(),
                Some([first, last]) => format!("{first}-{last}"),
            }
        }
        write!(out, "{}:{}", range(&self.addresses), range(&self.ports))?;
        self.mac.iter().try_for_each(|mac| write!(out, "@{mac}"))
    }
}

impl Display for Reported {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let own = &self.counters;
        writeln!(
            out,
            "  by its own account{}",
            if self.complete { "" } else { ", which is incomplete" }
        )?;
        row!(
            out,
            "  packets",
            "{} received, {} sent, {} malformed, {} dropped",
            own.packets_received,
            own.packets_sent,
            own.packets_malformed,
            own.packets_dropped
        )?;
        row!(
            out,
            "  storage",
            "{} log appends, {} reads, {} writes ({}), {} flushes",
            own.log_appends,
            own.device_reads,
            own.device_writes,
            Size(own.device_bytes_written),
            own.device_flushes
        )?;
        let titles =
            ["Netid", "State", "Recv-Q", "Send-Q", "Local Address:Port", "Peer Address:Port"];
        let titles = (!self.sockets.is_empty()).then(|| titles.map(String::from));
        for [protocol, state, unread, unsent, local, peer] in
            titles.into_iter().chain(self.sockets.iter().map(Socket::columns))
        {
            writeln!(
                out,
                "    {protocol:<5} {state:<10} {unread:>7} {unsent:>7}  {local:<21} {peer}"
            )?;
        }
        Ok(())
    }
}

impl Socket {
    /// In the words of `ss`.
    fn columns(&self) -> [String; 6] {
        let state = match self.state {
            State::Listen => "LISTEN",
            State::Unconnected => "UNCONN",
            State::Established => "ESTAB",
            State::SynSent => "SYN-SENT",
            State::SynReceived => "SYN-RECV",
            State::FinWait1 => "FIN-WAIT-1",
            State::FinWait2 => "FIN-WAIT-2",
            State::CloseWait => "CLOSE-WAIT",
            State::Closing => "CLOSING",
            State::LastAck => "LAST-ACK",
            State::TimeWait => "TIME-WAIT",
        };
        let anyone = if self.local.is_ipv4() { "0.0.0.0:*" } else { "[::]:*" };
        [
            self.protocol.clone(),
            state.into(),
            self.receive_queue.to_string(),
            self.send_queue.to_string(),
            self.local.to_string(),
            self.peer.map_or(anyone.into(), |peer| peer.to_string()),
        ]
    }
}
