//! C programs that link the static library, as pkg-config describes it.

use arrakis_tests::{Launch, PATIENCE, Sandbox, staged, workspace};
use std::fs;
use std::net::UdpSocket;
use std::process::Command;

fn compile(sandbox: &Sandbox, source: &str, program: &str) -> String {
    let mut query = Command::new("pkgconf");
    query.args(["--cflags", "--libs", "dataplane"]).current_dir(staged(""));
    let flags = query.env("PKG_CONFIG_PATH", "lib/pkgconfig").finish().succeeded();
    let program = sandbox.path(program);
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", "-o", &program]).arg(workspace().join(source));
    cc.args(flags.split_whitespace()).current_dir(staged("")).finish().succeeded();
    program
}

#[test]
fn the_guestbook_keeps_what_it_answered_through_a_kill() {
    let sandbox = Sandbox::new();
    let program = compile(&sandbox, "examples/c/guestbook.c", "guestbook");
    let outside = Command::new(program).finish();
    assert_eq!(
        outside.stderr,
        "guestbook: this program needs Arrakis; start it with `arrakis run`\n"
    );

    let manifest = fs::read_to_string(workspace().join("examples/c/guestbook.toml")).unwrap();
    let manifest = sandbox.write("guestbook.toml", manifest);
    for (number, earlier) in [("0\n", ""), ("1\n", "0: Stilgar\n")] {
        let machine = sandbox.run(&["--publish", "0:17/udp", &manifest]).start();
        machine.wait_for("open for guests\n");
        assert_eq!(machine.stdout(), format!("{earlier}open for guests\n"));
        let (guest, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 16]);
        guest.set_read_timeout(Some(PATIENCE)).unwrap();
        guest.send_to(b"Stilgar", machine.published("17/udp")).unwrap();
        let len = guest.recv(&mut answer).unwrap();
        assert_eq!(&answer[..len], number.as_bytes());
        machine.kill();
    }
}

#[test]
fn packets_streams_and_storage_work_from_c() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "tests/programs/linking/probe.c", "probe");
    let manifest = "[[app]]\nname = 'probe'\ncommand = ['./probe']\nports = ['7', '7/udp']\n\
                    memory = '64MiB'\nvsa = [{ name = 'scratch', size = '1MiB' }]";
    assert_eq!(
        sandbox.run(&[&sandbox.write("probe.toml", manifest)]).finish().succeeded(),
        "passed\n"
    );
}

#[test]
fn a_server_with_no_c_library_echoes_in_32_mib() {
    let sandbox = Sandbox::new();
    let (source, program) = (workspace().join("examples/c/echo.c"), sandbox.path("echo"));
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-static", "-nostdlib", "-s", "-o", &program]).arg(source).finish().succeeded();
    let options = ["--memory", "32MiB", "--publish", "0:7/udp", "--", &program];
    let machine = sandbox.run(&options).start();
    let (client, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 2048]);
    client.connect(machine.published("7/udp")).unwrap();
    // It does not say when it is ready.
    client.set_read_timeout(Some(PATIENCE / 200)).unwrap();
    let echo = |_| client.send(&[7; 1024]).and_then(|_| client.recv(&mut answer)).ok();
    assert_eq!((0..200).find_map(echo), Some(1024));
    assert_eq!(answer[..1024], [7; 1024]);
}
