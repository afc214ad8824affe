//! The programs that load a server from the host. Each checks what it gets.

use crate::load::{Load, Traffic, streams::Operation};
use crate::testbed::{Testbed, output, wait_for};
use anyhow::{Context, Result, ensure};
use std::net::SocketAddr;
use std::time::Duration;

const CHECK: &str = include_str!("../../servers/check.lua");
/// wrk reads its script from a file, and may be on another machine.
const WRK: &str =
    r#"file=$(mktemp); trap 'rm "$file"' EXIT; echo "$0" >"$file"; wrk -s "$file" "$@""#;

pub enum Client {
    /// GETs `path`, and expects `body`. If it `closes`, each request has a connection of its own.
    Wrk {
        connections: u32,
        path: &'static str,
        body: &'static str,
        closes: bool,
    },
    /// Our own generator, with 32 connections.
    Memcached,
    Iperf3 {
        reverse: bool,
    },
}

/// The number after the last `label` in a report.
fn figure(report: &str, label: &str) -> Result<f64> {
    let number =
        report.rsplit_once(label).and_then(|(_, rest)| rest.split([' ', ',', '\n']).next());
    number
        .and_then(|number| number.parse().ok())
        .with_context(|| format!("no `{label}` in {report}"))
}

impl Client {
    /// Gives the rate, and the percentiles if there are requests to time.
    pub fn run(
        &self,
        testbed: &Testbed,
        server: SocketAddr,
        seconds: u64,
    ) -> Result<(f64, Option<[f64; 3]>)> {
        let run = |program, args: &[&str]| {
            anyhow::Ok(String::from_utf8(output(&mut testbed.client(program, args)?)?)?)
        };
        match *self {
            Self::Wrk { connections, path, body, closes } => {
                let line =
                    format!("-t1 -c{connections} -d{seconds}s --timeout=60s http://{server}{path}");
                let mut args = vec!["-c", WRK, CHECK];
                args.extend(closes.then_some("--header=Connection: close"));
                args.extend(line.split(' ').chain(["--", body]));
                let report = run("sh", &args)?;
                ensure!(figure(&report, "failures ")? == 0.0, "errors or wrong replies: {report}");
                let [p50, p99, p999] = ["p50 ", "p99 ", "p99.9 "].map(|name| figure(&report, name));
                Ok((figure(&report, "rate ")?, Some([p50?, p99?, p999?])))
            }
            Self::Memcached => {
                let traffic =
                    Traffic::Streams { server, connections: 32, operation: Operation::Cache };
                let (mut load, time) =
                    (Load::start(testbed, &traffic)?, Duration::from_secs(seconds));
                let outcome = load.run(time / 10).and_then(|_| load.run(time))?;
                Ok((outcome.rate(), Some(outcome.percentiles)))
            }
            Self::Iperf3 { reverse } => {
                let (ip, port, way) =
                    (server.ip(), server.port(), if reverse { " -R" } else { "" });
                let line = format!("-J -c {ip} -p {port} -t {seconds}{way}");
                // The server listens anew after each client, and meanwhile turns the next away.
                wait_for("iperf3", || {
                    let Ok(json) = run("iperf3", &line.split(' ').collect::<Vec<_>>()) else {
                        return Ok(None);
                    };
                    let report: serde_json::Value = serde_json::from_str(&json)?;
                    Ok(report["end"]["sum_received"]["bits_per_second"]
                        .as_f64()
                        .map(|bits| (bits / 1e6, None)))
                })
            }
        }
    }
}
