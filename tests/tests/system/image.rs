//! Images from `arrakis image`, booted by UEFI firmware with no `arrakis` command in sight.

use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Running, Sandbox, is_long, workspace};
use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::SystemTime;

/// A NIC and the boot drive, each under a root port.
const USUAL: &str = "-device intel-iommu,intremap=on \
    -device pcie-root-port,id=one,slot=1 -device igb,bus=one,netdev=wire,romfile= \
    -device pcie-root-port,id=two,slot=2 -device nvme,bus=two,serial=boot,drive=boot";

/// Two CPUs and x2APIC ids, a NIC behind a switch that has no ACS, the drive under a second root bus, and
/// another that is someone else's.
const TANGLED: &str = "-smp 2 -device intel-iommu,intremap=on,eim=on \
    -device pcie-root-port,id=one,slot=1 -device x3130-upstream,id=switch,bus=one \
    -device xio3130-downstream,id=down,bus=switch,chassis=1 -device igb,bus=down,netdev=wire,romfile= \
    -device pcie-root-port,id=two,slot=2 -device nvme,bus=two,serial=other,drive=other \
    -device pxb-pcie,id=far,bus_nr=0x80 -device pcie-root-port,id=three,bus=far,slot=3 \
    -device nvme,bus=three,serial=boot,drive=boot";

/// An ordinary virtual machine, with no IOMMU. Its first disk is someone else's.
const VIRTUAL: &str = "-device virtio-net-pci,netdev=wire,romfile= \
    -device virtio-blk-pci,drive=other -device virtio-blk-pci,drive=boot,bootindex=0";

fn foreign() -> Vec<u8> {
    vec![0x5a; 2 << 20]
}

fn redis_image(sandbox: &Sandbox, options: &[&str]) {
    let manifest = workspace().join("examples/redis.toml");
    sandbox.arrakis(&["image"]).args(options).arg(manifest).finish().succeeded();
    sandbox.write("other.img", foreign());
}

/// Boots `redis.img`, and returns where its port 6379 is.
fn boot(sandbox: &Sandbox, devices: &str) -> (Running, SocketAddr) {
    let variable = |name| std::env::var(name).expect("run the tests with `cargo xtask test`");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // In QEMU 10.0, a VF does not answer above 4 GiB, where OVMF puts it.
    let mut qemu = Command::new(variable("ARRAKIS_QEMU_82599"));
    let board = format!(
        "-nodefaults -no-reboot -machine q35,kernel-irqchip=split,sata=off -cpu max -m 1400M \
         -display none -chardev stdio,id=console,signal=off -boot menu=on,splash-time=0 \
         -netdev user,id=wire,restrict=on,hostfwd=tcp:{address}-10.0.2.15:6379 \
         -blockdev raw,node-name=boot,discard=unmap,file.driver=file,file.filename=redis.img \
         -blockdev raw,node-name=other,file.driver=file,file.filename=other.img {devices} -serial chardev:console"
    );
    qemu.args(board.split(' ')).args(["-bios", &variable("ARRAKIS_OVMF")]);
    (qemu.current_dir(sandbox.path("")).start(), address)
}

fn connect(machine: &Running, address: SocketAddr) -> Client {
    machine.wait_for("Ready to accept connections\r\n");
    Client::connect(address)
}

#[test]
fn an_image_serves_redis_under_ovmf_and_keeps_its_data_in_another_machine() {
    let sandbox = Sandbox::new();
    let vsa = |disk, arguments: &[&str]| {
        sandbox.arrakis(&["vsa", "--disk", disk]).args(arguments).finish()
    };
    redis_image(&sandbox, &["--storage", "5GiB"]);
    vsa("other.img", &["create", "redis", "1MiB"]).refused(&["neither a VSA table"]);
    vsa("redis.img", &["create", "note", "1MiB"]).succeeded();
    let (machine, address) = boot(&sandbox, USUAL);
    let mut client = connect(&machine, address);
    client.set("kept", "across a power cut");
    let time: u64 = client.info("server_time_usec").parse().unwrap();
    assert!((time / 1_000_000).abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()) < 600);
    let text = machine.kill().stdout;
    assert!(text.contains("\nredis | ") && !text.contains("serves the network"), "{text}");

    let (mut machine, address) = boot(&sandbox, TANGLED);
    assert_eq!(connect(&machine, address).get("kept").unwrap(), b"across a power cut");
    machine.wait_for("the mediator serves the network of redis: a bridge above the card lacks ACS");
    machine.take_stdin().write_all(b"halt\r").unwrap();
    let text = machine.finish().succeeded();
    assert!(text.contains("bye bye") && text.ends_with("powering off\r\n"), "{text}");
    assert!(vsa("redis.img", &["list", "redis"]).succeeded().contains("dump.rdb"));
    assert!(vsa("redis.img", &["check"]).succeeded().contains("note: empty"));
    assert!(fs::read(sandbox.path("other.img")).unwrap() == foreign());
    // Devices that go round an IOMMU are no better confined than with none.
    let bypassed = format!("-device intel-iommu,intremap=on {VIRTUAL}");
    for devices in [VIRTUAL, &bypassed].into_iter().take(if is_long() { 2 } else { 1 }) {
        let (machine, address) = boot(&sandbox, devices);
        let mut client = connect(&machine, address);
        assert_eq!(client.get("kept").unwrap(), b"across a power cut");
        assert_eq!(client.get("virtio").is_some(), devices != VIRTUAL);
        client.set("virtio", "too");
        machine.wait_for("the mediator serves the network of redis: no IOMMU confines the devices");
        machine.kill();
        assert!(fs::read(sandbox.path("other.img")).unwrap() == foreign());
    }
    if is_long() {
        on_other_drives();
        on_a_divided_drive();
        the_selftest();
    }
}

fn the_selftest() {
    let sandbox = Sandbox::new();
    sandbox.arrakis(&["selftest", "--image", "redis.img"]).finish().succeeded();
    sandbox.write("other.img", foreign());
    let (machine, _) = boot(&sandbox, USUAL);
    machine.wait_for("blocked DMA    ok");
    machine.wait_for("selftest passed");
}

/// An image with 4 KiB sectors and no room for VSAs, on a machine with no IOMMU whose firmware
/// names the second serial port.
fn on_other_drives() {
    let sandbox = Sandbox::new();
    sandbox.write("spcr", [&[0, 0, 0, 0, 1, 8, 0, 1, 0xf8, 2][..], &[0; 34]].concat());
    let devices = "-serial null -acpitable sig=SPCR,data=spcr \
        -device igb,netdev=wire,romfile= -device nvme,serial=other,drive=other \
        -device nvme,serial=boot,drive=boot,logical_block_size=4096,physical_block_size=4096";
    let options = ["--no-storage", "--sector-size", "4096", "--force"];
    redis_image(&sandbox, &options);
    let text = boot(&sandbox, devices).0.finish().stdout;
    assert!(text.contains("the kernel stopped") && text.contains("--overwrite"), "{text}");
    assert!(fs::read(sandbox.path("other.img")).unwrap() == foreign());

    redis_image(&sandbox, &[&options[..], &["--overwrite"]].concat());
    let other = File::options().write(true).open(sandbox.path("other.img")).unwrap();
    other.set_len(5 << 30).unwrap();
    for expected in [None, Some(b"yes".to_vec())] {
        let (machine, address) = boot(&sandbox, devices);
        let mut client = connect(&machine, address);
        assert_eq!(client.get("kept"), expected);
        client.set("kept", "yes");
        machine.kill();
    }
}

/// A drive with SR-IOV, one of whose namespaces is someone else's.
fn on_a_divided_drive() {
    let sandbox = Sandbox::new();
    redis_image(&sandbox, &["--no-storage"]);
    let mut devices = format!(
        "{USUAL} -device pcie-root-port,id=storage-port,slot=3 -device {} \
         -device nvme-ns,drive=other,nsid=2,shared=off,detached=on",
        arrakis::hardware::SRIOV_DRIVE.join(" -device ")
    );
    for id in [1, 3, 4] {
        File::create(sandbox.path(&format!("{id}.img"))).unwrap().set_len(5 << 30).unwrap();
        let (name, path) = (format!("blank{id}"), format!("{id}.img"));
        let options =
            arrakis::hardware::disk("raw", &name, id, &path, arrakis::state::Layout::USUAL);
        devices = format!("{devices} {}", options.join(" "));
    }
    for expected in [None, Some(b"yes".to_vec())] {
        let (machine, address) = boot(&sandbox, &devices);
        let mut client = connect(&machine, address);
        assert_eq!(client.get("kept"), expected);
        client.set("kept", "yes");
        assert!(!machine.kill().stdout.contains("the mediator serves"));
    }
    assert!(fs::read(sandbox.path("other.img")).unwrap() == foreign());
}

#[test]
fn an_image_replaces_nothing_unasked() {
    let sandbox = Sandbox::new();
    let refused = |options: &[&str], words: &[&str]| {
        sandbox.arrakis(&["image"]).args(options).args(["--", "true"]).finish().refused(words)
    };
    let old = sandbox.write("arrakis.img", "VSAs");
    refused(&[], &["exists", "--force"]);
    refused(&["--force", "--storage", "1GiB"], &["too small"]);
    refused(&["--force", "--output", "."], &["not a regular file"]);
    sandbox.arrakis(&["image", "-o", "a.efi", "--", "true"]).finish().succeeded();
    assert!(fs::read(sandbox.path("a.efi")).unwrap().starts_with(b"MZ"));
    refused(&["--device", "0001:00:01.0"], &["domain"]);
    assert_eq!(fs::read_to_string(old).unwrap(), "VSAs");
}
