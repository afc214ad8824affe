//! Exported files, and doorbells between applications.

use arrakis_abi::console::Phase;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, eventually, is_long, workspace};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

const MANIFEST: &str = r#"
    [[app]]
    name = "owner"
    command = ["native-probe", "adaptive", "obey"]
    address = "10.0.2.15/24"
    publish = ["0:7"]
    memory = "96MiB"
    vsa = [{ name = "files", size = "32MiB", mount = "/data" }]
    export = [
        { name = "folder", path = "/data/private/folder", writable = true },
        { name = "library", path = "/data/private/library" },
        { name = "file", path = "/data/file" },
    ]
    doorbells = { wait = ["up"], ring = ["down"] }

    [[app]]
    name = "guest"
    command = ["native-probe", "adaptive", "obey"]
    address = "10.0.2.16/24"
    publish = ["0:7"]
    memory = "96MiB"
    import = [
        { name = "folder", mount = "/folder", writable = true },
        { name = "library", mount = "/library" },
        { name = "file", mount = "/file" },
    ]
    doorbells = { wait = ["down"], ring = ["up"] }"#;

const MISSING: &str = "No such file or directory (os error 2)";
const READ_ONLY: &str = "Read-only file system (os error 30)";
const LOST: &str = "Input/output error (os error 5)";

/// A `native-probe` that obeys.
struct Agent(BufReader<TcpStream>);

impl Agent {
    fn at(machine: &Running, name: &str) -> Self {
        let address = machine.published(&format!("{name}: 7/tcp"));
        eventually("an agent", || {
            let stream = TcpStream::connect(address).ok()?;
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut agent = Self(BufReader::new(stream));
            (agent.ask("close") == "ok").then_some(agent)
        })
    }

    fn ask(&mut self, command: &str) -> String {
        let mut answer = String::new();
        _ = self.0.get_mut().write_all(format!("{command}\n").as_bytes());
        _ = self.0.read_line(&mut answer);
        answer.trim_end().into()
    }

    #[track_caller]
    fn expect(&mut self, command: &str, answer: &str) {
        assert_eq!(self.ask(command), answer, "{command}");
    }

    #[track_caller]
    fn does(&mut self, commands: &str) {
        commands.split("; ").for_each(|command| self.expect(command, "ok"));
    }
}

fn start(sandbox: &Sandbox) -> (Running, Agent, Agent) {
    let machine = sandbox.run(&[&sandbox.write("sharing.toml", MANIFEST)]).start();
    let (mut owner, mut guest) = (Agent::at(&machine, "owner"), Agent::at(&machine, "guest"));
    // On a busy host, making the VSA can take longer than an importer waits for an answer.
    owner.expect("cat /data/file", MISSING);
    guest.expect("cat /file", MISSING);
    guest.expect("put /file early", MISSING);
    owner.does("mkdir /data/private/folder; mkdir /data/private/library/shelf; cd /data/private");
    owner.does("put secret classified; chmod 604 secret; put /data/secret classified");
    owner.does("put library/hello world; put folder/hello world; put /data/file first");
    owner.does("symlink ../secret library/out; symlink ../secret folder/out");
    (machine, owner, guest)
}

#[test]
fn an_importer_gets_what_is_exported_and_no_more() {
    let sandbox = Sandbox::new();
    let (_machine, mut owner, mut guest) = start(&sandbox);
    guest.expect("ls /library", "hello out shelf");
    guest.expect("cat /library/shelf/../hello", "world");
    guest.does("cd /library/shelf");
    guest.expect("pwd", "/library/shelf");
    for path in ["/library/out", "/library/../secret", "../../secret"] {
        guest.expect(&format!("cat {path}"), MISSING);
    }
    for change in ["put ../hello x", "put new x", "rm ../hello", "mkdir new", "chmod 0 /file"] {
        guest.expect(change, READ_ONLY);
    }
    owner.does("mv library/shelf shelf");
    guest.expect("ls ..", MISSING);

    // An exported file follows its name, and an open one stays.
    guest.does("open /file");
    owner.does("put /data/new second; mv /data/new /data/file");
    guest.expect("cat /file", "second");
    guest.expect("read", "first");
    guest.expect("lock", "No locks available (os error 37)");
    guest.expect("map", "No such device (os error 19)");

    guest.does("cd /folder; mkdir a/b; fill a/b/big 8000000; mv a/b/big a/big; rmdir a/b");
    guest.does("ln hello a/again; chmod 6751 hello; create hello; append wide; fsync");
    for planting in ["symlink /data/secret trap", "mv out trap", "ln out trap"] {
        guest.expect(planting, "Operation not permitted (os error 1)");
    }
    owner.expect("cat folder/a/again", "worldwide");
    owner.expect("mode folder/hello", "100751");
    owner.does("fill /tmp/big 8000000");
    let sum = owner.ask("sum /tmp/big");
    owner.expect("sum folder/a/big", &sum);
    guest.expect("sum a/big", &sum);

    let free_mib = |owner: &mut Agent| owner.ask("free /data").parse::<u32>().unwrap();
    let before = free_mib(&mut owner);
    guest.does("open a/big; rm a/big; close");
    eventually("the space of a closed file", || (free_mib(&mut owner) > before + 5).then_some(()));

    let rounds = if is_long() { 100_000 } else { 1500 };
    guest.expect(&format!("intrude library {rounds}"), "refused served");
    guest.expect(&format!("intrude file {rounds}"), "refused served");
    guest.expect(&format!("intrude folder {rounds}"), "changed refused served");
    guest.expect("intrude other 1", &arrakis_abi::Error::Denied.to_string());
    owner.expect("ls .", "folder library secret shelf");
    owner.expect("ls /data", "file private secret");
    owner.expect("cat secret", "classified");
    owner.expect("mode secret", "100604");
    guest.expect("cat /library/hello", "world");
    guest.expect("cat /file", "second");
}

#[test]
fn an_import_outlives_its_owner() {
    let sandbox = Sandbox::new();
    let (machine, _owner, mut guest) = start(&sandbox);
    let order = |words: &[&str]| {
        sandbox.arrakis(words).args(["--state", &sandbox.state()]).finish().succeeded();
    };
    guest.does("create /folder/new; append a; mv /folder/new /folder/log");
    (0..300).for_each(|_| guest.expect("mode /library/hello", "100644"));
    order(&["stop", "owner"]);
    guest.expect("cat /file", "first");
    guest.does("append b");
    order(&["start", "owner"]);
    guest.does("append c; fsync");
    let mut owner = Agent::at(&machine, "owner");
    owner.expect("cat /data/private/folder/log", "abc");

    guest.does("append d");
    order(&["stop", "--grace", "0", "owner"]);
    guest.expect("fsync", LOST);
    guest.expect("fsync", LOST);
    assert!(guest.ask("read").starts_with("abc"));
    guest.does("close; create /folder/log; append e; fsync");

    // A file that the kill lost must not be taken for the next one made.
    order(&["start", "owner"]);
    guest.does("create /folder/lost");
    order(&["stop", "--grace", "0", "owner"]);
    guest.does("put /folder/next other");
    assert!([MISSING, ""].contains(&guest.ask("read").as_str()));
}

#[test]
fn doorbells_wake_another_application() {
    let sandbox = Sandbox::new();
    let (_machine, mut owner, mut guest) = start(&sandbox);
    let forever = PATIENCE.as_secs();
    owner.expect("ls /dev/doorbell", "down up");
    owner.expect("open /dev/doorbell/down", "Permission denied (os error 13)");
    owner.expect("put /dev/doorbell/up x", "Permission denied (os error 13)");
    assert!(owner.ask("listen down").starts_with("open_doorbell: "));
    assert!(owner.ask("ring sideways").starts_with("open_ringer: "));

    owner.does("open /dev/doorbell/up");
    guest.does("listen down");
    for (up, down) in
        [("put /dev/doorbell/up x", "ring down"), ("ring up", "put /dev/doorbell/down x")]
    {
        owner.expect("epoll 0", "silent");
        guest.expect("await 0", "silent");
        std::thread::scope(|scope| {
            scope.spawn(|| owner.expect(&format!("epoll {forever}"), "rung 1"));
            guest.does(up);
        });
        std::thread::scope(|scope| {
            scope.spawn(|| guest.expect(&format!("await {forever}"), "rung"));
            owner.does(down);
        });
    }
}

#[test]
fn the_backup_example_copies_a_snapshot_while_redis_serves() {
    let sandbox = Sandbox::new();
    let manifest = workspace().join("examples/redis-backup.toml");
    let machine = sandbox.run(&["--publish", "0:6379"]).arg(manifest).start();
    let mut redis = Client::connect(machine.published("6379/tcp"));
    (0..50).for_each(|key| redis.set(&key.to_string(), [key; 20_000]));
    assert!(redis.call(&["save"]).is_ok());
    eventually("the copy", || {
        redis.set("later", "x");
        (sandbox.status().application("backup")?.state == Phase::Exited).then_some(())
    });
    machine.kill();

    let [original, copy] = ["cache", "backup"].map(|vsa| {
        let path = sandbox.path(vsa);
        let get = ["vsa", "get", "--state", &sandbox.state(), vsa, "dump.rdb", &path];
        sandbox.arrakis(&get).finish().succeeded();
        std::fs::read(path).unwrap()
    });
    assert!(original.starts_with(b"REDIS") && copy == original);
}
