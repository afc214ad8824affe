//! The intruder and Redis both go through the mediator. Its side is `control-probe/intruder/mediated.rs`.

use super::siege::Siege;
use arrakis_abi::console::Exit;
use arrakis_tests::{Launch, Sandbox, is_long, seeded};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const MIB: usize = 1 << 20;
const ENFORCE: &str = "enforce = true";

#[test]
fn redis_outlasts_a_neighbour_on_the_same_mediator() {
    // The intruder's VSA is the shared namespace's first MiB. The second stays free, and Redis's follows.
    let sandbox = Sandbox::new();
    let create = ["vsa", "create", "a", "1MiB", "--shared", "--state", &sandbox.state()];
    sandbox.arrakis(&create).finish().succeeded();
    let image =
        File::options().read(true).write(true).open(sandbox.path("state/shared.img")).unwrap();
    let soil = b"Shai-Hul".repeat(MIB / 8);
    (0..4).for_each(|mib| image.write_all_at(&soil, (mib * MIB) as u64).unwrap());
    let wire = sandbox.path("wire.pcap");
    let mut siege = Siege::begin_with(
        sandbox,
        &format!("{ENFORCE}\nquota = {{ handles = 64, pinned = '4MiB' }}"),
        ENFORCE,
        &["--pcap", &wire],
    );
    siege.serve(1);

    let refusals = |siege: &Siege| {
        let intruder = siege.application("intruder");
        let frames: u64 = intruder.vnics.iter().map(|vnic| vnic.refused).sum();
        [frames, intruder.vsics.iter().map(|vsic| vsic.refused).sum()]
    };
    siege.case("mediated-blocks", |siege, step| match step {
        "outside" => assert!(refusals(siege)[1] > 12),
        _ => assert!(refusals(siege)[1] > 200),
    });
    let mut next_door = vec![0; MIB];
    image.read_exact_at(&mut next_door, MIB as u64).unwrap();
    assert!(next_door == soil);

    siege.case("mediated-frames", |siege, step| match step {
        "forged" => assert_eq!(refusals(siege)[0], 8),
        _ => assert!(refusals(siege)[0] > 100),
    });
    let wire = fs::read(wire).unwrap();
    let noted = |note: &'static [u8]| wire.windows(22).filter(move |end| end.ends_with(note));
    assert!(noted(b"honest").count() > 0 && noted(b"FORGED").count() == 0);
    let senders: Vec<_> = noted(b"RACING").map(|end| &end[..4]).collect();
    assert!(!senders.is_empty() && senders.iter().all(|&sender| sender == [10, 0, 2, 16]));

    siege.case("mediated-noise", |_, _| {});
    let calls = if is_long() { 200_000 } else { 3000 };
    siege.case(&format!("control-calls {calls} {}", seeded(1).u32(..)), |_, _| {});
    if arrakis_tests::is_on_linux() {
        let case = format!("messages {calls} {}", seeded(1).u32(..));
        assert_eq!(siege.run(&case, |_, step| println!("{step}")), None);
        assert_eq!(siege.application("intruder").last_exit, Some(Exit::Code(0)));
    }
    assert_eq!(siege.application("mediator").starts, 1);
    assert_eq!(siege.application("redis").vnics[0].refused, 0);
    siege.lift();
}
