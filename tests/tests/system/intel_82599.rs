//! Our two drivers on our model of the 82599. Any objection of the model's fails a test.

use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, eventually, is_long, staged};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

const NIC: [&str; 2] = ["--nic", "82599"];
const OURS: [u8; 6] = [2, 0, 0, 0, 0, 2];
const GUESTS: [u8; 6] = [2, 0x41, 10, 0, 2, 15];

#[test]
fn redis_is_durable_and_the_card_enforces_its_rules() {
    let sandbox = Sandbox::new();
    let (machine, address) = sandbox.redis(&NIC);
    let (mut client, value) = (Client::connect(address), vec![7; 2_500_000]);
    client.set("key", &value);
    sandbox
        .arrakis(&["rate", "redis", "--network", "20Mb/s", "--state", &sandbox.state()])
        .finish()
        .succeeded();
    let status = sandbox.status();
    let vnic = &status.application("redis").unwrap().vnics[0];
    assert_eq!(
        [&vnic.steering, &vnic.anti_spoofing, &vnic.rate.as_ref().unwrap().enforcer],
        ["device"; 3]
    );
    // The library alone would let it through in one second. The card keeps half for the second queue.
    let start = Instant::now();
    assert!(client.get("key").as_ref() == Some(&value) && start.elapsed().as_secs_f64() > 1.8);
    machine.kill();

    let (_machine, address) = sandbox.redis(&NIC);
    assert!(Client::connect(address).get("key") == Some(value));
}

fn receive(mut wire: &UnixStream) -> Vec<u8> {
    let mut len = [0; 4];
    wire.read_exact(&mut len).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    wire.read_exact(&mut frame).unwrap();
    frame
}

#[test]
fn the_card_steers_to_two_queues_drops_forgeries_and_recovers_from_stalls() {
    let stalls = if is_long() { 100 } else { 3 };
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.path("wire")).unwrap();
    let mut run = sandbox.run(&NIC);
    let mut machine = run
        .args(["--env", &format!("STALLS={stalls}"), "--wire", &sandbox.path("wire"), "--"])
        .arg(staged("control-probe"))
        .arg("82599")
        .start();
    machine.wait_for("at queues");
    let (mut wire, _) = listener.accept().unwrap();
    wire.set_read_timeout(Some(PATIENCE)).unwrap();
    for port in [40_000u16, 7].map(u16::to_be_bytes) {
        let ip = [8, 0, 0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0x62, 0xaf, 10, 0, 2, 2, 10, 0, 2, 15];
        let frame = [&GUESTS[..], &OURS, &ip, &[9, 9], &port, &[0, 26], &[0; 20]].concat();
        wire.write_all(&[&[0, 0, 0, 60], &frame[..]].concat()).unwrap();
        let echo = receive(&wire);
        assert_eq!((&echo[..6], &echo[34..36]), (&OURS[..], &port[..]));
    }
    writeln!(machine.take_stdin()).unwrap();
    for _ in 0..stalls {
        assert_eq!(receive(&wire)[6..14], [&GUESTS[..], &[0x99; 2]].concat(), "a forgery passed");
    }
    let finished = machine.finish();
    let reset = "was reset, since a blocked DMA read stalled the NIC";
    assert!(finished.stderr.contains(reset), "{finished}");
    assert!(finished.succeeded().ends_with("82599 passed\n"));
}

/// Redis on a broken card, beside an application that needs none.
fn beside_a_bystander(sandbox: &Sandbox, defect: &str) -> Running {
    let manifest = "[[app]]
        name = 'redis'
        command = ['redis-server', '--protected-mode', 'no', '--save', '']
        address = '10.0.2.15/24'
        ports = ['6379/tcp']
        publish = ['0:6379']
        memory = '64MiB'
        [[app]]
        name = 'bystander'
        command = ['sleep', 'infinity']
        memory = '16MiB'";
    sandbox
        .run(&NIC)
        .args(["--nic-defect", defect, &sandbox.write("broken.toml", manifest)])
        .start()
}

#[test]
fn a_broken_card_is_named_and_others_carry_on() {
    let sandbox = Sandbox::new();
    let mut unknown = sandbox.run(&NIC);
    unknown
        .args(["--nic-defect", "unknown-id", "--", "true"])
        .finish()
        .refused(&["no Intel 82576, 82599 or virtio NIC", "8086:1528"]);
    let slow = is_long().then_some(("no-link", "the NIC failed: it did not get a link in time"));
    let silent =
        ("silent-mailbox", "cannot start: its physical function does not answer the mailbox");
    for (defect, message) in
        [silent, ("vanishes", "the NIC failed: it has gone")].into_iter().chain(slow)
    {
        let machine = beside_a_bystander(&sandbox, defect);
        if defect == "vanishes" {
            let mut client = Client::connect(machine.published("6379/tcp"));
            std::thread::spawn(move || while client.try_call(&["PING"]).is_ok() {});
            machine.wait_for("the VNIC carries no traffic: it has gone");
        }
        machine.wait_for(message);
        eventually("the bystander", || {
            sandbox.status().application("bystander")?.state.has_program().then_some(())
        });
    }
}
