//! A test's own folder, and the commands that work in it.

use crate::{Launch, Running};
use arrakis::status::Report;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of the files that `cargo xtask build` puts side by side.
#[track_caller]
pub fn staged(name: &str) -> PathBuf {
    let stage =
        std::env::var_os("ARRAKIS_STAGE").map_or(workspace().join("target/stage"), Into::into);
    let path = stage.join(name);
    assert!(path.exists(), "{} is missing; run the tests with `cargo xtask test`", path.display());
    path
}

/// A temporary folder with room for a state folder. Paths are strings, so that they mix with other
/// arguments.
pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    /// Every path has a comma and a space, so that every test shows them to be harmless.
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("arrakis, test").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).into_os_string().into_string().unwrap()
    }

    pub fn state(&self) -> String {
        self.path("state")
    }

    /// Makes a file and the folders above it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Compiles `tests/programs/NAME.c`, and returns the program's path.
    #[track_caller]
    pub fn compile(&self, name: &str, flags: &[&str]) -> String {
        let program = self.path(&name.replace('/', "-"));
        let source = workspace().join(format!("tests/programs/{name}.c"));
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-pthread", "-D_GNU_SOURCE=", "-o", &program]).arg(source);
        cc.args(flags).finish().succeeded();
        program
    }

    /// `arrakis ARGUMENTS`, in this folder, on a network that lets nothing out.
    pub fn arrakis(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(staged("arrakis"));
        command.args(arguments).current_dir(&self.0);
        command.env("ARRAKIS_RESTRICT", "1").env("XDG_STATE_HOME", self.path("home"));
        command
    }

    /// `arrakis run --state STATE ARGUMENTS`
    pub fn run(&self, arguments: &[&str]) -> Command {
        let mut command = self.arrakis(&["run", "--state", &self.state()]);
        command.args(arguments);
        command
    }

    /// Starts `examples/redis.toml` with more `options`, and returns where it is. Clients may connect
    /// at once.
    #[track_caller]
    pub fn redis(&self, options: &[&str]) -> (Running, SocketAddr) {
        let manifest = workspace().join("examples/redis.toml");
        let machine = self.run(&["--publish", "0:6379"]).args(options).arg(manifest).start();
        let address = machine.published("6379/tcp");
        (machine, address)
    }

    /// The status of the machine that runs on this sandbox's state.
    #[track_caller]
    pub fn status(&self) -> Report {
        let json =
            self.arrakis(&["status", "--json", "--state", &self.state()]).finish().succeeded();
        serde_json::from_str(&json).unwrap()
    }
}

/// Compiles `tests/programs/NAME.c` with `flags` and runs it with `arguments` in an empty folder, on
/// Linux and under `arrakis run OPTIONS`. Both must succeed and print the same, which is returned.
#[track_caller]
pub fn same_as_linux(name: &str, flags: &[&str], options: &[&str], arguments: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(name, flags);
    let folder = sandbox.path("linux");
    fs::create_dir(&folder).unwrap();
    let expected = Command::new(&program).args(arguments).current_dir(folder).finish().succeeded();
    assert!(!expected.is_empty(), "{name} prints nothing to compare");
    let ours = sandbox.run(options).args(["--", &program]).args(arguments).finish();
    if let Some((linux, arrakis)) = expected.lines().zip(ours.stdout.lines()).find(|(a, b)| a != b)
    {
        panic!("{name} differs\n  Linux: {linux}\nArrakis: {arrakis}\n{ours}");
    }
    assert!(ours.stdout == expected, "{name} printed more or less than on Linux\n{ours}");
    ours.succeeded()
}
