//! A bar for each system in each main row. Rows differ in their units, so each has its own scale.

use super::figure::rounded;
use super::sheet::Row;
use anyhow::Result;
use plotters::prelude::*;
use std::path::Path;

const WIDTH: i32 = 720;
const LINE: i32 = 18;
const BARS_START: i32 = 110;
const LONGEST_BAR: f64 = 520.0;
/// By system.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0xd9, 0x73, 0x0d),
    RGBColor(0x3b, 0x6e, 0xa5),
    RGBColor(0x7a, 0x9f, 0xc7),
    RGBColor(0xb4, 0xc7, 0xdc),
    RGBColor(0x5a, 0x9a, 0x68),
];

pub fn draw(title: &str, rows: &[Row], path: &Path) -> Result<()> {
    let rows: Vec<_> = rows.iter().filter(|row| !row.measure.starts_with(' ')).collect();
    let lines = 2 + rows.iter().map(|row| row.figures.len() as i32 + 2).sum::<i32>();
    let area = SVGBackend::new(path, (WIDTH as u32, (lines * LINE) as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let write = |text: &str, x: i32, y: i32| {
        area.draw(&Text::new(text, (x, y + 3), ("sans-serif", 15).into_font()))
    };
    write(title, 8, 4)?;
    let mut y = 2 * LINE;
    for row in rows {
        write(&row.measure, 8, y)?;
        let samples = row.figures.values().flat_map(|figure| &figure.0);
        let most = samples.copied().fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| BARS_START + (value / most * LONGEST_BAR) as i32;
        for (&system, figure) in &row.figures {
            y += LINE;
            let median = figure.median().unwrap_or_default();
            let [least, most] = figure.range().map(x);
            let bar = [(BARS_START, y + 1), (x(median), y + LINE - 1)];
            area.draw(&Rectangle::new(bar, COLOURS[system as usize].filled()))?;
            area.draw(&PathElement::new([(least, y + LINE / 2), (most, y + LINE / 2)], BLACK))?;
            write(system.title(), 20, y)?;
            write(&rounded(median), most + 6, y)?;
        }
        y += 2 * LINE;
    }
    Ok(area.present()?)
}
