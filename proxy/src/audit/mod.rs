//! The record of every decision: the log, the metrics and the terminal. All three are fed from one
//! place, when an [`Exchange`] ends, so they agree.

mod console;
mod exchange;
mod file;
mod log;
mod metrics;
mod record;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use aws_lc_rs::digest;
use fetchfence_policy::{Listed, Mode, Policy, Reason, Refusal};
use slab::Slab;
use tokio::sync::Notify;

pub(crate) use self::console::Console;
pub(crate) use self::exchange::{Aside, Direction, Exchange, Subject};
pub(crate) use self::file::{Destination, Sharing};
pub(crate) use self::log::Log;
pub(crate) use self::metrics::Metrics;
use self::record::{Event, Record, Verdict};
use crate::{limits, lock};

pub(crate) struct Audit {
    run: String,
    mode: Mode,
    policy_hash: Mutex<Arc<str>>,
    log: Log,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) console: Console,
    next_id: AtomicU64,
    /// Finished exchanges, by verdict.
    tally: [AtomicU64; 2],
    open: Mutex<Slab<Weak<Exchange>>>,
    /// Wakes [`Self::watch`] when an exchange begins.
    begun: Notify,
    refusals: Mutex<VecDeque<(IpAddr, String)>>,
}

impl Audit {
    pub(crate) fn new(mode: Mode, log: Log, metrics: Arc<Metrics>, console: Console) -> Arc<Self> {
        let now = jiff::Timestamp::now();
        Arc::new(Self {
            run: format!("{}-{}", now.strftime("%Y%m%dT%H%M%S%.3f"), std::process::id()),
            mode,
            policy_hash: Mutex::new("".into()),
            log,
            metrics,
            console,
            next_id: AtomicU64::new(1),
            tally: Default::default(),
            open: Mutex::default(),
            begun: Notify::new(),
            refusals: Mutex::default(),
        })
    }

    pub(crate) fn policy_applied(&self, policy: &Policy) {
        let hash = fingerprint(policy);
        *lock(&self.policy_hash) = hash.as_str().into();
        self.metrics.policy_applied(policy, &hash);
        let detail =
            format!("rules in force: {}", policy.rules().iter().filter_map(Listed::active).count());
        self.log
            .append(&Record { detail: Some(detail.into()), ..self.record(Event::Policy, &hash) });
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
                let _ = tokio::time::timeout(limits::IDLE / 16, self.begun.notified()).await;
            }
            tokio::time::sleep(limits::LONG_REQUEST / 4).await;
        }
    }

    pub(crate) fn exchanges(&self) -> Vec<Arc<Exchange>> {
        lock(&self.open).iter().filter_map(|(_, exchange)| exchange.upgrade()).collect()
    }

    /// How many were allowed, and how many blocked.
    pub(crate) fn tally(&self) -> (u64, u64) {
        let count = |verdict: Verdict| self.tally[verdict as usize].load(Relaxed);
        (count(Verdict::Allow), count(Verdict::Block))
    }

    /// Writes out what is left. The error says what was lost.
    pub(crate) fn finish(&self) -> Result<(), String> {
        let outcome = self.log.finish();
        self.console.finish();
        outcome
    }

    fn record<'a>(&'a self, event: Event, policy: &'a str) -> Record<'a> {
        Record {
            v: record::VERSION,
            event,
            run: self.run.as_str().into(),
            mode: self.mode.as_str().into(),
            policy: policy.into(),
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
    lines.extend(policy.posture().no_inspect.then(|| "no-inspect\n".to_owned()));
    lines.sort_unstable();
    lines.dedup();
    hex::encode(&digest::digest(&digest::SHA256, lines.concat().as_bytes()).as_ref()[..8])
}
