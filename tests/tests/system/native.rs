//! Programs that link `dataplane-lib`: the examples, and `native-probe`.

use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, eventually, seeded, staged, workspace};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::process::Command;
use std::thread;
use std::time::Duration;

const MODES: [&str; 3] = ["poll", "adaptive", "interrupt"];

fn probe(sandbox: &Sandbox, mode: &str, scenario: &str) -> Command {
    let manifest = format!(
        r#"[[app]]
        name = "probe"
        command = ["native-probe", "{mode}", "{scenario}"]
        address = "10.0.2.15/24"
        ports = ["7/tcp", "7/udp"]
        memory = "256MiB"
        doorbells = {{ wait = ["own"], ring = ["own"] }}
        vsa = [{{ name = "scratch", size = "8MiB" }}]"#
    );
    let manifest = sandbox.write("probe.toml", manifest);
    sandbox.run(&["--publish", "0:7", "--publish", "0:7/udp", &manifest])
}

/// Starts an example, and returns where its `port` is.
fn example(sandbox: &Sandbox, name: &str, port: &str, greeting: &str) -> (Running, SocketAddr) {
    let manifest = workspace().join(format!("examples/{name}.toml"));
    let machine = sandbox.run(&["--publish", &format!("0:{port}")]).arg(manifest).start();
    let address = machine.published(port);
    machine.wait_for(greeting);
    (machine, address)
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn assert_echoes_datagrams(address: SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let (mut rng, mut reply) = (seeded(1), [0; 2000]);
    for len in (1..40).chain([1023, 1024, 1471, 1472]) {
        let datagram: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
        // A datagram may be lost, or answered after it was sent again.
        eventually("an echo", || {
            socket.send(&datagram).unwrap();
            std::iter::from_fn(|| socket.recv(&mut reply).ok()).find(|&heard| heard == len)
        });
        assert_eq!(reply[..len], datagram);
    }
}

#[test]
fn the_echo_example_returns_datagrams_of_every_size() {
    let sandbox = Sandbox::new();
    let (_machine, address) = example(&sandbox, "udp-echo", "7/udp", "echoing at 10.0.2.15:7");
    assert_echoes_datagrams(address);
}

#[test]
fn the_examples_say_that_they_need_arrakis() {
    for name in ["udp-echo", "key-value"] {
        let finished = Command::new(staged(name)).finish();
        assert_eq!(finished.status.code(), Some(1));
        let line = format!("{name}: this program needs Arrakis; start it with `arrakis run`\n");
        assert_eq!(finished.stderr, line);
    }
}

struct KeyValue(BufReader<TcpStream>);

impl KeyValue {
    fn start(sandbox: &Sandbox) -> (Running, Self) {
        let (machine, address) = example(sandbox, "key-value", "7070/tcp", "serving");
        (machine, Self(BufReader::new(connect(address))))
    }

    fn ask(&mut self, request: &str) -> String {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        self.0.by_ref().lines().next().unwrap().unwrap()
    }
}

#[test]
fn the_key_value_example_keeps_what_it_acknowledged_through_a_kill() {
    let sandbox = Sandbox::new();
    let (machine, mut client) = KeyValue::start(&sandbox);
    for request in ["set early two words", "set gone 1", "delete gone"] {
        assert_eq!(client.ask(request), "ok");
    }
    assert!(client.ask("frobnicate").starts_with("error: "));
    // More than the log holds, so it must be compacted and its space reused.
    let value = |round: usize| format!("{round:06}").repeat(10_000);
    for round in 0..300 {
        assert_eq!(client.ask(&format!("set key{} {}", round % 10, value(round))), "ok");
    }
    machine.kill();

    let (_machine, mut client) = KeyValue::start(&sandbox);
    assert_eq!(client.ask("get early"), "value two words");
    assert_eq!(client.ask("get gone"), "none");
    for key in 0..10 {
        assert!(client.ask(&format!("get key{key}")) == format!("value {}", value(290 + key)));
    }
}

#[test]
fn the_key_value_example_serves_many_clients_at_once() {
    let sandbox = Sandbox::new();
    let (_machine, address) = example(&sandbox, "key-value", "7070/tcp", "serving");
    thread::scope(|scope| {
        for key in 0..32 {
            let mut client = KeyValue(BufReader::new(connect(address)));
            scope.spawn(move || {
                for round in 0..10 {
                    assert_eq!(client.ask(&format!("set {key} {round}")), "ok");
                    assert_eq!(client.ask(&format!("get {key}")), format!("value {round}"));
                }
            });
        }
    });
}

#[test]
fn packets_are_gathered_checksummed_and_filtered() {
    assert_eq!(probe(&Sandbox::new(), "interrupt", "packets").finish().succeeded(), "passed\n");
}

#[test]
fn unaligned_writes_are_read_back_in_order_and_after_a_reboot() {
    let sandbox = Sandbox::new();
    assert_eq!(probe(&sandbox, "interrupt", "scribble").finish().succeeded(), "passed\n");
    assert_eq!(probe(&sandbox, "poll", "proofread").finish().succeeded(), "passed\n");
}

#[test]
fn a_vsa_does_not_shrink_below_its_log_or_its_data() {
    assert_eq!(probe(&Sandbox::new(), "interrupt", "shrink").finish().succeeded(), "passed\n");
}

#[test]
fn a_vsa_does_not_shrink_below_its_file_system() {
    let sandbox = Sandbox::new();
    let with_files = |command: &str| {
        let manifest = format!(
            r#"[[app]]
            name = "files"
            command = {command}
            vsa = [{{ name = "scratch", size = "16MiB", mount = "/data" }}]"#
        );
        sandbox.run(&[&sandbox.write("files.toml", manifest)]).finish().succeeded()
    };
    with_files(r#"["sh", "-c", "printf %3000000s spice > /data/file"]"#);
    let checksum = || with_files(r#"["cksum", "/data/file"]"#);
    let before = checksum();
    assert!(before.contains(" 3000000 "), "{before}");
    assert_eq!(with_files(r#"["native-probe", "interrupt", "shrink-files"]"#), "passed\n");
    assert_eq!(checksum(), before);
}

#[test]
fn the_trace_names_the_calls_to_the_control_plane() {
    let sandbox = Sandbox::new();
    let finished = sandbox.run(&["--trace", "--"]).arg(staged("key-value")).finish();
    assert!(finished.stderr.contains("] arrakis_control("), "{finished}");
}

#[test]
fn one_thread_serves_tcp_and_udp_in_every_wait_mode_and_under_tokio() {
    let with_events = MODES.map(|mode| (mode, "echo"));
    for (mode, scenario) in with_events.into_iter().chain([("adaptive", "echo-in-tasks")]) {
        let sandbox = Sandbox::new();
        let machine = probe(&sandbox, mode, scenario).start();
        let address = machine.published("7/tcp");
        machine.wait_for("serving");
        assert_echoes_datagrams(machine.published("7/udp"));

        thread::scope(|scope| {
            for client in 0..8 {
                scope.spawn(move || assert_echoes_stream(address, 1 + client * 50_000));
            }
        });
    }
}

fn assert_echoes_stream(address: SocketAddr, len: usize) {
    let (stream, mut message, mut heard) = (connect(address), vec![0; len], Vec::new());
    seeded(len as u64).fill(&mut message);
    thread::scope(|scope| {
        scope.spawn(|| {
            (&stream).write_all(&message).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        (&stream).read_to_end(&mut heard).unwrap();
    });
    assert!(heard == message, "{} bytes came back of {len}", heard.len());
}

#[test]
fn what_was_written_arrives_although_the_program_has_stopped_calling() {
    let sandbox = Sandbox::new();
    let machine = probe(&sandbox, "adaptive", "write-and-doze").start();
    machine.wait_for("serving");
    let (mut stream, mut heard) = (connect(machine.published("7/tcp")), Vec::new());
    machine.wait_for("written\n");
    stream.read_to_end(&mut heard).unwrap();
    assert!(!heard.is_empty() && heard.iter().all(|&byte| byte == b'z'));
    assert_eq!(machine.stdout(), format!("serving\n{} bytes written\n", heard.len()));
}

#[test]
fn threads_that_block_on_sockets_wake_one_another() {
    for mode in ["adaptive", "interrupt"] {
        assert_eq!(probe(&Sandbox::new(), mode, "talk-to-self").finish().succeeded(), "passed\n");
    }
}
