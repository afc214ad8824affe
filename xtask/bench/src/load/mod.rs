//! The load generator. It is a process of its own, so that it can run on another machine.
//!
//! It reads lines of JSON: one [`Traffic`], and then any number of [`Round`]s. It answers each.

pub mod datagrams;
pub mod streams;

use crate::testbed::Testbed;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Stdio};
use std::thread;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub enum Traffic {
    Streams {
        server: SocketAddr,
        connections: usize,
        operation: streams::Operation,
    },
    /// The same requests to a floor, which takes `nanos` over each.
    Floor {
        server: SocketAddr,
        connections: usize,
        operation: streams::Operation,
        nanos: u32,
    },
    Datagrams(datagrams::Traffic),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Round {
    duration: Duration,
    /// Requests a second, whatever the replies do. Otherwise each reply brings the next request.
    pace: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// From each server.
    pub replies: Vec<f64>,
    pub seconds: f64,
    /// p50, p99 and p99.9, in microseconds.
    pub percentiles: [f64; 3],
}

impl Outcome {
    fn new(replies: Vec<f64>, time: Duration, mut latencies: Vec<Duration>) -> Self {
        let seconds = time.as_secs_f64();
        latencies.sort_unstable();
        let percentile = |per_mille: usize| {
            let rank = (latencies.len() * per_mille).div_ceil(1000).saturating_sub(1);
            latencies.get(rank).map_or(0.0, |time| time.as_secs_f64() * 1e6)
        };
        Self { replies, seconds, percentiles: [500, 990, 999].map(percentile) }
    }

    pub fn requests(&self) -> f64 {
        self.replies.iter().sum()
    }

    pub fn rate(&self) -> f64 {
        self.requests() / self.seconds
    }
}

/// A generator, with its connections. Dropping it closes them.
pub struct Load {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Load {
    pub fn start(testbed: &Testbed, traffic: &Traffic) -> Result<Self> {
        let mut command = testbed.client("arrakis-bench", &["generate"])?;
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut load = Self { child, answers };
        load.ask(traffic).map(|()| load)
    }

    pub fn run(&mut self, duration: Duration) -> Result<Outcome> {
        self.ask(&Round { duration, pace: None })
    }

    pub fn run_paced(&mut self, duration: Duration, rate: f64) -> Result<Outcome> {
        self.ask(&Round { duration, pace: Some(rate) })
    }

    fn ask<T: serde::de::DeserializeOwned>(&mut self, order: &impl Serialize) -> Result<T> {
        let orders = self.child.stdin.as_mut().expect("it is piped");
        writeln!(orders, "{}", serde_json::to_string(order)?)?;
        let answer = (&mut self.answers).lines().next().context("the load generator failed")?;
        Ok(serde_json::from_str(&answer?)?)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        let _ = self.child.wait();
    }
}

pub fn at_once(loads: &mut [Load], duration: Duration) -> Result<Vec<Outcome>> {
    thread::scope(|scope| {
        let runs = Vec::from_iter(loads.iter_mut().map(|load| scope.spawn(|| load.run(duration))));
        runs.into_iter().map(|run| run.join().expect("it does not panic")).collect()
    })
}

pub fn generate() -> Result<()> {
    crate::testbed::allow_many_descriptors()?;
    let traffic = io::stdin().lines().next().context("no traffic was described")??;
    match serde_json::from_str(&traffic)? {
        Traffic::Streams { server, connections, operation } => {
            let mut clients = streams::Clients::connect(server, connections, operation, None)?;
            serve(|round| clients.run(round))
        }
        Traffic::Floor { server, connections, operation, nanos } => {
            let mut clients =
                streams::Clients::connect(server, connections, operation, Some(nanos))?;
            serve(|round| clients.run(round))
        }
        Traffic::Datagrams(traffic) => {
            let mut clients = datagrams::Clients::connect(traffic)?;
            serve(|round| clients.run(round.duration))
        }
    }
}

fn serve(mut run: impl FnMut(Round) -> Result<Outcome>) -> Result<()> {
    println!("null");
    for line in io::stdin().lines() {
        println!("{}", serde_json::to_string(&run(serde_json::from_str(&line?)?)?)?);
    }
    Ok(())
}

#[test]
fn a_percentile_is_the_least_time_that_covers_its_share() {
    let latencies = (1..=2000).rev().map(Duration::from_secs).collect();
    assert_eq!(Outcome::new(vec![], Duration::ZERO, latencies).percentiles, [1e9, 198e7, 1998e6]);
}
