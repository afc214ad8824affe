//! Makes `docs/compatibility.md` from the POSIX layer's table of system calls.

use arrakis_tests::workspace;
use std::fmt::Write;
use std::fs;

#[path = "../../../dataplane-lib/posix/src/table.rs"]
mod source;

/// Calls, each a constant's name and its number, and a remark on them.
pub struct Row(pub &'static [(&'static str, u32)], pub &'static str);

#[macro_export]
macro_rules! table {
    (
        $($area:literal { $($($served:ident)|+ => $handler:expr $(, but $lack:literal)?;)* })*
        forwarded { $($($forwarded:ident)+ $(, but $host_lack:literal)?;)* }
        declined { $($($declined:ident)+ => $errno:ident, $excuse:literal;)* }
        refused { $($reason:literal: $($refused:ident)+;)* }
    ) => {
        use super::Row;
        use linux_raw_sys::general::*;

        pub const SERVED: &[(&str, &[Row])] = &[
            $(($area, &[$(Row(&[$((stringify!($served), $served)),+], concat!($($lack)?))),*]),)*
            ("The host's own", &[$(
                Row(&[$((stringify!($forwarded), $forwarded)),+], concat!($($host_lack)?))
            ),*]),
        ];
        pub const DECLINED: &[Row] = &[$(
            Row(&[$((stringify!($declined), $declined)),+], concat!(stringify!($errno), ". ", $excuse))
        ),*];
        pub const REFUSED: &[Row] = &[$(Row(&[$((stringify!($refused), $refused)),+], $reason)),*];
    };
}

fn served() -> impl Iterator<Item = &'static Row> {
    source::SERVED.iter().flat_map(|(_, rows)| *rows)
}

fn names<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    let calls = rows.into_iter().flat_map(|row| row.0);
    calls.map(|(name, _)| format!("`{}`", &name["__NR_".len()..])).collect()
}

fn section<'a>(page: &mut String, head: &str, rows: impl IntoIterator<Item = &'a Row>) {
    writeln!(page, "\n{head}\n|---|---|").unwrap();
    for row in rows {
        writeln!(page, "| {} | {} |", names([row]).join(", "), row.1).unwrap();
    }
}

fn page() -> String {
    let is_whole = |row: &&Row| row.1.is_empty();
    let partial = || served().filter(|row| !is_whole(row));
    let mut page = format!(
        "# Compatibility\n\n\
         Programs are unmodified Linux binaries. [Some are tested](posix.md#programs-that-are-tested), and a few things\n\
         [differ from Linux](posix.md#where-it-differs-from-linux). `arrakis run --trace` shows the calls that yours makes.\n\n\
         Of Linux's x86-64 system calls, the [POSIX layer](posix.md) serves {}, serves {} in part and \
         refuses {}.\nThis page is made from [`table.rs`](../dataplane-lib/posix/src/table.rs) by\n\
         `ARRAKIS_UPDATE=1 cargo xtask test --system compatibility`.\n\n\
         ## Served\n\n| Area | Calls |\n|---|---|\n",
        names(served().filter(is_whole)).len(),
        names(partial()).len(),
        names(source::DECLINED.iter().chain(source::REFUSED)).len(),
    );
    for (area, rows) in source::SERVED {
        writeln!(page, "| {area} | {} |", names(rows.iter().filter(is_whole)).join(", ")).unwrap();
    }
    section(&mut page, "## Partly served\n\n| Call | Limit |", partial());
    let silent = "Linux may give these answers too, so they are not logged.\n\n| Calls | Answer |";
    section(&mut page, &format!("## Refused\n\n{silent}"), source::DECLINED);
    let logged = "The rest give ENOSYS, and each is named once on standard error.";
    section(&mut page, &format!("{logged}\n\n| Calls | Why |"), source::REFUSED);
    page
}

#[test]
fn the_table_lists_every_call_once() {
    let rows = served().chain(source::DECLINED).chain(source::REFUSED);
    let mut numbers: Vec<_> = rows.flat_map(|row| row.0).map(|&(_, number)| number).collect();
    numbers.sort();
    assert_eq!(numbers, (0..=335).chain(424..=469).collect::<Vec<_>>());
}

#[test]
fn the_page_is_current() {
    let path = workspace().join("docs/compatibility.md");
    if std::env::var_os("ARRAKIS_UPDATE").is_some() {
        fs::write(&path, page()).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == page();
    assert!(is_current, "run `ARRAKIS_UPDATE=1 cargo xtask test --system compatibility`");
}
