//! Commanding a running machine, through a socket in its state folder.
//!
//! A client sends one `Request` as a line of JSON, and is sent one JSON `Result<_, String>`.

mod commands;
mod server;

pub(crate) use commands::{Ending, Rates, Target};
pub(crate) use server::Server;

use crate::machine::path_of;
use crate::status::Report;
use anyhow::{Context, Result, anyhow};
use arrakis_abi::{console::Order, grant::Rate};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The server keeps its own limits, so this only catches one that is stopped or hung.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Serialize, Deserialize)]
enum Request {
    Status,
    Order { name: String, order: Order },
    SetRates { name: String, network: Option<Rate>, storage: Option<Rate> },
}

/// The machine that runs on a state folder.
pub struct Remote(PathBuf);

impl Remote {
    pub fn new(state: impl AsRef<Path>) -> Self {
        Self(state.as_ref().into())
    }

    pub fn status(&self) -> Result<Report> {
        self.request(&Request::Status, PATIENCE)
    }

    /// Returns once the application has stopped, or has been started.
    pub fn order(&self, name: &str, order: Order) -> Result<()> {
        let patience = PATIENCE.saturating_add(grace_of(order));
        self.request(&Request::Order { name: name.into(), order }, patience)
    }

    /// Replaces the rates that are given, until the machine ends.
    pub fn set_rates(
        &self,
        name: &str,
        network: Option<Rate>,
        storage: Option<Rate>,
    ) -> Result<()> {
        self.request(&Request::SetRates { name: name.into(), network, storage }, PATIENCE)
    }

    /// Whether the machine has ended, or does so soon.
    pub(crate) fn ends_within(&self, limit: Duration) -> bool {
        let has_ended = || self.connect().is_err();
        has_ended() || {
            std::thread::sleep(limit);
            has_ended()
        }
    }

    fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(socket_in(&File::open(&self.0)?))
    }

    fn request<T: DeserializeOwned>(&self, request: &Request, patience: Duration) -> Result<T> {
        let path = self.0.display();
        let mut socket = self.connect().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                anyhow!("no machine is running on the state folder {path}")
            }
            _ => anyhow!("state folder {path}: {error}"),
        })?;
        socket.set_read_timeout(Some(patience))?;
        // A refusal may come before the request has been read, and says more than a broken pipe does.
        let _ = socket.write_all((serde_json::to_string(request)? + "\n").as_bytes());
        let mut answer = serde_json::Deserializer::from_reader(BufReader::new(socket));
        let answer = Result::<T, String>::deserialize(&mut answer);
        answer.context("the machine gave no answer")?.map_err(anyhow::Error::msg)
    }
}

fn grace_of(order: Order) -> Duration {
    match order {
        Order::Start => Duration::ZERO,
        Order::Stop { grace } | Order::Restart { grace } => grace,
    }
}

/// Goes through the open folder, since a socket's own path may be no longer than 107 bytes.
pub(crate) fn remove_socket(folder: &File) {
    let _ = std::fs::remove_file(socket_in(folder));
}

fn socket_in(folder: &File) -> String {
    format!("{}/control.sock", path_of(folder))
}
