use super::{example_on_tap, on_linux};
use arrakis_tests::link::{GUEST, connect, on_own_link};
use arrakis_tests::{Sandbox, Signal, is_long};
use std::io::{Read, Write};

/// The number that follows `name` in `text`.
#[track_caller]
fn figure(text: &str, name: &str) -> u64 {
    let (_, rest) = text.rsplit_once(name).unwrap_or_else(|| panic!("no {name} in {text}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn memcached_serves_tcp_and_udp_with_four_threads() {
    on_own_link(|| {
        let sandbox = Sandbox::new();
        let machine = example_on_tap(&sandbox, "memcached");
        let [four, six] = GUEST;
        let stats = |guest| {
            let (mut stream, mut text) = (connect((guest, 11211)), String::new());
            stream.write_all(b"stats\r\nquit\r\n").and(stream.read_to_string(&mut text)).unwrap();
            text
        };
        assert_eq!(figure(&stats(four), "STAT threads"), 4);
        assert!(on_linux(&format!("memccapable -h {four} -t 60")).contains("All tests passed"));

        let requests = if is_long() { 200_000 } else { 4000 };
        for transport in ["", " --udp"] {
            let before = figure(&stats(six), "STAT get_hits");
            let load = format!("--concurrency=16 --execute_number={requests} --fixed_size=1000");
            let report =
                on_linux(&format!("memcaslap --servers={four}:11211 {load} --verify=1{transport}"));
            for failure in ["get_misses:", "verify_misses:", "verify_failed:"] {
                assert_eq!(figure(&report, failure), 0, "{report}");
            }
            assert!(figure(&stats(six), "STAT get_hits") - before > requests / 2, "{report}");
        }
        machine.signal(Signal::TERM);
        machine.finish().succeeded();
    });
}
