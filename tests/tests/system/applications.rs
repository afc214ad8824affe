//! Several applications on one machine: their output, their lives, and `arrakis status`.

use arrakis::status::{Application, Report, Reported};
use arrakis_abi::console::{Exit, Phase};
use arrakis_abi::report::State;
use arrakis_tests::redis::Client;
use arrakis_tests::{Finished, Launch, PATIENCE, Running, Sandbox, Signal, eventually, workspace};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, UdpSocket};

fn order(sandbox: &Sandbox, arguments: &[&str]) -> Finished {
    sandbox.arrakis(arguments).args(["--state", &sandbox.state()]).finish()
}

fn once(sandbox: &Sandbox, name: &str, suits: impl Fn(&Application) -> bool) -> Application {
    eventually(name, || sandbox.status().application(name).filter(|one| suits(one)).cloned())
}

fn own_account(sandbox: &Sandbox, name: &str, suits: impl Fn(&Reported) -> bool) -> Reported {
    once(sandbox, name, |one| one.reported.as_ref().is_some_and(&suits)).reported.unwrap()
}

fn start(sandbox: &Sandbox, manifest: &str) -> Running {
    sandbox.run(&[&sandbox.write("machine.toml", manifest)]).start()
}

#[test]
fn applications_stop_and_restart_while_the_rest_serve() {
    let sandbox = Sandbox::new();
    let manifest = r#"
        [[app]]
        name = "cache"
        command = ["redis-server", "--dir", "/data", "--protected-mode", "no"]
        restart = "always"
        publish = ["0:6379"]
        memory = "128MiB"
        vsa = [{ name = "cache", size = "64MiB", mount = "/data" }]

        [[app]]
        name = "flaky"
        command = ["sh", "-c", "read n <runs; echo $((n + 1)) >runs; printf run$n; [ x$n = x2 ]"]
        restart = "on-failure"
        memory = "32MiB"
        vsa = [{ name = "flaky", size = "16MiB", mount = "/data" }]

        [[app]]
        name = "deaf"
        command = ["sh", "-c", "trap '' TERM; echo ignoring >&2; exec sleep 9999"]
        copy = ["/bin/sleep"]
        restart = "always"
        memory = "32MiB"
    "#;
    let machine = start(&sandbox, manifest);
    let address = machine.published("6379/tcp");
    let mut client = Client::connect(address);
    client.set("spice", "melange");

    let flaky = once(&sandbox, "flaky", |flaky| flaky.state == Phase::Exited);
    assert_eq!((flaky.starts, flaky.last_exit), (3, Some(Exit::Code(0))));
    machine.wait_for("arrakis: flaky exited with status 1; restarting it in 100ms\n");
    machine.wait_for("flaky | run2\n");

    machine.wait_for("deaf | ignoring\n");
    order(&sandbox, &["stop", "deaf", "--grace", "0.2"]).succeeded();
    let deaf = once(&sandbox, "deaf", |_| true);
    assert_eq!((deaf.state, deaf.last_exit), (Phase::Stopped, Some(Exit::Signal(9))));
    assert_eq!((deaf.memory.used, deaf.handles.used, deaf.threads.used), (0, 0, 0));
    order(&sandbox, &["stop", "deaf"]).succeeded();
    order(&sandbox, &["stop", "dead"]).refused(&["no application `dead`", "cache, flaky, deaf"]);
    order(&sandbox, &["stop", "cache", "--grace", "soon"]).refused(&["number of seconds"]);
    assert_eq!(client.get("spice").unwrap(), b"melange");

    // Redis saves when it is asked to end, so the key shows that it had its grace.
    order(&sandbox, &["restart", "cache", "--grace", "100"]).succeeded();
    eventually("Redis", || {
        (machine.stdout().matches("Ready to accept").count() == 2).then_some(())
    });
    assert_eq!(Client::connect(address).get("spice").unwrap(), b"melange");

    // With everything stopped, the machine stays for the next order.
    order(&sandbox, &["stop", "cache", "--grace", "0"]).succeeded();
    order(&sandbox, &["start", "cache"]).succeeded();
    eventually("Redis", || {
        (machine.stdout().matches("Ready to accept").count() == 3).then_some(())
    });
    machine.signal(Signal::TERM);
    let printed = machine.finish().succeeded();
    assert!(
        printed.lines().all(|line| line.starts_with("cache | ") || line.starts_with("flaky | "))
    );
    order(&sandbox, &["start", "cache"]).refused(&["no machine is running"]);
}

#[test]
fn a_flood_of_output_does_not_silence_a_neighbour() {
    let manifest = r#"
        [[app]]
        name = "flood"
        command = ["yes", "the spice must flow"]
        memory = "32MiB"

        [[app]]
        name = "quiet"
        command = ["sh", "-c", "i=0; while [ $i -lt 10 ]; do i=$((i + 1)); echo line $i; done"]
        memory = "32MiB"
    "#;
    let sandbox = Sandbox::new();
    let machine = start(&sandbox, manifest);
    machine.wait_for("quiet | line 10\n");
    let printed = machine.kill().stdout;
    let mut lines = printed.lines().filter(|line| !line.starts_with("quiet | line "));
    lines.next_back();
    assert!(lines.all(|line| line == "flood | the spice must flow"));
}

#[test]
fn status_shows_what_each_holds_and_says() {
    let sandbox = Sandbox::new();
    sandbox.compile("applications/scribble", &[]);
    let mut manifest = std::fs::read_to_string(workspace().join("examples/several.toml")).unwrap();
    for (fixed, free) in
        [("\"6379\"", "\"0:6379\""), ("\"7070\"", "\"0:7070\""), ("\"7007:", "\"0:")]
    {
        manifest = manifest.replace(fixed, free);
    }
    manifest += "[[app]]\nname = 'liar'\ncommand = ['./applications-scribble']\nmemory = '32MiB'\n";
    let machine = start(&sandbox, &manifest);
    machine.wait_for("liar | \\x0d\\x1b[2Kcache | scribbled\n");

    let mut clients = [(); 3].map(|()| Client::connect(machine.published("6379/tcp")));
    clients.iter_mut().for_each(|client| client.set("spice", "melange"));
    let store = TcpStream::connect(machine.published("7070/tcp")).unwrap();
    store.set_read_timeout(Some(PATIENCE)).unwrap();
    (&store).write_all(b"set spice melange\n").unwrap();
    assert_eq!(BufReader::new(&store).lines().next().unwrap().unwrap(), "ok");
    machine.wait_for("echo | ");
    let echo = UdpSocket::bind("127.0.0.1:0").unwrap();
    echo.send_to(b"hello", machine.published("7/udp")).unwrap();

    // One server uses the POSIX layer, one the native sockets, and one a bare queue.
    // Redis listens on both families.
    for (name, address, listening, connections) in
        [("cache", "10.0.2.15:6379", 2, 3), ("store", "10.0.2.16:7070", 1, 1)]
    {
        let own =
            own_account(&sandbox, name, |own| own.complete && own.counters.device_flushes > 0);
        let (listeners, established): (Vec<_>, Vec<_>) =
            own.sockets.iter().partition(|socket| socket.state == State::Listen);
        assert!(listeners.iter().all(|listener| listener.peer.is_none()));
        assert_eq!((listeners.len(), established.len()), (listening, connections));
        for socket in established {
            assert_eq!(
                (socket.state, socket.local.to_string()),
                (State::Established, address.into())
            );
            assert_eq!(socket.peer.unwrap().ip().to_string(), "10.0.2.2");
        }
        assert!(own.counters.packets_received > 0 && own.counters.packets_sent > 0);
    }
    own_account(&sandbox, "echo", |own| own.counters.packets_sent > 0 && own.sockets.is_empty());
    let lies = own_account(&sandbox, "liar", |own| own.counters.packets_sent == u64::MAX);
    assert!(!lies.complete && lies.sockets.is_empty());

    let text = order(&sandbox, &["status"]).succeeded();
    for line in [
        "application cache: running\n",
        "  vnic      10.0.2.15, ",
        "  vsic      direct, for cache\n",
        "  vsa       cache, writable, 1 GiB [library]\n",
        "tcp, services *:7070 [library]\n",
        "    rate    1.25 MB/s (10 Mbit/s) [library]\n",
        "    tcp   LISTEN           0     511  0.0.0.0:6379          0.0.0.0:*\n",
    ] {
        assert!(text.contains(line), "no {line:?} in\n{text}");
    }

    order(&sandbox, &["rate", "echo"]).refused(&["--network"]);
    order(&sandbox, &["rate", "echo", "--network", "5mbps"]).refused(&["bits or bytes"]);
    order(&sandbox, &["rate", "echo", "--network", "2MB/s", "--network", "3kpps"]).succeeded();
    order(&sandbox, &["rate", "echo", "--storage", "none"]).succeeded();
    let limit = once(&sandbox, "echo", |_| true).vnics[0].rate.clone().unwrap().rate;
    assert_eq!(
        (limit.bytes_per_second, limit.operations_per_second),
        (Some(2_000_000), Some(3000))
    );
    order(&sandbox, &["stop", "liar"]).succeeded();

    let watcher =
        sandbox.arrakis(&["status", "--watch", "--json", "--state", &sandbox.state()]).start();
    eventually("two reports", || (watcher.stdout().matches('\n').count() >= 2).then_some(()));
    machine.kill();
    for line in watcher.finish().succeeded().lines() {
        let report: Report = serde_json::from_str(line).unwrap();
        assert_eq!(report.application("store").unwrap().threads.limit, 8);
    }
}

#[test]
fn check_reads_a_manifest_as_run_would_and_boots_nothing() {
    let sandbox = Sandbox::new();
    let clean = std::fs::read_to_string(workspace().join("examples/several.toml")).unwrap();
    let check = |text: &str| {
        let mut check = sandbox.arrakis(&["check", &sandbox.write("machine.toml", text)]);
        check.env("ARRAKIS_QEMU", "absent").finish()
    };
    let summary = check(&clean).succeeded();
    assert!(summary.contains("  rate      network, 1.25 MB/s (10 Mbit/s)\n"), "{summary}");
    let untidy =
        clean.replace('\n', "\r\n").replace("10Mbit/s", "1.25 MB/s").replace("1GiB", "1024 m");
    assert_eq!(check(&format!("\u{feff}{untidy}")).succeeded(), summary);

    let summary = check(&format!("{clean}enforce = true")).succeeded();
    assert!(
        summary.contains("  mediated  network, as the grant demands enforcement\n"),
        "{summary}"
    );

    let cases: [(&str, &str, &[&str]); 8] = [
        ("size = \"16MiB\"", "writable = false", &["store", "`key-value` does not exist"]),
        ("name = \"echo\"", "name = 'mediator'", &["kept for the mediator"]),
        (
            "name = \"echo\"",
            "name = 'echo'\naddress = '10.0.2.16/24'",
            &["10.0.2.16", "echo", "store"],
        ),
        ("\"7070\"", "'6379:7070'", &["port 6379", "cache", "store"]),
        ("name = \"key-value\"", "name = 'cache'", &["VSA \"cache\"", "\"store\"", "to \"cache\""]),
        ("10Mbit/s", "10mb/s", &["line 36", "bits or bytes"]),
        ("\"udp-echo\"", "'no-such-program'", &["echo", "cannot find the program"]),
        ("\"always\"", "'often'", &["line 14", "on-failure"]),
    ];
    for (right, wrong, words) in cases {
        check(&clean.replace(right, wrong)).refused(words);
    }
    assert!(!std::fs::exists(sandbox.path("home")).unwrap());
}
