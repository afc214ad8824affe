//! The POSIX layer in its corners: races, awkward endings, and the end of the memory grant.

use arrakis_tests::{Launch, Sandbox, same_as_linux};

#[test]
fn processes_end_and_are_collected_as_on_linux() {
    same_as_linux("corners/ending", &[], &[], &[]);
}

#[test]
fn threads_share_an_epoll_and_a_name_as_on_linux() {
    same_as_linux("corners/races", &[], &["--cpus", "2"], &[]);
}

#[test]
fn what_cannot_be_done_is_refused() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("corners/refusals", &[]);
    let expected = "\
        discard: EINVAL\n\
        grow: ENOMEM\n\
        still: a\n\
        nested 5: ELOOP\n\
        site: e9, then f, pid 2\n\
        below a stack: signal 11, within: 0\n\
        signals to the keeper: 0\n";
    assert_eq!(sandbox.run(&["--", &program]).finish().succeeded(), expected);
}

#[test]
fn the_end_of_the_grant_costs_one_call_or_one_process() {
    let sandbox = Sandbox::new();
    let manifest = format!(
        r#"[[app]]
        name = "brim"
        command = ["{}"]
        memory = "32MiB"
        vsa = [{{ name = "data", size = "256MiB", mount = "/data" }}]"#,
        sandbox.compile("corners/brim", &[])
    );
    let expected = "\
        interests refused: 0\n\
        execve: ENOMEM\n\
        file: ENOMEM\n\
        pipe: ENOMEM\n\
        afterwards: 65536 0\n\
        reading into too much: signal 9\n\
        calling at the brim: signal 9, then 1\n";
    assert_eq!(
        sandbox.run(&[&sandbox.write("brim.toml", manifest)]).finish().succeeded(),
        expected
    );
}
