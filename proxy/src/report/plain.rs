//! A report as text for a terminal, and as Markdown for a CI job's summary.

use fetchfence_policy::Inert;

use super::Report;
use super::sections::{Column, Section};

/// Rows of one section. GitHub drops a summary that is over a mebibyte.
const ROWS: usize = 50;
const MARKDOWN_CELL: usize = 300;

pub(super) fn text(report: &Report) -> String {
    let mut text = format!("{}\n{}\n", Inert(report.period()), report.totals());
    for section in report.sections() {
        text += &format!("\n{}\n", section.title);
        text += &if section.as_cards { cards(&section) } else { aligned(&section) };
        text.extend(rest(&section).map(|rest| format!("  {rest}\n")));
    }
    text.extend(report.notes.iter().map(|note| format!("\n{note}\n")));
    text
}

pub(super) fn markdown(report: &Report) -> String {
    let mut text = format!("## fetchfence: {}\n\n{}\n", report.totals(), code(&report.period()));
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    for section in report.sections() {
        text += &format!("\n### {}\n\n", section.title);
        text += &line(section.columns.iter().map(|column| column.title().into()).collect());
        let rule = |column: &Column| {
            if matches!(column, Column::Number(_)) { "--:" } else { "---" }.into()
        };
        text += &line(section.columns.iter().map(rule).collect());
        for (_, cells) in section.rows.iter().take(ROWS) {
            let cell = |(lines, column): (&Vec<String>, &Column)| {
                let show = |text: &String| {
                    if matches!(column, Column::Number(_)) { text.clone() } else { code(text) }
                };
                lines.iter().map(show).collect::<Vec<_>>().join("<br>")
            };
            text += &line(cells.iter().zip(section.columns).map(cell).collect());
        }
        text.extend(rest(&section).map(|rest| format!("\n{rest}\n")));
    }
    text.extend(report.notes.iter().map(|note| format!("\n{note}\n")));
    text
}

/// In a code span nothing is a link, an image or a mention. The two characters that could end
/// one, or its cell, are written as a URL would have them.
fn code(text: &str) -> String {
    let text = Inert(text).to_string().replace('`', "%60").replace('|', "%7C");
    match text.char_indices().nth(MARKDOWN_CELL) {
        _ if text.is_empty() => text,
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

fn cards(section: &Section) -> String {
    let mut text = String::new();
    for (_, cells) in section.rows.iter().take(ROWS) {
        text += &format!("  {}\n", Inert(cells[..2].concat().join("  ").trim_end()));
        for (lines, column) in cells.iter().zip(section.columns).skip(2) {
            let titles = [column.title()].into_iter().chain(std::iter::repeat(""));
            let lines = lines.iter().filter(|line| !line.is_empty()).zip(titles);
            text.extend(lines.map(|(line, title)| format!("    {title:6} {}\n", Inert(line))));
        }
    }
    text
}

fn aligned(section: &Section) -> String {
    let titles = section.columns.iter().map(|column| column.title().to_owned()).collect();
    let inert = |(_, cells): &(_, Vec<Vec<String>>)| {
        cells.iter().map(|lines| Inert(lines.join(", ")).to_string()).collect()
    };
    let rows: Vec<Vec<String>> =
        [titles].into_iter().chain(section.rows.iter().take(ROWS).map(inert)).collect();
    let width =
        |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0).min(56);
    let widths: Vec<_> = (0..section.columns.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |((cell, column), &width): ((&String, &Column), &usize)| match column {
            Column::Number(_) => format!("  {cell:>width$}"),
            Column::Text(_) | Column::Code(_) => format!("  {cell:width$}"),
        };
        row.iter()
            .zip(section.columns)
            .zip(&widths)
            .map(cell)
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

fn rest(section: &Section) -> Option<String> {
    let more = section.rows.len().checked_sub(ROWS).filter(|&more| more > 0)?;
    Some(format!("And {more} more, which --format html and json list."))
}
