//! The running command's end of the socket.

use super::{Request, grace_of, remove_socket, socket_in};
use crate::machine::Console;
use crate::state::State;
use crate::status::{Disk, Report, gather};
use anyhow::{Context, Result, bail, ensure};
use arrakis_abi::console::{Answer, Order, Phase, Question};
use arrakis_abi::grant::Rate;
use serde::Serialize;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::Duration;

const MOST_REQUEST_LEN: u64 = 64 << 10;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

/// What the host has seen of the machine's disks.
type Disks = Box<dyn FnMut() -> Result<Vec<Disk>> + Send>;

pub struct Server<'a> {
    state: &'a State,
    listener: UnixListener,
    /// Shared by those who are answering, so that the command does not end before they have.
    answering: Arc<RwLock<()>>,
}

struct Service {
    console: Arc<Console>,
    /// The last round of sockets. The lock keeps two surveys from spoiling each other.
    surveyor: Mutex<(u32, Disks)>,
    answering: Arc<RwLock<()>>,
}

impl<'a> Server<'a> {
    pub fn bind(state: &'a State) -> Result<Self> {
        let path = socket_in(state.folder());
        // We hold the folder's lock, so a socket that is there was left by a killed command.
        remove_socket(state.folder());
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot make a socket in {}", state.path().display()))?;
        Ok(Self { state, listener, answering: Arc::default() })
    }

    pub fn serve(&self, console: Arc<Console>, disks: Disks) -> Result<()> {
        let listener = self.listener.try_clone()?;
        let (surveyor, answering) = (Mutex::new((0, disks)), self.answering.clone());
        let service = Arc::new(Service { console, surveyor, answering });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let service = service.clone();
                let _ = thread::Builder::new().spawn(move || service.attend(&client));
            }
        });
        Ok(())
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        remove_socket(self.state.folder());
        drop(self.answering.write());
    }
}

impl Service {
    fn attend(&self, client: &UnixStream) {
        let request = read_request(client);
        let _answering = self.answering.read();
        match request {
            Ok(Request::Status) => reply(client, self.status()),
            Ok(Request::Order { name, order }) => reply(client, self.order(&name, order)),
            Ok(Request::SetRates { name, network, storage }) => {
                reply(client, self.set_rates(&name, network, storage));
            }
            Err(error) => reply::<()>(client, Err(error)),
        }
    }

    fn status(&self) -> Result<Report> {
        let (round, disks) = &mut *self.surveyor.lock().unwrap();
        *round = round.checked_add(1).unwrap_or(1);
        gather(&self.console, *round, disks)
    }

    fn order(&self, name: &str, order: Order) -> Result<()> {
        let app = self.find(name)?;
        let Answer::Obeyed { starts } = self.console.ask(Question::Order { app, order })? else {
            bail!("the machine did not take the order");
        };
        let wants_start = !matches!(order, Order::Stop { .. });
        let life = self.console.await_life(app, grace_of(order), |life| {
            life.starts != starts || !matches!(life.phase, Phase::Starting | Phase::Stopping)
        })?;
        let is_overruled = wants_start && life.starts == starts && life.phase == Phase::Stopped;
        ensure!(!is_overruled, "{name} was stopped before it could start");
        Ok(())
    }

    fn set_rates(&self, name: &str, network: Option<Rate>, storage: Option<Rate>) -> Result<()> {
        match self.console.ask(Question::SetRates { app: self.find(name)?, network, storage })? {
            Answer::Refused(cause) => bail!("{name} keeps its rates: {cause}"),
            _ => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Result<u16> {
        let names: Vec<_> = self.console.applications.iter().map(|one| &*one.grant.name).collect();
        let place = names.iter().position(|&other| other == name);
        let unknown =
            || format!("the machine has no application `{name}`; it has {}", names.join(", "));
        Ok(place.with_context(unknown)? as u16)
    }
}

fn read_request(client: &UnixStream) -> Result<Request> {
    let user = rustix::net::sockopt::socket_peercred(client)?.uid;
    ensure!(user.is_root() || user == rustix::process::geteuid(), "the machine is another user's");
    client.set_read_timeout(Some(CLIENT_PATIENCE))?;
    client.set_write_timeout(Some(CLIENT_PATIENCE))?;
    let mut line = String::new();
    BufReader::new(client.take(MOST_REQUEST_LEN)).read_line(&mut line)?;
    serde_json::from_str(&line)
        .context("the machine, which may be of another version, cannot read the request")
}

fn reply<T: Serialize>(mut client: &UnixStream, answer: Result<T>) {
    let answer = answer.map_err(|error| format!("{error:#}"));
    let _ = client.write_all(&serde_json::to_vec(&answer).unwrap_or_default());
}
