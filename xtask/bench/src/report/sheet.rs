//! One experiment's rows: printed as they come, and saved at the end as JSON and a plot.

use super::figure::{Figure, rounded};
use crate::system::System;
use anyhow::{Context, Result};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::sync::Mutex;

pub struct Row {
    /// Indented if it belongs to the row above.
    pub measure: String,
    pub figures: BTreeMap<System, Figure>,
    /// Ours over the rival's that the target names, or else over tuned Linux's.
    pub ratio: Option<f64>,
    pub target: Option<Verdict>,
}

#[derive(serde::Serialize)]
pub struct Verdict {
    pub text: String,
    pub met: Option<bool>,
}

struct Sheet {
    columns: Vec<System>,
    rows: Vec<Row>,
}

static SHEET: Mutex<Sheet> = Mutex::new(Sheet { columns: Vec::new(), rows: Vec::new() });

fn host() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let models: Vec<_> =
        cpus.lines().filter_map(|line| line.strip_prefix("model name\t: ")).collect();
    format!("{} x {}", models.len(), models.first().unwrap_or(&"unknown CPU"))
}

pub fn begin(processor: &str, columns: Vec<System>) {
    println!("Host: {}; {processor}", host());
    println!(
        "Each figure is the median of the rounds ± half their range. Ratios are taken round by round.\n"
    );
    line(
        "Measure",
        columns.iter().map(|system| format!("{}      ", system.title())),
        "Ratio",
        "Target",
    );
    SHEET.lock().unwrap().columns = columns;
}

/// Says on a terminal what is being done, until the next line replaces it.
pub fn progress(doing: &str) {
    if stderr().is_terminal() {
        eprint!("\x1b[K{doing}\r");
    }
}

pub(super) fn add(row: Row) {
    let mut sheet = SHEET.lock().unwrap();
    let cell = |system| row.figures.get(system).map(Figure::to_string).unwrap_or_default();
    let ratio = row.ratio.map(|ratio| rounded(ratio) + "x").unwrap_or_default();
    let target = row.target.as_ref().map(|Verdict { text, met }| {
        format!("{text}{}", met.map_or("", |met| if met { ": met" } else { ": MISSED" }))
    });
    line(&row.measure, sheet.columns.iter().map(cell), &ratio, &target.unwrap_or_default());
    sheet.rows.push(row);
}

fn line(measure: &str, cells: impl Iterator<Item = String>, ratio: &str, target: &str) {
    progress("");
    let cells: String = cells.map(|cell| format!("{cell:>19}")).collect();
    println!("{}", format!("{measure:<56}{cells}{ratio:>7}  {target}").trim_end());
}

pub fn save(experiment: &str, processor: &str, folder: &Path) -> Result<()> {
    let rows = &SHEET.lock().unwrap().rows;
    let mut parent = "";
    let mut described = Vec::new();
    for Row { measure, figures, ratio, target } in rows {
        let is_part = measure.starts_with(' ');
        parent = if is_part { parent } else { measure };
        let describe = |figure: &Figure| json!({ "median": figure.median(), "spread_percent": figure.spread(), "samples": figure.0 });
        let figures: BTreeMap<_, _> =
            figures.iter().map(|(system, figure)| (system, describe(figure))).collect();
        described.push(json!({
            "measure": measure.trim(), "of": is_part.then_some(parent),
            "figures": figures, "ratio": ratio, "target": target,
        }));
    }
    let document = json!({ "experiment": experiment, "host": host(), "processor": processor, "rows": described });
    let path = folder.join(experiment);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path.with_extension("json"), format!("{document:#}\n")))
        .with_context(|| format!("cannot save the results in {}", folder.display()))?;
    let title = format!("{experiment}: {processor}, on {}", host());
    super::plot::draw(&title, rows, &path.with_extension("svg"))?;
    println!("\nSaved {}.json and .svg", path.display());
    Ok(())
}
