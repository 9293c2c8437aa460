//! A report as one page that loads nothing. It is whole without its script, which only filters, and
//! its policy lets no other script run.

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fetchfence_policy::Inert;

use super::Report;
use super::sections::{Column, Section};
use crate::audit::{Size, Time, Verdict};
use crate::limits;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub(super) fn page(report: &Report) -> String {
    let hash = STANDARD.encode(digest::digest(&digest::SHA256, SCRIPT.as_bytes()));
    let (totals, period) = (escape(report.totals()), escape(report.period()));
    let sections: String =
        report.sections().iter().map(|section| self::section(section, &[])).collect();
    let notes: String =
        report.notes.iter().map(|note| format!("<p>{}</p>", escape(note))).collect();
    let (figures, timeline, requests) = (figures(report), timeline(report), requests(report));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fetchfence: {totals}</title>
<style>{STYLE}</style>
<header><h1>fetchfence <span>network report</span></h1><p>{period}</p></header>
<dl class="figures">{figures}</dl>
{timeline}
<form id="filters">
<input type="search" name="text" placeholder="Filter by host, path, program or reason" aria-label="Filter">
<label><input type="radio" name="verdict" value="" checked>All</label>
<label><input type="radio" name="verdict" value="block">Blocked</label>
<label><input type="radio" name="verdict" value="allow">Allowed</label>
</form>
{sections}{requests}
<p id="nothing" hidden>Nothing matches.</p>
<footer>{notes}<p>The log holds no query, header value, body or secret, so neither does this page.</p></footer>
<script>{SCRIPT}</script>
</html>
"#
    )
}

fn figures(report: &Report) -> String {
    let figure = |title, value: &dyn std::fmt::Display, class| {
        format!(r#"<div class="{class}"><dd>{value}</dd><dt>{title}</dt></div>"#)
    };
    let alarming = |count: u64| if count > 0 { "alarm" } else { "" };
    let (tally, secrets) = (report.tally, report.secrets.len() as u64);
    [
        figure("allowed", &tally.allowed, ""),
        figure("blocked", &tally.blocked, alarming(tally.blocked)),
        if tally.would_block > 0 {
            figure("would be blocked", &tally.would_block, "alarm")
        } else {
            String::new()
        },
        figure("secrets caught", &secrets, alarming(secrets)),
        figure("hosts", &report.hosts.len(), ""),
        figure("sent", &Size(report.bytes_up), ""),
        figure("received", &Size(report.bytes_down), ""),
    ]
    .concat()
}

/// The allowed rise above the line and the rest hang below it, so that one block among thousands shows.
fn timeline(report: &Report) -> String {
    let slots = report.timeline.slots();
    let (Some(first), Some(last)) = (slots.first(), slots.last()) else { return String::new() };
    let most = [0, 1].map(|kind| slots.iter().map(|(.., counts)| counts[kind]).max().unwrap_or(0));
    let bar = |(slot, start, counts): &(i64, Time, [u64; 2])| {
        let [up, down] = [0, 1].map(|kind| match counts[kind] {
            0 => 0,
            count => (100 * count / most[kind]).max(6),
        });
        let title =
            format!("{}: {} allowed, {} blocked", clock(report, *start), counts[0], counts[1]);
        let disabled = if *counts == [0, 0] { " disabled" } else { "" };
        format!(
            r#"<button data-slot="{slot}" title="{title}" aria-label="{title}"{disabled}><i style="--size:{up}%"></i><b style="--size:{down}%"></b></button>"#
        )
    };
    format!(
        r#"<figure><div id="timeline">{}</div><figcaption><span>{}</span><span>Allowed above, at most {} a bar; blocked below, at most {}. Pick a bar to list its requests.</span><span>{}</span></figcaption></figure>"#,
        slots.iter().map(bar).collect::<String>(),
        clock(report, first.1),
        most[0],
        most[1],
        clock(report, last.1),
    )
}

fn requests(report: &Report) -> String {
    use Column::{Code, Number, Text};
    let rows = report.rows.iter().map(|row| {
        let sizes = [row.bytes_up, row.bytes_down].map(|bytes| Size(bytes).to_string());
        let cells = [
            clock(report, row.time),
            row.verdict.as_str().into(),
            row.outcome.clone(),
            row.what.clone(),
            row.command.clone(),
        ];
        (Some(row.verdict), cells.into_iter().chain(sizes).map(|cell| vec![cell]).collect())
    });
    let columns = &[
        Text("UTC"),
        Text("Verdict"),
        Text("Outcome"),
        Code("Request"),
        Code("By"),
        Number("Sent"),
        Number("Received"),
    ];
    let slots: Vec<_> = report.rows.iter().map(|row| report.timeline.slot(row.time)).collect();
    let tally = report.tally;
    let cut = (tally.allowed + tally.blocked + tally.would_block > slots.len() as u64).then(|| {
        format!(
            "<p>The first {} allowed requests are listed, and as many others. The log has all.</p>",
            limits::REPORTED_ROWS
        )
    });
    match slots.is_empty() {
        true => "<p>No request was made.</p>".into(),
        false => {
            section(
                &Section { title: "Requests", columns, rows: rows.collect(), as_cards: false },
                &slots,
            ) + &cut.unwrap_or_default()
        }
    }
}

/// `slots`, if there are any, are those of its rows on the timeline.
fn section(Section { title, columns, rows, as_cards }: &Section, slots: &[i64]) -> String {
    let class = |column: &Column| match column {
        Column::Text(_) => "text",
        Column::Code(_) => "code",
        Column::Number(_) => "number",
    };
    let head: String = columns
        .iter()
        .map(|column| format!(r#"<th class="{}">{}</th>"#, class(column), column.title()))
        .collect();
    let mut body = String::new();
    for (at, (verdict, cells)) in rows.iter().enumerate() {
        let slot = slots.get(at).map(|slot| format!(r#" data-slot="{slot}""#)).unwrap_or_default();
        body += &format!(r#"<tr data-verdict="{}"{slot}>"#, verdict.map_or("", Verdict::as_str));
        for (lines, column) in cells.iter().zip(*columns) {
            let text = lines.iter().map(escape).collect::<Vec<_>>().join("<br>");
            body += &format!(
                r#"<td class="{}" data-title="{}">{text}</td>"#,
                class(column),
                column.title()
            );
        }
        body += "</tr>\n";
    }
    let layout = if *as_cards { "cards" } else { "table" };
    format!(
        r#"<section><h2>{title} <span>{}</span></h2><div class="{layout}"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div></section>"#,
        rows.len()
    )
}

fn clock(report: &Report, time: Time) -> String {
    let seconds = report
        .first
        .zip(report.last)
        .map_or(0, |(first, last)| last.0.duration_since(first.0).as_secs());
    let format = match seconds {
        ..120 => "%T%.3f",
        120..43_200 => "%T",
        _ => "%F %T",
    };
    time.0.strftime(format).to_string()
}

fn escape(text: impl std::fmt::Display) -> String {
    Inert(text)
        .to_string()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
