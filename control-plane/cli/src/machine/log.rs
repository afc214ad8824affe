//! QEMU's standard error: its complaints, and a line for each flush, which its NVMe model leaves
//! out of the block statistics.

use rustix::event::{PollFd, PollFlags, poll};
use std::collections::HashMap;
use std::io::{self, Read};
use std::process::ChildStderr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub const FLUSH_EVENT: &str = "pci_nvme_flush_ns";

/// Lines gather in the pipe for this long, so that a flush does not pay for waking us.
const REST: Duration = Duration::from_millis(20);

pub struct Log(Mutex<Heard>);

struct Heard {
    pipe: ChildStderr,
    verbose: bool,
    unfinished: Vec<u8>,
    has_ended: bool,
    flushes: HashMap<u32, u64>,
    complaint: String,
}

impl Log {
    pub fn follow(pipe: ChildStderr, verbose: bool) -> io::Result<Arc<Self>> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let watched = rustix::io::fcntl_dupfd_cloexec(&pipe, 0)?;
        let (unfinished, has_ended, flushes, complaint) = Default::default();
        let log = Arc::new(Self(Mutex::new(Heard {
            pipe,
            verbose,
            unfinished,
            has_ended,
            flushes,
            complaint,
        })));
        let follower = log.clone();
        std::thread::spawn(move || {
            while !follower.catch_up().has_ended {
                std::thread::sleep(REST);
                let _ = poll(&mut [PollFd::new(&watched, PollFlags::IN)], None);
            }
        });
        Ok(log)
    }

    pub fn flushes(&self, namespace: u32) -> u64 {
        self.catch_up().flushes.get(&namespace).copied().unwrap_or(0)
    }

    pub fn last_complaint(&self) -> String {
        self.catch_up().complaint.clone()
    }

    fn catch_up(&self) -> MutexGuard<'_, Heard> {
        let mut heard = self.0.lock().unwrap();
        let mut bytes = std::mem::take(&mut heard.unfinished);
        heard.has_ended = heard.pipe.read_to_end(&mut bytes).is_ok();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n") {
                Some(line) => heard.note(&String::from_utf8_lossy(line)),
                None => heard.unfinished = line.into(),
            }
        }
        heard
    }
}

impl Heard {
    fn note(&mut self, line: &str) {
        let namespace =
            line.split_once(FLUSH_EVENT).and_then(|(_, rest)| rest.strip_prefix(" nsid 0x"));
        if let Some(Ok(namespace)) = namespace.map(|digits| u32::from_str_radix(digits, 16)) {
            *self.flushes.entry(namespace).or_default() += 1;
            return;
        }
        if self.verbose {
            crate::say(line);
        }
        if !line.trim().is_empty() && !line.contains("warning: ") {
            self.complaint = line.into();
        }
    }
}
