//! A program under `arrakis run` behaves as if it ran locally.

use arrakis_tests::{Launch, Running, Sandbox, Signal, eventually, is_alive, seeded};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

#[test]
fn the_exit_status_is_the_programs() {
    let sandbox = Sandbox::new();
    for (command, code) in
        [(&["/bin/true"][..], 0), (&["false"], 1), (&["sh", "-c", "exit 203"], 203)]
    {
        let finished = sandbox.run(&["--"]).args(command).finish();
        assert_eq!((finished.status.code(), &*finished.stdout), (Some(code), ""), "{finished}");
        assert_eq!(finished.stderr, "");
    }
    let finished = sandbox.run(&["--", "sh", "-c", "kill -SEGV $$"]).finish();
    assert_eq!(finished.status.signal(), Some(Signal::SEGV.as_raw()), "{finished}");
}

#[test]
fn arguments_environment_and_files_arrive_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.write("site/a,b: c/page", "copied\n");
    let script =
        r#"printf '[%s]' "$@" "$A" "$B" "${C-unset}" "$PWD"; cat /srv/*/page; echo oops >&2"#;
    let mut run = sandbox.run(&[
        "--copy",
        "site:/srv",
        "--copy",
        "/bin/cat",
        "--env",
        "A=1 =2",
        "--env",
        "B",
    ]);
    run.args(["--", "sh", "-c", script, "sh", "", "--help", "$é *\n"])
        .envs([("B", "b"), ("C", "c")]);
    let finished = run.finish();
    assert_eq!(finished.stderr, "oops\n");
    assert_eq!(finished.succeeded(), "[][--help][$é *\n][1 =2][b][unset][/data]copied\n");
}

#[test]
fn any_bytes_pass_through_the_standard_streams() {
    let mut input = vec![0; 100_000];
    seeded(1).fill(&mut input);
    let finished = Sandbox::new().run(&["--", "cat"]).feed(input.clone());
    assert!(finished.status.success() && finished.stdout_bytes == input, "{}", finished.stderr);
}

#[test]
fn input_that_nobody_asks_for_is_left_unread() {
    let sandbox = Sandbox::new();
    let mut input = File::open(sandbox.write("input", "for the next command\n")).unwrap();
    Running::spawn(sandbox.run(&["--", "true"]).stdin(input.try_clone().unwrap()))
        .finish()
        .succeeded();
    assert_eq!(input.stream_position().unwrap(), 0);
}

#[test]
fn a_closed_pipe_ends_the_writer_quietly() {
    let sandbox = Sandbox::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let running = Running::spawn(sandbox.run(&["--", "yes"]).stdin(Stdio::null()).stdout(writer));
    let head = std::thread::spawn(move || {
        let mut start = [0; 4];
        reader.read_exact(&mut start).map(|()| start)
    });
    let finished = running.finish();
    assert_eq!(finished.status.signal(), Some(Signal::PIPE.as_raw()), "{finished}");
    assert_eq!((&head.join().unwrap().unwrap(), &*finished.stderr), (b"y\ny\n", ""));
}

#[test]
fn signals_reach_the_program_and_a_second_interrupt_ends_it() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("command/signals", &[]);
    let interrupt_then = |signal| {
        let running = sandbox.run(&["--", &program]).start();
        running.wait_for("ready");
        running.signal(Signal::INT);
        running.wait_for("interrupted");
        // Two at once would count as one.
        std::thread::sleep(Duration::from_millis(100));
        running.signal(signal);
        running.finish().status
    };
    assert_eq!(interrupt_then(Signal::TERM).code(), Some(3));
    assert_eq!(interrupt_then(Signal::INT).signal(), Some(Signal::INT.as_raw()));
}

fn idle(sandbox: &Sandbox) -> Running {
    let running = sandbox.run(&["--", "sh", "-c", "echo ready; read line"]).start();
    running.wait_for("ready");
    running
}

#[test]
fn qemu_never_outlives_the_command() {
    let sandbox = Sandbox::new();
    for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
        let mut running = idle(&sandbox);
        let (qemu, _open_input) = (running.qemu(), running.take_stdin());
        running.signal(signal);
        assert_eq!(running.finish().status.signal(), Some(signal.as_raw()));
        eventually("QEMU to end", || (!is_alive(qemu)).then_some(()));
    }
}

#[test]
fn the_death_of_qemu_is_reported_as_that() {
    let sandbox = Sandbox::new();
    let running = idle(&sandbox);
    let qemu = rustix::process::Pid::from_raw(running.qemu() as i32).unwrap();
    rustix::process::kill_process(qemu, Signal::KILL).unwrap();
    running.finish().refused(&["QEMU died of signal 9"]);
    sandbox
        .run(&["--qemu-arg=-no-such-option", "--", "true"])
        .finish()
        .refused(&["QEMU failed", "no-such"]);
}

#[test]
fn data_outlasts_a_run_in_the_default_state_folder() {
    let sandbox = Sandbox::new();
    let run = |script| sandbox.arrakis(&["run", "--", "sh", "-c", script]).finish().succeeded();
    run("echo kept >file; echo lost >/tmp/file");
    assert_eq!(run("read line <file; echo $line /tmp/*"), "kept /tmp/*\n");
    assert!(fs::exists(sandbox.path("home/arrakis/default/table.img")).unwrap());
}

#[test]
fn status_describes_a_running_machine_and_no_other() {
    let sandbox = Sandbox::new();
    let status = || sandbox.arrakis(&["status", "--state", &sandbox.state()]).finish();
    status().refused(&["no machine is running"]);
    let running = idle(&sandbox);
    let report = sandbox.status();
    assert_eq!((report.applications.len(), report.disks.len()), (1, 10));
    assert!(report.machine.entries.calls > 0 && report.applications[0].memory.used > 0);
    assert!(status().succeeded().contains("application sh: running\n"));
    running.kill();
    status().refused(&["no machine is running"]);
}

#[test]
fn a_manifest_runs_each_application_with_its_own_settings() {
    let sandbox = Sandbox::new();
    sandbox.write("project/files/greeting", "hello\n");
    let manifest = r#"
        [machine]
        cpus = 2
        state = "disks"

        [[app]]
        name = "first"
        command = ["sh", "-c", "read word <greeting; echo $word $WHO"]
        env = { WHO = "world" }
        copy = ["files:/srv"]
        directory = "/srv"
        memory = "64 mib"

        [[app]]
        name = "second"
        command = ["sh", "-c", "test -e /srv || exit 7"]
        memory = "64MiB"
    "#;
    let manifest =
        sandbox.write("project/both.toml", format!("\u{feff}{}", manifest.replace('\n', "\r\n")));
    let finished = sandbox.arrakis(&["run", &manifest]).finish();
    assert_eq!(
        (finished.status.code(), &*finished.stdout),
        (Some(7), "first | hello world\n"),
        "{finished}"
    );
    assert!(finished.stderr.contains("arrakis: second exited with status 7\n"), "{finished}");
    assert!(fs::exists(sandbox.path("project/disks/format")).unwrap());
}

#[test]
fn completions_load_into_bash() {
    let sandbox = Sandbox::new();
    let script = sandbox.arrakis(&["completions", "bash"]).finish().succeeded();
    let complete =
        "COMP_WORDS=(arrakis rest) COMP_CWORD=1; _arrakis arrakis rest arrakis; echo $COMPREPLY";
    let finished = std::process::Command::new("bash").feed(format!("{script}\n{complete}"));
    assert_eq!(finished.succeeded(), "restart\n");
}

#[test]
fn the_kernels_log_and_system_calls_are_shown_on_request() {
    let finished = Sandbox::new().run(&["-v", "--trace", "--", "true"]).finish();
    assert!(
        finished.stderr.contains("arrakis: kernel: ") && finished.stderr.contains("mmap"),
        "{finished}"
    );
    assert_eq!(finished.succeeded(), "");
}
