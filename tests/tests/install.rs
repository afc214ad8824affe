//! Arrakis away from its checkout: installed, unpacked, and as a dependency.

use arrakis_tests::redis::Client;
use arrakis_tests::{Launch, Sandbox, Signal, workspace};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

const BUILD_TIME: Duration = Duration::from_secs(3600);

/// A git repository of the working tree as it is, and a home for cargo that shares only its registry.
struct Origin(tempfile::TempDir);

impl Origin {
    fn new() -> Self {
        let origin = Self(tempfile::tempdir().unwrap());
        for arguments in [&["init"][..], &["add", "--all"], &["commit", "--message=Snapshot"]] {
            let mut git = Command::new("git");
            git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]).args(arguments);
            git.env("GIT_DIR", origin.path("arrakis.git")).env("GIT_WORK_TREE", workspace());
            git.current_dir(workspace()).finish().succeeded();
        }
        let usual =
            env::var_os("CARGO_HOME").map_or(env::home_dir().unwrap().join(".cargo"), Into::into);
        fs::create_dir(origin.path("cargo")).unwrap();
        for name in ["registry", "config.toml"] {
            std::os::unix::fs::symlink(usual.join(name), origin.path("cargo").join(name)).unwrap();
        }
        origin
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn url(&self) -> String {
        format!("file://{}", self.path("arrakis.git").display())
    }

    fn cargo(&self, folder: &str, arguments: &[&str]) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).current_dir(folder);
        cargo.env("CARGO_HOME", self.path("cargo")).env_remove("CARGO_TARGET_DIR");
        cargo.start().finish_within(BUILD_TIME).succeeded();
    }
}

/// `command` is alone in its folder.
fn assert_runs_redis(sandbox: &Sandbox, command: &str) {
    assert_eq!(fs::read_dir(Path::new(command).parent().unwrap()).unwrap().count(), 1);
    let manifest = fs::read_to_string(workspace().join("examples/redis.toml")).unwrap();
    let kept = || Some(b"melange".to_vec());
    for (host, grant, earlier) in
        [("kernel", "", None), ("kernel", "enforce = true", kept()), ("linux", "", kept())]
    {
        let manifest = sandbox.write("redis.toml", format!("{manifest}{grant}"));
        let mut run = Command::new(command);
        run.args([
            "run",
            "--host",
            host,
            "--state",
            &sandbox.state(),
            "--publish",
            "0:6379",
            &manifest,
        ]);
        let machine = run.current_dir("/").env("ARRAKIS_RESTRICT", "1").start();
        machine.wait_for("Ready to accept");
        let mut client = Client::connect(machine.published("6379/tcp"));
        assert_eq!(client.get("spice"), earlier);
        client.set("spice", "melange");
        machine.signal(Signal::TERM);
        machine.finish().succeeded();
    }
}

#[test]
fn the_archive_installs_a_whole_prefix() {
    let sandbox = Sandbox::new();
    let archive = env::var_os("ARRAKIS_ARCHIVE").expect("`cargo xtask test` names it");
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "--force-local", "-xf"]).arg(archive);
    tar.current_dir(sandbox.path("")).finish().succeeded();
    for path in [
        "include/dataplane.h",
        "lib/libdataplane.a",
        "lib/pkgconfig/dataplane.pc",
        "share/bash-completion/completions/arrakis",
        "share/doc/arrakis/examples/arrakis@.service",
    ] {
        assert_ne!(fs::metadata(sandbox.path(path)).unwrap().len(), 0);
    }
    assert_runs_redis(&sandbox, &sandbox.path("bin/arrakis"));
}

#[test]
fn a_project_elsewhere_installs_the_library_by_url() {
    let (origin, sandbox) = (Origin::new(), Sandbox::new());
    let url = origin.url();
    let package = "[package]\nname = 'outside'\nedition = '2024'\n[workspace]\n[dependencies]\n";
    sandbox.write(
        "Cargo.toml",
        format!("{package}dataplane-lib = {{ git = '{url}', features = ['tokio'] }}"),
    );
    let source = r#"
        use dataplane_lib::*;
        use std::io::{Read, Seek, Write};

        fn main() -> Result<(), Box<dyn std::error::Error>> {
            let mut vsa = acquire_vsa("notes")?;
            resize_vsa(&mut vsa, 1 << 20)?;
            let mut file = Cursor::new(assign_vsa(create_vsic()?, vsa)?);
            file.write_all(b"from outside")?;
            file.flush()?;
            file.rewind()?;
            Ok(println!("{}", std::io::read_to_string(file.take(12))?))
        }
    "#;
    sandbox.write("src/main.rs", source);
    origin.cargo(&sandbox.path(""), &["build"]);
    let manifest = "[[app]]\nname = 'outside'\ncommand = ['target/debug/outside']\n\
                    vsa = [{ name = 'notes', size = '1MiB' }]";
    let finished = sandbox.run(&[&sandbox.write("outside.toml", manifest)]).finish();
    assert_eq!(finished.succeeded(), "from outside\n");
}

/// Builds the whole system once more.
mod long {
    use super::*;

    #[test]
    fn cargo_install_gives_a_command_that_needs_no_checkout() {
        let (origin, sandbox) = (Origin::new(), Sandbox::new());
        let (url, root) = (origin.url(), sandbox.path(""));
        origin.cargo(&root, &["install", "--locked", "--git", &url, "--root", &root, "arrakis"]);
        drop(origin);
        assert_runs_redis(&sandbox, &sandbox.path("bin/arrakis"));
    }
}
