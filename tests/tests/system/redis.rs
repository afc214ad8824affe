//! Debian's Redis, as `examples/redis.toml` runs it, never loses a write that it acknowledged.

use arrakis_tests::redis::{Client, Reply};
use arrakis_tests::{Launch, Sandbox, Signal, eventually, is_long, seeded, workspace};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

/// One client's keys, and what may be found in them.
struct Writer {
    name: usize,
    random: fastrand::Rng,
    acknowledged: BTreeMap<String, Vec<u8>>,
    /// A SET that got no answer, and so may or may not have happened.
    in_doubt: Option<(String, Vec<u8>)>,
}

impl Writer {
    fn check(&mut self, client: &mut Client) {
        if let Some((key, value)) = self.in_doubt.take()
            && client.get(&key).as_ref() == Some(&value)
        {
            self.acknowledged.insert(key, value);
        }
        for (key, value) in &self.acknowledged {
            assert!(
                client.get(key).as_ref() == Some(value),
                "{key} of {} bytes is lost",
                value.len()
            );
        }
    }

    fn write_until_cut_off(&mut self, client: &mut Client, count: &AtomicUsize) {
        for turn in 0.. {
            let len = match (self.name, turn) {
                (0, 0) => self.random.usize(2 << 20..5 << 20),
                (_, 0) => 0,
                _ => self.random.usize(..1 << 16) >> self.random.u32(..16),
            };
            let (key, mut value) =
                (format!("{}:{}", self.name, self.random.u8(..64)), vec![0; len]);
            self.random.fill(&mut value);
            let Ok(reply) = client.try_call(&[b"SET", key.as_bytes(), &value]) else {
                self.in_doubt = Some((key, value));
                return;
            };
            assert!(reply.is_ok(), "{reply:?}");
            self.acknowledged.insert(key, value);
            // Counting one client's makes sure that each round's large value gets through.
            count.fetch_add(usize::from(self.name == 0), Relaxed);
        }
    }
}

#[test]
fn every_acknowledged_set_survives_a_kill_at_any_moment() {
    let (sandbox, mut random) = (Sandbox::new(), seeded(2));
    let mut writers = [0, 1, 2].map(|name| Writer {
        name,
        random: random.fork(),
        acknowledged: BTreeMap::new(),
        in_doubt: None,
    });
    for round in 0..if is_long() { 60 } else { 4 } {
        if round % 3 == 2 {
            let (recovering, _) = sandbox.redis(&[]);
            thread::sleep(Duration::from_millis(random.u64(..1500)));
            recovering.kill();
        }
        let (machine, address) = sandbox.redis(&[]);
        let mut clients = [(); 3].map(|()| Client::connect(address));
        writers.iter_mut().for_each(|writer| writer.check(&mut clients[0]));
        let count = AtomicUsize::new(0);
        thread::scope(|scope| {
            let machine = machine;
            for (writer, client) in writers.iter_mut().zip(&mut clients) {
                scope.spawn(|| writer.write_until_cut_off(client, &count));
            }
            let enough = random.usize(1..30);
            eventually("some SETs", || (count.load(Relaxed) >= enough).then_some(()));
            if round % 2 == 1 {
                let reply = Client::connect(address).call(&["BGREWRITEAOF"]);
                assert!(
                    matches!(&reply, Reply::Status(_)) || format!("{reply:?}").contains("already")
                );
            }
            thread::sleep(Duration::from_millis(random.u64(..400)));
            machine.kill();
        });
    }
    let (_machine, address) = sandbox.redis(&[]);
    writers.iter_mut().for_each(|writer| writer.check(&mut Client::connect(address)));
}

#[test]
fn each_acknowledged_set_has_a_flush_that_reached_the_hosts_disk() {
    let sandbox = Sandbox::new();
    let counter = sandbox.compile("command/count_syncs", &["-shared", "-fPIC"]);
    let log = sandbox.write("syncs", "");
    let mut run = sandbox.run(&["--publish", "0:6379"]);
    // LD_PRELOAD cannot hold the space that is in the sandbox's path.
    run.env("LD_PRELOAD", counter.replace(&sandbox.path(""), "./")).env("SYNC_LOG", &log);
    let machine = run.arg(workspace().join("examples/redis.toml")).start();
    let mut client = Client::connect(machine.published("6379/tcp"));
    let flushes = || -> u64 {
        let report = arrakis::remote::Remote::new(sandbox.state()).status().unwrap();
        report.disks.iter().filter(|disk| disk.name != "table").map(|disk| disk.flushes).sum()
    };
    let syncs = || fs::metadata(&log).unwrap().len();

    let first = flushes();
    for number in 0..100 {
        let before = (flushes(), syncs());
        client.set("key", vec![b'x'; number * 37]);
        assert!(
            syncs() > before.1 && flushes() > before.0,
            "SET {number} was acknowledged unflushed"
        );
    }
    let all = flushes() - first;
    assert!(all < 110, "100 SETs took {all} flushes");
}

#[test]
fn a_clean_shutdown_leaves_a_snapshot() {
    let sandbox = Sandbox::new();
    let (machine, address) = sandbox.redis(&[]);
    Client::connect(address).set("a", "b");
    machine.signal(Signal::INT);
    assert!(machine.finish().succeeded().contains("DB saved on disk"));
    let (_machine, address) = sandbox.redis(&[]);
    assert_eq!(Client::connect(address).get("a"), Some(b"b".into()));
}

#[test]
fn a_child_killed_in_mid_snapshot_leaves_its_parent_serving() {
    let sandbox = Sandbox::new();
    let script = "redis-server --protected-mode no --appendonly yes --appendfsync always & \
                  while read id; do kill -KILL $id; done";
    let options = ["--publish", "0:6379", "--copy", "/usr/bin/redis-server"];
    let mut machine = sandbox.run(&options).args(["--", "sh", "-c", script]).start();
    let (mut killer, mut client) =
        (machine.take_stdin(), Client::connect(machine.published("6379/tcp")));
    let mut value = vec![0; 20_000];
    seeded(3).fill(&mut value);
    (0..50).for_each(|key| client.set(&key.to_string(), &value));

    let snapshot = |client: &mut Client, microseconds_a_key| {
        assert!(client.call(&["CONFIG", "SET", "rdb-key-save-delay", microseconds_a_key]).is_ok());
        assert_eq!(client.call(&["BGSAVE"]), Reply::Status("Background saving started".into()));
    };
    let outcome = |client: &mut Client| {
        eventually("the child's end", || {
            (client.info("rdb_bgsave_in_progress") == "0").then_some(())
        });
        client.info("rdb_last_bgsave_status")
    };
    snapshot(&mut client, "900000");
    client.set("during", "the snapshot");
    let child = eventually("the child's id", || {
        Some(
            machine.stdout().split_once("saving started by pid ")?.1.split_once('\n')?.0.to_owned(),
        )
    });
    eventually("a saved key", || (client.info("current_save_keys_processed") != "0").then_some(()));
    writeln!(killer, "{child}").unwrap();
    assert_eq!(outcome(&mut client), "err");
    machine.wait_for("terminated by signal 9");

    assert_eq!(client.get("49"), Some(value));
    snapshot(&mut client, "0");
    assert_eq!(outcome(&mut client), "ok");
    client.set("after", "the kill");
    assert_eq!(client.get("during"), Some(b"the snapshot".into()));
}
