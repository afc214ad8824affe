//! Verifying a stopped store.

use super::contents::Contents;
use super::store::{Source, Store, is_damaged_table};
use super::{print, printable};
use anyhow::Result;
use arrakis_policy::vsa::Area;
use std::process::ExitCode;

/// What is sound about something, or each thing that is not.
type Finding = Result<String, Vec<String>>;

pub fn check(source: Source, name: Option<&str>) -> Result<ExitCode> {
    let store = match Store::read(source) {
        Err(error) if is_damaged_table(&error) => {
            report("the VSA table", Err(vec!["both copies are damaged".into()]))?;
            return Ok(ExitCode::FAILURE);
        }
        opened => opened?,
    };
    let areas = match name {
        Some(name) => std::slice::from_ref(store.area(name)?),
        None => store.table.list(),
    };
    let mut is_sound = report("the VSA table", check_table(&store))?;
    for area in areas {
        let finding =
            check_area(&store, area).unwrap_or_else(|error| Err(vec![format!("{error:#}")]));
        is_sound &= report(&area.name, finding)?;
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_table(store: &Store) -> Finding {
    match store.table.sound_copies() {
        1 => Err(vec!["one of its two copies is damaged or behind; the next run mends it".into()]),
        _ => Ok("sound".into()),
    }
}

fn check_area(store: &Store, area: &Area) -> Result<Finding> {
    Ok(match Contents::of(store, area)? {
        Contents::Empty => Ok("empty".into()),
        Contents::Unknown => {
            Ok("not checked: it is neither a file system nor a Caladan log".into())
        }
        Contents::Log { .. } => {
            let summary = caladan_log::check(&mut store.view(area)?)?;
            Ok(format!("sound Caladan log, entries: {}", summary.entries))
        }
        Contents::FileSystem(_) => match arrakis_fs::check(store.view(area)?)?.damage {
            damage if damage.is_empty() => Ok("sound file system".into()),
            damage => Err(damage),
        },
    })
}

fn report(subject: &str, finding: Finding) -> Result<bool> {
    let is_sound = finding.is_ok();
    for line in finding.map_or_else(|damage| damage, |sound| vec![sound]) {
        print(&format!("{subject}: {}\n", printable(line.as_bytes())))?;
    }
    Ok(is_sound)
}
