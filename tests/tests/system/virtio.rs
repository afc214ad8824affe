//! virtio-net and virtio-blk: direct behind an IOMMU, and mediated without one.

use arrakis::remote::Remote;
use arrakis_abi::console::Order;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Sandbox};
use std::time::Duration;

const VIRTIO: [&str; 2] = ["--nic", "virtio"];
/// What QEMU gives a card.
const MAC: &str = "52:54:00:12:34:56";

/// Sets a property of every virtio disk.
fn disks_have(property: &str) -> [String; 2] {
    ["--qemu-arg=-global".into(), format!("--qemu-arg=virtio-blk-pci.{property}")]
}

fn set_with_flushes(sandbox: &Sandbox, client: &mut Client, prefix: &str) {
    let flushes = || -> u64 {
        let disks = Remote::new(sandbox.state()).status().unwrap().disks;
        disks.iter().filter(|disk| disk.name != "table").map(|disk| disk.flushes).sum()
    };
    for number in 0..10 {
        let before = flushes();
        client.set(&format!("{prefix}{number}"), vec![number as u8; number * 30_001]);
        assert!(flushes() > before, "SET {number} was acknowledged unflushed");
    }
}

fn check(client: &mut Client, prefix: &str) {
    for number in 0..10 {
        let value = client.get(&format!("{prefix}{number}"));
        assert!(value == Some(vec![number as u8; number * 30_001]), "{prefix}{number} is lost");
    }
}

#[test]
fn redis_is_durable_direct_and_mediated_and_its_folder_suits_any_card() {
    let sandbox = Sandbox::new();
    let (machine, address) = sandbox.redis(&VIRTIO);
    set_with_flushes(&sandbox, &mut Client::connect(address), "direct");
    let status = sandbox.status();
    let redis = &status.applications[0];
    assert!(!redis.vnics[0].mediated && !redis.vsics[0].mediated && redis.vnics[0].mac == MAC);
    assert!(status.machine.protection.is_empty() && status.machine.dma_faults == 0);
    machine.kill();

    let (machine, address) = sandbox.redis(&[&VIRTIO[..], &["--no-iommu"]].concat());
    let mut client = Client::connect(address);
    check(&mut client, "direct");
    let restart = Order::Restart { grace: Duration::ZERO };
    Remote::new(sandbox.state()).order("mediator", restart).unwrap();
    set_with_flushes(&sandbox, &mut client, "mediated");
    let status = sandbox.status();
    let redis = &status.applications[0];
    assert!(redis.vnics[0].mediated && redis.vsics[0].mediated && redis.vnics[0].mac == MAC);
    assert!(status.to_string().contains("no IOMMU"), "{status}");
    machine.kill();

    let (_machine, address) = sandbox.redis(&[]);
    ["direct", "mediated"].iter().for_each(|prefix| check(&mut Client::connect(address), prefix));
}

#[test]
fn one_card_and_one_disk_serve_two_applications() {
    let sandbox = Sandbox::new();
    let application = |(name, port)| {
        format!(
            "[[app]]\nname = '{name}'\naddress = '10.0.2.{port}/24'\nports = ['{port}/tcp']\n\
             publish = ['0:{port}']\nmemory = '64MiB'\n\
             vsa = [{{ name = '{name}', size = '16MiB', mount = '/data' }}]\n\
             command = ['redis-server', '--port', '{port}', '--protected-mode', 'no', '--dir', '/data', \
             '--appendonly', 'yes', '--appendfsync', 'always']\n"
        )
    };
    let manifest = sandbox.write("two.toml", [("one", 21), ("two", 22)].map(application).concat());
    let mut run = sandbox.run(&VIRTIO);
    run.args(["--no-iommu", "--drive", "plain", "--sector-size", "4096", &manifest]);
    let machine = run.args(disks_have("write-zeroes=off")).start();
    let mut clients = ["21/tcp", "22/tcp"].map(|port| Client::connect(machine.published(port)));
    for (client, name) in clients.iter_mut().zip(["one", "two"]) {
        set_with_flushes(&sandbox, client, name);
    }
    check(&mut clients[0], "one");
    assert_eq!(clients[1].get("one1"), None);
    machine.kill();
    sandbox.arrakis(&["vsa", "--state", &sandbox.state(), "check"]).finish().succeeded();
}

#[test]
fn a_holder_reaches_only_its_own_disks_doorbells_and_memory() {
    let sandbox = Sandbox::new();
    let manifest = crate::devices::application("probe", "virtio", 15, &["a", "b"]);
    let mut run = sandbox.run(&["--resources", &sandbox.path("resources")]);
    let machine = run.args(VIRTIO).arg(sandbox.write("probe.toml", manifest)).start();
    let finished = crate::devices::finish(&sandbox, machine);
    for blocked in ["write at 0x1000 ", "read at 0x200000 "] {
        let line = format!("probe: the IOMMU blocked a DMA {blocked}");
        assert!(finished.stderr.contains(&line), "{finished}");
    }
    assert_eq!(finished.succeeded(), "virtio passed\n");
}

#[test]
fn a_disk_that_cannot_flush_is_refused_and_no_blank_one_takes_its_place() {
    let sandbox = Sandbox::new();
    let create = ["vsa", "--state", &sandbox.state(), "create", "data", "1MiB", "--drive", "plain"];
    sandbox.arrakis(&create).finish().succeeded();
    let blank = "-blockdev null-co,node-name=blank,read-zeroes=on \
        -device virtio-blk-pci,drive=blank,config-wce=on,write-cache=on";
    let mut run = sandbox.run(&VIRTIO);
    run.args(["config-wce=off", "write-cache=off"].map(disks_have).concat());
    run.args(blank.split(' ').map(|word| format!("--qemu-arg={word}")));
    run.args(["--", "true"]).finish().refused(&["virtio disk", "lacks a flush"]);
}
