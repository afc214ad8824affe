//! A machine on which Redis serves a client without pause, beside an intruder and a witness.

use arrakis::remote::Remote;
use arrakis::status::{Application, Report};
use arrakis_abi::console::{Order, Phase};
use arrakis_abi::status::Resources;
use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, PATIENCE, Running, Sandbox, Signal, eventually, is_long, staged};
use std::io::Write;
use std::net::SocketAddr;
use std::process::ChildStdin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub const KILL: Order = Order::Stop { grace: Duration::ZERO };
const KEYS: u64 = 500;

/// The intruder is `control-probe intruder`, which runs the cases that its input names. In a case it prints
/// `at STEP` and waits for a line wherever the test should look, and ends with `done SUMMARY`.
pub struct Siege {
    pub sandbox: Sandbox,
    pub machine: Running,
    pub remote: Remote,
    input: ChildStdin,
    /// How many of the intruder's lines have been read.
    lines: usize,
    redis: SocketAddr,
    load: Arc<Load>,
    client: JoinHandle<()>,
}

#[derive(Default)]
struct Load {
    acknowledged: AtomicU64,
    longest_wait_micros: AtomicU64,
    is_over: AtomicBool,
}

fn key(write: u64) -> String {
    format!("key:{}", write % KEYS)
}

fn value(write: u64) -> Vec<u8> {
    format!("{write:07},").repeat(1 + write as usize % 200).into()
}

impl Load {
    /// Writes durably, and reads back the oldest value, until it is over.
    fn run(&self, mut client: Client) {
        for write in (0..).take_while(|_| !self.is_over.load(Relaxed)) {
            let start = Instant::now();
            client.set(&key(write), value(write));
            assert_eq!(client.get(&key(write + 1)), (write + 1).checked_sub(KEYS).map(value));
            self.longest_wait_micros.fetch_max(start.elapsed().as_micros() as u64, Relaxed);
            self.acknowledged.store(write + 1, Relaxed);
        }
    }
}

impl Siege {
    /// `intruder` is more keys for the intruder's grant, and `others` is more of the manifest.
    pub fn begin(sandbox: Sandbox, intruder: &str, others: &str) -> Self {
        Self::begin_with(sandbox, intruder, others, &[])
    }

    /// The same, with more `options` for `arrakis run`.
    pub fn begin_with(sandbox: Sandbox, intruder: &str, others: &str, options: &[&str]) -> Self {
        let probe = staged("control-probe");
        let manifest = format!(
            "[machine]
            cpus = 2

            [[app]]
            name = 'intruder'
            command = [{probe:?}, 'intruder']
            address = '10.0.2.16/24'
            ports = ['7/udp']
            memory = '64MiB'
            vsa = [{{ name = 'a', size = '1MiB' }}, {{ name = 'unused', size = '1MiB' }}]
            import = [{{ name = 'redis', mount = '/redis' }}]
            {intruder}

            [[app]]
            name = 'redis'
            command = ['redis-server', '--dir', '/data', '--appendonly', 'yes', '--appendfsync', 'always',
                '--save', '', '--protected-mode', 'no']
            address = '10.0.2.15/24'
            ports = ['6379/tcp']
            publish = ['0:6379']
            memory = '256MiB'
            vsa = [{{ name = 'redis', size = '1GiB', mount = '/data' }}]
            export = [{{ name = 'redis', path = '/data/dump.rdb' }}]

            {others}"
        );
        let manifest = sandbox.write("siege.toml", manifest);
        let mut machine = sandbox
            .run(&["-v", "--resources", &sandbox.path("resources"), &manifest])
            .args(options)
            .start();
        let (redis, input, load) =
            (machine.published("6379/tcp"), machine.take_stdin(), Arc::<Load>::default());
        let (client, shared) = (Client::connect(redis), load.clone());
        let client = thread::spawn(move || shared.run(client));
        Self {
            remote: Remote::new(sandbox.state()),
            sandbox,
            machine,
            input,
            lines: 0,
            redis,
            load,
            client,
        }
    }

    pub fn status(&self) -> Report {
        self.remote.status().unwrap()
    }

    pub fn application(&self, name: &str) -> Application {
        self.status().application(name).unwrap().clone()
    }

    /// Waits until Redis has acknowledged this many more writes.
    #[track_caller]
    pub fn serve(&self, writes: u64) {
        let goal = self.load.acknowledged.load(Relaxed) + writes;
        eventually("Redis to answer", || {
            assert!(!self.client.is_finished(), "Redis failed its client");
            (self.load.acknowledged.load(Relaxed) >= goal).then_some(())
        });
    }

    /// Runs a case to its end. At each step, Redis must answer and `look` is given the step's name.
    #[track_caller]
    pub fn case(&mut self, case: &str, look: impl FnMut(&Self, &str)) {
        let summary = self.run(case, look);
        assert!(summary.is_some(), "the intruder ended in the case {case}");
    }

    /// The same, but the intruder may end instead, which gives `None`. If it has ended, it is started.
    #[track_caller]
    pub fn run(&mut self, case: &str, mut look: impl FnMut(&Self, &str)) -> Option<String> {
        while self.next_line().as_deref() != Some("ready") {
            self.remote.order("intruder", Order::Start).unwrap();
        }
        let (start, before) = (Instant::now(), self.load.acknowledged.load(Relaxed));
        self.load.longest_wait_micros.store(0, Relaxed);
        writeln!(self.input, "{case}").unwrap();
        let summary = loop {
            let Some(line) = self.next_line() else { break None };
            let Some(step) = line.strip_prefix("at ") else {
                break Some(line.strip_prefix("done ").expect("a step or a summary").to_owned());
            };
            self.serve(2);
            look(self, step);
            writeln!(self.input).unwrap();
        };
        self.serve(2);
        println!(
            "{case}: {}\n    in {:.1?} Redis acknowledged {} writes; the longest write and read took {} ms",
            summary.as_deref().unwrap_or("it ended"),
            start.elapsed(),
            self.load.acknowledged.load(Relaxed) - before,
            self.load.longest_wait_micros.load(Relaxed) / 1000,
        );
        summary
    }

    /// The lines that an application has printed.
    pub fn output(&self, name: &str) -> Vec<String> {
        let text = self.machine.stdout();
        let lines = text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n')?.split_once(" | "));
        lines.filter(|(label, _)| label.trim() == name).map(|(_, line)| line.into()).collect()
    }

    /// The intruder's next line, or `None` if it has ended.
    fn next_line(&mut self) -> Option<String> {
        let (start, patience) = (Instant::now(), PATIENCE * if is_long() { 30 } else { 1 });
        for look in 1.. {
            // Its last words come before the news of its end.
            let has_ended = look % 30 == 0 && self.application("intruder").state == Phase::Exited;
            if let Some(line) = self.output("intruder").into_iter().nth(self.lines) {
                self.lines += 1;
                return Some(line);
            } else if has_ended {
                break;
            }
            assert!(start.elapsed() < patience, "the intruder has fallen silent");
            thread::sleep(Duration::from_millis(10));
        }
        None
    }

    /// Checks all of Redis's data, in memory and then from its disk, and that the kernel has everything back.
    pub fn lift(self) {
        self.load.is_over.store(true, Relaxed);
        self.client.join().unwrap();
        let writes = self.load.acknowledged.load(Relaxed);
        let check = || {
            let mut client = Client::connect(self.redis);
            for write in writes.saturating_sub(KEYS)..writes {
                assert_eq!(client.get(&key(write)), Some(value(write)));
            }
        };
        check();
        let redis = self.remote.status().unwrap().application("redis").unwrap().clone();
        assert_eq!((redis.starts, redis.dma_faults), (1, 0));
        self.remote.order("redis", Order::Restart { grace: Duration::ZERO }).unwrap();
        eventually("Redis to start again", || {
            (self.machine.stdout().matches("Ready to accept").count() == 2).then_some(())
        });
        check();

        self.machine.signal(Signal::TERM);
        let finished = self.machine.finish();
        let json =
            std::fs::read(self.sandbox.path("resources")).unwrap_or_else(|_| panic!("{finished}"));
        let [at_boot, at_end]: [Resources; 2] = serde_json::from_slice(&json).unwrap();
        assert_eq!(at_boot, at_end, "{finished}");
        assert!(!finished.stderr.contains("panicked"), "{finished}");
    }
}
