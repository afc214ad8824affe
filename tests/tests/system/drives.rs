//! Drives without SR-IOV, and with 4 KiB sectors.

use arrakis::remote::Remote;
use arrakis_abi::console::Order;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Sandbox, is_long};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::{fs::FileExt, net::UnixStream};
use std::time::Duration;

fn vsa(sandbox: &Sandbox, arguments: &[&str]) -> String {
    sandbox.arrakis(&["vsa", "--state", &sandbox.state()]).args(arguments).finish().succeeded()
}

#[test]
fn redis_is_durable_on_large_sectors_and_the_host_reads_what_it_wrote() {
    for drive in ["plain", "sriov"].into_iter().take(if is_long() { 2 } else { 1 }) {
        let sandbox = Sandbox::new();
        let (machine, address) = sandbox.redis(&["--drive", drive, "--sector-size", "4096"]);
        let mut client = Client::connect(address);
        client.set("before", [1; 5000]);
        if drive == "plain" {
            machine.wait_for("the mediator serves the storage of redis: the drive has no virtual");
            let restart = Order::Restart { grace: Duration::ZERO };
            Remote::new(sandbox.state()).order("mediator", restart).unwrap();
        }
        client.set("after", "odd length");
        machine.kill();

        vsa(&sandbox, &["put", "redis", &sandbox.write("note", "from the host")]);
        let (machine, address) = sandbox.redis(&[]);
        let mut client = Client::connect(address);
        assert_eq!(client.get("before").unwrap(), [1; 5000]);
        assert_eq!(client.get("after").unwrap(), b"odd length");
        machine.kill();
        vsa(&sandbox, &["check"]);
        vsa(&sandbox, &["get", "redis", "note", "again"]);
        assert_eq!(fs::read_to_string(sandbox.path("again")).unwrap(), "from the host");
        let other = sandbox.run(&["--sector-size", "512", "--", "true"]).finish();
        other.refused(&["made as", "4096-byte sectors"]);
    }
}

#[test]
fn a_drive_that_holds_foreign_data_is_left_alone_unless_told() {
    let sandbox = Sandbox::new();
    vsa(&sandbox, &["create", "other", "1MiB", "--drive", "plain"]);
    let drive = File::options().read(true).write(true).open(sandbox.path("state/drive.img"));
    let (drive, foreign) = (drive.unwrap(), vec![0x5a; 4 << 20]);
    drive.write_all_at(&foreign, 0).unwrap();
    sandbox.run(&["--", "true"]).finish().refused(&["not Arrakis's", "--overwrite"]);
    let mut found = vec![0; foreign.len()];
    drive.read_exact_at(&mut found, 0).unwrap();
    assert!(found == foreign);

    sandbox.run(&["--overwrite", "--", "touch", "new"]).finish().succeeded();
    assert!(vsa(&sandbox, &["list", "data"]).contains("new"));
    if is_long() {
        a_drive_that_vanishes_is_named_and_the_mediator_serves_the_network_alone();
    }
}

fn a_drive_that_vanishes_is_named_and_the_mediator_serves_the_network_alone() {
    let sandbox = Sandbox::new();
    let app = |name, port, rest| {
        format!(
            "[[app]]\nname = '{name}'\nports = [{port}]\npublish = ['0:{port}']\nmemory = '64MiB'\n\
             command = ['redis-server', '--port', '{port}', '--protected-mode', 'no', {rest}\n"
        )
    };
    let durable = "'--appendonly', 'yes', '--appendfsync', 'always']\n\
                   vsa = [{ name = 'store', size = '64MiB', mount = '/data' }]";
    let manifest = app("store", 6379, durable) + &app("cache", 6380, "]\nenforce = true");
    let monitor = ["--qemu-arg=-monitor", "--qemu-arg=unix:monitor,server=on,wait=off"];
    let mut run = sandbox.run(&["--drive", "plain", &sandbox.write("two.toml", manifest)]);
    let machine = run.args(monitor).start();
    let [mut store, mut cache] =
        ["6379/tcp", "6380/tcp"].map(|port| Client::connect(machine.published(port)));
    cache.set("kept", "in memory");

    // This turns off the power of the drive's slot, in its root port's configuration space.
    let mut monitor = UnixStream::connect(sandbox.path("monitor")).unwrap();
    monitor.write_all(b"o /w 0xcf8 0x8000106c\no /h 0xcfc 0x01c0\no /h 0xcfc 0x07c0\n").unwrap();
    while store.try_call(&["SET", "a", "b"]).is_ok_and(|reply| reply.is_ok()) {}
    machine.wait_for("the drive failed: it has gone");
    machine.wait_for("store exited with status 1");
    assert_eq!(cache.get("kept").unwrap(), b"in memory");
}
