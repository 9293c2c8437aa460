//! The record of every decision: the log, the metrics and the terminal. All three are fed from one
//! place, when an [`Exchange`] ends, so they agree.

mod console;
mod exchange;
mod file;
mod log;
mod metrics;
mod read;
mod record;
mod subject;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};

use aws_lc_rs::digest;
use fetchfence_policy::{Fix, Listed, Mode, Pattern, Policy, Posture, Reason, Refusal};
use slab::Slab;
use tokio::sync::Notify;

pub(crate) use self::console::Console;
pub(crate) use self::exchange::{Direction, Exchange};
pub(crate) use self::file::{Destination, Sharing, with_rotated};
pub(crate) use self::log::Log;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::read::read;
use self::record::Event;
pub(crate) use self::record::{Record, Verdict};
pub(crate) use self::subject::{Aside, Subject, shown};
use crate::guard::Secrets;
use crate::{limits, lock};

pub(crate) struct Audit {
    run: String,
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
    refusals: Mutex<VecDeque<(IpAddr, String)>>,
}

/// What records say about the policy that they were made under.
struct InForce {
    hash: String,
    mode: Mode,
    expected: Vec<Pattern>,
}

/// Finished exchanges. Refusals that a preset expects are left out.
#[derive(Clone, Copy, Default)]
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
        let none = InForce { hash: String::new(), mode: Mode::Enforce, expected: Vec::new() };
        let audit = Self {
            run: format!("{}-{}", now.strftime("%Y%m%dT%H%M%S%.3f"), std::process::id()),
            in_force: Mutex::new(Arc::new(none)),
            secrets,
            log,
            metrics,
            console,
            next_id: AtomicU64::new(1),
            tally: Mutex::default(),
            open: Mutex::default(),
            begun: Notify::new(),
            refusals: Mutex::default(),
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
        });
        let differs = std::mem::replace(&mut *lock(&self.in_force), new.clone()).hash != new.hash;
        if differs {
            self.metrics.policy_applied(policy, &new.hash);
            let detail = format!(
                "rules in force: {}",
                policy.rules().iter().filter_map(Listed::active).count()
            );
            self.log.append(&Record {
                detail: Some(detail.into()),
                ..self.record(Event::Policy, &new)
            });
        }
        differs
    }

    /// Records and prints a change that did not take effect.
    pub(crate) fn policy_event(&self, reload: Reload, detail: String) {
        let in_force = lock(&self.in_force).clone();
        let detail = shown(&self.secrets.guard(), &detail).into_owned();
        let fix = (reload == Reload::Held).then(|| Fix::Trust.to_string());
        self.log.append(&Record {
            error: (reload == Reload::Failed).then_some("reload".into()),
            detail: Some(detail.as_str().into()),
            fix: fix.as_deref().map(Into::into),
            ..self.record(Event::Policy, &in_force)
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

    /// A client's latest refusals, the newest last.
    pub(crate) fn why(&self, client: IpAddr) -> String {
        let refusals = lock(&self.refusals);
        let theirs: Vec<_> =
            refusals.iter().filter(|(ip, _)| *ip == client).map(|(_, line)| line).collect();
        match theirs.len() {
            0 => "fetchfence has refused this client nothing\n".to_owned(),
            count => theirs[count.saturating_sub(limits::SHOWN_REFUSALS)..]
                .iter()
                .map(|line| format!("{line}\n"))
                .collect(),
        }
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
    pub(crate) fn finish(&self) -> Result<(), String> {
        let outcome = self.log.finish();
        self.console.finish();
        outcome
    }

    fn record<'a>(&'a self, event: Event, in_force: &'a InForce) -> Record<'a> {
        Record {
            v: record::VERSION,
            event,
            run: self.run.as_str().into(),
            mode: in_force.mode.as_str().into(),
            policy: in_force.hash.as_str().into(),
            time: record::Time(jiff::Timestamp::now()),
            ..Record::default()
        }
    }

    fn remember_refusal(&self, client: IpAddr, line: String) {
        let mut refusals = lock(&self.refusals);
        if refusals.len() == limits::RECENT_REFUSALS {
            refusals.pop_front();
        }
        refusals.push_back((client, line));
    }
}

/// A hash of what is in force, whichever files say it and in whatever order.
fn fingerprint(policy: &Policy) -> String {
    let rules = policy.rules().iter().filter_map(Listed::active);
    let networks = policy.networks().iter().filter_map(Listed::active);
    let mut lines: Vec<_> =
        rules.map(|rule| format!("{} {}\n", rule.effect.key(), rule.pattern)).collect();
    lines.extend(networks.map(|network| format!("allow-net {}\n", network.range)));
    lines.extend(
        policy
            .permits()
            .iter()
            .filter_map(Listed::active)
            .map(|(permit, _)| format!("allow-secret {permit}\n")),
    );
    lines.extend(policy.posture().no_inspect.then(|| "no-inspect\n".to_owned()));
    lines.extend(policy.is_observing().then(|| "observe\n".to_owned()));
    lines.sort_unstable();
    lines.dedup();
    hex::encode(&digest::digest(&digest::SHA256, lines.concat().as_bytes()).as_ref()[..8])
}
