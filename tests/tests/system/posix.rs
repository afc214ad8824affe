//! Unix sockets, timers, limits, users, damaged programs, and the tools that scripts use.

use arrakis_tests::{Launch, Sandbox, is_long, same_as_linux, seeded, workspace};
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

#[test]
fn limits_and_process_groups_behave_as_on_linux() {
    same_as_linux("posix/limits", &[], &[], &[]);
}

#[test]
fn fuzzed_programs_harm_only_the_process_that_runs_them() {
    let sandbox = Sandbox::new();
    let (seed, rounds) = (seeded(3).u32(..), if is_long() { 3000 } else { 60 });
    let mut run = sandbox.run(&["--", &sandbox.compile("posix/elf_fuzz", &[])]);
    let printed = run.args([seed, rounds].map(|number| number.to_string())).finish().succeeded();
    let counts: Vec<u32> = printed.split_whitespace().flat_map(str::parse).collect();
    assert!(counts.len() == 3 && !counts.contains(&0), "{printed}");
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
        mkfifo named; sort -r < named & cat fruit > named; wait
        trap 'echo trapped' USR1; kill -USR1 $$
        cat /dev/zero | tr '\0' '\n' | { read nothing; echo "cut short"; }"#;
    let sandbox = Sandbox::new();
    let mut linux = Command::new("sh");
    let expected = linux.args(["-c", SCRIPT]).env("LC_ALL", "C").current_dir(sandbox.path(""));
    let mut ours = sandbox.run(&["--copy=/bin/cat", "--copy=/usr/bin/sort", "--copy=/usr/bin/tr"]);
    assert_eq!(
        ours.args(["--copy=/usr/bin/mkfifo", "--", "sh", "-c", SCRIPT]).finish().succeeded(),
        expected.finish().succeeded()
    );
}

fn run_example(sandbox: &Sandbox, name: &str) -> Command {
    let mut command = sandbox.run(&[]);
    command.arg(workspace().join(format!("examples/{name}.toml")));
    command
}

#[test]
fn a_pipeline_carries_a_load() {
    let printed = run_example(&Sandbox::new(), "shell").finish().succeeded();
    let counts: Vec<_> = printed.split_whitespace().collect();
    assert_eq!(counts, ["90000", "5", "9000", "4", "900", "3", "90", "2", "9", "1"]);
}

#[test]
fn sqlite3_answers_as_on_linux_across_a_restart() {
    const LOAD: &str = "
        PRAGMA journal_mode = WAL;
        CREATE TABLE IF NOT EXISTS t(n INTEGER, text TEXT);
        INSERT INTO t SELECT value, printf('%0100d', value * 7919 % 10007) FROM generate_series(1, 5000);
        CREATE INDEX IF NOT EXISTS by_text ON t(text);
        DELETE FROM t WHERE n % 3 = 0;
        PRAGMA journal_mode = DELETE;
        VACUUM;
        SELECT count(*), sum(n), max(text) FROM t;
        PRAGMA integrity_check;";
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        let expected = Command::new("sqlite3").arg(sandbox.path("linux.db")).feed(LOAD).succeeded();
        assert_eq!(run_example(&sandbox, "sqlite").feed(LOAD).succeeded(), expected);
    }
}

#[test]
fn fio_verifies_what_it_wrote() {
    let report = run_example(&Sandbox::new(), "fio").finish().succeeded();
    assert!(report.contains("err= 0") && report.contains("total=2048,2048,"), "{report}");
}
