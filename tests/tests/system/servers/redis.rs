//! What Redis does beyond GET and SET, with a Redis on Linux at the other end of the link.

use super::on_linux;
use arrakis_tests::link::{GUEST, LINUX, TAP, connect, on_own_link};
use arrakis_tests::redis::{Client, Reply};
use arrakis_tests::{Launch, Running, Sandbox, eventually, workspace};
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::process::Command;
use std::thread;

fn client(host: IpAddr) -> Client {
    drop(connect((host, 6379)));
    Client::connect((host, 6379).into())
}

fn bulk(text: &str) -> Reply {
    Reply::Bulk(text.into())
}

#[track_caller]
fn await_info(client: &mut Client, field: &str, value: &str) {
    eventually(&format!("{field}:{value}"), || (client.info(field) == value).then_some(()));
}

/// Starts `examples/redis-tls.toml`, with a new certificate where it expects one.
fn start(sandbox: &Sandbox) -> Running {
    let manifest = std::fs::read(workspace().join("examples/redis-tls.toml")).unwrap();
    let request = "req -config /dev/null -x509 -newkey ed25519 -nodes -subj /CN=redis";
    let mut openssl = Command::new("openssl");
    openssl.args(request.split(' ')).args(["-keyout", "redis.key", "-out", "redis.crt"]);
    openssl.current_dir(sandbox.path("")).finish().succeeded();
    sandbox.run(&["--tap", TAP, &sandbox.write("redis-tls.toml", manifest)]).start()
}

#[test]
fn redis_does_all_that_it_does_on_linux() {
    on_own_link(|| {
        let sandbox = Sandbox::new();
        let _machine = start(&sandbox);
        // Its default is to bind both families.
        let [mut ours, mut other] = GUEST.map(client);
        scripts(&mut ours);
        waiting(&mut ours, &mut other);
        tls(&sandbox, &mut ours);
        replication(&sandbox, &mut ours);
        drop(other);
        ten_thousand_clients(&mut ours);
    });
}

#[test]
fn redis_serves_a_unix_socket() {
    let script = "redis-server --port 0 --dir /tmp --unixsocket /run/redis --save '' | {
            while read -r line; do case $line in *[Rr]eady*) break; esac; done
            redis-benchmark -s /run/redis -c 10 -n 500 INCR count >/dev/null
            redis-cli -s /run/redis get count && redis-cli -s /run/redis shutdown; }";
    let sandbox = Sandbox::new();
    let sysroot = std::env::var("ARRAKIS_SYSROOT").unwrap_or_default();
    let mut run = sandbox.run(&[]);
    for program in ["server", "cli", "benchmark"].map(|name| format!("/usr/bin/redis-{name}")) {
        run.args(["--copy", &format!("{sysroot}{program}:{program}")]);
    }
    assert_eq!(run.args(["--", "sh", "-c", script]).finish().succeeded(), "500\n");
}

fn scripts(ours: &mut Client) {
    let script = "for i = 1, 1000 do redis.call('INCRBY', KEYS[1], i) end \
                  return cjson.encode({ redis.call('GET', KEYS[1]) })";
    assert_eq!(ours.call(&["EVAL", script, "1", "sum"]), bulk(r#"["500500"]"#));
}

fn waiting(ours: &mut Client, other: &mut Client) {
    assert_eq!(ours.call(&["BLPOP", "list", "0.05"]), Reply::Nil);
    thread::scope(|scope| {
        let popped = scope.spawn(|| other.call(&["BLPOP", "list", "0"]));
        await_info(ours, "blocked_clients", "1");
        ours.call(&["RPUSH", "list", "item"]);
        assert_eq!(popped.join().unwrap(), Reply::Array(vec![bulk("list"), bulk("item")]));
    });

    let mut subscribers: Vec<_> = GUEST.repeat(5).into_iter().map(client).collect();
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.call(&["SUBSCRIBE", "news"]));
    let messages: Vec<_> = (0..50).map(|number| number.to_string().repeat(number * 20)).collect();
    for message in &messages {
        assert_eq!(ours.call(&["PUBLISH", "news", message]), Reply::Integer(10));
    }
    for subscriber in &mut subscribers {
        for message in &messages {
            let expected = Reply::Array(["message", "news", message].map(bulk).into());
            assert_eq!(subscriber.read_reply().unwrap(), expected);
        }
    }
}

fn tls(sandbox: &Sandbox, ours: &mut Client) {
    let mut benchmark = Command::new("redis-benchmark");
    benchmark.args(["-h", &GUEST[0].to_string(), "--cacert", &sandbox.path("redis.crt")]);
    benchmark.args("-p 6380 --tls -c 10 -n 1000 -q INCR secret".split(' ')).finish().succeeded();
    assert_eq!(ours.call(&["GET", "secret"]), bulk("1000"));
}

/// Each in turn is the other's master, through a full copy and then a stream of writes.
fn replication(sandbox: &Sandbox, ours: &mut Client) {
    let options = "--protected-mode no --repl-diskless-sync-delay 0";
    let _linux =
        Command::new("redis-server").args(options.split(' ')).current_dir(sandbox.path("")).start();
    let mut linux = client(LINUX[0]);
    ours.call(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let digest = "local keys, sum = redis.call('KEYS', '*'), '' table.sort(keys) \
                  for _, key in ipairs(keys) do sum = redis.sha1hex(sum .. key .. redis.call('GET', key)) end \
                  return { #keys, sum }";
    let follow = |master: &mut Client, replica: &mut Client, host: IpAddr| {
        let load = format!("redis-benchmark -h {host} -q -t set -r 1000000 -n 1000 -d 1000 -P 10");
        on_linux(&load);
        assert!(replica.call(&["REPLICAOF", &host.to_string(), "6379"]).is_ok());
        await_info(replica, "master_link_status", "up");
        on_linux(&load);
        master.set("last", host.to_string());
        assert_eq!(master.call(&["WAIT", "1", "0"]), Reply::Integer(1));
        let copied = replica.call(&["EVAL_RO", digest, "0"]);
        assert!(matches!(&copied, Reply::Array(pair) if matches!(pair[0], Reply::Integer(1900..))));
        assert_eq!(copied, master.call(&["EVAL_RO", digest, "0"]));
        replica.call(&["REPLICAOF", "NO", "ONE"]);
    };
    follow(ours, &mut linux, GUEST[1]);
    // Otherwise the two would share a history, and skip the full copy.
    ours.set("diverged", "yes");
    follow(&mut linux, ours, LINUX[0]);
    assert_eq!([ours.info("sync_full"), linux.info("sync_full")], ["1", "1"]);
}

/// That is its default limit, so the next is turned away, until one leaves.
fn ten_thousand_clients(ours: &mut Client) {
    await_info(ours, "connected_clients", "1");
    let mut clients: Vec<TcpStream> = Vec::new();
    let ping = |mut stream: &TcpStream| stream.write_all(b"PING\r\n").unwrap();
    let pong = |mut stream: &TcpStream| {
        let mut reply = [0; 7];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"+PONG\r\n");
    };
    while clients.len() < 9999 {
        let more: Vec<_> = (0..101).map(|number| connect((GUEST[number % 2], 6379))).collect();
        more.iter().for_each(ping);
        more.iter().for_each(pong);
        clients.extend(more);
    }
    assert_eq!(ours.info("connected_clients"), "10000");
    let mut refusal = String::new();
    connect((GUEST[0], 6379)).read_to_string(&mut refusal).unwrap();
    assert_eq!(refusal, "-ERR max number of clients reached\r\n");
    clients.iter().for_each(ping);
    clients.iter().for_each(pong);
    drop(clients);
    await_info(ours, "connected_clients", "1");
    client(GUEST[0]);
}
