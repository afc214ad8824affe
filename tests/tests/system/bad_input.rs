//! Bad input gets one line that names the cause and a failing status, and nothing is lost.

use arrakis_tests::{Launch, Sandbox, staged};
use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::process::Command;

fn executable(sandbox: &Sandbox, name: &str, contents: &str) -> String {
    let path = sandbox.write(name, contents);
    fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

#[test]
fn what_cannot_run_is_refused_before_any_state_is_made() {
    let sandbox = Sandbox::new();
    executable(&sandbox, "notes", "plain text\n");
    sandbox.write("typo.toml", "[[app]]\nname = 'a'\ncomand = ['true']\n");
    sandbox.write(
        "small.toml",
        "machine.memory = '128MiB'\n[[app]]\nname = 'a'\ncommand = ['true']\n",
    );
    sandbox.write("binary.toml", [0xff, 0xfe, 0, 0]);
    let library =
        sandbox.compile("command/count_syncs", &["-shared", "-fPIC", "-Wl,-soname,libgone.so"]);
    let orphan = sandbox.compile("command/signals", &["-Wl,--no-as-needed", &library]);
    for (arguments, code, cause) in [
        (&["--", "no-such-program"][..], 127, "cannot find the program no-such-program"),
        (&["--", &orphan], 127, "cannot find the library libgone.so"),
        (&["--", "./notes"], 126, "notes is neither an x86-64 ELF"),
        (&["typo.toml"], 125, "typo.toml, line 3: unknown key `comand`"),
        (&["absent.toml"], 125, "cannot read the manifest absent.toml"),
        (&["binary.toml"], 125, "UTF-8"),
        (&["redis-server"], 125, "a program goes after `--`"),
        (&["small.toml"], 125, "too little memory"),
        (&["--memory", "8MiB", "--", "true"], 125, "too little memory"),
        (&["--memory", "1GB", "--", "true"], 125, "write 1GiB"),
        (&["--cpus", "0", "--", "true"], 125, "from 1 to"),
        (&["--publish", "http", "--", "true"], 125, "`http` is not a port"),
        (&["--copy", "absent", "--", "true"], 125, "cannot copy absent"),
        (&["--tap", "no-such-tap", "--", "true"], 125, "no tap device"),
        (&["--pubish", "80", "--", "true"], 125, "--publish"),
        (&[], 125, "nothing to run"),
    ] {
        let finished = sandbox.run(arguments).finish();
        finished.refused(&[cause]);
        assert_eq!(finished.status.code(), Some(code), "{finished}");
        assert!(!fs::exists(sandbox.state()).unwrap(), "{arguments:?}");
    }
}

#[test]
fn a_missing_or_old_qemu_is_met_with_what_to_install() {
    let sandbox = Sandbox::new();
    let old =
        executable(&sandbox, "old", "#!/bin/sh\necho 'QEMU emulator version 7.2.19 (Debian)'\n");
    for (qemu, cause) in [(old, "7.2.19, which is too old"), (sandbox.path("absent"), "cannot run")]
    {
        sandbox
            .run(&["--", "true"])
            .env("ARRAKIS_QEMU", qemu)
            .finish()
            .refused(&[cause, "install QEMU"]);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for (taken, protocol) in [(tcp.local_addr(), "tcp"), (udp.local_addr(), "udp")] {
        let port = taken.unwrap().port();
        let publish = format!("{port}:7/{protocol}");
        let finished = Sandbox::new().run(&["--publish", &publish, "--", "true"]).finish();
        finished.refused(&[&format!("port {port}/{protocol}"), "in use"]);
    }
}

#[test]
fn a_state_folder_in_use_is_left_to_its_user() {
    let sandbox = Sandbox::new();
    let first = sandbox.run(&["--", "sh", "-c", "echo ready; read line; echo done >file"]).start();
    first.wait_for("ready");
    sandbox.run(&["--", "true"]).finish().refused(&[&sandbox.state(), "in use"]);
    assert_eq!(sandbox.status().applications.len(), 1);
    first.finish().succeeded();
}

/// Enough of each file in a folder to tell whether it was touched.
fn fingerprint(folder: &str) -> Vec<(std::path::PathBuf, [u64; 2], Vec<u8>)> {
    let of_file = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let (metadata, mut start) = (path.metadata().unwrap(), Vec::new());
        File::open(&path).unwrap().take(1 << 20).read_to_end(&mut start).unwrap();
        (path, [metadata.len(), metadata.blocks()], start)
    };
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(of_file).collect();
    files.sort();
    files
}

#[test]
fn a_newer_foreign_or_truncated_state_folder_is_refused_untouched() {
    fn open(sandbox: &Sandbox, name: &str) -> File {
        File::options().write(true).open(sandbox.path(name)).unwrap()
    }
    type Damage = fn(&Sandbox);
    let cases: [(Damage, &str); 6] = [
        (|it| _ = it.write("state/format", "arrakis state folder, format 2\n"), "newer format 2"),
        (|it| _ = it.write("state/format", "A4, landscape\n"), "not an Arrakis state folder"),
        (|it| fs::remove_file(it.path("state/format")).unwrap(), "not an Arrakis state folder"),
        (|it| fs::remove_file(it.path("state/area-3.img")).unwrap(), "area-3.img"),
        (|it| open(it, "state/area-1.img").set_len(1 << 20).unwrap(), "area-1.img is truncated"),
        (|it| open(it, "state/table.img").write_all_at(b"someone's data", 0).unwrap(), "VSA table"),
    ];
    for (damage, cause) in cases {
        let sandbox = Sandbox::new();
        drop(
            arrakis::state::State::open_or_create(sandbox.state().as_ref(), Default::default())
                .unwrap(),
        );
        damage(&sandbox);
        let before = fingerprint(&sandbox.state());
        sandbox.run(&["--", "true"]).finish().refused(&[cause]);
        assert!(fingerprint(&sandbox.state()) == before, "{cause}");
    }
}

#[test]
fn a_machine_with_no_iommu_gives_its_cards_only_to_the_mediator() {
    let sandbox = Sandbox::new();
    let (machine, address) = sandbox.redis(&["--no-iommu"]);
    arrakis_tests::redis::Client::connect(address).set("key", "value");
    machine.wait_for("the mediator serves the storage of redis: no IOMMU confines the devices");
    let redis = &sandbox.status().applications[0];
    assert!(redis.vnics[0].mediated && redis.vsics[0].mediated);
}

#[test]
fn a_full_vsa_is_enospc_and_keeps_what_was_acknowledged() {
    let sandbox = Sandbox::new();
    sandbox.compile("command/fill", &[]);
    let run = |arguments: &str| {
        let vsa = "vsa = [{ name = 'small', size = '16MiB', mount = '/data' }]";
        let text =
            format!("[[app]]\nname = 'fill'\ncommand = ['./command-fill', {arguments}]\n{vsa}");
        sandbox.run(&[&sandbox.write("fill.toml", text)]).finish().succeeded()
    };
    let written = run("'write'");
    let (count, error) = written.split_once(' ').unwrap();
    assert_eq!(error, "No space left on device\n");
    assert!(count.parse::<u32>().unwrap() > 64, "{written}");
    assert_eq!(run(&format!("'read', '{count}'")), "whole\n");
}

#[test]
fn a_full_host_disk_fails_the_write_and_keeps_what_was_acknowledged() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("command/fill", &[]);
    let script = r#"
        mount -t tmpfs -o size=8m small "$STATE"
        written=$("$0" run --state "$STATE" -- "$1" write) || status=$?
        echo "$written, status $status"
        mount -o remount,size=64m "$STATE"
        exec "$0" run --state "$STATE" -- "$1" read "${written%% *}"
    "#;
    fs::create_dir(sandbox.state()).unwrap();
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--map-root-user", "--mount", "sh", "-ec", script])
        .arg(staged("arrakis"))
        .arg(program);
    let printed =
        unshare.env("STATE", sandbox.state()).env("ARRAKIS_RESTRICT", "1").finish().succeeded();
    let (count, rest) = printed.split_once(' ').unwrap();
    assert!(count.parse::<u32>().unwrap() > 16, "{printed}");
    // QEMU's drive does not say why a write failed.
    let cause =
        if arrakis_tests::is_on_linux() { "No space left on device" } else { "Input/output error" };
    assert_eq!(rest, format!("{cause}, status 74\nwhole\n"));
}
