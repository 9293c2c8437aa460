//! `fetchfence report`. [`gather`] sums the records up in bounded memory, [`sections`] puts that into
//! words once, and each format only lays the words out, keeping them inert in its own way.

mod gather;
mod html;
mod plain;
mod sections;
mod timeline;

use std::collections::BTreeSet;

use serde::Serialize;

use self::timeline::Timeline;
use crate::audit::{ListedRule, Row, Tally, Time, Verdict};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Markdown,
    Html,
    Json,
}

/// As JSON it is public; docs/report.md describes it.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    v: u32,
    runs: BTreeSet<String>,
    first: Option<Time>,
    last: Option<Time>,
    #[serde(flatten)]
    tally: Tally,
    bytes_up: u64,
    bytes_down: u64,
    blocks: Vec<Cause>,
    /// What was allowed, but could not be reached or was cut.
    failures: Vec<Cause>,
    secrets: Vec<SecretUse>,
    hosts: Vec<HostUse>,
    redirects: Vec<Chain>,
    unused_rules: Vec<ListedRule>,
    /// What was left out, and why.
    notes: BTreeSet<String>,
    #[serde(skip)]
    timeline: Timeline,
    #[serde(skip)]
    rows: Vec<Row>,
}

/// Requests that were stopped in the same way, and that the same fix would let through.
#[derive(Serialize)]
struct Cause {
    verdict: Verdict,
    reason: String,
    host: String,
    count: u64,
    expected: bool,
    examples: BTreeSet<String>,
    commands: BTreeSet<String>,
    detail: String,
    fix: String,
}

#[derive(Default, Serialize)]
struct SecretUse {
    name: String,
    blocked: u64,
    masked: u64,
    hosts: BTreeSet<String>,
}

#[derive(Default, Serialize)]
struct HostUse {
    host: String,
    /// Of the rules that let its requests through.
    access: BTreeSet<String>,
    #[serde(flatten)]
    tally: Tally,
    bytes_up: u64,
    bytes_down: u64,
}

#[derive(Serialize)]
struct Chain {
    hops: Vec<String>,
    /// On the last hop.
    verdict: Verdict,
    count: u64,
}

impl Report {
    pub(crate) fn render(&self, format: Format) -> serde_json::Result<String> {
        Ok(match format {
            Format::Text => plain::text(self),
            Format::Markdown => plain::markdown(self),
            Format::Html => html::page(self),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
        })
    }
}
