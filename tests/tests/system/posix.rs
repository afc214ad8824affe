//! Unix sockets, timers, users, and the tools that scripts use.

use arrakis_tests::{Launch, Sandbox, same_as_linux, workspace};
use std::process::Command;

#[test]
fn unix_sockets_behave_as_on_linux() {
    same_as_linux("posix/unix", &[], &["--cpus", "2"], &[]);
}

#[test]
fn timers_and_signal_descriptors_behave_as_on_linux() {
    same_as_linux("posix/timers", &[], &[], &[]);
}

#[test]
fn copies_and_shared_memory_behave_as_on_linux() {
    same_as_linux("posix/copies", &[], &[], &[]);
}

/// Linux is the oracle only for root, so `users.txt` is what it printed there.
#[test]
fn a_process_that_gives_up_root_is_held_to_its_user() {
    let sandbox = Sandbox::new();
    let printed = sandbox.run(&["--", &sandbox.compile("posix/users", &[])]).finish().succeeded();
    assert_eq!(printed, include_str!("../../programs/posix/users.txt"));
}

#[test]
fn a_shell_runs_pipelines_as_on_linux() {
    const SCRIPT: &str = r#"
        for word in pear fig apple; do echo $word; done | sort | tr a-z A-Z > fruit
        cat < fruit >> twice; cat fruit 2>&1 missing >> twice; echo "status $?"
        cat twice - <<-END | sort -r | cat
        $(cat fruit | (read first; echo "$first"))
END
        (echo late > background; exit 3) & wait $!; echo "$? $(cat background)"
        trap 'echo trapped' USR1; kill -USR1 $$
        cat /dev/zero | tr '\0' '\n' | { read nothing; echo "cut short"; }"#;
    let sandbox = Sandbox::new();
    let mut linux = Command::new("sh");
    let expected = linux.args(["-c", SCRIPT]).env("LC_ALL", "C").current_dir(sandbox.path(""));
    let mut ours = sandbox.run(&["--copy=/bin/cat", "--copy=/usr/bin/sort", "--copy=/usr/bin/tr"]);
    assert_eq!(
        ours.args(["--", "sh", "-c", SCRIPT]).finish().succeeded(),
        expected.finish().succeeded()
    );
}

#[test]
fn fio_verifies_what_it_wrote() {
    let sandbox = Sandbox::new();
    let report = sandbox.run(&[]).arg(workspace().join("examples/fio.toml")).finish().succeeded();
    assert!(report.contains("err= 0") && report.contains("total=2048,2048,"), "{report}");
}
