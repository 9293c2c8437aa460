//! The record of every decision: the log, the metrics and the terminal. All three are fed from one
//! place, when an [`Exchange`] ends, so they agree.

mod console;
mod exchange;
mod file;
mod log;
mod metrics;
mod read;
mod recent;
mod record;
mod row;
mod subject;
mod verify;

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use aws_lc_rs::digest;
use fetchfence_policy::{
    Fix, Listed, Mode, Pattern, Permit, Policy, Posture, Reason, Refusal, Rule,
};
use slab::Slab;
use tokio::sync::{Notify, broadcast};

pub(crate) use self::console::Console;
pub(crate) use self::exchange::{Direction, Exchange};
pub(crate) use self::file::{Destination, Head, Sharing};
pub(crate) use self::log::Log;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::read::Logs;
pub(crate) use self::recent::{Label, Recent};
pub(crate) use self::record::{Event, ListedRule, Record, Time, Verdict};
pub(crate) use self::row::{Row, Size};
pub(crate) use self::subject::{Aside, Subject, shown};
pub(crate) use self::verify::verify;
use crate::guard::Secrets;
use crate::{limits, lock};

pub(crate) struct Audit {
    /// It starts with its time, so that runs sort.
    pub(crate) run: String,
    in_force: Mutex<Arc<InForce>>,
    secrets: Arc<Secrets>,
    log: Log,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) console: Console,
    next_id: AtomicU64,
    tally: Mutex<Tally>,
    open: Mutex<Slab<Weak<Exchange>>>,
    /// Wakes [`Self::watch`] when an exchange begins.
    begun: Notify,
    pub(crate) recent: Recent,
    /// To each `watch` that is attached.
    feed: OnceLock<broadcast::Sender<Row>>,
}

/// What an exchange keeps of the policy that it began under.
#[derive(Default)]
struct InForce {
    hash: String,
    mode: Mode,
    expected: Vec<Pattern>,
    permits: Vec<Permit>,
}

/// Finished exchanges. Refusals that a preset expects are left out.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tally {
    pub(crate) allowed: u64,
    pub(crate) blocked: u64,
    pub(crate) would_block: u64,
}

/// What came of a change to the sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reload {
    Applied,
    Held,
    Failed,
}

impl Audit {
    pub(crate) fn new(
        policy: &Policy,
        secrets: Arc<Secrets>,
        log: Log,
        metrics: Arc<Metrics>,
        console: Console,
    ) -> Arc<Self> {
        let now = jiff::Timestamp::now();
        let audit = Self {
            run: format!("{}-{}", now.strftime("%Y%m%dT%H%M%S%.3f"), std::process::id()),
            in_force: Mutex::default(),
            secrets,
            log,
            metrics,
            console,
            next_id: AtomicU64::new(1),
            tally: Mutex::default(),
            open: Mutex::default(),
            begun: Notify::new(),
            recent: Recent::default(),
            feed: OnceLock::new(),
        };
        audit.policy_applied(policy);
        Arc::new(audit)
    }

    /// True, and recorded, if it decides differently from the last.
    pub(crate) fn policy_applied(&self, policy: &Policy) -> bool {
        let Posture { mode, expected, .. } = policy.posture();
        let new = Arc::new(InForce {
            hash: fingerprint(policy),
            mode: *mode,
            expected: expected.clone(),
            permits: policy.active_permits().cloned().collect(),
        });
        let differs = std::mem::replace(&mut *lock(&self.in_force), new.clone()).hash != new.hash;
        if differs {
            self.metrics.policy_applied(policy, &new.hash);
            self.record_rules(policy, &new);
        }
        differs
    }

    /// A long list goes on in further records, which have no `detail`.
    fn record_rules(&self, policy: &Policy, in_force: &InForce) {
        let rules = || policy.rules().iter().filter_map(Listed::active);
        let mut detail = Some(format!("rules in force: {}", rules().count()).into());
        let mut listed = rules()
            .take(limits::LOGGED_RULES)
            .map(|rule| ListedRule {
                source: rule.source.to_string(),
                effect: rule.access().map_or(rule.effect.as_str(), |access| access.as_str()).into(),
                rule: logged_text(rule).into(),
            })
            .peekable();
        while detail.is_some() || listed.peek().is_some() {
            let (mut some, mut size) = (Vec::new(), 0);
            while let Some(rule) = listed.next_if(|_| size < limits::RECORD_SIZE as usize / 2) {
                size += serde_json::to_vec(&rule).map_or(0, |json| json.len());
                some.push(rule);
            }
            let record = Record { detail: detail.take(), rules: Some(some), ..Record::default() };
            self.log.append(&self.stamp(record, Event::Policy, in_force));
        }
    }

    /// Records and prints a change that did not take effect.
    pub(crate) fn policy_event(&self, reload: Reload, detail: String) {
        let in_force = lock(&self.in_force).clone();
        let detail = shown(&self.secrets.guard(), &detail).to_string();
        let fix = (reload == Reload::Held).then(|| Fix::Trust.to_string());
        self.log.append(&Record {
            error: (reload == Reload::Failed).then_some("reload".into()),
            detail: Some(detail.as_str().into()),
            fix: fix.as_deref().map(Into::into),
            ..self.stamp(Record::default(), Event::Policy, &in_force)
        });
        self.console.say_once(fix.map(|fix| format!("{detail}. Fix: {fix}")).unwrap_or(detail));
    }

    /// Nothing passes that cannot be recorded.
    pub(crate) fn check_recording(&self) -> Result<(), Refusal> {
        match self.log.trouble() {
            None => Ok(()),
            Some(trouble) => Err(Refusal::advising(
                Reason::Limit,
                format!("the audit log cannot be written: {trouble}"),
                "make room for the log; traffic resumes by itself",
            )),
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.log.trouble().is_none()
    }

    /// Each exchange that ends from now on.
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Row> {
        self.feed.get_or_init(|| broadcast::channel(limits::WATCHED_ROWS).0).subscribe()
    }

    /// Records exchanges that last, and ends those that have gone idle. Never returns.
    pub(crate) async fn watch(&self) {
        loop {
            let mut young = false;
            self.exchanges().iter().for_each(|exchange| young |= exchange.review());
            if !young {
                let _ = tokio::time::timeout(
                    (limits::tuned().idle / 16).min(limits::KEEP_ALIVE),
                    self.begun.notified(),
                )
                .await;
            }
            tokio::time::sleep(limits::LONG_REQUEST / 4).await;
        }
    }

    pub(crate) fn exchanges(&self) -> Vec<Arc<Exchange>> {
        lock(&self.open).iter().filter_map(|(_, exchange)| exchange.upgrade()).collect()
    }

    pub(crate) fn tally(&self) -> Tally {
        *lock(&self.tally)
    }

    /// Writes out what is left. The error says what was lost.
    pub(crate) fn finish(&self) -> Result<Head, String> {
        let outcome = self.log.finish();
        self.console.finish();
        outcome
    }

    fn stamp<'a>(&'a self, record: Record<'a>, event: Event, in_force: &'a InForce) -> Record<'a> {
        Record {
            v: record::VERSION,
            event,
            run: self.run.as_str().into(),
            mode: in_force.mode.as_str().into(),
            policy: in_force.hash.as_str().into(),
            time: Time(jiff::Timestamp::now()),
            ..record
        }
    }

    /// Takes an exchange's last record, and tells the person at the terminal of a refusal, a mask,
    /// or a failure that they can mend.
    fn conclude(&self, record: &Record, client: IpAddr) {
        self.log.append(record);
        if let Some(feed) = self.feed.get().filter(|feed| feed.receiver_count() > 0) {
            let _ = feed.send(Row::of(record));
        }
        if record.expected.is_some() {
            return;
        }
        lock(&self.tally).count(record);
        if record.fix.is_none() && record.secret.is_none() {
            return;
        }
        let row = Row::of(record);
        self.console.say_once(match (row.verdict, record.secret.as_deref()) {
            (Verdict::Block, _) => row.to_string(),
            // Without the path, or an install would print a line for every file.
            (Verdict::WouldBlock, _) => {
                format!("would block {} ({}). Fix: {}", row.host, row.outcome, row.fix)
            }
            (Verdict::Allow, Some(names)) if row.fix.is_empty() => {
                format!("masked {names} in {}", row.attempt())
            }
            (Verdict::Allow, _) => {
                format!("failed {}: {}. Fix: {}", row.attempt(), row.detail, row.fix)
            }
        });
        if row.verdict == Verdict::Block {
            self.recent.refused(client, row);
        }
    }
}

impl Tally {
    pub(crate) fn count(&mut self, record: &Record) {
        match record.verdict.filter(|_| record.expected != Some(true)) {
            Some(Verdict::Allow) => self.allowed += 1,
            Some(Verdict::Block) => self.blocked += 1,
            Some(Verdict::WouldBlock) => self.would_block += 1,
            None => {}
        }
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} allowed, {} blocked", self.allowed, self.blocked)?;
        match self.would_block {
            0 => Ok(()),
            count => write!(f, ", {count} would be blocked"),
        }
    }
}

fn logged_text(rule: &Rule) -> &str {
    &rule.text[..rule.text.floor_char_boundary(limits::LOGGED_PATH)]
}

/// A hash of what is in force, whichever files say it and in whatever order.
fn fingerprint(policy: &Policy) -> String {
    let rules = policy.rules().iter().filter_map(Listed::active);
    let networks = policy.networks().iter().filter_map(Listed::active);
    let mut lines: Vec<_> =
        rules.map(|rule| format!("{} {}\n", rule.effect.key(), rule.pattern)).collect();
    lines.extend(networks.map(|network| format!("allow-net {}\n", network.range)));
    lines.extend(policy.active_permits().map(|permit| format!("allow-secret {permit}\n")));
    lines.extend(policy.posture().no_inspect.then(|| "no-inspect\n".to_owned()));
    lines.extend(policy.is_observing().then(|| "observe\n".to_owned()));
    lines.extend(policy.managed_lock().map(|_| "managed-only\n".to_owned()));
    lines.sort_unstable();
    lines.dedup();
    hex::encode(&digest::digest(&digest::SHA256, lines.concat().as_bytes()).as_ref()[..8])
}
