//! The intruder has virtual functions of its own. Its side is `control-probe/intruder`.

use super::siege::{KILL, Siege};
use arrakis::state::{self, State};
use arrakis::status::{Application, Quota};
use arrakis_abi::console::{Exit, Order};
use arrakis_tests::{Sandbox, Signal, eventually, is_long, is_on_82599, seeded, staged};
use std::os::unix::fs::FileExt;
use std::time::Duration;

const INTRUDER: &str =
    "doorbells = { ring = ['arrival', 'departure', 'alarm'], wait = ['well', 'alarmed'] }
    quota = { threads = 32, processes = 16, handles = 64, pinned = '4MiB' }";

fn begin() -> Siege {
    let sandbox = Sandbox::new();
    soil_namespaces(&sandbox);
    let witness = format!(
        "[[app]]
        name = 'witness'
        command = [{:?}, 'witness']
        address = '10.0.2.17/24'
        memory = '32MiB'
        cpus = [1]
        doorbells = {{ wait = ['arrival', 'departure', 'alarm'], ring = ['well', 'alarmed'] }}
        vsa = [{{ name = 'witness', size = '1MiB' }}]",
        staged("control-probe")
    );
    let siege = Siege::begin(sandbox, INTRUDER, &witness);
    eventually("the witness's secret", || siege.output("witness").pop());
    siege
}

#[test]
fn redis_outlasts_a_neighbour_with_direct_devices() {
    let mut owned = begin();
    let siege = &mut owned;
    stray_transfers(siege);
    remains(siege);
    siege.case("filters", |siege, _| siege.serve(50));
    siege.case(&format!("handles {}", siege.output("witness").pop().unwrap()), |_, _| {});
    greed(siege);
    random_calls(siege);
    death(siege);
    owned.lift();
}

/// Leaves data in every free namespace, as a former owner would whose VSA was deleted as the power failed.
fn soil_namespaces(sandbox: &Sandbox) {
    let state = State::open_or_create(sandbox.state().as_ref(), Default::default()).unwrap();
    for image in state.images().filter(|image| image.namespace != state::TABLE_NAMESPACE) {
        let file = std::fs::File::options().write(true).open(image.path).unwrap();
        file.write_all_at(&b"Shai-Hul".repeat(4096), 0).unwrap();
    }
}

/// The IOMMU must put each attempt down to the intruder.
fn stray_transfers(siege: &mut Siege) {
    assert!(siege.application("redis").pinned.used > 2 << 20, "Redis's buffers are where it aims");
    let mut faults = 0;
    for case in ["dma", "namespaces"] {
        siege.case(case, |siege, step| {
            // The model drops a write that is not mapped, where QEMU's IOMMU never sees it.
            if is_on_82599() && step.contains("NIC's write") {
                return;
            }
            faults = eventually(step, || {
                Some(siege.application("intruder").dma_faults).filter(|&now| now > faults)
            });
        });
    }
    assert!(faults >= if is_on_82599() { 16 } else { 21 });
}

/// Starts the witness, and waits until it has all that it wants.
fn revive_witness(siege: &Siege) {
    let runs = siege.output("witness").len();
    siege.remote.order("witness", Order::Start).unwrap();
    eventually("the witness", || (siege.output("witness").len() > runs).then_some(()));
}

fn remains(siege: &mut Siege) {
    siege.remote.order("witness", KILL).unwrap();
    siege.case("remains", |_, _| {});
    revive_witness(siege);
}

fn greed(siege: &mut Siege) {
    for case in ["quotas", "forks"] {
        siege.case(case, |siege, step| {
            let Application { handles, pinned, threads, processes, .. } =
                siege.application("intruder");
            let quotas = [
                ("handles", handles),
                ("pinned", pinned),
                ("threads", threads),
                ("processes", processes),
            ];
            let (_, Quota { used, limit }) =
                quotas.into_iter().find(|&(name, _)| name == step).unwrap();
            assert_eq!(used, limit, "{step}");
            siege.serve(20);
        });
    }
    siege.case("spin", |siege, _| {
        let used = || {
            let status = siege.status();
            ["intruder", "witness"].map(|name| status.application(name).unwrap().cpu_seconds)
        };
        let before = used();
        let [many, one] = eventually("the spinners' turns", || {
            let now = used();
            Some([now[0] - before[0], now[1] - before[1]]).filter(|[many, one]| many + one > 1.5)
        });
        println!("24 threads ran for {many:.2} s, and the witness's one for {one:.2} s");
        // Turns that were fair between threads would give it 24 times as much.
        assert!(many < 5.0 * one);
    });
    for case in ["doorbells", if is_long() { "lock 1536" } else { "lock 128" }] {
        siege.case(case, |siege, _| siege.serve(if is_long() { 500 } else { 30 }));
    }
}

fn random_calls(siege: &mut Siege) {
    let seed = seeded(4).u64(..);
    let [control, linux] = if is_long() { [1_000_000, 30_000] } else { [10_000, 2_000] };
    for case in [format!("control-calls {control} {seed}"), format!("linux-calls {linux} {seed}")] {
        siege.case(&case, |_, _| {});
        assert_holds_nothing(siege, "intruder");
    }
}

fn death(siege: &mut Siege) {
    let outcome = siege.run("death", |siege, _| {
        let intruder = siege.application("intruder");
        assert_eq!((intruder.vnics.len(), intruder.vsics.len()), (1, 1));
    });
    let abort = Exit::Signal(Signal::ABORT.as_raw() as u8);
    assert_eq!((outcome, siege.application("intruder").last_exit), (None, Some(abort)));
    assert_holds_nothing(siege, "intruder");
}

fn assert_holds_nothing(siege: &Siege, name: &str) {
    let ended = eventually("its end", || {
        Some(siege.application(name)).filter(|one| !one.state.has_program())
    });
    let Application { memory, pinned, threads, processes, handles, .. } = ended;
    // A channel stays charged to its client until the server has seen the end too.
    if pinned.used > 0 {
        return assert_holds_nothing(siege, name);
    }
    assert_eq!([memory, threads, processes, handles].map(|quota| quota.used), [0; 4], "{name}");
}

/// Kills the witness at any moment from its first instruction to its full stride.
#[test]
fn starts_and_kills_leak_nothing() {
    let owned = begin();
    let siege = &owned;
    siege.serve(2);
    let (mut random, rounds) = (seeded(5), if is_long() { 1000 } else { 12 });
    let held = |siege: &Siege| {
        siege.remote.order("witness", KILL).unwrap();
        assert_holds_nothing(siege, "witness");
        let machine = siege.status().machine;
        ([machine.nic_functions, machine.storage_functions, machine.iommu_domains], machine.heap)
    };
    let (before, mut whole_starts) = (held(siege), 0);
    let mut stride = Duration::ZERO;
    for round in 0..rounds {
        if round % 4 == 0 {
            let start = std::time::Instant::now();
            revive_witness(siege);
            (stride, whole_starts) = (start.elapsed(), whole_starts + 1);
        } else {
            siege.remote.order("witness", Order::Start).unwrap();
            std::thread::sleep(stride.mul_f64(random.f64()));
        }
        assert_eq!(held(siege).0, before.0);
    }
    let growth = held(siege).1 as i64 - before.1 as i64;
    println!(
        "{rounds} starts and kills, {whole_starts} in full stride: the kernel's heap grew by {growth} bytes"
    );
    // Redis's records and the console's backlog come and go meanwhile.
    assert!(growth < 16 << 10);
    siege.serve(2);
    owned.lift();
}
