//! When each application runs: restarts and their back-off, the operator's orders, and standbys.
//!
//! The host reports what happens, and then carries out [`Supervisor::next_action`] until there is none.

use alloc::{collections::BTreeSet, vec::Vec};
use arrakis_abi::boot::{Application, Restart};
use arrakis_abi::console::{Exit, Life, Order, Phase};
use core::time::Duration;

/// The wait before a restart doubles from the first to the last.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
/// A run of this length starts the doubling again.
const STEADY: Duration = Duration::from_secs(10);
/// How long a standby or a service has to end, once it is no longer needed.
const GRACE: Duration = Duration::from_secs(10);

/// How a program that could not be started ends, as in the shell.
pub const CANNOT_RUN: Exit = Exit::Code(126);

const SIGINT: u8 = 2;
const SIGQUIT: u8 = 3;
const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Starts the loader. Its end, or a failure to start it, is reported to [`Supervisor::ended`].
    Start { app: u16, standby: bool },
    /// Signals the application's first process.
    Signal { app: u16, signal: u8 },
    /// Tells the operator.
    Announce { app: u16, life: Life },
    /// Nothing runs, and nothing will. It is the last action.
    Halt,
}

pub struct Supervisor {
    members: Vec<Member>,
    /// The operator has asked everything to end, so only services are restarted.
    is_closing: bool,
    has_halted: bool,
}

struct Member {
    restart: Restart,
    is_service: bool,
    /// The applications that import one of its exports.
    importers: Vec<usize>,
    goal: Goal,
    /// What is using its grant.
    run: Option<Run>,
    backoff: Duration,
    standby_backoff: Duration,
    standby_at: Duration,
    starts: u32,
    last_exit: Option<Exit>,
    announced: Option<Life>,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The program starts at this time, or as soon afterwards as the grant is free.
    Start(Duration),
    Run,
    Stopped,
    Exited,
}

struct Run {
    is_standby: bool,
    since: Duration,
    /// Set once it has been asked to end.
    kill_at: Option<Duration>,
    is_killed: bool,
    unsent: BTreeSet<u8>,
}

impl Supervisor {
    pub fn new(applications: &[Application]) -> Self {
        let member = |owner: &Application| {
            let exports = |name| owner.grant.exports.iter().any(|export| &export.name == name);
            let imports = |other: &usize| {
                applications[*other].grant.imports.iter().any(|import| exports(&import.name))
            };
            Member {
                restart: owner.restart,
                is_service: owner.service,
                importers: (0..applications.len()).filter(imports).collect(),
                goal: Goal::Start(Duration::ZERO),
                run: None,
                backoff: Duration::ZERO,
                standby_backoff: Duration::ZERO,
                standby_at: Duration::ZERO,
                starts: 0,
                last_exit: None,
                announced: None,
            }
        };
        let members = applications.iter().map(member).collect();
        Self { members, is_closing: false, has_halted: false }
    }

    pub fn life(&self, app: u16) -> Option<Life> {
        self.members.get(usize::from(app)).map(Member::life)
    }

    pub fn obey(&mut self, app: u16, order: Order, now: Duration) {
        let Some(member) = self.members.get_mut(usize::from(app)) else { return };
        if let Order::Stop { grace } | Order::Restart { grace } = order {
            member.goal = Goal::Stopped;
            if let Some(run) = member.program() {
                run.end_by(now.saturating_add(grace));
            }
        }
        if !matches!(order, Order::Stop { .. }) && member.goal != Goal::Run {
            (member.goal, member.backoff) = (Goal::Start(now), Duration::ZERO);
            self.is_closing = false;
        }
    }

    /// Passes the operator's signal on to every program. One that means "end" also ends restarts.
    pub fn signal(&mut self, signal: u8) {
        let means_end = [SIGINT, SIGQUIT, SIGTERM].contains(&signal);
        self.is_closing |= means_end;
        for member in self.members.iter_mut().filter(|member| !member.is_service) {
            if let Some(run) = member.program() {
                run.unsent.insert(signal);
            }
            if means_end && matches!(member.goal, Goal::Start(_)) {
                member.goal = if member.has_waited() { Goal::Exited } else { Goal::Stopped };
            }
        }
    }

    /// All that the application held has been taken back.
    pub fn ended(&mut self, app: u16, exit: Exit, now: Duration) {
        let member = &mut self.members[usize::from(app)];
        let Some(run) = member.run.take() else { return };
        let longer = |last: Duration| match now.saturating_sub(run.since) {
            lived if lived >= STEADY => FIRST_BACKOFF,
            _ => (2 * last).clamp(FIRST_BACKOFF, LAST_BACKOFF),
        };
        if run.is_standby {
            let was_asked = run.kill_at.is_some();
            member.standby_backoff =
                if was_asked { Duration::ZERO } else { longer(member.standby_backoff) };
            member.standby_at = now + member.standby_backoff;
            return;
        }
        member.last_exit = Some(exit);
        if member.goal != Goal::Run {
            return;
        }
        let is_wanted = match member.restart {
            _ if self.is_closing && !member.is_service => false,
            Restart::Never => false,
            Restart::OnFailure => exit != Exit::Code(0),
            Restart::Always => true,
        };
        member.goal = Goal::Exited;
        if is_wanted {
            member.backoff = longer(member.backoff);
            member.goal = Goal::Start(now + member.backoff);
        }
    }

    pub fn next_action(&mut self, now: Duration) -> Option<Action> {
        if self.has_halted {
            return None;
        }
        // A stopped application keeps the machine up, so that it can be started again.
        let is_over = |member: &Member| {
            let has_finished =
                member.goal == Goal::Exited || member.goal == Goal::Stopped && self.is_closing;
            has_finished && member.run.is_none()
        };
        let is_done = self.members.iter().filter(|member| !member.is_service).all(is_over);
        for services in [true, false] {
            for place in 0..self.members.len() {
                let is_imported = self.is_imported(place);
                let member = &mut self.members[place];
                if member.is_service != services {
                    continue;
                }
                if is_done && member.is_service {
                    member.goal = Goal::Stopped;
                    member.run.iter_mut().for_each(|run| run.end_by(now + GRACE));
                }
                if let action @ Some(_) = member.next_action(place as u16, is_imported, now) {
                    return action;
                }
            }
        }
        self.has_halted = is_done && self.members.iter().all(|member| member.run.is_none());
        self.has_halted.then_some(Action::Halt)
    }

    /// When there will be another action, if nothing is reported before.
    pub fn deadline(&self) -> Option<Duration> {
        let of_member = |(place, member): (usize, &Member)| {
            let start = if let Goal::Start(at) = member.goal { Some(at) } else { None };
            match &member.run {
                Some(run) if run.is_killed => None,
                Some(run) => run.kill_at.or(start),
                None => {
                    let standby = self.is_imported(place).then_some(member.standby_at);
                    start.into_iter().chain(standby).min()
                }
            }
        };
        self.members.iter().enumerate().filter_map(of_member).min().filter(|_| !self.has_halted)
    }

    /// Whether a program that runs, or is going to, may want this application's exports.
    fn is_imported(&self, place: usize) -> bool {
        let is_alive = |&importer: &usize| {
            !matches!(self.members[importer].life().phase, Phase::Stopped | Phase::Exited)
        };
        self.members[place].importers.iter().any(is_alive)
    }
}

impl Member {
    fn program(&mut self) -> Option<&mut Run> {
        self.run.as_mut().filter(|run| !run.is_standby)
    }

    /// Whether its coming start is the policy's, and not the operator's.
    fn has_waited(&self) -> bool {
        !self.backoff.is_zero()
    }

    fn life(&self) -> Life {
        let standby = self.run.as_ref().is_some_and(|run| run.is_standby);
        let phase = match self.goal {
            Goal::Run => Phase::Running,
            _ if self.run.is_some() && !standby => Phase::Stopping,
            Goal::Start(_) => Phase::Starting,
            Goal::Stopped => Phase::Stopped,
            Goal::Exited => Phase::Exited,
        };
        let backoff = if phase == Phase::Starting { self.backoff } else { Duration::ZERO };
        Life { phase, standby, starts: self.starts, last_exit: self.last_exit, backoff }
    }

    fn next_action(&mut self, app: u16, is_imported: bool, now: Duration) -> Option<Action> {
        let life = self.life();
        if self.announced.replace(life) != Some(life) {
            return Some(Action::Announce { app, life });
        }
        let is_due = matches!(self.goal, Goal::Start(at) if at <= now);
        if let Some(run) = &mut self.run {
            if run.is_standby && (is_due || !is_imported) {
                run.end_by(now + GRACE);
            }
            return run.next_signal(now).map(|signal| Action::Signal { app, signal });
        }
        if is_due {
            (self.goal, self.starts) = (Goal::Run, self.starts.wrapping_add(1));
        } else if !is_imported || now < self.standby_at {
            return None;
        }
        let (standby, unsent) = (!is_due, BTreeSet::new());
        self.run =
            Some(Run { is_standby: standby, since: now, kill_at: None, is_killed: false, unsent });
        Some(Action::Start { app, standby })
    }
}

impl Run {
    fn end_by(&mut self, deadline: Duration) {
        if self.kill_at.is_none() {
            self.unsent.insert(SIGTERM);
        }
        self.kill_at = Some(self.kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    fn next_signal(&mut self, now: Duration) -> Option<u8> {
        if self.kill_at.is_some_and(|at| at <= now) {
            return (!core::mem::replace(&mut self.is_killed, true)).then_some(SIGKILL);
        }
        self.unsent.pop_first()
    }
}

#[cfg(test)]
mod tests;
