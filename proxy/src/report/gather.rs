//! From records to a report. Every list has a cap, and the totals count past it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Cause, Chain, HostUse, Report, SecretUse};
use crate::audit::{Event, ListedRule, Logs, Record, Row, Verdict};
use crate::cli::counted;
use crate::limits::{LOGGED_RULES, REPORTED_KINDS, REPORTED_ROWS};

/// Examples, commands or hosts that one entry names.
const FEW: usize = 3;
/// The last hops of a chain that are shown, and the characters of each.
const HOPS: usize = 12;
const HOP_LENGTH: usize = 200;

#[derive(Default)]
struct Gathering {
    report: Report,
    causes: Capped<Cause>,
    secrets: Capped<SecretUse>,
    hosts: Capped<HostUse>,
    /// Single hops.
    redirects: Capped<Chain>,
    /// By their text, each with whether it decided anything.
    rules: HashMap<String, Vec<(ListedRule, bool)>>,
    /// Requests that opened and have not closed, as JSON. A killed proxy leaves them so.
    open: HashMap<(String, Option<u64>), Vec<u8>>,
    /// How many rows of allowed requests are kept, and how many of others.
    rows: [usize; 2],
}

struct Capped<T> {
    entries: HashMap<String, T>,
    overflowed: bool,
    key: String,
}

impl Report {
    pub(crate) fn of(logs: &Logs) -> anyhow::Result<Self> {
        let mut gathering = Gathering::default();
        let unread = logs.read(|record| gathering.take(record))?;
        gathering.report.notes.extend((unread > 0).then(|| {
            format!(
                "{} of the log could not be read, and may have held anything.",
                counted(unread, "line")
            )
        }));
        let mut unclosed: Vec<_> = std::mem::take(&mut gathering.open).into_iter().collect();
        unclosed.sort();
        for (_, json) in unclosed {
            gathering.count(&serde_json::from_slice(&json)?);
        }
        Ok(gathering.finish())
    }
}

impl Gathering {
    fn take(&mut self, record: &Record) {
        let report = &mut self.report;
        if report.runs.len() < REPORTED_KINDS && !report.runs.contains(&*record.run) {
            report.runs.insert(record.run.to_string());
        }
        report.first = Some(report.first.map_or(record.time, |first| first.min(record.time)));
        report.last = report.last.max(Some(record.time));
        let key = || (record.run.to_string(), record.id);
        match record.event {
            Event::Policy => record.rules.iter().flatten().for_each(|rule| self.list(rule)),
            Event::Open if self.open.len() < 8 * REPORTED_KINDS => {
                self.open.insert(key(), serde_json::to_vec(record).unwrap_or_default());
            }
            Event::Open => {}
            Event::Close => {
                self.open.remove(&key());
                self.count(record);
            }
            Event::Request => self.count(record),
        }
    }

    fn list(&mut self, rule: &ListedRule) {
        if self.rules.len() >= LOGGED_RULES && !self.rules.contains_key(&rule.rule) {
            self.report.notes.insert(format!("Only the first {LOGGED_RULES} rules are followed."));
            return;
        }
        let known = self.rules.entry(rule.rule.clone()).or_default();
        match known
            .iter_mut()
            .find(|(old, _)| old.effect == rule.effect && file(&old.source) == file(&rule.source))
        {
            Some((old, _)) => old.source.clone_from(&rule.source),
            None => known.push((rule.clone(), false)),
        }
    }

    fn count(&mut self, record: &Record) {
        let Some(verdict) = record.verdict else { return };
        let (up, down) = (record.bytes_up.unwrap_or(0), record.bytes_down.unwrap_or(0));
        let (place, report) = (record.place().unwrap_or_default(), &mut self.report);
        let expected = record.expected == Some(true);
        report.tally.count(record);
        report.bytes_up = report.bytes_up.saturating_add(up);
        report.bytes_down = report.bytes_down.saturating_add(down);
        if !expected {
            report.timeline.count(record.time, verdict);
            let kept = &mut self.rows[usize::from(verdict != Verdict::Allow)];
            *kept += 1;
            report.rows.extend((*kept <= REPORTED_ROWS).then(|| Row::of(record)));
        }

        let mut access = None;
        let listed = record.rule.as_deref().and_then(|rule| self.rules.get_mut(rule));
        let source = file(record.source.as_deref().unwrap_or_default());
        for (rule, used) in
            listed.into_iter().flatten().filter(|(rule, _)| file(&rule.source) == source)
        {
            *used = true;
            access = Some(rule.effect.as_str());
        }
        let new_host = || HostUse { host: place.to_string(), ..HostUse::default() };
        if !place.is_empty()
            && !expected
            && let Some(host) = self.hosts.entry(&[&place], new_host)
        {
            host.tally.count(record);
            host.bytes_up = host.bytes_up.saturating_add(up);
            host.bytes_down = host.bytes_down.saturating_add(down);
            if verdict == Verdict::Allow || record.reason.as_deref() == Some("read-only") {
                note(
                    &mut host.access,
                    access.or((source == "fetchfence watch").then_some("granted")),
                );
            }
        }

        if let Some(reason) = record.reason.as_deref().or(record.error.as_deref()) {
            let fix = record.fix.as_deref().unwrap_or_default();
            let new = || Cause {
                verdict,
                reason: reason.into(),
                host: place.to_string(),
                count: 0,
                expected,
                examples: BTreeSet::new(),
                commands: BTreeSet::new(),
                detail: record.detail.as_deref().unwrap_or_default().into(),
                fix: fix.into(),
            };
            let key =
                [verdict.as_str(), reason, &place, fix, if expected { "expected" } else { "" }];
            if let Some(cause) = self.causes.entry(&key, new) {
                cause.count += 1;
                note(&mut cause.commands, record.command.as_deref());
                if cause.count <= 10 * FEW as u64 {
                    note(&mut cause.examples, Some(&record.describe()));
                }
            }
        }
        for name in record.secret.iter().flat_map(|names| names.split(", ")) {
            if let Some(secret) = self
                .secrets
                .entry(&[name], || SecretUse { name: name.into(), ..SecretUse::default() })
            {
                *if record.reason.as_deref() == Some("secret") {
                    &mut secret.blocked
                } else {
                    &mut secret.masked
                } += 1;
                note(&mut secret.hosts, Some(&place));
            }
        }
        if let Some(from) = record.redirected_from.as_deref() {
            let to = record.destination().unwrap_or("elsewhere".into());
            let new = || Chain { hops: vec![from.into(), to.clone()], verdict, count: 0 };
            self.redirects
                .entry(&[from, &to, verdict.as_str()], new)
                .into_iter()
                .for_each(|hop| hop.count += 1);
        }
    }

    fn finish(self) -> Report {
        let Self { mut report, causes, secrets, hosts, redirects, rules, .. } = self;
        let notes = &mut report.notes;
        let mut causes = causes.into_list("causes of a block", notes);
        causes.sort_by_cached_key(|cause| {
            (
                cause.expected,
                gravity(&cause.reason),
                Reverse(cause.count),
                cause.host.clone(),
                cause.fix.clone(),
            )
        });
        (report.failures, report.blocks) =
            causes.into_iter().partition(|cause| cause.verdict == Verdict::Allow);
        report.secrets = secrets.into_list("secrets", notes);
        report.hosts = hosts.into_list("hosts", notes);
        report.hosts.sort_by_key(|host| {
            Reverse((host.tally.allowed + host.tally.would_block, host.tally.blocked))
        });
        report.redirects = chains(&redirects.into_list("redirects", notes));
        // A preset's rules are not the user's to remove one by one.
        let unused = rules
            .into_values()
            .flatten()
            .filter(|(rule, used)| !used && !rule.source.starts_with("preset "));
        report.unused_rules = unused.map(|(rule, _)| rule).collect();
        report.unused_rules.sort_by_cached_key(|rule| {
            (file(&rule.source).to_owned(), rule.source.len(), rule.clone())
        });
        report.rows.sort_by_key(|row| row.time);
        Report { v: 1, ..report }
    }
}

impl<T> Default for Capped<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), overflowed: false, key: String::new() }
    }
}

impl<T> Capped<T> {
    fn entry(&mut self, key: &[&str], new: impl FnOnce() -> T) -> Option<&mut T> {
        self.key.clear();
        self.key.extend(key.iter().flat_map(|part| [part, "\n"]));
        if !self.entries.contains_key(&self.key) {
            self.overflowed = self.entries.len() == REPORTED_KINDS;
            self.entries.extend((!self.overflowed).then(|| (self.key.clone(), new())));
        }
        self.entries.get_mut(&self.key)
    }

    /// In the order of their keys.
    fn into_list(self, what: &str, notes: &mut BTreeSet<String>) -> Vec<T> {
        notes.extend(
            self.overflowed.then(|| format!("Only the first {REPORTED_KINDS} {what} are listed.")),
        );
        std::collections::BTreeMap::from_iter(self.entries).into_values().collect()
    }
}

/// Joins single hops into chains, each of which ends where no redirect went on.
fn chains(hops: &[Chain]) -> Vec<Chain> {
    let passed = || hops.iter().filter(|hop| hop.verdict != Verdict::Block);
    let before: HashMap<_, _> = passed().map(|hop| (&hop.hops[1], &hop.hops[0])).collect();
    let sources: HashSet<_> = hops.iter().map(|hop| &hop.hops[0]).collect();
    let (ends, inner): (Vec<_>, Vec<_>) = hops
        .iter()
        .partition(|hop| hop.verdict == Verdict::Block || !sources.contains(&hop.hops[1]));
    let (mut chains, mut shown) = (Vec::new(), HashSet::new());
    // An inner hop that no chain shows is in a loop, or joins another's way.
    for last in ends.into_iter().chain(inner) {
        let mut way = vec![&last.hops[1], &last.hops[0]];
        if !shown.insert((way[1], way[0])) && last.verdict != Verdict::Block {
            continue;
        }
        while let Some(&earlier) = before
            .get(way[way.len() - 1])
            .filter(|earlier| way.len() < HOPS && !way.contains(earlier))
        {
            shown.insert((earlier, way[way.len() - 1]));
            way.push(earlier);
        }
        chains.push(Chain {
            hops: way.into_iter().rev().map(|hop| hop.chars().take(HOP_LENGTH).collect()).collect(),
            ..*last
        });
    }
    chains.sort_by_key(|chain| (chain.verdict != Verdict::Block, Reverse(chain.count)));
    chains
}

/// What a reviewer should read first comes first.
fn gravity(reason: &str) -> (usize, String) {
    let grave = [
        "secret",
        "foreign-credential",
        "private-address",
        "redirect",
        "name-mismatch",
        "denied",
        "read-only",
    ];
    (grave.iter().position(|&known| known == reason).unwrap_or(grave.len()), reason.into())
}

fn note(few: &mut BTreeSet<String>, text: Option<&str>) {
    if let Some(text) =
        text.filter(|text| few.len() < FEW && !text.is_empty() && !few.contains(*text))
    {
        few.insert(text.into());
    }
}

/// A rule's source without its line, which moves when the file is edited.
fn file(source: &str) -> &str {
    source
        .rsplit_once(':')
        .filter(|(_, line)| line.bytes().all(|b| b.is_ascii_digit()))
        .map_or(source, |(file, _)| file)
}
