//! A guest and Linux on one link: IPv4 and IPv6, names, crowds and loss.

use arrakis_tests::link::{GUEST, LINUX, Relay, TAP, connect, ip, on_own_link};
use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, eventually, is_long, seeded};
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

/// Starts `command` at [`GUEST`], with `more` lines in its manifest.
fn start(sandbox: &Sandbox, command: &[&str], more: &str) -> Running {
    let manifest = format!(
        r#"[[app]]
        name = "guest"
        command = {command:?}
        ipv6 = {{ address = "fd00::15/64" }}
        ports = [7, "7/udp"]
        {more}"#
    );
    sandbox.run(&["--tap", TAP, &sandbox.write("guest.toml", manifest)]).start()
}

fn start_echo(sandbox: &Sandbox, more: &str) -> Running {
    let machine = start(sandbox, &[&sandbox.compile("network/echo", &[])], more);
    machine.wait_for("ready");
    machine
}

/// Sends `len` random bytes, closes that half, and expects them back.
fn echo(stream: &TcpStream, len: usize, mut random: fastrand::Rng) {
    let (mut sent, mut received) = (vec![0; len], Vec::new());
    random.fill(&mut sent);
    thread::scope(|scope| {
        scope.spawn(|| (&*stream).write_all(&sent).and(stream.shutdown(Shutdown::Write)).unwrap());
        (&*stream).read_to_end(&mut received).unwrap();
    });
    assert!(received == sent, "{} bytes came back for {len}", received.len());
}

fn echo_on_both_families(random: &mut fastrand::Rng) {
    for guest in GUEST {
        echo(&connect((guest, 7)), 300_000, random.fork());
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        for len in [0, 1452, 1473, 20_000] {
            let (mut sent, mut received) = (vec![0; len], [0; 1 << 16]);
            random.fill(&mut sent);
            socket.send_to(&sent, (guest, 7)).unwrap();
            let len = socket.recv(&mut received).unwrap();
            assert!(received[..len] == sent);
        }
    }
}

#[test]
fn streams_arrive_whole_from_linux_despite_loss() {
    on_own_link(|| {
        let (sandbox, mut random) = (Sandbox::new(), seeded(7));
        let relay = Relay::interpose(TAP, &LINUX, random.fork()).unwrap();
        let _machine = start_echo(&sandbox, "");
        echo_on_both_families(&mut random);
        for (percent, len) in [(1, 1_000_000), (5, 300_000)] {
            relay.percent_lost.store(percent, Relaxed);
            let len = if is_long() { 10 * len } else { len };
            thread::scope(|scope| {
                for (guest, random) in GUEST.map(|guest| (guest, random.fork())) {
                    scope.spawn(move || echo(&connect((guest, 7)), len, random));
                }
            });
            assert!(relay.frames_lost.swap(0, Relaxed) > 10);
        }
    });
}

#[test]
fn crowds_come_and_go_and_leave_nothing_behind() {
    on_own_link(|| {
        let sandbox = Sandbox::new();
        let mut machine = start_echo(&sandbox, "");
        let (mut orders, mut given) = (machine.take_stdin(), 0);
        let greet = |guest: IpAddr| {
            let mut stream = TcpStream::connect((guest, 7)).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(b"x").and(stream.shutdown(Shutdown::Write)).unwrap();
            assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), 1);
        };
        // Returns the descriptors that are open afterwards.
        let mut soak = |each_client: usize, on_loopback: usize| {
            let instant = Barrier::new(200);
            thread::scope(|scope| {
                for guest in GUEST.repeat(100) {
                    let instant = &instant;
                    scope.spawn(move || {
                        instant.wait();
                        (0..each_client).for_each(|_| greet(guest));
                    });
                }
            });
            let mut answer = String::new();
            for _ in 0..on_loopback.div_ceil(10_000) {
                writeln!(orders, "{}", on_loopback.min(10_000)).unwrap();
                given += 1;
                answer =
                    eventually("the count", || machine.stdout().lines().nth(given).map(Into::into));
            }
            answer
        };
        GUEST.into_iter().for_each(|guest| drop(connect((guest, 7))));
        let memory = || sandbox.status().applications[0].memory.used;
        let (descriptors, before) = (soak(1, 100), memory());
        let (each_client, on_loopback) = if is_long() { (500, 900_000) } else { (3, 2000) };
        assert_eq!(soak(each_client, on_loopback), descriptors);
        eventually("level memory", || (memory() < before + (256 << 10)).then_some(()));
        println!("{descriptors}; {before} bytes before, and {} after", memory());
    });
}

#[test]
fn an_enforcing_grant_carries_both_families_and_only_its_ports() {
    on_own_link(|| {
        let sandbox = Sandbox::new();
        let _machine = start_echo(&sandbox, "enforce = true");
        echo_on_both_families(&mut seeded(8));
        let guest = || sandbox.status().applications.remove(0);
        let dropped = || guest().reported.unwrap().counters.packets_dropped;
        assert!(guest().vnics[0].mediated);

        // The stack counts a packet for a closed port, so one that is not counted never reached it.
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).unwrap();
        let before = dropped();
        for port in [8; 1000].into_iter().chain([40_000; 100]) {
            socket.send_to(b"", (GUEST[1], port)).unwrap();
        }
        eventually("the count", || (dropped() >= before + 100).then_some(()));
        assert!(dropped() < before + 200);
    });
}

/// Knows `linux.test`, and no other name.
fn serve_names(socket: UdpSocket) {
    let mut query = [0; 512];
    while let Ok((len, asker)) = socket.recv_from(&mut query) {
        let mut reply = query[..len].to_vec();
        let is_known = reply[12..].starts_with(b"\x05linux\x04test\0");
        reply[2..8].copy_from_slice(&[
            0x81,
            if is_known { 0x80 } else { 0x83 },
            0,
            1,
            0,
            is_known.into(),
        ]);
        if is_known {
            let kind = reply[len - 3];
            let address = match LINUX[usize::from(kind != 1)] {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            };
            reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, address.len() as u8]);
            reply.extend(address);
        }
        socket.send_to(&reply, asker).unwrap();
    }
}

#[test]
fn a_program_finds_hosts_by_name_and_calls_them() {
    on_own_link(|| {
        // Where the guest's `resolv.conf` looks.
        ip(&format!("address add dev {TAP} 10.0.2.3/24"));
        let names = UdpSocket::bind("10.0.2.3:53").unwrap();
        thread::spawn(|| serve_names(names));
        let listener = TcpListener::bind("[::]:17").unwrap();
        thread::spawn(move || {
            listener.incoming().try_for_each(|stream| stream?.write_all(b"Linux"))
        });

        let sandbox = Sandbox::new();
        let caller = sandbox.compile("network/caller", &[]);
        let calls = "linux.test 17 linux.test 18 nobody.test 17 guest 7 localhost 7 \
                     guest 40000 localhost 40000";
        let command: Vec<_> = [&*caller].into_iter().chain(calls.split(' ')).collect();
        let output = start(&sandbox, &command, "").finish().succeeded();
        let mut lines: Vec<_> = output.lines().collect();
        lines.sort();
        let expected = [
            "10.0.2.15: hello, then 0",
            "10.0.2.15: hello, then 0",
            "10.0.2.2: ECONNREFUSED, then 0",
            "10.0.2.2: Linux, then 0",
            "127.0.0.1: hello, then 0",
            "127.0.0.1: hello, then 0",
            "::1: hello, then 0",
            "::1: hello, then 0",
            "fd00::15: hello, then 0",
            "fd00::15: hello, then 0",
            "fd00::2: ECONNREFUSED, then 0",
            "fd00::2: Linux, then 0",
            "nobody.test: Name or service not known",
        ];
        assert_eq!(lines, expected);
    });
}
