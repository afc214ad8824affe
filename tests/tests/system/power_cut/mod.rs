//! Power cuts to the whole machine: Redis's disk is recorded, rebuilt as a cut could have left it, and
//! booted.

mod recording;
mod write_log;

use arrakis_tests::redis::{Client, Reply};
use arrakis_tests::{Launch, Running, Sandbox, is_long, seeded};
use recording::{Recording, key, value};
use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use write_log::{Request, split_at_last_flush};

const REDIS: &str = "redis-server --dir /data --appendonly yes --appendfsync always \
                     --protected-mode no --auto-aof-rewrite-percentage 0";

#[test]
fn redis_keeps_every_acknowledged_set() {
    let mut rng = seeded(1);
    let recording = recording::record();
    let requests = &recording.requests;
    let at_stake = |&cut: &usize| write_log::bytes_written(split_at_last_flush(&requests[..cut]).1);

    for (phase, range) in recording.phases.iter().enumerate() {
        // Just before a flush, a cut can do all that it could at any moment since the one before.
        let mut cuts: Vec<_> =
            range.clone().filter(|&at| matches!(requests[at], Request::Flush)).collect();
        rng.shuffle(&mut cuts);
        let worst = cuts.iter().copied().max_by_key(at_stake).expect("each phase flushes");
        cuts.truncate(if is_long() { 50 } else { 0 });
        for cut in [worst].into_iter().chain(cuts) {
            println!("phase {phase}: a cut at request {cut}, {} bytes unflushed", at_stake(&cut));
            let (flushed, unflushed) = split_at_last_flush(&requests[..cut]);
            let (sandbox, image) = store_after(flushed);
            write_log::apply_some(unflushed, &image, &mut rng);
            vsa(&sandbox, &["check"]);
            let lost = lost_sets(&sandbox, &recording, cut);
            assert!(lost.is_empty(), "acknowledged SETs are gone: {lost:?}");
            check_files(&sandbox, cut >= recording.phases[2].end);
        }
    }

    // The negative control: had the flushes of the last phase done nothing, the test would notice.
    let last = &recording.phases[3];
    let (sandbox, _) = store_after(split_at_last_flush(&requests[..last.start]).0);
    assert!(!lost_sets(&sandbox, &recording, last.end).is_empty());
}

fn vsa(sandbox: &Sandbox, arguments: &[&str]) {
    sandbox.arrakis(&["vsa", "--state", &sandbox.state()]).args(arguments).finish().succeeded();
}

/// Has the VSA that `arrakis run` would make, so that a run writes only to that.
fn new_store() -> Sandbox {
    let sandbox = Sandbox::new();
    vsa(&sandbox, &["create", "data", "2GiB"]);
    sandbox
}

fn store_after(requests: &[Request]) -> (Sandbox, File) {
    let sandbox = new_store();
    let image = File::options().write(true).open(sandbox.path("state/area-1.img")).unwrap();
    write_log::apply(requests, &image);
    (sandbox, image)
}

fn boot(sandbox: &Sandbox, options: &[&str]) -> (Running, SocketAddr) {
    let machine =
        sandbox.run(options).args(["--publish", "0:6379", "--"]).args(REDIS.split(' ')).start();
    let address = machine.published("6379/tcp");
    (machine, address)
}

fn shut_down(machine: Running, mut client: Client) {
    let reply = client.try_call(&["SHUTDOWN", "NOSAVE"]);
    assert!(reply.is_err(), "{reply:?}");
    machine.finish().succeeded();
}

/// Boots the store, and gives the SETs that were acknowledged by request `cut` and are gone.
fn lost_sets(sandbox: &Sandbox, recording: &Recording, cut: usize) -> Vec<u64> {
    let (machine, address) = boot(sandbox, &[]);
    let mut client = Client::connect(address);
    let mut lost = Vec::new();
    for sets in recording.acknowledged.chunks(100) {
        let keys = sets.iter().map(|&(number, _)| key(number));
        let words: Vec<_> = ["MGET".into()].into_iter().chain(keys).collect();
        let Reply::Array(found) = client.call(&words) else { panic!("MGET gave no array") };
        assert_eq!(found.len(), sets.len());
        for (&(number, logged), found) in sets.iter().zip(found) {
            match found {
                Reply::Nil => lost.extend((logged <= cut).then_some(number)),
                found => assert!(found == Reply::Bulk(value(number)), "{} is wrong", key(number)),
            }
        }
    }
    shut_down(machine, client);
    lost
}

/// Redis has been up on the store, and so has cut off any command that was half written.
fn check_files(sandbox: &Sandbox, has_snapshot: bool) {
    vsa(sandbox, &["get", "data", "/", "files"]);
    let manifest = sandbox.path("files/appendonlydir/appendonly.aof.manifest");
    Command::new("redis-check-aof").arg(manifest).finish().succeeded();
    let snapshot = sandbox.path("files/dump.rdb");
    if has_snapshot || Path::new(&snapshot).exists() {
        Command::new("redis-check-rdb").arg(snapshot).finish().succeeded();
    }
}
