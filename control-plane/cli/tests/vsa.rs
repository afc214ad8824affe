//! `arrakis vsa`, as a user runs it.

use arrakis::state::State;
use caladan_log::{Log, sim::SimDisk};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const MIB: usize = 1 << 20;
const FIRST_AREA: &str = "area-1";

/// A working folder, with the state folder `state` in it.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a VSA `data` of 8 MiB.
    fn with_vsa() -> Self {
        let host = Self::new();
        host.ok("create data 8MiB");
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, words: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_arrakis"));
        command.arg("vsa").args(words.split(' ')).args(["--state", "state"]).current_dir(&self.0);
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    #[track_caller]
    fn ok(&self, words: &str) -> String {
        let (status, out, errors) = self.run(words);
        assert_eq!((status, errors.as_str()), (0, ""), "{words}: {out}");
        out
    }

    #[track_caller]
    fn refused(&self, words: &str, cause: &str) {
        let (status, _, errors) = self.run(words);
        assert_eq!((status, errors.lines().count()), (125, 1), "{words}: {errors}");
        assert!(errors.contains(cause), "{words}: {errors}");
    }

    /// Makes a file of noise.
    fn file(&self, name: &str, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
        fs::write(self.path(name), &bytes).unwrap();
        bytes
    }

    fn image(&self, name: &str) -> File {
        File::options()
            .read(true)
            .write(true)
            .open(self.path(&format!("state/{name}.img")))
            .unwrap()
    }

    fn start_of(&self, name: &str, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.image(name).read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn stored(&self) -> [Vec<u8>; 2] {
        [self.start_of("table", MIB), self.start_of(FIRST_AREA, 8 * MIB)]
    }

    fn flip(&self, name: &str, offset: usize) {
        let byte = self.start_of(name, offset + 1)[offset];
        self.image(name).write_all_at(&[!byte], offset as u64).unwrap();
    }
}

/// Each name under `path` with its mode, and its bytes and time or its link.
fn tree(path: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
        let (name, metadata) = (PathBuf::from(entry.file_name()), entry.metadata().unwrap());
        let content = if metadata.is_dir() {
            format!("{:?}", tree(&entry.path()))
        } else if metadata.is_symlink() {
            format!("{:?}", fs::read_link(entry.path()).unwrap())
        } else {
            format!("{:?}", (fs::read(entry.path()).unwrap(), metadata.modified().unwrap()))
        };
        found.insert(name, format!("{:o} {content}", metadata.permissions().mode()));
    }
    found
}

#[test]
fn areas_are_created_resized_and_removed() {
    let host = Host::with_vsa();
    host.ok("create cache 1000B --shared");
    host.ok("resize data 1GiB");
    assert_eq!(
        host.ok("list"),
        "NAME         SIZE  NAMESPACE  HOLDS\n\
         data        1 GiB  its own    nothing\n\
         cache       1 KiB  shared     nothing\n"
    );
    host.ok("remove data");
    assert_eq!(host.ok("check"), "the VSA table: sound\ncache: empty\n");
}

#[test]
fn bad_requests_change_nothing() {
    let host = Host::new();
    host.refused("list", "state folder state");
    host.refused("create a/b 1MiB", "name is 1 to");
    host.refused("create big 2TiB", "at most 1 TiB");
    host.refused("create data 100", "needs a unit");
    assert!(!host.path("state").exists());

    host.ok("create data 8MiB");
    let before = host.stored();
    host.refused("create data 1MiB", "it exists");
    host.refused("resize data 1TiB", "at most 64 GiB");
    for words in
        ["resize dta 1MiB", "remove dta", "check dta", "list dta", "get dta a", "put dta ."]
    {
        host.refused(words, "no VSA `dta`; it has data");
    }
    host.refused("put data missing", "No such file");
    host.refused("get data dump.rdb", "it is empty");
    let running = State::open(&host.path("state")).unwrap();
    host.refused("remove data", "in use");
    drop(running);
    assert!(host.stored() == before);

    (1..9).for_each(|number| drop(host.ok(&format!("create more{number} 1MiB"))));
    host.refused("create vast 1TiB", "too little free space");
    assert!(host.ok("list").ends_with("more8       1 MiB  shared     nothing\n"));
}

#[test]
fn a_vsa_in_several_extents_keeps_its_files_and_leaves_none_to_the_next() {
    let host = Host::new();
    let bytes = host.file("file", 20 * MIB);
    for words in
        ["create a 4MiB --shared", "create b 4MiB --shared", "resize a 32MiB", "put a file"]
    {
        host.ok(words);
    }
    assert!(host.ok("check").ends_with("a: sound file system\nb: empty\n"));
    host.ok("get a file back");
    assert!(fs::read(host.path("back")).unwrap() == bytes);
    host.ok("remove a --force");
    assert!(host.start_of("shared", 64 * MIB) == vec![0; 64 * MIB]);
}

#[test]
fn files_and_folders_come_back_as_they_went_in() {
    let host = Host::with_vsa();
    fs::create_dir_all(host.path("in/folder/empty")).unwrap();
    for (name, len) in [("in/none", 0), ("in/odd", 4097), ("in/folder/long", MIB + 1)] {
        host.file(name, len);
    }
    fs::write(host.path("in/zeros"), [0; 9000]).unwrap();
    fs::write(host.path("in").join(OsStr::from_bytes(b"\x1b[2J\xff")), "odd name").unwrap();
    fs::set_permissions(host.path("in/odd"), fs::Permissions::from_mode(0o500)).unwrap();
    symlink("/nowhere", host.path("in/link")).unwrap();
    host.ok("put data in");

    let before = host.stored();
    host.ok("get data /in out");
    assert!(tree(&host.path("in")) == tree(&host.path("out")));
    let listing = host.ok("list data in");
    assert!(listing.contains("4097  odd\n") && listing.contains("link -> /nowhere\n"), "{listing}");
    assert!(!listing.contains('\x1b'));
    assert!(host.ok("list").contains("a file system"));
    assert_eq!(host.ok("check data"), "the VSA table: sound\ndata: sound file system\n");
    assert!(host.stored() == before, "reading changed the store");
}

#[test]
fn nothing_is_replaced_or_erased_without_force() {
    let host = Host::with_vsa();
    let old = host.file("dump.rdb", 100);
    host.ok("put data dump.rdb");
    let new = host.file("dump.rdb", 200);
    host.refused("put data dump.rdb", "--force");
    host.refused("put data dump.rdb /data/dump.rdb", "from the VSA's own root");
    host.refused("put data dump.rdb folder/", "no such folder");
    host.refused("get data dump.rdb", "--force");
    host.refused("get data dump.rdb folder/", "no folder");
    host.refused("get data missing", "no such file");
    host.refused("remove data", "--force");
    host.ok("get data dump.rdb old");
    host.ok("put data dump.rdb --force");
    assert_eq!(fs::read(host.path("old")).unwrap(), old);
    host.ok("get data dump.rdb old --force");
    assert_eq!(fs::read(host.path("old")).unwrap(), new);

    host.ok("remove data --force");
    host.ok("create next 8MiB");
    assert!(host.ok("check").contains("next: empty"));
}

#[test]
fn a_put_that_does_not_fit_leaves_the_old_file_and_the_space() {
    let host = Host::with_vsa();
    let old = host.file("dump.rdb", MIB);
    host.ok("put data dump.rdb");
    let large = host.file("large", 9 * MIB);
    host.refused("put data large dump.rdb --force", "no space");
    assert_eq!(host.ok("list data"), "     1048576  dump.rdb\n");
    host.ok("get data dump.rdb old");
    assert!(fs::read(host.path("old")).unwrap() == old);
    host.ok("put data dump.rdb again");

    host.ok("resize data 32MiB");
    host.ok("put data large");
    host.refused("resize data 8MiB", "its file system needs");
    host.ok("get data large back");
    assert!(fs::read(host.path("back")).unwrap() == large);
}

#[test]
fn a_file_system_shrinks_to_the_size_that_it_names() {
    let host = Host::new();
    host.ok("create data 64MiB");
    let bytes = host.file("file", 3 * MIB);
    host.ok("put data file");
    let (_, _, refusal) = host.run("resize data 1MiB");
    let needed = refusal.split(' ').rev().nth(1).unwrap();
    host.ok(&format!("resize data {needed}KiB"));
    host.ok("check");
    host.ok("get data file back");
    assert!(fs::read(host.path("back")).unwrap() == bytes);
}

#[test]
fn damage_in_a_file_is_named_and_never_copied_out() {
    let host = Host::with_vsa();
    let bytes = host.file("dump.rdb", MIB);
    host.ok("put data dump.rdb");
    let image = host.start_of(FIRST_AREA, 8 * MIB);
    let block = image.chunks(4096).position(|block| block == &bytes[8192..][..4096]).unwrap();
    host.flip(FIRST_AREA, block * 4096 + 7);

    let before = host.stored();
    let (status, report, _) = host.run("check");
    assert!(status == 1 && report.contains("dump.rdb"), "{report}");
    host.refused("get data dump.rdb back", "damaged");
    assert_eq!(fs::read_dir(&host.0).unwrap().count(), 2, "a partial copy was left");
    assert!(host.stored() == before);
}

#[test]
fn a_log_is_checked_and_neither_cut_nor_formatted_over() {
    let host = Host::with_vsa();
    let mut log = Log::open(SimDisk::new(MIB as u64, 0)).unwrap();
    log.append(b"entry").unwrap();
    host.image(FIRST_AREA).write_all_at(&log.close().unwrap().image(), 0).unwrap();

    assert!(host.ok("check").contains("data: sound Caladan log, entries: 1"));
    host.file("file", 1);
    host.refused("put data file", "a Caladan log, not a file system");
    host.refused("resize data 1020KiB", "its Caladan log needs 1024 KiB");
    host.ok("resize data 1MiB");
    host.flip(FIRST_AREA, 8192 + 40);
    let (status, report, _) = host.run("check");
    assert!(status == 1 && report.contains("data: the log is damaged at byte 8192"), "{report}");
}

#[test]
fn unknown_data_is_neither_cut_nor_formatted_over() {
    let host = Host::with_vsa();
    host.image(FIRST_AREA).write_all_at(b"an application's own", 5 * MIB as u64).unwrap();
    host.file("file", 1);
    let before = host.stored();
    host.refused("put data file", "not an Arrakis file system");
    host.refused("resize data 5MiB", "data past that point");
    assert!(host.ok("check").contains("data: not checked"));
    assert!(host.stored() == before);
    host.ok("resize data 6MiB");
}

#[test]
fn a_damaged_foreign_newer_or_truncated_table_is_left_untouched() {
    let host = Host::with_vsa();
    host.flip("table", 40);
    let (status, report, _) = host.run("check");
    assert!(status == 1 && report.contains("one of its two copies"), "{report}");
    assert!(host.ok("list").contains("data"));
    host.flip("table", MIB / 2 + 40);
    assert_eq!(
        host.run("check"),
        (1, "the VSA table: both copies are damaged\n".into(), "".into())
    );

    for (bytes, offset, cause) in
        [(&b""[..], 0, "damaged"), (&[2], 8, "newer format 2"), (b"elsewhere", 0, "not an Arrakis")]
    {
        for copy in [0, MIB as u64 / 2] {
            host.image("table").write_all_at(bytes, copy + offset).unwrap();
        }
        let before = host.stored();
        host.refused("create other 1MiB", cause);
        assert!(host.stored() == before);
    }
    host.image("table").set_len(4096).unwrap();
    host.refused("list", "table.img is truncated");
}

/// The file is one copy of a table written by format version 1, and must never be regenerated.
#[test]
fn a_version_1_table_still_opens() {
    let host = Host::with_vsa();
    for copy in [0, MIB as u64 / 2] {
        host.image("table").write_all_at(include_bytes!("fixtures/vsa-table-v1"), copy).unwrap();
    }
    assert_eq!(
        host.ok("list"),
        "NAME           SIZE  NAMESPACE  HOLDS\n\
         cache         1 GiB  its own    nothing\n\
         v1.logs      12 KiB  its own    nothing\n"
    );
}
