//! A report in words, as tables that any format can lay out. No text here is inert yet.

use std::collections::BTreeSet;

use super::{Cause, Report};
use crate::audit::{Size, Verdict};
use crate::cli::counted;

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) columns: &'static [Column],
    /// Each with the verdict that it is about, and a cell for each column. A cell may have several lines.
    pub(super) rows: Vec<(Option<Verdict>, Vec<Vec<String>>)>,
    /// Its rows are too long to stand side by side. The first two cells are then a heading.
    pub(super) as_cards: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Column {
    Text(&'static str),
    /// A name, a path or a command.
    Code(&'static str),
    Number(&'static str),
}

use Column::{Code, Number, Text};

impl Column {
    pub(super) fn title(self) -> &'static str {
        let (Text(title) | Code(title) | Number(title)) = self;
        title
    }
}

impl Report {
    /// Which runs, and when.
    pub(super) fn period(&self) -> String {
        let runs = match Vec::from_iter(&self.runs)[..] {
            [run] => format!("Run {run}"),
            _ => counted(self.runs.len(), "run"),
        };
        let when = self.first.zip(self.last).map(|(first, last)| {
            let length =
                jiff::SignedDuration::from_secs(last.0.duration_since(first.0).as_secs().max(1));
            format!(", from {} UTC, for {length:#}", first.0.strftime("%F %T"))
        });
        runs + &when.unwrap_or_default()
    }

    pub(super) fn totals(&self) -> String {
        format!("{}; {} sent, {} received", self.tally, Size(self.bytes_up), Size(self.bytes_down))
    }

    /// Those that have rows.
    pub(super) fn sections(&self) -> Vec<Section> {
        let one = |text: &dyn ToString| vec![text.to_string()];
        let joined = |texts: &BTreeSet<String>| {
            one(&Vec::from_iter(texts.iter().map(String::as_str)).join(", "))
        };
        let cause = |cause: &Cause| {
            let would = if cause.verdict == Verdict::WouldBlock { " (would block)" } else { "" };
            let reason = format!("{}{would} ×{}", cause.reason, cause.count);
            let examples = cause.examples.iter().cloned().collect();
            let cells = vec![
                one(&reason),
                one(&cause.host),
                examples,
                joined(&cause.commands),
                one(&cause.detail),
                one(&cause.fix),
            ];
            (Some(cause.verdict), cells)
        };
        let causes = |title, rows| Section {
            title,
            columns: &[
                Text("Cause"),
                Code("Host"),
                Code("Tried"),
                Code("By"),
                Text("Why"),
                Code("Fix"),
            ],
            rows,
            as_cards: true,
        };
        let table = |title, columns, rows| Section { title, columns, rows, as_cards: false };
        let (expected, blocks): (Vec<_>, Vec<_>) =
            self.blocks.iter().partition(|cause| cause.expected);

        let secrets = self.secrets.iter().map(|secret| {
            let verdict = if secret.blocked > 0 { Verdict::Block } else { Verdict::Allow };
            (
                Some(verdict),
                vec![
                    one(&secret.name),
                    one(&secret.blocked),
                    one(&secret.masked),
                    joined(&secret.hosts),
                ],
            )
        });
        let hosts = self.hosts.iter().map(|host| {
            let passed = host.tally.allowed + host.tally.would_block;
            let access = if host.access.is_empty() && passed == 0 {
                one(&"none")
            } else {
                joined(&host.access)
            };
            let sizes = [host.bytes_up, host.bytes_down].map(|bytes| one(&Size(bytes)));
            let cells = [one(&host.host), access, one(&passed), one(&host.tally.blocked)]
                .into_iter()
                .chain(sizes);
            (Some(if passed > 0 { Verdict::Allow } else { Verdict::Block }), cells.collect())
        });
        let redirects = self.redirects.iter().map(|chain| {
            (
                Some(chain.verdict),
                vec![
                    one(&chain.verdict.as_str()),
                    one(&chain.count),
                    one(&chain.hops.join(" -> ")),
                ],
            )
        });
        let expected =
            expected.into_iter().map(|cause| (None, vec![one(&cause.host), one(&cause.count)]));
        let unused = self
            .unused_rules
            .iter()
            .map(|rule| (None, vec![one(&rule.effect), one(&rule.rule), one(&rule.source)]));
        let sections = [
            causes("Causes of blocks", blocks.into_iter().map(cause).collect()),
            table(
                "Secrets",
                &[Code("Name"), Number("Blocked"), Number("Masked"), Code("Bound for")],
                secrets.collect(),
            ),
            table(
                "Hosts",
                &[
                    Code("Host"),
                    Text("Access"),
                    Number("Passed"),
                    Number("Blocked"),
                    Number("Sent"),
                    Number("Received"),
                ],
                hosts.collect(),
            ),
            table(
                "Redirects",
                &[Text("Last hop"), Number("Times"), Code("Chain")],
                redirects.collect(),
            ),
            causes("Allowed, but failed", self.failures.iter().map(cause).collect()),
            table(
                "Blocked, as a preset expects",
                &[Code("Host"), Number("Times")],
                expected.collect(),
            ),
            table(
                "Rules never used",
                &[Text("Effect"), Code("Rule"), Code("Source")],
                unused.collect(),
            ),
        ];
        sections.into_iter().filter(|section| !section.rows.is_empty()).collect()
    }
}
