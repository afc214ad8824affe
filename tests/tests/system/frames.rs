//! The examples that work on frames: the middlebox, on both of its interfaces, and the UDP cache.

use arrakis_tests::link::{GUEST, LINUX, TAP, connect, on_own_link};
use arrakis_tests::{Launch, Sandbox, eventually, seeded, workspace};
use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

/// Answers with its port, and then echoes.
fn start_backend(port: u16) {
    let (listener, socket) =
        (TcpListener::bind((LINUX[0], port)).unwrap(), UdpSocket::bind((LINUX[0], port)).unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            assert_eq!(stream.peer_addr().unwrap().ip(), GUEST[0]);
            stream.write_all(&port.to_be_bytes()).unwrap();
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    thread::spawn(move || {
        while let Ok((_, sender)) = socket.recv_from(&mut [0; 64]) {
            socket.send_to(&port.to_be_bytes(), sender).unwrap();
        }
    });
}

fn ask(socket: &UdpSocket, request: &[u8]) -> Vec<u8> {
    let mut reply = [0; 2048];
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    // What answers an earlier request starts with another number.
    eventually("a reply", || {
        socket.send(request).unwrap();
        std::iter::from_fn(|| socket.recv(&mut reply).ok().map(|len| reply[..len].to_vec()))
            .find(|reply| reply.len() == 2 || reply[..2] == request[..2])
    })
}

#[test]
fn each_flow_keeps_to_one_back_end_through_the_native_api_and_a_packet_socket() {
    on_own_link(|| {
        let (mut random, ports) = (seeded(1), [8001u16, 8002]);
        ports.into_iter().for_each(start_backend);
        for options in ["", "'--raw', 'eth0',"] {
            let sandbox = Sandbox::new();
            let manifest = format!(
                "[[app]]\nname = 'box'\nports = [80, '80/udp']\n\
                 command = ['middlebox', {options} '10.0.2.15:80', '10.0.2.2:8001', '10.0.2.2:8002']"
            );
            let machine =
                sandbox.run(&["--tap", TAP, &sandbox.write("box.toml", manifest)]).start();
            machine.wait_for("balancing 10.0.2.15:80 over 2 back ends");

            let mut answered = BTreeSet::new();
            for _ in 0..4 {
                let socket = UdpSocket::bind((LINUX[0], 0)).unwrap();
                socket.connect((GUEST[0], 80)).unwrap();
                let first = ask(&socket, b"who");
                assert_eq!(ask(&socket, b"who"), first);
                answered.insert(first);
            }
            assert_eq!(answered, ports.map(|port| port.to_be_bytes().to_vec()).into());

            let (stream, mut sent, mut received) =
                (connect((GUEST[0], 80)), vec![0; 500_000], Vec::new());
            random.fill(&mut sent);
            thread::scope(|scope| {
                scope.spawn(|| {
                    (&stream).write_all(&sent).and(stream.shutdown(Shutdown::Write)).unwrap()
                });
                (&stream).read_to_end(&mut received).unwrap();
            });
            assert!(answered.contains(&received[..2]) && received[2..] == sent);
        }
    });
}

#[test]
fn the_udp_cache_answers_as_memcached_does() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run(&["--publish", "0:11211/udp"]);
    let machine = run.arg(workspace().join("examples/udp-cache.toml")).start();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(machine.published("11211/udp")).unwrap();
    machine.wait_for("caching at");
    let (key, value) = ("k".repeat(250), "v".repeat(1100));
    let malformed = "CLIENT_ERROR bad command line format\r\n";
    let exchanges = [
        ("get spice\r\n", "END\r\n"),
        ("set spice 7 0 4\r\na\r\nb\r\n", "STORED\r\n"),
        ("get spice\r\n", "VALUE spice 7 4\r\na\r\nb\r\nEND\r\n"),
        ("set spice 0 0 9\r\nshort\r\n", malformed),
        ("delete water\r\n", "NOT_FOUND\r\n"),
        (&format!("set {key} 4294967295 0 1100\r\n{value}\r\n"), "STORED\r\n"),
        (&format!("get {key}\r\n"), &format!("VALUE {key} 4294967295 1100\r\n{value}\r\nEND\r\n")),
        (&format!("set k 0 0 1101\r\n{value}v\r\n"), "SERVER_ERROR object too large for cache\r\n"),
        ("get", malformed),
        ("stats\r\n", "ERROR\r\n"),
    ];
    for (number, (request, reply)) in (0..).zip(exchanges) {
        let framed = |text: &str| [&[0, number, 0, 0, 0, 1, 0, 0], text.as_bytes()].concat();
        assert_eq!(ask(&socket, &framed(request)), framed(reply), "{request}");
    }
}
