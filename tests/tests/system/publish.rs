//! Clients reach an application through `--publish`.

use arrakis_tests::redis::{Client, Reply};
use arrakis_tests::{Launch, PATIENCE, Sandbox, seeded};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::process::Command;

#[test]
fn clients_that_come_during_boot_are_served_to_the_last_byte() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("command/echo", &[]);
    let machine =
        sandbox.run(&["-p", "0:7", "-p", "0:7/udp", "--pcap", "wire.pcap", "--", &program]).start();
    let mut stream = &TcpStream::connect(machine.published("7/tcp")).unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"early datagram", machine.published("7/udp")).unwrap();

    let (mut sent, mut received) = (vec![0; 3 << 20], Vec::new());
    seeded(1).fill(&mut sent);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    std::thread::scope(|scope| {
        let (mut writer, sent) = (stream, &sent);
        scope.spawn(move || {
            writer.write_all(sent).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap()
        });
        stream.read_to_end(&mut received).unwrap();
    });
    assert!(received == sent, "{} of {} bytes came back", received.len(), sent.len());
    machine.finish().succeeded();

    let mut answer = [0; 64];
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let len = socket.recv(&mut answer).unwrap();
    assert_eq!(&answer[..len], b"early datagram");
    let capture = std::fs::read(sandbox.path("wire.pcap")).unwrap();
    assert_eq!(capture.windows(len).filter(|bytes| *bytes == &answer[..len]).count(), 2);
}

#[test]
fn every_request_of_a_crowd_is_served_once() {
    let sandbox = Sandbox::new();
    let (_machine, address) = sandbox.redis(&[]);
    for (clients, requests, keep_alive) in
        [("50", "5000", "1"), ("600", "1200", "1"), ("20", "500", "0")]
    {
        let mut benchmark = Command::new("redis-benchmark");
        benchmark.args(["-h", "127.0.0.1", "-p", &address.port().to_string(), "-q", "-t", "get"]);
        benchmark.args(["-c", clients, "-n", requests, "-k", keep_alive]).finish().succeeded();
    }
    let mut client = Client::connect(address);
    assert_eq!(client.info("keyspace_misses"), "6700");
    arrakis_tests::eventually("the others to be gone", || {
        (client.info("connected_clients") == "1").then_some(())
    });
    assert_eq!(client.call(&["DBSIZE"]), Reply::Integer(0));
}
