//! Seeded random file calls give the results and the errno that they give on Linux.

use arrakis_tests::{Launch, Sandbox, is_long, seeded};
use std::process::Command;

const STEPS: &str = "1000";

fn agrees_with_linux(folder: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("file_oracle", &[]);
    let mut seeds = seeded(1);
    for batch in 0..if is_long() { 40 } else { 1 } {
        let first = seeds.u32(..1 << 30).to_string();
        let work = [&first, "8", STEPS];
        let mut linux = Command::new(&program);
        let linux = linux.arg(sandbox.path(&batch.to_string())).args(work).finish().succeeded();
        let ours = sandbox.run(&["--", &program, &format!("{folder}/{batch}")]).args(work).finish();

        let expected: Vec<_> = linux.lines().collect();
        assert!(expected.len() > 8_000, "the program did too little");
        for (index, line) in ours.stdout.lines().enumerate() {
            let story = || expected[index.saturating_sub(30)..index].join("\n");
            let wanted = expected.get(index).copied();
            assert_eq!(Some(line), wanted, "line {index} from seed {first}, after:\n{}", story());
        }
        assert_eq!(ours.succeeded().len(), linux.len());
    }
}

#[test]
fn on_a_vsa() {
    agrees_with_linux("/data");
}

#[test]
fn in_memory() {
    agrees_with_linux("/tmp");
}
