//! The self-test's checks, as they run inside the machine.

use super::frames::{self, Station};
use super::port::{Monotonic, PATIENCE, Port, within};
use anyhow::{Context, Result, bail, ensure};
use arrakis_abi::{control::Enforcer, grant::Rate};
use arrakis_drivers::hal::Clock;
use arrakis_queue::host;
use arrakis_queue::link::{Checksums, MAX_FRAME};
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

const FRAMES: u32 = 200;
/// More than the control plane's own reminders could add up to within [`PATIENCE`].
const WAKE_UPS: u32 = 20;
const IN_FLIGHT: u32 = 32;
/// In bytes a second: the least that an 82599 holds.
const LIMIT: u64 = 2_500_000;
/// For a frame that is expected not to come, to have had its chance.
const GRACE: Duration = Duration::from_millis(300);
const STRANGER: [u8; 6] = [2, 0x41, 192, 0, 2, 254];

#[derive(clap::Args)]
pub struct Inside {
    neighbour: Option<Ipv4Addr>,
}

enum Verdict {
    Passed(String),
    /// The rule is not the card's to keep here.
    Unenforced(String),
    NotRun(&'static str),
    /// What a card must be seen to do was not seen, though nothing went wrong.
    Unproven(&'static str),
}

/// Of the whole test, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Conclusion {
    Passed,
    Incomplete,
    Failed,
}

use Verdict::*;

const NEEDS_TWO: Verdict = NotRun("it needs a second function");

struct Bench {
    tested: Port,
    /// A second function of the same card.
    sender: Option<Port>,
    neighbour: Option<Ipv4Addr>,
    /// The number of the last datagram sent.
    sent: u32,
}

pub fn line(name: &str, verdict: &str, detail: impl Display) -> String {
    format!("{name:<15}{verdict:<12}{detail}\n")
}

/// Prints a check's line, and returns the best that the whole test can now be.
fn report(name: &str, outcome: Result<Verdict>) -> Conclusion {
    let (verdict, detail, conclusion) = match outcome {
        Ok(Passed(detail)) => ("ok", detail, Conclusion::Passed),
        Ok(Unenforced(detail)) => ("unenforced", detail, Conclusion::Passed),
        Ok(NotRun(reason)) => ("not run", reason.into(), Conclusion::Passed),
        Ok(Unproven(reason)) => ("unproven", reason.into(), Conclusion::Incomplete),
        Err(error) => ("FAILED", format!("{error:#}"), Conclusion::Failed),
    };
    print!("{}", line(name, verdict, detail));
    conclusion
}

impl Inside {
    pub fn run(self) -> Result<ExitCode> {
        print!("{}", line("arrakis", "", env!("CARGO_PKG_VERSION")));
        let conclusion = match Bench::open(self.neighbour) {
            Ok(bench) => bench.run(),
            Err(error) => report("link", Err(error)),
        };
        let (word, status) = match conclusion {
            Conclusion::Passed => ("passed", 0),
            Conclusion::Failed => ("FAILED", 1),
            Conclusion::Incomplete => ("incomplete", 2),
        };
        println!("selftest {word}");
        Ok(status.into())
    }
}

impl Bench {
    fn open(neighbour: Option<Ipv4Addr>) -> Result<Self> {
        let mut ports = host::grant()?.addresses.into_iter().map(|address| {
            let mut port = Port::open(address.ip).context("no function could be started")?;
            port.allow(true)?;
            let mac = port.station.mac.map(|byte| format!("{byte:02x}")).join(":");
            print!("{}", line("function", "", format_args!("{:?}, {mac}", port.model)));
            anyhow::Ok(port)
        });
        let tested = ports.next().context("the grant has no address")??;
        Ok(Self { tested, sender: ports.next().transpose()?, neighbour, sent: 0 })
    }

    fn run(mut self) -> Conclusion {
        let link = report("link", self.link());
        if link != Conclusion::Passed {
            return link;
        }
        let traffic = report("traffic", self.traffic());
        if traffic != Conclusion::Passed {
            return traffic;
        }
        report("interrupts", self.interrupts())
            .max(report("steering", self.steering()))
            .max(report("anti-spoofing", self.anti_spoofing()))
            .max(report("rate", self.rate()))
            .max(report("blocked DMA", self.blocked_dma()))
    }

    fn link(&self) -> Result<Verdict> {
        for Port { nic, .. } in self.sender.iter().chain([&self.tested]) {
            within(PATIENCE, || nic.health().transpose().ok());
            if nic.health().transpose()?.is_none() {
                return Ok(NotRun("only traffic can show this VNIC's"));
            }
        }
        Ok(Passed("it is up, and the physical function serves this one".into()))
    }

    /// Has a frame sent to the tested function.
    fn provoke(&mut self) -> Result<()> {
        match self.neighbour.filter(|_| self.sender.is_none()) {
            Some(ip) => self.tested.send(&frames::question(self.tested.asker(), ip)),
            None => self.send_as(|from, to| (from, to)).map(drop),
        }
    }

    fn has_arrived(&mut self) -> Option<()> {
        let (neighbour, ip) =
            (self.neighbour.filter(|_| self.sender.is_none()), self.tested.station.ip);
        self.tested.poll(|frame, _| match neighbour {
            Some(neighbour) => frames::is_answer(frame, neighbour).then_some(()),
            None => frames::number_of(frame, ip).map(drop),
        })
    }

    /// Sends the tested function a datagram with changed addresses, and returns its number.
    fn send_as(&mut self, change: fn(Station, Station) -> (Station, Station)) -> Result<u32> {
        let sender = self.sender.as_mut().context("there is no second function")?;
        let (from, to) = change(sender.station, self.tested.station);
        self.sent += 1;
        sender.send(&frames::datagram(from, to, self.sent, MAX_FRAME)).map(|()| self.sent)
    }

    /// Whether a datagram arrives ahead of an honest one that is sent after it.
    fn is_delivered(&mut self, number: u32) -> Result<bool> {
        let (last, ip, mut was_seen) =
            (self.send_as(|from, to| (from, to))?, self.tested.station.ip, false);
        let mut look = |frame: &[u8], _| {
            was_seen |= frames::number_of(frame, ip)? == number;
            (frames::number_of(frame, ip)? == last).then_some(())
        };
        within(PATIENCE, || self.tested.poll(&mut look)).context("an honest frame was lost")?;
        Ok(was_seen)
    }

    fn traffic(&mut self) -> Result<Verdict> {
        let Some(sender) = &mut self.sender else {
            if self.neighbour.is_none() {
                return Ok(Unproven("this and all else need a second function, or --neighbour"));
            }
            for _ in 0..WAKE_UPS {
                self.provoke()?;
                within(PATIENCE, || self.has_arrived())
                    .context("the neighbour does not answer ARP")?;
            }
            return Ok(Passed(format!("the neighbour answered {WAKE_UPS} ARP requests")));
        };
        for number in 0..FRAMES {
            transfer(sender, &mut self.tested, number)?;
            transfer(&mut self.tested, sender, number)?;
        }
        Ok(Passed(format!(
            "{FRAMES} frames of 60 to {MAX_FRAME} bytes each way, intact and summed"
        )))
    }

    fn interrupts(&mut self) -> Result<Verdict> {
        let deadline = Monotonic.now() + PATIENCE;
        for round in 0..WAKE_UPS {
            self.tested.nic.arm();
            self.provoke()?;
            let woken = host::wait(&[self.tested.nic.doorbell()], None, Some(deadline));
            self.tested.nic.disarm();
            ensure!(
                woken.is_ok(),
                "only {round} of {WAKE_UPS} frames rang the doorbell in {PATIENCE:?}"
            );
            within(PATIENCE, || self.has_arrived()).context("a frame was lost")?;
        }
        Ok(Passed(format!("{WAKE_UPS} frames each rang the doorbell")))
    }

    fn steering(&mut self) -> Result<Verdict> {
        if self.sender.is_none() {
            return Ok(NEEDS_TWO);
        }
        let enforcer = self.tested.model.enforcers().0;
        let astray = self.send_as(|from, to| (from, Station { mac: STRANGER, ..to }))?;
        let verdict =
            judge(enforcer, "a frame for another MAC address", self.is_delivered(astray)?)?;
        if enforcer != Enforcer::Device {
            return Ok(verdict);
        }
        self.tested.allow(false)?;
        let unwanted = self.send_as(|from, to| (from, to))?;
        // A register read makes sure that the card has been told of it.
        self.sender.iter().for_each(|sender| _ = sender.nic.health());
        std::thread::sleep(GRACE);
        self.tested.allow(true)?;
        ensure!(!self.is_delivered(unwanted)?, "a frame was delivered with no receive filter");
        Ok(Passed(
            "the device dropped a frame for another MAC address, and one with no filter".into(),
        ))
    }

    fn anti_spoofing(&mut self) -> Result<Verdict> {
        let Some(Port { model, .. }) = self.sender else { return Ok(NEEDS_TWO) };
        let forged = self.send_as(|from, to| (Station { mac: STRANGER, ..from }, to))?;
        judge(model.enforcers().1, "a frame from a forged MAC address", self.is_delivered(forged)?)
    }

    fn rate(&mut self) -> Result<Verdict> {
        let Some(vnic) = self.sender.as_ref().map(|sender| sender.nic.handle()) else {
            return Ok(NEEDS_TWO);
        };
        let (free, rate) = (self.flood()?, Rate { bytes: Some(LIMIT), operations: None });
        // The library is told only if nobody else will hold the rate.
        let enforcer = host::set_rate(vnic, rate)?;
        let set = |bench: &mut Self, rate| {
            bench.sender.iter_mut().try_for_each(|port| port.nic.set_rate(rate).map(drop))
        };
        if enforcer == Enforcer::Library {
            set(self, rate)?;
        }
        let held = self.flood()?;
        set(self, Rate::default())?;
        let [free_bits, held_bits, limit] = [free, held, LIMIT].map(|bytes| bytes as f64 * 8e-6);
        let figures =
            format!("{held_bits:.1} Mb/s under a limit of {limit:.0}, and {free_bits:.1} without");
        ensure!(held <= LIMIT + LIMIT / 8, "{figures}");
        Ok(match enforcer {
            Enforcer::Library => Unenforced(format!("only the library holds it: {figures}")),
            _ if free < held * 3 / 2 => NotRun("this machine is too slow to show a limit"),
            _ => Passed(format!("{} held it: {figures}", name_of(enforcer))),
        })
    }

    /// How many bytes arrive in a second.
    fn flood(&mut self) -> Result<u64> {
        let (start, first) = (Monotonic.now(), self.sent);
        let mut arrived = first;
        loop {
            while self.sent - arrived < IN_FLIGHT
                && Monotonic.now() - start < Duration::from_secs(1)
            {
                self.send_as(|from, to| (from, to))?;
            }
            if arrived == self.sent {
                let bytes = u64::from(arrived - first) * MAX_FRAME as u64;
                return Ok((bytes as f64 / (Monotonic.now() - start).as_secs_f64()) as u64);
            }
            within(PATIENCE, || self.has_arrived()).context("a frame was lost")?;
            arrived += 1;
        }
    }

    /// The card is seen to write to some memory, which is then taken from it and must change no more.
    fn blocked_dma(mut self) -> Result<Verdict> {
        if !self.tested.is_direct() {
            return Ok(NotRun("no card reaches this application's memory"));
        }
        let address = self.tested.station.ip.into();
        drop(self.tested);
        self.tested = Port::open(address).context("the function could not be started again")?;
        let decoy = self.tested.nic.receive_in_decoy()?;
        self.tested.allow(true)?;
        let deliver = |bench: &mut Self| {
            bench.provoke()?;
            let came = within(PATIENCE, || bench.tested.poll(|_, _| Some(())));
            std::thread::sleep(GRACE);
            while bench.tested.poll(|_, _| Some(())).is_some() {}
            anyhow::Ok(came.is_some())
        };
        ensure!(deliver(&mut self)? && decoy.take_writes(), "the card wrote no frame where it may");
        decoy.revoke()?;
        decoy.take_writes();
        let has_tried = deliver(&mut self)?;
        ensure!(!decoy.take_writes(), "the card wrote to memory that had been taken from it");
        if !has_tried {
            // Some cards stop at a blocked write, which looks just like a frame that was lost.
            return Ok(Unproven("revoked memory did not change, but the card told of no frame"));
        }
        Ok(Passed("the card's write to revoked memory changed nothing".into()))
    }
}

fn transfer(from: &mut Port, to: &mut Port, number: u32) -> Result<()> {
    let (len, ip, is_direct) = (frames::varied_len(number), to.station.ip, to.is_direct());
    let sent = frames::datagram(from.station, to.station, number, len);
    from.send(&sent)?;
    let copy =
        |frame: &[u8], checksums| frames::number_of(frame, ip).map(|_| (frame.to_vec(), checksums));
    let (frame, checksums) = within(PATIENCE, || to.poll(copy))
        .with_context(|| format!("frame {number}, of {len} bytes, did not reach {ip}"))?;
    ensure!(
        frames::is_same(&frame, &sent),
        "frame {number}, of {len} bytes, was changed on its way"
    );
    // A frame that only crosses memory needs none.
    let is_vouched_for = !is_direct && checksums == Checksums::Good;
    ensure!(is_vouched_for || frames::has_checksums(&frame), "frame {number} has a wrong checksum");
    Ok(())
}

fn name_of(enforcer: Enforcer) -> String {
    format!("the {enforcer:?}").to_lowercase()
}

fn judge(enforcer: Enforcer, what: &str, was_delivered: bool) -> Result<Verdict> {
    Ok(match (enforcer, was_delivered) {
        (Enforcer::Library, true) => Unenforced(format!("{what} was delivered")),
        (Enforcer::Library, false) => {
            Unenforced(format!("{what} was dropped, but that is not promised"))
        }
        (_, true) => bail!("{} delivered {what}", name_of(enforcer)),
        (_, false) => Passed(format!("{} dropped {what}", name_of(enforcer))),
    })
}
