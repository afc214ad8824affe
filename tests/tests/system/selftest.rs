//! `arrakis selftest`, on each card that can be had here.

use arrakis_tests::{Finished, Launch, Sandbox, is_long, staged};

fn selftest(options: &[&str]) -> Finished {
    Sandbox::new().arrakis(&["selftest"]).args(options).finish()
}

/// Of link, traffic, interrupts, steering, anti-spoofing, rate and blocked DMA.
#[track_caller]
fn verdicts(options: &[&str]) -> Vec<String> {
    let report = selftest(options).succeeded();
    println!("{report}");
    assert!(report.ends_with("selftest passed\n"));
    let verdicts = report.lines().filter_map(|line| Some(line.get(15..27)?.trim().to_owned()));
    verdicts.filter(|verdict| !verdict.is_empty()).collect()
}

#[test]
fn the_82599_passes_every_check() {
    let mut seen = verdicts(&["--host", "kernel", "--nic", "82599"]);
    // A busy machine may not reach the rate.
    assert!(["ok", "not run"].contains(&&*seen.remove(5)));
    assert_eq!(seen, ["ok"; 6]);
}

#[test]
fn what_is_not_enforced_or_not_run_is_not_called_ok() {
    let (ok, weak, none) = ("ok", "unenforced", "not run");
    assert_eq!(verdicts(&["--host", "linux"]), [none, ok, ok, weak, weak, weak, none]);
    if is_long() {
        let on = |nic| verdicts(&["--host", "kernel", "--nic", nic]);
        assert_eq!(on("82576"), [ok, ok, ok, ok, weak, weak, ok]);
        assert_eq!(on("virtio"), [none, ok, ok, none, none, none, ok]);
    }
}

/// As with one real function and no `--neighbour`. An emulated machine always has its gateway.
#[test]
fn a_link_alone_is_not_a_pass() {
    let command = staged("arrakis");
    let inside = ["--host", "linux", "--", command.to_str().unwrap(), "selftest-inside"];
    let finished = Sandbox::new().run(&inside).finish();
    assert!(finished.stdout.contains("traffic        unproven"), "{finished}");
    assert!(finished.stdout.ends_with("selftest incomplete\n"), "{finished}");
    assert_eq!(finished.status.code(), Some(2));
}

#[test]
fn a_broken_card_fails() {
    let finished =
        selftest(&["--host", "kernel", "--nic", "82599", "--nic-defect", "silent-mailbox"]);
    assert!(finished.stderr.contains("does not answer the mailbox"), "{finished}");
    assert!(
        finished.stdout.ends_with("selftest FAILED\n") && !finished.status.success(),
        "{finished}"
    );
}
