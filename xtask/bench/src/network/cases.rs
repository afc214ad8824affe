//! What is measured. The files that these name are in `xtask/bench/servers`, and inside at `/etc/bench`.

use super::clients::Client;

/// Debian's, which both guests get in `/bin`.
#[rustfmt::skip]
pub const PROGRAMS: [&str; 13] = [
    "/usr/bin/cat", "/usr/bin/fio", "/usr/bin/iperf3", "/usr/bin/memcached", "/usr/bin/python3.11",
    "/usr/bin/redis-server", "/usr/bin/rm", "/usr/bin/seq", "/usr/bin/sqlite3", "/usr/bin/tr",
    "/usr/bin/wc", "/usr/sbin/haproxy", "/usr/sbin/nginx",
];

pub const PAGE: &str = include_str!("../../servers/www/page");

pub struct Server {
    pub case: &'static str,
    pub command: &'static str,
    pub port: u16,
    /// Each load, after the name of its figure.
    pub loads: &'static [(&'static str, Client)],
    /// The multiple of Linux's rate that is aimed at.
    pub goal: f64,
}

const fn wrk(connections: u32, path: &'static str, body: &'static str) -> Client {
    Client::Wrk { connections, path, body, closes: false }
}

pub const TOKIO: Server = Server {
    case: "tokio",
    command: "tokio-http",
    port: 8000,
    loads: &[("tokio, keep-alive, requests/s", wrk(32, "/", "hello\n"))],
    goal: 1.0,
};

/// One connection to that server.
pub const LONE_CLIENT: Client = wrk(1, "/", "hello\n");

pub const REDIS: Server = Server {
    case: "loss",
    command: "redis-server --protected-mode no --save ''",
    port: 6379,
    loads: &[],
    goal: 1.0,
};

pub const SERVERS: &[Server] = &[
    Server {
        case: "memcached",
        command: "memcached --user=root --threads=4 --memory-limit=512",
        port: 11211,
        loads: &[("memcached, 90% reads, requests/s", Client::Memcached)],
        goal: 3.0,
    },
    Server {
        case: "nginx",
        command: "nginx -e stderr -c /etc/bench/nginx.conf",
        port: 80,
        loads: &[("nginx, a 1 KiB file, keep-alive, requests/s", wrk(32, "/page", PAGE))],
        goal: 3.0,
    },
    Server {
        case: "haproxy",
        command: "haproxy -f /etc/bench/haproxy.cfg",
        port: 80,
        loads: &[(
            "haproxy, a connection a request, requests/s",
            Client::Wrk { connections: 32, path: "/", body: PAGE, closes: true },
        )],
        goal: 3.0,
    },
    Server {
        case: "go",
        command: "go-http",
        port: 80,
        loads: &[("Go, keep-alive, requests/s", wrk(32, "/", "you asked for /\n"))],
        goal: 1.0,
    },
    TOKIO,
    Server {
        case: "python",
        command: "python3.11 -m http.server --directory /etc/bench/www 80 2>/dev/null",
        port: 80,
        // Its backlog is five.
        loads: &[("Python's http.server, a 1 KiB file, requests/s", wrk(4, "/page", PAGE))],
        goal: 1.0,
    },
    Server {
        case: "iperf3",
        command: "iperf3 --server --interval 0 2>/dev/null",
        port: 5201,
        loads: &[
            ("iperf3, receiving, Mbit/s", Client::Iperf3 { reverse: false }),
            ("iperf3, sending, Mbit/s", Client::Iperf3 { reverse: true }),
        ],
        goal: 1.0,
    },
];

pub struct Job {
    pub case: &'static str,
    pub measure: &'static str,
    /// A call of a function of `jobs.sh`.
    pub command: &'static str,
    pub figure: Figure,
}

pub enum Figure {
    /// How long it takes to print this.
    Time(&'static str),
    /// This field of fio's terse report, counted from 1.
    Fio(usize),
}

pub const JOBS: &[Job] = &[
    Job {
        case: "sqlite3",
        measure: "sqlite3, 100 commits and a bulk load, ms",
        command: "sqlite",
        figure: Figure::Time("5100|12507550|5001"),
    },
    Job {
        case: "fio",
        measure: "fio, durable random 4 KiB writes/s",
        command: "verified_writes --size=1M --fdatasync=1",
        figure: Figure::Fio(49),
    },
    Job {
        case: "fio",
        measure: "fio, cached random 4 KiB reads/s",
        command: "verified_writes --size=8M",
        figure: Figure::Fio(8),
    },
    Job {
        case: "shell",
        measure: "sh, 7 MB through three pipes, ms",
        command: "long_pipeline",
        figure: Figure::Time("6888896"),
    },
    Job {
        case: "shell",
        measure: "sh, ten pipelines of three processes, ms",
        command: "short_pipelines",
        figure: Figure::Time("21"),
    },
];
