//! Each root directory is unpacked from the real boot image, and then judged by Linux and its ld.so.

use super::*;
use crate::{boot, options::Run, plan::Plan};
use arrakis_abi::root::{Content as Stored, Launch};
use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::os::unix::{ffi::OsStrExt, fs::FileExt, fs::PermissionsExt};
use std::process::Command;
use tempfile::TempDir;

fn gather(command: &Path, copies: &[String]) -> Result<(Launch, Vec<u8>)> {
    let copy = copies.iter().map(|copy| copy.parse().unwrap()).collect();
    let options = Run { command: vec![command.into()], copy, ..Run::default() };
    let mut plan = Plan::new(&options)?;
    let root =
        Root::gather(&plan.applications[0], &plan.applications, &Search::from_environment()?)?;
    let mut file = boot::write(&mut plan, &[root], "/bin/true".as_ref(), None, &options)?.file;
    let mut image = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut image))?;
    let machine: arrakis_abi::boot::Machine = postcard::from_bytes(&image)?;
    assert_eq!(machine.loader.of(&image).unwrap(), fs::read("/bin/true")?);
    let root = machine.applications[0].root.of(&image).unwrap();
    Ok((postcard::from_bytes(root)?, root.into()))
}

/// Runs the program with nothing but its root directory, and returns what it prints.
fn run_alone(command: &Path, copies: &[String]) -> String {
    let (launch, image) = gather(command, copies).unwrap();
    assert_eq!(launch.arguments, [command.as_os_str().as_bytes()]);
    let root = TempDir::new().unwrap();
    for entry in launch.entries {
        let path = root.path().join(OsStr::from_bytes(&entry.path[1..]));
        match entry.content {
            Stored::Directory => fs::create_dir(path),
            Stored::Symlink(target) => std::os::unix::fs::symlink(OsStr::from_bytes(&target), path),
            Stored::File(span) => {
                assert!(span.offset.is_multiple_of(4096));
                fs::write(&path, span.of(&image).unwrap()).unwrap();
                fs::set_permissions(path, PermissionsExt::from_mode(entry.mode.into()))
            }
        }
        .unwrap();
    }
    // ld.so learns $ORIGIN from /proc.
    fs::create_dir(root.path().join("proc")).unwrap();
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--root"]);
    let output = unshare.arg(root.path()).arg(OsStr::from_bytes(&launch.program)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn shell(folder: &TempDir, script: &str) {
    assert!(
        Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success()
    );
}

fn refusal(command: &Path, copies: &[String]) -> String {
    format!("{:#}", gather(command, copies).unwrap_err())
}

const LIBRARIES: &str = r#"
    mkdir bin lib
    echo 'int inner(void) { return 42; }' | cc -xc - -shared -fPIC -o lib/libinner.so
    echo 'int inner(void); int outer(void) { return inner(); }' |
        cc -xc - -shared -fPIC -o lib/libouter.so -Llib -linner
    echo '#include <stdio.h>
          #include <pthread.h>
          int outer(void); int main(void) { printf("%d", outer()); pthread_exit(0); }' |
        cc -xc - -o bin/real -Llib -louter -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib'
    ln -s bin/real link
"#;

#[test]
fn libraries_are_where_ld_so_looks() {
    let folder = TempDir::new().unwrap();
    shell(&folder, LIBRARIES);
    assert_eq!(run_alone(&folder.path().join("link"), &[]), "42");

    shell(&folder, "mv lib/libinner.so .");
    let error = refusal(&folder.path().join("link"), &[]);
    assert!(error.starts_with("cannot find the library libinner.so, which"), "{error}");
    let copy = format!("{}/libinner.so:/usr/lib", folder.path().display());
    assert_eq!(run_alone(&folder.path().join("link"), &[copy]), "42");
}

#[test]
fn scripts_and_copied_programs_bring_what_they_need() {
    let folder = TempDir::new().unwrap();
    shell(
        &folder,
        r"mkdir -p files/deep; echo text >files/deep/file; ln -s deep/file files/link
          printf '#!/usr/bin/env sh\n/bin/cat /srv/link /etc/hosts\n' >script; chmod +x script",
    );
    let copies = [format!("{}/files:/srv", folder.path().display()), "/bin/cat".into()];
    let printed = run_alone(&folder.path().join("script"), &copies);
    assert_eq!(printed, "text\n127.0.0.1 localhost\n::1 localhost\n10.0.2.15 script\n");
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let folder = TempDir::new().unwrap();
    shell(
        &folder,
        r#"echo hello >text; : >empty; mkdir folder; mkfifo fifo; head -c 5000 /bin/true >short
           cp /bin/true arm; printf '\267' | dd of=arm bs=1 seek=18 conv=notrunc status=none
           printf '#!/bin/sh\r\n' >windows; echo '#!/no/shell' >orphan; echo \#!"$PWD/loop" >loop
           echo 'int x;' | cc -xc -c - -o object; chmod +x *; cp /bin/true plain; chmod -x plain"#,
    );
    for (name, cause) in [
        ("absent", "cannot find the program"),
        ("text", "neither an x86-64 ELF program nor"),
        ("empty", "neither an x86-64 ELF program nor"),
        ("folder", "is not a file"),
        ("fifo", "is not a file"),
        ("short", "truncated or damaged"),
        ("arm", "another processor"),
        ("windows", "carriage return"),
        ("orphan", "cannot find the interpreter /no/shell"),
        ("loop", "too many #! interpreters"),
        ("object", "not a linked program"),
        ("plain", "not marked executable"),
    ] {
        let error = refusal(&folder.path().join(name), &[]);
        assert!(error.contains(cause) && error.contains(name), "{error}");
    }
    for (copy, cause) in [
        ("absent", "No such file"),
        ("fifo", "not a file, a folder or a link"),
        ("text:/data/text", "would hide /data/text"),
        ("text:/etc/passwd/text", "both a file and a folder"),
    ] {
        let error = refusal("true".as_ref(), &[format!("{}/{copy}", folder.path().display())]);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn no_damage_to_an_elf_file_causes_a_panic() {
    let (whole, file) = (fs::read("/bin/true").unwrap(), tempfile::NamedTempFile::new().unwrap());
    let parsed = elf::ElfBytes::<elf::endian::LittleEndian>::minimal_parse(&whole).unwrap();
    let dynamic = parsed.segments().unwrap().iter().find(|one| one.p_type == elf::abi::PT_DYNAMIC);
    let dynamic = dynamic.map(|one| one.p_offset..one.p_offset + one.p_filesz).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let rounds = if std::env::var_os("ARRAKIS_LONG").is_some() { 200_000 } else { 1000 };
    let refused = (0..rounds).filter(|_| {
        file.as_file().write_all_at(&whole, 0).unwrap();
        for _ in 0..random.u8(1..9) {
            // The headers and the interpreter's name, or the list of libraries.
            let place = if random.bool() { random.u64(..850) } else { random.u64(dynamic.clone()) };
            let byte = [0, 0xff, random.u8(..)][random.usize(..3)];
            file.as_file().write_all_at(&[byte; 8][..random.usize(1..9)], place).unwrap();
        }
        Binary::read(file.path()).is_err()
    });
    assert!((1..rounds).contains(&refused.count()));
}
