//! What is particular to the Linux host. Most other modules run on it too.

use arrakis::remote::Remote;
use arrakis::status::Host;
use arrakis_abi::console::Order;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Sandbox, Signal, eventually, is_alive, link, staged, workspace};
use rustix::process::{Pid, kill_process};
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

const LINUX: [&str; 2] = ["--host", "linux"];

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    sandbox.run(&[&LINUX, arguments].concat())
}

#[test]
fn a_store_that_one_host_was_killed_over_opens_on_the_other() {
    let (sandbox, hosts) = (Sandbox::new(), ["linux", "kernel", "linux"]);
    let value = |turn: usize| vec![turn as u8; 100_001];
    for (turn, host) in hosts.into_iter().enumerate() {
        let (machine, address) = sandbox.redis(&["--host", host]);
        let mut client = Client::connect(address);
        (0..turn)
            .for_each(|earlier| assert!(client.get(&earlier.to_string()) == Some(value(earlier))));
        client.set(&turn.to_string(), value(turn));
        machine.kill();
    }
    sandbox.arrakis(&["vsa", "--state", &sandbox.state(), "check", "redis"]).finish().succeeded();
}

#[test]
fn neighbours_talk_through_memory_and_across_a_restart() {
    let sandbox = Sandbox::new();
    let manifest = r#"
        [[app]]
        name = "client"
        command = ["sh", "-c", """
            while read word; do
                until redis-cli -h 10.0.2.20 ping >/dev/null 2>&1; do :; done
                redis-benchmark -h 10.0.2.20 -q -t set -d 100000 -c 20 -n 200 >/dev/null &&
                redis-cli -h 10.0.2.20 echo $word
            done"""]
        copy = ["/usr/bin/redis-cli", "/usr/bin/redis-benchmark"]

        [[app]]
        name = "server"
        command = ["redis-server", "--protected-mode", "no", "--save", ""]
        address = "10.0.2.20/24"
        ports = ["6379/tcp"]
    "#;
    let mut machine =
        run(&sandbox, &["--pcap", "wire.pcap", &sandbox.write("two.toml", manifest)]).start();
    let mut words = machine.take_stdin();
    for word in ["melange", "sandworm"] {
        writeln!(words, "{word}").unwrap();
        machine.wait_for(&format!("client | {word}\n"));
        Remote::new(sandbox.state())
            .order("server", Order::Restart { grace: Duration::ZERO })
            .unwrap();
    }
    let on_the_wire = fs::metadata(sandbox.path("wire.pcap")).unwrap().len();
    assert!(on_the_wire < 100_000, "{on_the_wire} bytes went by the relay");
}

#[test]
fn a_tap_carries_connections_each_way() {
    link::on_own_link(|| {
        let sandbox = Sandbox::new();
        let _machine = run(&sandbox, &["--tap", link::TAP])
            .arg(workspace().join("examples/redis.toml"))
            .start();
        let mut theirs = Command::new("redis-server");
        let _theirs = theirs
            .args(["--protected-mode", "no", "--save", ""])
            .current_dir(sandbox.path(""))
            .start();
        let [mut ours, mut theirs] = [link::GUEST[0], link::LINUX[0]].map(|host| {
            link::connect((host, 6379));
            Client::connect((host, 6379).into())
        });
        let value = vec![7; 1 << 20];
        ours.set("spice", &value);
        assert!(ours.call(&["MIGRATE", "10.0.2.2", "6379", "spice", "0", "100000"]).is_ok());
        assert!(theirs.get("spice") == Some(value));
    });
}

#[test]
fn the_built_in_network_says_that_it_leads_nowhere() {
    let finished = run(&Sandbox::new(), &["--", "redis-cli", "-h", "10.0.2.3", "ping"]).finish();
    assert!(finished.stderr.contains("10.0.2.3 cannot be reached"), "{finished}");
    assert!(finished.stderr.contains("Connection refused"), "{finished}");
}

/// A process's children, then theirs, and so on.
fn descendants(id: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let lists: String =
        tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [child].into_iter().chain(descendants(child))).collect()
}

#[test]
fn whichever_process_is_killed_nothing_is_left() {
    let sandbox = Sandbox::new();
    let script = "echo kept >>file; (sleep 1000 & sleep 1000) & echo ready; read line";
    let names = || {
        let entries =
            fs::read_dir(sandbox.state()).unwrap().map(|entry| entry.unwrap().file_name());
        entries.filter(|name| name != "format" && !name.to_string_lossy().ends_with(".img")).count()
    };
    for victim in ["command", "control plane", "keeper"] {
        let mut machine =
            run(&sandbox, &["--copy", "/bin/sleep", "--", "sh", "-c", script]).start();
        let _open_input = machine.take_stdin();
        machine.wait_for("ready");
        let family = eventually("the sleepers", || {
            Some(descendants(machine.id())).filter(|all| all.len() >= 5)
        });
        assert_eq!(names(), 1, "the socket is there");
        let id = match victim {
            "command" => machine.id(),
            "control plane" => family[0],
            _ => family[1],
        };
        kill_process(Pid::from_raw(id as i32).unwrap(), Signal::KILL).unwrap();
        let finished = machine.finish();
        match victim {
            "control plane" => finished.refused(&["the control plane died"]),
            _ => assert_eq!(finished.status.signal(), Some(Signal::KILL.as_raw()), "{finished}"),
        }
        eventually("every process to end", || family.iter().all(|&id| !is_alive(id)).then_some(()));
        assert_eq!(names(), 0, "after the {victim} was killed");
    }
}

#[test]
fn a_program_that_gets_past_the_library_is_still_confined() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("linux/unguarded", &["-mno-red-zone"]);
    let (file, process) = (sandbox.write("private", ""), std::process::id().to_string());
    let expected = "\
        getpid: done\n\
        open: ENOSYS\n\
        run: ENOENT\n\
        socket: ENOSYS\n\
        datagrams: ENOSYS\n\
        signal: ESRCH\n\
        outlive: ENOSYS\n\
        namespace: ENOSYS\n\
        ioctl: ENOSYS\n\
        read at: ENOSYS\n\
        write at: ENOSYS\n\
        change the loader: EACCES\n\
        change the clock: EACCES\n";
    assert_eq!(run(&sandbox, &["--", &program, &file, &process]).finish().succeeded(), expected);
}

#[test]
fn status_says_what_holds_and_an_application_past_its_grant_is_killed() {
    let sandbox = Sandbox::new();
    let manifest = r#"
        [[app]]
        name = "greedy"
        command = ["sh", "-c", "echo ready; read go; a=$(printf %40000000s .); read never"]
        memory = "32MiB"
        enforce = true
    "#;
    let mut machine = run(&sandbox, &[&sandbox.write("greedy.toml", manifest)]).start();
    let mut input = machine.take_stdin();
    machine.wait_for("ready");
    machine.wait_for("a memory grant is only checked each second");
    assert_eq!(sandbox.status().machine.host, Host::Linux);
    let text = sandbox.arrakis(&["status", "--state", &sandbox.state()]).finish().succeeded();
    assert!(text.contains("the quota of processes [nobody]"), "{text}");
    writeln!(input).unwrap();
    machine.wait_for("past its memory grant of 32 MiB, and is killed");
    assert_eq!(machine.finish().status.signal(), Some(Signal::KILL.as_raw()));
}

#[test]
fn what_linux_lacks_is_named_with_its_remedy() {
    let sandbox = Sandbox::new();
    let without = sandbox.compile("linux/without", &[]);
    let arguments = ["run", "--host", "linux", "--state", &sandbox.state(), "--", "/bin/true"];
    let doctor = ["doctor", "--state", &sandbox.state()];
    let findings = sandbox.arrakis(&doctor).finish().succeeded();
    for what in ["Syscall User Dispatch", "io_uring", "O_DIRECT", "a steady time-stamp", "QEMU"] {
        assert!(findings.contains(&format!("  yes  {what}")), "{findings}");
    }
    assert!(!std::path::Path::new(&sandbox.state()).exists());
    let absent = sandbox.arrakis(&doctor).arg("ffff:ff:1f.7").finish();
    assert!(!absent.status.success() && absent.stdout.contains("no PCI function"), "{absent}");
    for (call, words) in [
        // Of the options of `prctl` that we use, only that for dispatch has this bit.
        (["157", "22", "0x20"], ["Syscall User Dispatch", "5.16"]),
        (["449", "38", "0"], ["futex_waitv", "5.16"]),
        (["56", "1", "0x10000000"], ["namespace", "unprivileged_userns"]),
        (["425", "1", "0"], ["io_uring", "kernel.io_uring_disabled"]),
        (["425", "12", "0"], ["locked-memory limit", "ulimit -l"]),
    ] {
        let lacking = |arguments: &[&str]| {
            Command::new(&without).args(call).arg(staged("arrakis")).args(arguments).finish()
        };
        lacking(&arguments).refused(&words);
        let findings = lacking(&doctor).stdout;
        let says_so = |line: &str| line.starts_with("  NO") && line.contains(words[1]);
        assert!(findings.lines().any(says_so), "{findings}");
    }
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        r#"mount -t ramfs none "$0"; exec "$@""#,
    ]);
    unshare.arg(sandbox.state()).arg(staged("arrakis")).args(arguments);
    unshare.finish().refused(&["no O_DIRECT", "--state"]);
    run(&sandbox, &["--xdp", "nowhere", "--", "/bin/true"])
        .finish()
        .refused(&["no interface `nowhere`"]);
    sandbox
        .run(&["--xdp", "lo", "--", "/bin/true"])
        .finish()
        .refused(&["--xdp needs --host linux"]);
    run(&sandbox, &["--gdb", "--", "/bin/true"]).finish().refused(&["--gdb", "emulated"]);
    run(&sandbox, &["--tap", "lo", "--", "/bin/true"]).finish().refused(&["`lo`", "ip tuntap add"]);
}
