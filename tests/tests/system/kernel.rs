//! The calls that the kernel takes from Linux, with Linux as the oracle, and the memory grant.

use arrakis_abi::status::Resources;
use arrakis_tests::{Launch, Sandbox, same_as_linux};

fn same_on(name: &str, cpus: &[&str]) {
    for cpus in cpus {
        same_as_linux(&format!("kernel/{name}"), &["-mno-red-zone"], &["--cpus", cpus], &[]);
    }
}

/// Runs a program with a grant of `memory`, and checks that it leaves nothing behind.
fn run_with_grant(name: &str, memory: &str) -> String {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(name, &[]);
    let text = format!("[[app]]\nname = 'a'\ncommand = ['{program}']\nmemory = '{memory}'\n");
    let (manifest, report) = (sandbox.write("a.toml", text), sandbox.path("resources"));
    let output = sandbox.run(&["--resources", &report, &manifest]).finish().succeeded();
    let [at_boot, at_end]: [Resources; 2] =
        serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap();
    assert_eq!(at_boot, at_end);
    output
}

#[test]
fn memory_behaves_as_on_linux() {
    same_on("memory", &["1"]);
}

#[test]
fn futexes_behave_as_on_linux() {
    same_on("futexes", &["1", "2"]);
}

#[test]
fn threads_share_one_cpu_or_several() {
    same_on("threads", &["1", "4"]);
}

#[test]
fn timers_behave_as_on_linux() {
    same_on("timers", &["1", "2"]);
}

#[test]
fn processes_behave_as_on_linux() {
    same_on("processes", &["1", "2"]);
}

#[test]
fn signals_and_their_frames_are_linuxs() {
    same_on("signals", &["1"]);
}

#[test]
fn running_past_the_grant_harms_only_the_offender() {
    let output = run_with_grant("kernel/grant", "64MiB");
    assert_eq!(output.lines().filter(|line| line.ends_with(": 1")).count(), 11, "{output}");
}

#[test]
fn memory_above_four_gibibytes_is_granted_and_returned() {
    run_with_grant("kernel/processes", "6GiB");
}

#[test]
fn a_cpu_without_x2apic_will_do() {
    let options = ["--cpus", "2", "--accel", "tcg", "--qemu-arg=-cpu", "--qemu-arg=max,-x2apic"];
    same_as_linux("kernel/futexes", &[], &options, &[]);
}

#[test]
fn a_machine_that_falls_short_is_refused_with_the_cause() {
    for (option, value, cause) in
        [("-m", "512M", "too little memory"), ("-cpu", "max,-smap", "the CPU lacks SMAP")]
    {
        let change = [option, value].map(|word| format!("--qemu-arg={word}"));
        Sandbox::new().run(&[&change[0], &change[1], "--", "/bin/true"]).finish().refused(&[cause]);
    }
}
