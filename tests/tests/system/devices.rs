//! What the control plane hands out, refuses and takes back. The guest's side is `control-probe`.

use arrakis_abi::status::Resources;
use arrakis_tests::{Finished, Launch, Running, Sandbox, Signal, eventually, staged};
use std::io::Write;

pub fn application(name: &str, scenario: &str, host: u8, vsas: &[&str]) -> String {
    let probe = staged("control-probe");
    let vsas: String =
        vsas.iter().map(|vsa| format!("{{ name = {vsa:?}, size = '1MiB' }},")).collect();
    format!(
        "[[app]]\nname = {name:?}\ncommand = [{probe:?}, {scenario:?}]\naddress = '10.0.2.{host}/24'\n\
         ports = ['7/udp']\nmemory = '64MiB'\nvsa = [{vsas}]\n"
    )
}

fn boot(sandbox: &Sandbox, manifest: &str) -> Running {
    let manifest = sandbox.write("probe.toml", manifest);
    sandbox.run(&["--resources", &sandbox.path("resources"), &manifest]).start()
}

fn start(sandbox: &Sandbox, scenario: &str) -> Running {
    boot(sandbox, &application("probe", scenario, 15, &["a", "b"]))
}

/// However an application ends, all that it held must come back.
#[track_caller]
pub fn finish(sandbox: &Sandbox, machine: Running) -> Finished {
    let finished = machine.finish();
    let json = std::fs::read(sandbox.path("resources")).unwrap_or_else(|_| panic!("{finished}"));
    let [at_boot, at_end]: [Resources; 2] = serde_json::from_slice(&json).unwrap();
    assert_eq!(at_boot, at_end, "{finished}");
    finished
}

#[track_caller]
fn passes(sandbox: &Sandbox, scenario: &str) {
    let finished = finish(sandbox, start(sandbox, scenario));
    assert!(!finished.stderr.contains("IOMMU"), "{finished}");
    assert_eq!(finished.succeeded(), format!("{scenario} passed\n"));
}

#[test]
fn a_grant_is_refused_past_its_limits() {
    passes(&Sandbox::new(), "grants");
}

#[test]
fn a_second_holder_gets_in_use_until_the_first_lets_go() {
    passes(&Sandbox::new(), "holders");
}

#[test]
fn malformed_calls_are_refused() {
    passes(&Sandbox::new(), "malformed");
}

#[test]
fn a_vsic_reaches_only_the_vsas_assigned_to_it() {
    passes(&Sandbox::new(), "namespaces");
}

#[test]
fn a_vnic_receives_only_while_it_has_a_receive_filter() {
    passes(&Sandbox::new(), "filters");
}

#[test]
fn a_vsa_grows_with_zeros_and_outlives_the_machine() {
    let sandbox = Sandbox::new();
    passes(&sandbox, "resize");
    passes(&sandbox, "resized");
}

#[test]
fn a_function_keeps_nothing_of_its_last_holder() {
    passes(&Sandbox::new(), "reuse");
}

#[test]
fn a_stray_dma_changes_nothing_and_is_reported() {
    let sandbox = Sandbox::new();
    let mut machine = start(&sandbox, "stray");
    let mut input = machine.take_stdin();
    for step in 0..4 {
        let line = eventually("a stray DMA", || {
            machine.stdout().split_inclusive('\n').nth(step)?.strip_suffix('\n').map(String::from)
        });
        let (access, address) = line.strip_prefix("at ").unwrap().split_once(' ').unwrap();
        machine.wait_for(&format!("probe: the IOMMU blocked a DMA {access} at {address} "));
        assert!(sandbox.status().machine.dma_faults > step as u64);
        writeln!(input).unwrap();
    }
    assert!(finish(&sandbox, machine).succeeded().ends_with("stray passed\n"));
}

#[test]
fn the_admin_doorbell_only_faults_the_function_that_rings_it() {
    let sandbox = Sandbox::new();
    let machine = start(&sandbox, "admin");
    machine.wait_for("probe: the IOMMU blocked a DMA read");
    assert!(finish(&sandbox, machine).succeeded().ends_with("admin passed\n"));
}

#[test]
fn one_application_cannot_reach_another_s_memory_or_take_its_function() {
    let sandbox = Sandbox::new();
    let manifest =
        application("one", "bystander", 15, &["b"]) + &application("two", "neighbour", 16, &["a"]);
    let finished = finish(&sandbox, boot(&sandbox, &manifest));
    assert!(finished.stderr.contains("two: the IOMMU blocked a DMA write"), "{finished}");
    assert_eq!(finished.stderr.matches("by MAC address only").count(), 1, "{finished}");
    assert_eq!(finished.succeeded().matches(" passed").count(), 2);
}

#[test]
fn doorbells_wake_a_waiter_and_polling_causes_no_interrupts() {
    let sandbox = Sandbox::new();
    let mut machine = start(&sandbox, "doorbells");
    machine.wait_for("at polling");
    let before = sandbox.status().machine.entries.interrupts;
    let mut input = machine.take_stdin();
    writeln!(input).unwrap();
    machine.wait_for("at polled");
    let interrupts = sandbox.status().machine.entries.interrupts - before;
    drop(input);
    // The queues had 400 events; the console accounts for a few interrupts.
    assert!(before >= 20 && interrupts < 100, "{before} while waiting, {interrupts} while polling");
    finish(&sandbox, machine).succeeded();
}

#[test]
fn live_queues_are_taken_back_however_the_application_ends() {
    for (scenario, signal, status) in
        [("exit", None, 0), ("abort", None, 134), ("exit", Some(Signal::TERM), 143)]
    {
        let sandbox = Sandbox::new();
        let mut machine = start(&sandbox, scenario);
        machine.wait_for("at live");
        let held = sandbox.status().machine;
        assert_eq!((held.nic_functions, held.storage_functions, held.iommu_domains), (1, 1, 2));
        let mut input = machine.take_stdin();
        match signal {
            Some(signal) => machine.signal(signal),
            None => writeln!(input).unwrap(),
        }
        let finished = finish(&sandbox, machine);
        assert_eq!(shell_status(&finished), status, "{finished}");
    }
}

#[test]
fn a_closed_vnic_s_registers_are_gone() {
    let sandbox = Sandbox::new();
    let finished = finish(&sandbox, start(&sandbox, "revoked"));
    assert_eq!(shell_status(&finished), 128 + Signal::BUS.as_raw(), "{finished}");
}

fn shell_status(finished: &Finished) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    finished.status.code().or(finished.status.signal().map(|signal| 128 + signal)).unwrap()
}
