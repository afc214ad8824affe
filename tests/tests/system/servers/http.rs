//! Just enough of an HTTP client.

use arrakis_tests::{Launch, PATIENCE, Running, eventually};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

/// The body, if the answer is 200.
pub fn try_get(address: SocketAddr, path: &str) -> Option<Vec<u8>> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).ok()?;
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> =
        lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase()).collect();
    head.first().filter(|status| status.contains(" 200 "))?;
    let len = head.iter().find_map(|line| line.strip_prefix("content-length: "))?;
    let mut body = vec![0; len.parse().ok()?];
    stream.read_exact(&mut body).ok().map(|()| body)
}

/// Tries until the server is up.
#[track_caller]
pub fn get(address: SocketAddr, path: &str) -> String {
    String::from_utf8(eventually(path, || try_get(address, path))).unwrap()
}

pub fn load(url: &str, seconds: u32, options: &[&str]) -> Running {
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c8", "--timeout=60s", &format!("-d{seconds}s")])
        .args(options)
        .arg(url)
        .start()
}

/// Loads `url` until some requests have been answered. None may fail.
#[track_caller]
pub fn withstands_load(url: &str, options: &[&str]) {
    let mut seconds = 0;
    eventually("ten answers in a run", || {
        seconds = 2 * seconds + 1;
        let report = load(url, seconds, options).finish().succeeded();
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let (before, _) = report.split_once(" requests in ")?;
        before.rsplit(' ').next()?.parse::<u32>().ok().filter(|&answers| answers >= 10)
    });
}
