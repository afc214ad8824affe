use super::*;
use alloc::{format, string::String, vec};
use arrakis_abi::grant::{Grant, Share};

const FAILURE: Exit = Exit::Code(1);
const SUCCESS: Exit = Exit::Code(0);
const SECOND: Duration = Duration::from_secs(1);

struct Machine {
    supervisor: Supervisor,
    now: Duration,
}

fn application(restart: Restart) -> Application {
    Application { grant: Grant::default(), root: Default::default(), restart, service: false }
}

/// An owner, and an application that imports from it.
fn sharing(restart: Restart) -> [Application; 2] {
    let share = vec![Share { name: "dump".into(), writable: false }];
    let (mut owner, mut importer) = (application(restart), application(Restart::Never));
    (owner.grant.exports, importer.grant.imports) = (share.clone(), share);
    [owner, importer]
}

impl Machine {
    fn boot(applications: &[Application], expected: &str) -> Self {
        let mut machine = Self { supervisor: Supervisor::new(applications), now: Duration::ZERO };
        assert_eq!(machine.actions(), expected);
        machine
    }

    fn actions(&mut self) -> String {
        let actions = core::iter::from_fn(|| self.supervisor.next_action(self.now));
        let words = actions.filter_map(|action| match action {
            Action::Start { app, standby: false } => Some(format!("start {app}")),
            Action::Start { app, standby: true } => Some(format!("standby {app}")),
            Action::Signal { app, signal } => Some(format!("signal {app} {signal}")),
            Action::Announce { .. } => None,
            Action::Halt => Some("halt".into()),
        });
        let words = words.collect::<Vec<_>>().join(", ");
        assert!(self.supervisor.deadline().is_none_or(|at| at > self.now), "the host would spin");
        words
    }

    fn end(&mut self, app: u16, exit: Exit) -> String {
        self.supervisor.ended(app, exit, self.now);
        self.actions()
    }

    fn order(&mut self, app: u16, order: Order) -> String {
        self.supervisor.obey(app, order, self.now);
        self.actions()
    }

    fn signal(&mut self, signal: u8) -> String {
        self.supervisor.signal(signal);
        self.actions()
    }

    /// Sleeps until the deadline. Returns how many milliseconds that took, and what happens then.
    fn wait(&mut self) -> String {
        let before = core::mem::replace(&mut self.now, self.supervisor.deadline().unwrap());
        format!("{} ms: {}", (self.now - before).as_millis(), self.actions())
    }
}

#[test]
fn each_policy_restarts_what_it_says() {
    for (restart, exit, again) in [
        (Restart::Never, FAILURE, false),
        (Restart::OnFailure, SUCCESS, false),
        (Restart::OnFailure, FAILURE, true),
        (Restart::OnFailure, Exit::Signal(11), true),
        (Restart::Always, SUCCESS, true),
    ] {
        let mut machine = Machine::boot(&[application(restart)], "start 0");
        assert_eq!(machine.end(0, exit), if again { "" } else { "halt" });
        assert_eq!(machine.supervisor.deadline().is_some(), again);
    }
}

#[test]
fn the_backoff_doubles_to_a_limit_until_a_run_is_steady() {
    let mut machine = Machine::boot(&[application(Restart::Always)], "start 0");
    for wait in [100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000] {
        machine.end(0, FAILURE);
        assert_eq!(machine.wait(), format!("{wait} ms: start 0"));
    }
    machine.now += STEADY;
    machine.end(0, FAILURE);
    assert_eq!(machine.wait(), "100 ms: start 0");
    machine.end(0, FAILURE);
    assert_eq!(machine.order(0, Order::Start), "start 0");
}

#[test]
fn a_stop_asks_then_kills_and_overrides_the_policy() {
    let mut machine = Machine::boot(&[application(Restart::Always)], "start 0");
    assert_eq!(machine.order(0, Order::Start), "");
    assert_eq!(machine.order(0, Order::Stop { grace: Duration::MAX }), "signal 0 15");
    assert_eq!(machine.order(0, Order::Stop { grace: SECOND }), "");
    assert_eq!(machine.wait(), "1000 ms: signal 0 9");
    assert_eq!((&*machine.end(0, Exit::Signal(9)), machine.supervisor.deadline()), ("", None));
    assert_eq!(machine.order(0, Order::Start), "start 0");
    assert_eq!(machine.order(0, Order::Restart { grace: Duration::ZERO }), "signal 0 9");
    assert_eq!(machine.end(0, Exit::Signal(9)), "start 0");
    assert_eq!(machine.supervisor.life(0).unwrap().starts, 3);
}

#[test]
fn a_signal_to_end_cancels_restarts_and_services_go_last() {
    let mut all = [(); 4].map(|()| application(Restart::Always));
    all[3].service = true;
    let mut machine = Machine::boot(&all, "start 3, start 0, start 1, start 2");
    assert_eq!(machine.signal(1), "signal 0 1, signal 1 1, signal 2 1");
    machine.order(0, Order::Stop { grace: SECOND });
    machine.end(0, SUCCESS);
    machine.end(1, FAILURE);
    assert_eq!(machine.signal(SIGTERM), "signal 2 15");
    machine.end(3, FAILURE);
    assert_eq!(machine.wait(), "100 ms: start 3");
    assert_eq!(machine.end(2, FAILURE), "signal 3 15");
    assert_eq!(machine.end(3, SUCCESS), "halt");
    assert_eq!(machine.order(0, Order::Start), "");
}

#[test]
fn a_standby_fills_in_while_its_exports_are_wanted() {
    let mut machine = Machine::boot(&sharing(Restart::OnFailure), "start 0, start 1");
    assert_eq!(machine.end(0, FAILURE), "standby 0");
    assert_eq!(machine.wait(), "100 ms: signal 0 15");
    assert_eq!(machine.end(0, SUCCESS), "start 0");
    assert_eq!(machine.end(0, SUCCESS), "standby 0");
    assert_eq!(machine.end(0, FAILURE), "");
    assert_eq!(machine.wait(), "100 ms: standby 0");
    assert_eq!(machine.supervisor.life(0).unwrap().last_exit, Some(SUCCESS));
    assert_eq!(machine.signal(SIGINT), "signal 1 2");
    assert_eq!(machine.end(1, SUCCESS), "signal 0 15");
    assert_eq!(machine.wait(), "10000 ms: signal 0 9");
    assert_eq!(machine.end(0, Exit::Signal(9)), "halt");
}

#[test]
fn no_order_of_events_starts_an_application_twice_or_keeps_the_machine_up() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [owner, importer] = sharing(Restart::Always);
        let service = Application { service: true, ..application(Restart::Always) };
        let mut supervisor = Supervisor::new(&[owner, importer, service]);
        let (mut now, mut running, mut has_halted) = (Duration::ZERO, [false; 3], false);
        for step in 0..300 {
            while let Some(action) = supervisor.next_action(now) {
                match action {
                    Action::Start { app, .. } => {
                        assert!(!core::mem::replace(&mut running[usize::from(app)], true));
                    }
                    Action::Signal { app, .. } => assert!(running[usize::from(app)]),
                    Action::Halt => has_halted = running == [false; 3],
                    Action::Announce { .. } => {}
                }
            }
            assert!(supervisor.deadline().is_none_or(|at| at > now), "seed {seed}");
            let (app, grace) = (random.u16(..3), random.u32(..3) * SECOND);
            match random.u8(..8) {
                0 => supervisor.signal(SIGTERM),
                1 if step < 200 => supervisor.obey(app, Order::Start, now),
                2 if step < 200 => supervisor.obey(app, Order::Stop { grace }, now),
                3 if step < 200 => supervisor.obey(app, Order::Restart { grace }, now),
                4 => now += grace,
                _ if core::mem::take(&mut running[usize::from(app)]) => {
                    supervisor.ended(app, FAILURE, now);
                }
                _ => {}
            }
        }
        assert!(has_halted, "seed {seed}");
    }
}
