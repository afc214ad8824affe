//! Drives without SR-IOV, and with 4 KiB sectors.

use arrakis::remote::Remote;
use arrakis_abi::console::Order;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Sandbox, is_long};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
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
}
