//! nginx, haproxy, and servers written in Go, Rust and Python.

use super::http::{get, load, try_get, withstands_load};
use arrakis_tests::{
    Launch, PATIENCE, Running, Sandbox, Signal, eventually, is_long, seeded, workspace,
};
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

fn example(name: &str) -> PathBuf {
    workspace().join("examples").join(name)
}

fn serve(sandbox: &Sandbox, manifest: PathBuf, port: u16) -> (Running, SocketAddr) {
    let machine = sandbox.run(&["--publish", &format!("0:{port}")]).arg(manifest).start();
    let address = machine.published(&format!("{port}/tcp"));
    (machine, address)
}

/// Puts a file named `big` in the VSA `www`, and returns its bytes.
fn store_file(sandbox: &Sandbox) -> Vec<u8> {
    let mut bytes = vec![0; 1_500_000];
    seeded(1).fill(&mut bytes);
    let path = sandbox.write("big", &bytes);
    for words in [&["create", "www", "64MiB"], &["put", "www", &path]] {
        sandbox
            .arrakis(&["vsa"])
            .args(words)
            .args(["--state", &sandbox.state()])
            .finish()
            .succeeded();
    }
    bytes
}

#[test]
fn nginx_sends_files_and_proxies() {
    let sandbox = Sandbox::new();
    let big = store_file(&sandbox);
    let (machine, address) = serve(&sandbox, example("nginx.toml"), 80);
    assert!(get(address, "/").contains("Welcome to nginx!"));
    for path in ["/files/big", "/proxied/files/big"] {
        assert!(try_get(address, path).as_ref() == Some(&big), "{path}");
    }
    withstands_load(&format!("http://{address}/"), &[]);
    withstands_load(&format!("http://{address}/proxied/"), &[]);
    machine.signal(Signal::TERM);
    let finished = machine.finish();
    assert!(!finished.stderr.contains("not served"), "{finished}");
    finished.succeeded();
}

const TLS_SITE: &str = "
    server {
        listen 80;
        listen 443 ssl;
        ssl_certificate /etc/site/certificate;
        ssl_certificate_key /etc/site/key;
        location / { return 200 $pid; }
        location /log/ { alias /var/log/nginx/; }
    }";

#[test]
fn nginx_serves_tls_reloads_and_reopens_its_log() {
    let sandbox = Sandbox::new();
    let site = sandbox.write("site/site.conf", TLS_SITE) + ":/etc/nginx/conf.d/";
    let mut request = Command::new("openssl");
    request.args(
        "req -x509 -nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '),
    );
    request.args(["-keyout", "key", "-out", "certificate"]).current_dir(sandbox.path("site"));
    request.env("OPENSSL_CONF", "/dev/null").finish().succeeded();

    let mut run = sandbox.run(&["--cpus", "2", "--publish", "0:80", "--publish", "0:443"]);
    for copy in ["/etc/nginx", "/var/lib/nginx", "/var/log/nginx", "/usr/sbin/nginx", "/bin/mv"] {
        run.args(["--copy", copy]);
    }
    run.args(["--copy", &site, "--copy", "site:/etc/site", "--", "sh"]);
    let mut machine = run.stdin(Stdio::piped()).start();
    let (plain, secure) = (machine.published("80/tcp"), machine.published("443/tcp"));
    let mut shell = machine.take_stdin();
    writeln!(shell, "nginx").unwrap();
    let mut workers = BTreeSet::from([get(plain, "/")]);
    withstands_load(&format!("https://{secure}/"), &[]);

    // The keeper, the shell, the master and a worker for each CPU.
    let settled_memory = || {
        eventually("the old workers' end", || {
            let application = sandbox.status().applications.remove(0);
            (application.processes.used == 5).then_some(application.memory.used)
        })
    };
    let (wrk, mut memory) = (load(&format!("http://{plain}/"), 3600, &[]), Vec::new());
    for _ in 0..if is_long() { 20 } else { 4 } {
        let newest = workers.iter().map(|pid| pid.parse::<u32>().unwrap()).max().unwrap();
        writeln!(shell, "nginx -s reload").unwrap();
        let is_new = |pid: &String| pid.parse::<u32>().unwrap() > newest + 1;
        workers.insert(eventually("a new worker", || Some(get(plain, "/")).filter(is_new)));
        // The log is in memory, and grows with the load.
        writeln!(shell, ": > /var/log/nginx/access.log").unwrap();
        memory.push(settled_memory());
    }
    wrk.kill();
    assert!(memory[memory.len() - 1] < memory[1] + (4 << 20), "{memory:?}");

    writeln!(shell, "cd /var/log/nginx; mv access.log old.log; nginx -s reopen").unwrap();
    eventually("a new log", || {
        get(plain, "/marker");
        let log = String::from_utf8(try_get(plain, "/log/access.log")?).unwrap();
        (log.contains("/marker") && try_get(plain, "/log/old.log").is_some()).then_some(())
    });
    let errors = get(plain, "/log/error.log");
    assert!(
        ["[alert]", "[emerg]", "[crit]"].iter().all(|level| !errors.contains(level)),
        "{errors}"
    );
}

#[test]
fn haproxy_balances_tokio_servers_checks_their_health_and_reloads() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run(&["--publish", "0:80", "--publish", "0:9999"]);
    let machine = run.arg(example("haproxy.toml")).start();
    let (address, master) = (machine.published("80/tcp"), machine.published("9999/tcp"));
    let command = |text: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(master).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        _ = writeln!(stream, "{text}; quit");
        _ = stream.read_to_string(&mut answer);
        answer
    };
    let backends = || (0..4).map(|_| get(address, "/")).collect::<BTreeSet<_>>();
    eventually("both servers", || (backends().len() == 2).then_some(()));
    withstands_load(&format!("http://{address}/"), &["-H", "Connection: close"]);

    let wrk = load(&format!("http://{address}/"), 3600, &[]);
    command("reload");
    eventually("the reload", || command("show proc").contains("1 [failed: 0]").then_some(()));
    wrk.kill();
    eventually("the old worker's end", || {
        (!command("show proc").contains("old workers")).then_some(())
    });

    sandbox.arrakis(&["stop", "left", "--state", &sandbox.state()]).finish().succeeded();
    machine.wait_for("Server web/left is DOWN");
    assert_eq!(backends(), ["right\n".to_owned()].into());
}

#[test]
fn a_go_server_serves() {
    let sandbox = Sandbox::new();
    let mut build = Command::new("go");
    build.args(["build", "-o", &sandbox.path("go-http/server")]).arg(example("go-http/main.go"));
    build.env_remove("GOROOT").env("GOCACHE", sandbox.path("cache")).finish().succeeded();
    let manifest = sandbox.write("go.toml", std::fs::read(example("go-http.toml")).unwrap());
    let (_machine, address) = serve(&sandbox, manifest.into(), 80);
    assert_eq!(get(address, "/spice"), "you asked for /spice\n");
    withstands_load(&format!("http://{address}/"), &[]);
    withstands_load(&format!("http://{address}/"), &["-H", "Connection: close"]);
}

#[test]
fn a_tokio_server_serves() {
    let sandbox = Sandbox::new();
    let (_machine, address) = serve(&sandbox, example("tokio-http.toml"), 8000);
    assert_eq!(get(address, "/"), "hello\n");
    withstands_load(&format!("http://{address}/"), &[]);
}

#[test]
fn pythons_server_serves() {
    let sandbox = Sandbox::new();
    let big = store_file(&sandbox);
    let (_machine, address) = serve(&sandbox, example("python-http.toml"), 80);
    assert!(get(address, "/").contains(r#"href="big""#));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(try_get(address, "/big").as_ref() == Some(&big)));
        }
    });
    // Its backlog is five.
    withstands_load(&format!("http://{address}/"), &["-c4"]);
}
