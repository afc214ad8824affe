use super::{example_on_tap, on_linux};
use arrakis_tests::Sandbox;
use arrakis_tests::link::{GUEST, on_own_link};
use serde_json::Value;

#[test]
fn iperf3_carries_tcp_and_udp_both_ways() {
    on_own_link(|| {
        let sandbox = Sandbox::new();
        let machine = example_on_tap(&sandbox, "iperf3");
        let [four, six] = GUEST;
        let runs = [
            format!("{four} --bytes 4M --parallel 4"),
            format!("{six} --bytes 4M --reverse --zerocopy"),
            format!("{four} --bytes 2M --bidir --set-mss 1300 --tos 32 --no-delay"),
            format!("{six} --bytes 300K --udp --bitrate 5M"),
            format!("{four} --bytes 300K --udp --bitrate 5M --reverse"),
        ];
        for (run, number) in runs.iter().zip(1..) {
            machine.wait_for(&format!("Server listening on 5201 (test #{number})"));
            let report = on_linux(&format!("iperf3 --json --client {run}"));
            let report: Value = serde_json::from_str(&report).unwrap();
            let received = &report["end"]["sum_received"];
            assert!(
                report["error"].is_null() && received["bytes"].as_u64() > Some(0),
                "{run}: {report}"
            );
        }
        assert!(!machine.stderr().contains("iperf3:"), "{}", machine.stderr());
    });
}
