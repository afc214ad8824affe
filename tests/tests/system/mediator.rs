//! Mediated VICs, and rates. Attacks on the mediator are in `protection`.

use arrakis::remote::Remote;
use arrakis::status::Application;
use arrakis_abi::{console::Order, grant::Rate};
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Running, Sandbox, eventually, is_long, workspace};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

fn status(sandbox: &Sandbox, name: &str) -> Application {
    Remote::new(sandbox.state()).status().unwrap().application(name).expect(name).clone()
}

/// Waits until the probe of each of some applications has passed.
fn await_passes(machine: &Running, count: usize) {
    for passed in 1..=count {
        eventually("the probes", || {
            assert!(!machine.stderr().contains("exited"), "{}", machine.stderr());
            (machine.stdout().matches("passed").count() >= passed).then_some(())
        });
    }
}

fn redis(sandbox: &Sandbox, enforce: bool) -> (Running, std::net::SocketAddr) {
    let example = fs::read_to_string(workspace().join("examples/redis.toml")).unwrap();
    let manifest = sandbox.write("redis.toml", format!("{example}enforce = {enforce}\n"));
    let machine = sandbox.run(&["--publish", "0:6379", &manifest]).start();
    let address = machine.published("6379/tcp");
    (machine, address)
}

fn value(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(if number.is_multiple_of(50) { 30_000 } else { 100 })
}

#[test]
fn redis_loses_nothing_when_the_mediator_dies_or_its_grant_changes() {
    let (sandbox, next) = (Sandbox::new(), AtomicU64::new(0));
    let set = |client: &mut Client| {
        let number = next.fetch_add(1, Relaxed);
        client.set(&number.to_string(), value(number));
    };
    let check = |client: &mut Client| {
        for number in 0..next.load(Relaxed) {
            assert!(client.get(&number.to_string()) == Some(value(number)), "key {number}");
        }
    };
    let remote = Remote::new(sandbox.state());

    let (machine, address) = redis(&sandbox, false);
    set(&mut Client::connect(address));
    assert_eq!(remote.status().unwrap().applications.len(), 1, "there is a mediator");
    machine.kill();

    let (machine, address) = redis(&sandbox, true);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut client = Client::connect(address);
                while !is_over.load(Relaxed) {
                    set(&mut client);
                }
            });
        }
        let killer = scope.spawn(|| {
            for _ in 0..if is_long() { 30 } else { 3 } {
                let enough = next.load(Relaxed) + 60;
                eventually("more SETs", || (next.load(Relaxed) > enough).then_some(()));
                remote.order("mediator", Order::Restart { grace: Duration::ZERO }).unwrap();
            }
        });
        let outcome = killer.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    let served = status(&sandbox, "redis");
    assert!(served.starts == 1 && served.vnics[0].mediated && served.vsics[0].mediated);
    assert_eq!(served.vnics[0].filters[0].enforcer, "mediator");
    assert_eq!(served.vsas[0].enforcer.as_deref(), Some("mediator"));
    eventually("the mediator to use no CPU", || {
        let before = status(&sandbox, "mediator").cpu_seconds;
        thread::sleep(Duration::from_millis(300));
        (status(&sandbox, "mediator").cpu_seconds == before).then_some(())
    });
    machine.kill();

    let (_machine, address) = redis(&sandbox, false);
    check(&mut Client::connect(address));
    assert!(!status(&sandbox, "redis").vsics[0].mediated);
}

/// Six applications get functions, and the mediator has the others.
#[test]
fn the_mediator_takes_over_when_functions_run_out() {
    // The switch on Linux has nine ports more than the card has functions.
    let spare_ports = if arrakis_tests::is_on_linux() { 9 } else { 0 };
    let mediated = if is_long() { 64 } else { 8.max(spare_ports + 2) };
    let (sandbox, count) = (Sandbox::new(), 6 + mediated);
    let application = |number: usize| {
        let vsa = |vsa| format!("{{ name = \"{number}.{vsa}\", size = \"8KiB\" }},");
        let vsas: String = (0..if number < 6 { 1 } else { 4 }).map(vsa).collect();
        format!(
            r#"[[app]]
            name = "tenant{number}"
            command = ["control-probe", "mediated", "tenant", "10.0.2.{}"]
            address = "10.0.2.{}/24"
            ports = ["7/udp"]
            memory = "24MiB"
            vsa = [{vsas}]
            "#,
            100 + (number + 1) % count,
            100 + number,
        )
    };
    let manifest = sandbox.write("many.toml", (0..count).map(application).collect::<String>());
    let machine = sandbox.run(&[&manifest]).start();
    await_passes(&machine, count);
    assert!(machine.stderr().contains("too few virtual functions"), "{}", machine.stderr());
    let report = Remote::new(sandbox.state()).status().unwrap();
    let all = report.applications.iter();
    assert_eq!(
        all.clone().flat_map(|one| &one.vnics).filter(|vnic| vnic.mediated).count(),
        mediated - spare_ports
    );
    assert_eq!(
        all.flat_map(|one| &one.vsics).filter(|it| it.mediated && it.vsas.len() == 4).count(),
        mediated
    );
    machine.kill();
    let listing =
        sandbox.arrakis(&["vsa", "list", "--state", &sandbox.state()]).finish().succeeded();
    assert_eq!(
        listing.matches("8 KiB  shared     data in an unknown format").count(),
        4 * mediated
    );
}

#[test]
fn rates_hold_and_change_whoever_enforces_them() {
    let sandbox = Sandbox::new();
    let application = |enforcer: &str| {
        format!(
            r#"[[app]]
            name = "{enforcer}"
            command = ["control-probe", "mediated", "rates", "{enforcer}"]
            ports = ["7/udp"]
            memory = "64MiB"
            enforce = {}
            rate = {{ network = ["1000pps", "2MB/s"], storage = ["1000op/s", "2MB/s"] }}
            vsa = [{{ name = "{enforcer}", size = "1MiB" }}]
            "#,
            enforcer == "Mediator"
        )
    };
    let names = ["Library", "Mediator"];
    let machine =
        sandbox.run(&[&sandbox.write("rates.toml", names.map(application).concat())]).start();
    for (cue, operations) in [("awaiting a lower rate", Some(2)), ("crawling", None)] {
        for name in names {
            machine.wait_for(&format!("{name} | {cue}"));
            let one = status(&sandbox, name);
            for limit in [&one.vnics[0].rate, &one.vsics[0].rate] {
                assert_eq!(limit.as_ref().unwrap().enforcer, name.to_lowercase());
            }
            let rate = Some(Rate { bytes: None, operations });
            Remote::new(sandbox.state()).set_rates(name, rate, rate).unwrap();
        }
    }
    await_passes(&machine, 2);
}

#[test]
fn a_read_only_vsa_must_exist_and_then_has_many_readers_and_no_writer() {
    let sandbox = Sandbox::new();
    let reader = |name: &str| {
        format!(
            r#"[[app]]
            name = "{name}"
            command = ["control-probe", "mediated", "reader", "manual"]
            memory = "32MiB"
            vsa = [{{ name = "manual", writable = false }}]
            "#
        )
    };
    let manifest = sandbox.write("readers.toml", ["one", "other"].map(reader).concat());
    sandbox.run(&[&manifest]).finish().refused(&["one", "`manual` does not exist"]);
    for words in [["create", "manual", "8MiB"], ["put", "manual", &manifest]] {
        sandbox.arrakis(&["vsa", "--state", &sandbox.state()]).args(words).finish().succeeded();
    }
    await_passes(&sandbox.run(&[&manifest]).start(), 2);
}
