//! Two SQLite processes share a database while they, and then the whole machine, are killed.

use arrakis_tests::{Launch, Sandbox, is_long, seeded};
use std::{env, thread, time::Duration};

/// The number in each writer's last whole line of the form `WORD WRITER NUMBER`.
fn last(output: &str, word: &str) -> [u64; 2] {
    let whole = output.rsplit_once('\n').map_or("", |(whole, _)| whole);
    [0, 1].map(|writer| {
        let start = format!("{word} {writer} ");
        let number = whole.lines().rev().find_map(|line| line.strip_prefix(&start));
        number.map_or(0, |number| number.parse().unwrap())
    })
}

fn survives_kills(mode: &str) {
    let sandbox = Sandbox::new();
    let libraries = env::var("ARRAKIS_SYSROOT").unwrap_or_default() + "/usr/lib/x86_64-linux-gnu";
    let program = sandbox.compile("sqlite_writers", &["-L", &libraries, "-l:libsqlite3.so.0"]);
    let mut random = seeded(2);
    let mut acknowledged = [0; 2];
    for _ in 0..if is_long() { 40 } else { 4 } {
        let machine = sandbox.run(&["--", &program, mode, &random.u16(..).to_string()]).start();
        machine.wait_for("checked\n");
        let check = machine.stdout();
        assert!(
            check.starts_with(&format!("{mode}\nintegrity ok\nhalf-done writers 0\n")),
            "{check}"
        );
        for (found, acknowledged) in last(&check, "found").into_iter().zip(acknowledged) {
            assert!(found >= acknowledged, "{acknowledged} commits were acknowledged\n{check}");
        }

        machine.wait_for("kills 4\n");
        thread::sleep(Duration::from_millis(random.u64(..300)));
        let killed = machine.kill();
        assert_eq!(killed.stderr, "", "a writer failed");
        acknowledged = last(&killed.stdout, "committed");
    }
}

#[test]
fn with_a_rollback_journal() {
    survives_kills("delete");
}

#[test]
fn with_a_write_ahead_log() {
    survives_kills("wal");
}
