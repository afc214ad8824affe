//! `arrakis status`, and the socket in the state folder that answers it.
//!
//! A client connects and is sent one JSON `Result<Report, String>`.

use crate::machine::{Console, Monitor, path_of};
use crate::size::Size;
use crate::state::{self, State};
use anyhow::{Context, Result, anyhow};
use arrakis_abi::console::{KernelEntries, Resources, Status};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const KERNEL_PATIENCE: Duration = Duration::from_secs(30);
const COMMAND_PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Options {
    /// The running machine's state folder [default: ~/.local/state/arrakis/default]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// What the kernel says.
    pub kernel: Status,
    /// What QEMU has seen, from outside the guest.
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// `table`, or `area-N`.
    pub name: String,
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

/// Goes through the open folder, since a socket's own path may be no longer than 107 bytes.
fn socket_in(folder: &File) -> String {
    format!("{}/status.sock", path_of(folder))
}

/// Asks the machine that runs on the state folder at `path`.
pub fn query(path: &Path) -> Result<Report> {
    let socket = File::open(path).and_then(|folder| UnixStream::connect(socket_in(&folder)));
    let socket = socket.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!("no machine is running on the state folder {}", path.display())
        }
        _ => anyhow!("state folder {}: {error}", path.display()),
    })?;
    socket.set_read_timeout(Some(COMMAND_PATIENCE))?;
    let answer: Result<Report, String> =
        serde_json::from_reader(BufReader::new(socket)).context("the machine gave no answer")?;
    answer.map_err(anyhow::Error::msg)
}

pub(crate) fn show(options: &Options) -> Result<()> {
    let report = query(&state::location(options.state.as_deref())?)?;
    let text = if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.to_string()
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub(crate) struct Server<'a> {
    state: &'a State,
    listener: UnixListener,
}

impl<'a> Server<'a> {
    pub fn bind(state: &'a State) -> Result<Self> {
        let path = socket_in(state.folder());
        // We hold the folder's lock, so a socket that is there was left by a killed command.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot make a socket in {}", state.path().display()))?;
        Ok(Self { state, listener })
    }

    pub fn serve(&self, console: Arc<Console>, mut monitor: Monitor) -> Result<()> {
        let listener = self.listener.try_clone()?;
        let mut report = move || -> Result<Report> {
            let kernel = console.status(KERNEL_PATIENCE).context("the kernel does not answer")?;
            Ok(Report { kernel, disks: monitor.disks()? })
        };
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let answer = report().map_err(|error| format!("{error:#}"));
                let _ = client.write_all(&serde_json::to_vec(&answer).unwrap_or_default());
            }
        });
        Ok(())
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_in(self.state.folder()));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Status { resources, entries, dma_faults, applications } = &self.kernel;
        let Resources { frames, handles, threads, nic_functions, storage_functions, iommu_domains } =
            resources;
        let KernelEntries { calls, bounces, faults, interrupts, timer_ticks } = entries;
        writeln!(out, "kernel")?;
        let memory = Size(frames * arrakis_abi::PAGE_SIZE as u64);
        writeln!(out, "  in use    {memory}, {threads} threads, {handles} handles")?;
        writeln!(
            out,
            "  devices   {nic_functions} network and {storage_functions} storage functions, \
             {iommu_domains} IOMMU domains, {dma_faults} DMA faults"
        )?;
        writeln!(
            out,
            "  entries   {calls} calls, {bounces} bounces, {faults} faults, {interrupts} interrupts, \
             {timer_ticks} timer ticks"
        )?;
        for application in applications {
            let own = &application.counters;
            writeln!(out, "application {}", application.name)?;
            writeln!(out, "  memory    {}", Size(application.memory))?;
            writeln!(
                out,
                "  packets   {} received, {} sent, {} malformed, {} dropped",
                own.packets_received, own.packets_sent, own.packets_malformed, own.packets_dropped
            )?;
            writeln!(
                out,
                "  storage   {} log appends, {} reads, {} writes ({}), {} flushes",
                own.log_appends,
                own.device_reads,
                own.device_writes,
                Size(own.device_bytes_written),
                own.device_flushes
            )?;
        }
        writeln!(out, "disks, seen from outside")?;
        for disk in self.disks.iter().filter(|disk| disk.reads + disk.writes + disk.flushes > 0) {
            let Disk { name, reads, writes, flushes, .. } = disk;
            let (read, written) = (Size(disk.bytes_read), Size(disk.bytes_written));
            writeln!(
                out,
                "  {name:<9} {reads} reads ({read}), {writes} writes ({written}), {flushes} flushes"
            )?;
        }
        Ok(())
    }
}
