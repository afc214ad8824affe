//! The way into the library and out again: registers, rewritten sites, and signals on the way.

use arrakis_tests::{Launch, Sandbox, same_as_linux};

const TWO_CPUS: &[&str] = &["--cpus", "2"];

fn run(name: &str, flags: &[&str], options: &[&str], arguments: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(name, flags);
    sandbox.run(options).args(["--", &program]).args(arguments).finish().succeeded()
}

#[test]
fn a_rewritten_call_keeps_registers_flags_and_the_red_zone() {
    let output = run("entry/registers", &[], &[], &[]);
    assert_eq!(output, "calls that changed something: 0\nsite: jump\n");
}

#[test]
fn a_bounced_call_keeps_them_too() {
    let output = run("entry/registers", &[], &[], &["writable"]);
    assert_eq!(output, "calls that changed something: 0\nsite: syscall\n");
}

#[test]
fn sites_are_rewritten_under_running_threads() {
    let output = run("entry/rewrite", &["-mno-red-zone"], TWO_CPUS, &[]);
    assert_eq!(output, "0 wrong results; 96 of 96 sites are jumps\n");
}

#[test]
fn signals_in_the_library_behave_as_on_linux() {
    same_as_linux("entry/signals", &[], &[], &[]);
    same_as_linux("entry/signals", &[], TWO_CPUS, &[]);
}

#[test]
fn static_programs_run() {
    same_as_linux("entry/signals", &["-static"], &[], &[]);
    same_as_linux("entry/clocks", &["-static-pie"], &[], &[]);
}

#[test]
fn the_vdso_agrees_with_the_calls() {
    assert_eq!(same_as_linux("entry/clocks", &[], &[], &[]), "readings out of order: 0\n");
}

#[test]
fn an_unserved_call_is_enosys_and_named_once() {
    let sandbox = Sandbox::new();
    let finished = sandbox.run(&["--", &sandbox.compile("entry/unserved", &[])]).finish();
    assert_eq!(finished.stderr.matches("mq_unlink").count(), 1, "{finished}");
    assert_eq!(finished.succeeded(), "ENOSYS ENOSYS ENOSYS ");
}
