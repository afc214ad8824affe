use super::*;

const CACHE: &str = r#"[[app]]
name = "cache"
command = ["redis-server", "--dir", "/data"]
address = "10.0.2.15/24"
ports = ["6379/tcp"]
memory = "256MiB"
vsa = [{ name = "cache", size = "1GiB", mount = "/data" }]
"#;

fn plan(text: &str, options: &Run) -> Result<Plan, String> {
    let manifest =
        Manifest::parse(text).map_err(|(line, cause)| format!("line {line}: {cause}"))?;
    Plan::merge(manifest, "base".as_ref(), options).map_err(|error| format!("{error:#}"))
}

#[test]
fn other_spellings_of_a_manifest_read_as_the_clean_one() {
    let clean = Manifest::parse(CACHE).unwrap();
    for variant in [
        CACHE.replace('\n', "\r\n"),
        format!("\u{feff}{CACHE}"),
        CACHE.trim_end().into(),
        CACHE.replace("1GiB", "1 gib").replace("256MiB", "0.25G"),
        CACHE.replace("\"6379/tcp\"", "6379"),
        CACHE.replace("6379/tcp", "6379 - 6379 / TCP"),
        format!("{CACHE}restart = 'never'\nrate = {{ network = 'none', storage = [] }}"),
    ] {
        assert_eq!(Manifest::parse(&variant).as_ref(), Ok(&clean), "{variant}");
    }
}

#[test]
fn each_mistake_is_named_in_one_line() {
    let second = |keys: &str| format!("{CACHE}[[app]]\ncommand = ['x']\n{keys}");
    for (text, cause) in [
        (CACHE.replace("memory", "memroy"), "line 6: unknown key `memroy`"),
        (CACHE.replace("mount", "at").replace('\n', "\r\n"), "line 7: unknown key `at`"),
        (format!("[machine]\ncores = 2\n{CACHE}"), "line 2: unknown key `cores`"),
        (CACHE.replace("name = \"cache\"\n", ""), "line 1: missing key `name`"),
        (CACHE.replace("[[app]]", "[app]"), "expected a list"),
        (CACHE.replace("256MiB", "256MB"), "line 6: `256MB` could count in 1000s"),
        (CACHE.replace("\"256MiB\"", "256"), "line 6: the size `256` needs a unit"),
        (CACHE.replace("256MiB", "1MiB"), "too little memory"),
        (CACHE.replace("/24", ""), "line 4: `10.0.2.15` is not an IPv4 address with a prefix"),
        (CACHE.replace("2.15", "2.255"), "not the address of a host"),
        (CACHE.replace("6379/tcp", "70000"), "line 5: `70000` is not a port"),
        (CACHE.replace("6379/tcp", "9-7"), "run backwards"),
        (CACHE.replace("tcp", "sctp"), "neither tcp nor udp"),
        (CACHE.replace("1GiB", "2TiB"), "up to 1 TiB"),
        (CACHE.replace("\"/data\" }", "\"data\" }"), "must start with /"),
        (CACHE.replace("\"/data\" }", "\"/\" }"), "cannot be mounted at /"),
        (format!("{CACHE}gateway = '10.0.3.1'"), "gateway 10.0.3.1"),
        (format!("{CACHE}publish = ['80']"), "80/tcp, which is not among its `ports`"),
        (format!("{}publish = [6379]", CACHE.replace("10.0.2", "10.1.1")), "built-in network"),
        (format!("{CACHE}env = {{ 'A=B' = 'c' }}"), "cannot name an environment variable"),
        (second("name = 'cache'"), "same name"),
        (second("name = 'b'\naddress = '10.0.2.15/24'"), "already granted to \"cache\""),
        (second("name = 'b'\nvsa = [{ name = 'cache', size = '1G' }]"), "already granted"),
        (second("name = 'b'\nvsa = [{ name = 'cache', writable = false }]"), "already granted"),
        (second("name = 'b'\ncpus = [1]"), "names CPU 1"),
        (second("name = 'b'\ncpus = []"), "line 11: an application's `cpus` lists"),
        (second("name = 'b'\ncpus = 2"), "line 11: an application's `cpus` lists"),
        (second("name = 'b'\npublish = ['80:1', '80:2']"), "`b` publishes twice on port 80"),
        (second("name = 'b'\nquota.threads = 0"), "quota of threads"),
        (second("name = 'b'\nrate.network = '10mb/s'"), "line 11: `10mb/s` could be bits or bytes"),
        (second("name = 'b'\ndoorbells.ring = ['jobs']"), "no application waits"),
        (
            second("name = 'b'\nimport = [{ name = 'x', mount = '/x' }]"),
            "no other application exports",
        ),
        (
            second(
                "name = 'b'\nimport = [{ name = 'x', mount = '/x' }, { name = 'x', mount = '/y' }]",
            ),
            "twice",
        ),
        (second("name = 'b'\nexport = [{ name = 'x', path = '/x' }]"), "none of its mounted VSAs"),
        (second("name = 'b'\nquota.threads = '8'"), "a whole number below 2^32, without quotes"),
        (
            second("name = 'b'\nrate = '1MB/s'"),
            "line 11: invalid type: string \"1MB/s\", expected a table",
        ),
        (second("name =\u{a0}'b'"), "the line has U+00A0"),
        (String::new(), "no [[app]]"),
    ] {
        let error = plan(&text, &Run::default()).unwrap_err();
        assert!(error.contains(cause) && !error.contains('\n'), "{error}\nin\n{text}");
    }
}

#[test]
fn options_override_a_manifest_and_defaults_complete_it() {
    let text = format!(
        "[machine]\ncpus = 4\nstate = 'disks'\n{CACHE}publish = [6379]\nenv = {{ A = '1', B = '2' }}\n\
         [[app]]\nname = 'echo'\ncommand = ['echo']\npublish = ['7007:7/udp']\ncopy = ['a:/b']"
    );
    let publish = vec!["0:7/udp".parse().unwrap()];
    let options = Run { cpus: Some(2), env: vec!["B=x=y".into()], publish, ..Run::default() };
    let plan = plan(&text, &options).unwrap();
    let [cache, echo] = &plan.applications[..] else { panic!("two applications") };
    assert_eq!((plan.cpus, plan.state.as_deref()), (2, Some("base/disks".as_ref())));
    assert_eq!((&cache.published, &echo.published), (&vec![], &options.publish));
    assert_eq!(["A", "B"].map(|name| &cache.environment[OsStr::new(name)]), ["1", "x=y"]);
    assert_eq!([&cache.directory, &echo.directory], ["/data", "/"].map(Path::new));
    assert_eq!(echo.address, Ipv4Addr::new(10, 0, 2, 16));
    assert_eq!(echo.grant.addresses[0].gateway, Some(GATEWAY.into()));
    assert_eq!(echo.grant.ports, [(Protocol::Udp, PortRange { first: 7, last: 7 })]);
    assert_eq!(echo.copies, ["base/a:/b".parse().unwrap()]);
}

#[test]
fn the_machine_covers_the_grants_or_is_refused() {
    let with = |memory| Run { command: vec!["a b".into()], memory, ..Run::default() };
    let settled = |options: Run| {
        let mut plan = Plan::new(&options).unwrap();
        plan.settle_memory(10 * MIB, None)
            .map(|machine| (machine / MIB, plan.applications[0].grant.memory / MIB))
    };
    assert_eq!(settled(with(None)).unwrap(), (1133, 1024));
    assert_eq!(settled(with(Some(Size(256 * MIB)))).unwrap(), (256, 176));
    for (memory, cause) in [(36 * MIB, "too little memory"), (u64::MAX, "too much memory")] {
        assert!(settled(with(Some(Size(memory)))).unwrap_err().to_string().starts_with(cause));
    }
}

pub fn examples() -> Vec<PathBuf> {
    let examples =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let manifests = examples.map(|entry| entry.unwrap().path()).filter(|path| {
        path.extension().is_some_and(|extension| extension == "toml")
            && !path.ends_with("Cargo.toml")
    });
    manifests.collect()
}

#[test]
fn every_example_is_a_sound_manifest() {
    let plans = examples()
        .into_iter()
        .map(|path| Plan::new(&Run { manifest: Some(path), ..Run::default() }).unwrap());
    assert_ne!(plans.count(), 0);
}
