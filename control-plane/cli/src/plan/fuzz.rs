//! Mutations of the example manifests. Each gives a plan or a refusal, and never a panic.

use super::*;
use crate::mediation;
use fastrand::Rng;

/// The keys that no example has.
const RARE: &str = r#"
    [machine]
    memory = "2GiB"
    tap = "tap0"
    [[app]]
    name = "rare"
    command = ["true"]
    env = { A = "b" }
    cpus = [0]
    address = "10.0.2.20/24"
    gateway = "10.0.2.1"
    ipv6 = { address = "fd00::15/64", gateway = "fe80::1" }
    quota = { threads = 8, processes = 2, handles = 64, pinned = "8MiB" }
    rate = { network = ["10Mbit/s", "2kpps"], storage = "1.5MiB/s" }
    enforce = true
    doorbells = { wait = ["jobs"], ring = ["jobs"] }
    vsa = [{ name = "old", writable = false, mount = "/old" }]"#;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "0", "1", "-1", "32", "128", "255", "65535", "4294967295", "18446744073709551615", "16777215TiB",
    "99999999999999999999", ".", "..", "/", "-", ":", "::", "_", " ", "\\n", "\\u0000", "é", "İ", "\u{a0}",
    "B", "TiB", "Kib/s", "k", "ps", "true", "[", "]", "{", "}", "\"", "=", "\n",
];

/// Runs of letters, runs of digits, and single other characters.
fn tokens(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let characters: Vec<char> = lines.flat_map(|line| line.chars().chain(['\n'])).collect();
    let are_alike = |a: &char, b: &char| {
        a.is_alphabetic() && b.is_alphabetic() || a.is_numeric() && b.is_numeric()
    };
    characters.chunk_by(are_alike).map(String::from_iter).collect()
}

fn mutate(corpus: &[Vec<String>], rng: &mut Rng) -> String {
    let mut text = rng.choice(corpus).unwrap().clone();
    if rng.u8(..4) == 0 {
        text.extend_from_slice(rng.choice(corpus).unwrap());
    }
    for _ in 0..rng.u8(1..4) {
        // Mostly within a value, since the syntax is another crate's.
        let is_value =
            |&at: &usize| text[..at].iter().filter(|token| *token == "\"").count() % 2 == 1;
        let places = [(); 4].map(|()| rng.usize(..text.len()));
        let at = places.into_iter().find(is_value).unwrap_or(places[0]);
        let (word, other) = (*rng.choice(WORDS).unwrap(), rng.choice(corpus).unwrap());
        match rng.u8(..4) {
            0 => text[at] += word,
            1 => text[at] = rng.choice(other).unwrap().clone(),
            _ => text[at] = word.into(),
        }
    }
    text.concat()
}

/// All that `arrakis check` does, short of looking for files.
fn check(text: &str) -> Option<String> {
    let options = Run { state: Some("/nonexistent".into()), ..Run::default() };
    let mut plan = Plan::merge(Manifest::parse(text).ok()?, "base".as_ref(), &options).ok()?;
    let (mediator, placements) = (mediation::grant(&plan).ok()?, mediation::foresee(&plan).ok()?);
    let memory = plan.settle_memory(MIB, mediator.as_ref()).ok()?;
    Some(plan.summary(memory, &placements))
}

#[test]
fn no_manifest_causes_a_panic() {
    let mut paths = tests::examples();
    paths.sort();
    let examples = paths.iter().map(|path| std::fs::read_to_string(path).unwrap());
    let corpus: Vec<_> =
        examples.chain([RARE; 4].map(Into::into)).map(|text| tokens(&text)).collect();
    let rounds = if std::env::var_os("ARRAKIS_LONG").is_some() { 100_000 } else { 1500 };
    let accepted = (0..rounds).filter(|&seed| {
        let text = mutate(&corpus, &mut Rng::with_seed(seed));
        let outcome = std::panic::catch_unwind(|| check(&text));
        outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")).is_some()
    });
    assert!((rounds / 20..rounds).contains(&(accepted.count() as u64)));
}
