//! One request, tunnel or refusal. It is recorded when the last handle on it is dropped, so no
//! path, not even a panic or a cancelled task, can skip the record.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::secrets::Guard;
use fetchfence_policy::{Access, Cleared, Grant, Passage, Permit, Policy, Refusal, Warrant};
use http::StatusCode;
use tokio::time::Instant;

use super::record::{Event, Record, Time, Verdict};
use super::{Audit, InForce, Label, Row, Subject, shown};
use crate::entry::{Client, Entry};
use crate::stop::{Failure, FailureKind, Stop};
use crate::{limits, lock};

const UNSCREENED: &str =
    "only the parent proxy resolves this name, so its address was not screened";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Up,
    Down,
}

pub(crate) struct Exchange {
    audit: Arc<Audit>,
    client: Arc<Client>,
    entry: Entry,
    subject: Subject,
    id: u64,
    slot: usize,
    in_force: Arc<InForce>,
    label: Option<Arc<Label>>,
    started: Instant,
    bytes: [AtomicU64; 2],
    facts: Mutex<Facts>,
}

/// What an exchange that is under way was allowed as.
pub(crate) struct Licence {
    pub(crate) access: Option<Access>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) passage: Option<Passage>,
    pub(crate) address: Option<IpAddr>,
}

#[derive(Default)]
struct Facts {
    warrant: Option<Warrant>,
    grants: Vec<Grant>,
    passage: Option<Passage>,
    address: Option<IpAddr>,
    /// Only the parent proxy could resolve the name.
    unscreened: bool,
    status: Option<StatusCode>,
    refusal: Option<Box<Refusal>>,
    /// The refusal that stands unless a person lifts it.
    appealed: Option<Box<Refusal>>,
    failure: Option<Box<Failure>>,
    /// The names of the secrets that were masked.
    masked: BTreeSet<String>,
    /// Once an `open` record is out: the byte count at the last look, and since when it has stood.
    opened: Option<(u64, Instant)>,
    dismissed: bool,
    /// For a tunnel: the origin has been given all that the client sent.
    delivered: bool,
}

impl Audit {
    pub(crate) fn begin(
        self: &Arc<Self>,
        client: &Arc<Client>,
        entry: Entry,
        subject: Subject,
    ) -> Arc<Exchange> {
        let in_force = lock(&self.in_force).clone();
        let exchange = Arc::new_cyclic(|weak| Exchange {
            audit: self.clone(),
            client: client.clone(),
            entry,
            subject,
            id: self.next_id.fetch_add(1, Relaxed),
            slot: lock(&self.open).insert(weak.clone()),
            in_force,
            label: self.recent.label(client.machine()),
            started: Instant::now(),
            bytes: Default::default(),
            facts: Mutex::default(),
        });
        client.open.fetch_add(1, Relaxed);
        self.begun.notify_one();
        exchange
    }
}

impl Exchange {
    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn subject(&self) -> &Subject {
        &self.subject
    }

    /// `passage` is given for a connection, and not for a request.
    pub(crate) fn allowed_by(&self, warrant: Warrant, passage: Option<Passage>) {
        let mut facts = lock(&self.facts);
        (facts.warrant, facts.passage) = (Some(warrant), passage);
    }

    pub(crate) fn appeals(&self, refusal: &Refusal) {
        lock(&self.facts).appealed = Some(refusal.clone().into());
    }

    /// Keeps what a person granted, so that a change of policy does not take it back.
    pub(crate) fn cleared_as(&self, cleared: &Cleared) {
        if !cleared.grants().is_empty() {
            lock(&self.facts).grants = cleared.grants().into();
        }
    }

    /// A line that let a secret go in this request, and that `policy` no longer has.
    pub(crate) fn lost_permit(&self, policy: &Policy) -> Option<&Permit> {
        let (target, action) = (self.subject.target.as_ref()?, self.subject.action.as_ref()?);
        self.in_force.permits.iter().find(|permit| {
            permit.pattern.covers(&target.host, Some(target.port), Some(action))
                && !policy.active_permits().any(|kept| kept == *permit)
        })
    }

    /// `None` until it is allowed, and once it is stopped.
    pub(crate) fn licence(&self) -> Option<Licence> {
        let facts = lock(&self.facts);
        let warrant = facts.warrant.as_ref().filter(|_| facts.refusal.is_none())?;
        Some(Licence {
            access: warrant.rule().map_or(Some(Access::Write), |rule| rule.access()),
            grants: facts.grants.clone(),
            passage: facts.passage,
            address: facts.address,
        })
    }

    /// Ends it, with the client's connection, because the policy no longer allows it.
    pub(crate) fn revoke(&self, refusal: Refusal) {
        self.stopped(
            &Refusal {
                detail: format!("it was closed by a change of policy: {}", refusal.detail),
                ..refusal
            }
            .into(),
        );
        self.client.hang_up();
    }

    pub(crate) fn connected(&self, address: Option<SocketAddr>) {
        let mut facts = lock(&self.facts);
        (facts.address, facts.unscreened) =
            (address.map(|address| address.ip()), address.is_none());
    }

    pub(crate) fn answered(&self, status: StatusCode) {
        lock(&self.facts).status = Some(status);
    }

    /// Keeps the first refusal and the first failure: later ones only follow from them.
    pub(crate) fn stopped(&self, stop: &Stop) {
        let mut facts = lock(&self.facts);
        match stop {
            Stop::Refused(refusal) | Stop::Malformed(refusal) => {
                facts.refusal.get_or_insert_with(|| Box::new(refusal.clone()));
            }
            Stop::Failed(failure) => {
                facts.failure.get_or_insert_with(|| Box::new(failure.clone()));
            }
        }
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        lock(&self.facts).refusal.as_deref().cloned()
    }

    pub(crate) fn masked(&self, names: &BTreeSet<String>) {
        lock(&self.facts).masked.extend(names.iter().cloned());
    }

    pub(crate) fn guard(&self) -> Arc<Guard> {
        self.audit.secrets.guard()
    }

    /// Leaves an inspected CONNECT out of the log, where the requests inside it will stand.
    pub(crate) fn dismiss(&self) {
        lock(&self.facts).dismissed = true;
    }

    pub(crate) fn delivered(&self) {
        lock(&self.facts).delivered = true;
    }

    /// Whether it is, or may become, a tunnel in which bytes of the client's are still to be passed on.
    pub(crate) fn is_undelivered(&self) -> bool {
        let facts = lock(&self.facts);
        self.subject.action.is_none()
            && self.subject.target.is_some()
            && !facts.dismissed
            && !facts.delivered
    }

    pub(crate) fn count(&self, direction: Direction, bytes: usize) {
        self.bytes[direction as usize].fetch_add(bytes as u64, Relaxed);
        self.audit.metrics.count_bytes(direction, bytes as u64);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }

    /// Records the opening once it has lasted, and ends it once idle. True while it is too young.
    pub(super) fn review(&self) -> bool {
        let mut facts = lock(&self.facts);
        match facts.opened {
            None if self.started.elapsed() < limits::LONG_REQUEST => return true,
            // Its record would say that it was allowed.
            None if !facts.is_judged() => return true,
            None => self.audit.log.append(&self.record(Event::Open, &facts)),
            Some((bytes, since)) if bytes == self.bytes() => {
                if since.elapsed() >= limits::tuned().idle {
                    facts.failure =
                        Some(Box::new(FailureKind::Cut.because("it was idle for too long")));
                    self.client.hang_up();
                }
                return false;
            }
            Some(_) => {}
        }
        facts.opened = Some((self.bytes(), Instant::now()));
        false
    }

    /// As it stands now, if it has been judged and will have a record.
    pub(crate) fn row(&self) -> Option<Row> {
        let facts = lock(&self.facts);
        (facts.is_judged() && !facts.dismissed)
            .then(|| Row::of(&self.record(Event::Request, &facts)))
    }

    fn record<'a>(&'a self, event: Event, facts: &'a Facts) -> Record<'a> {
        let (refusal, failure) = (facts.objection(), facts.failure.as_deref());
        let rule = refusal.map_or(facts.warrant.as_ref().and_then(Warrant::rule), |refusal| {
            refusal.rule.as_ref()
        });
        let elapsed = self.started.elapsed();
        let ended = |value: u64| (event != Event::Open).then_some(value);
        let guard = self.guard();
        let base = self.audit.stamp(
            self.subject.record(&guard, rule.map(Arc::as_ref)),
            event,
            &self.in_force,
        );
        let show = |text: &'a str| shown(&guard, text);
        let show_own = |text: &str| shown(&guard, text).into_owned();
        let label = self.label.as_deref();
        Record {
            time: if event == Event::Close { base.time } else { Time(base.time.0 - elapsed) },
            id: Some(self.id),
            client: Some(self.client.name().into()),
            command: self.client.command().map(show),
            session: label.and_then(|label| label.session.as_deref()).map(Into::into),
            tool_call: label.and_then(|label| label.tool_call.as_deref()).map(Into::into),
            entry: Some(self.entry.as_str().into()),
            verdict: Some(facts.verdict()),
            reason: refusal.map(|refusal| refusal.reason.as_str().into()),
            expected: refusal
                .is_some_and(|refusal| self.subject.is_expected(refusal, &self.in_force.expected))
                .then_some(true),
            access: refusal.and_then(|refusal| refusal.need).map(|need| need.as_str().into()),
            address: facts.address,
            rule: rule.map(|rule| super::logged_text(rule).into()),
            source: rule.map(|rule| rule.source.to_string().into()),
            secret: refusal
                .and_then(|refusal| refusal.secret.as_deref())
                .map(show)
                .or_else(|| facts.masked_names().map(|names| show_own(&names))),
            status: facts.status.map(|status| status.as_u16()),
            bytes_up: ended(self.bytes[Direction::Up as usize].load(Relaxed)),
            bytes_down: ended(self.bytes[Direction::Down as usize].load(Relaxed)),
            ms: ended(elapsed.as_millis() as u64),
            error: failure.map(|failure| failure.kind.as_str().into()),
            detail: refusal
                .map(|r| &r.detail)
                .or(failure.map(|f| &f.detail))
                .map(|detail| show(detail))
                .or(facts.unscreened.then_some(UNSCREENED.into())),
            fix: match refusal {
                Some(refusal) => Some(show_own(&refusal.fix.to_string())),
                None => failure.and_then(|failure| failure.kind.fix()).map(Into::into),
            },
            ..base
        }
    }
}

impl Facts {
    fn is_judged(&self) -> bool {
        self.warrant.is_some() || self.refusal.is_some()
    }

    fn masked_names(&self) -> Option<String> {
        (!self.masked.is_empty())
            .then(|| self.masked.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }

    /// The refusal that was made, or that would have been.
    fn objection(&self) -> Option<&Refusal> {
        match (&self.refusal, &self.warrant) {
            (Some(refusal), _) | (None, Some(Warrant::Observed(refusal))) => Some(refusal),
            (None, _) => None,
        }
    }

    fn verdict(&self) -> Verdict {
        match (&self.refusal, self.objection()) {
            (Some(_), _) => Verdict::Block,
            (None, Some(_)) => Verdict::WouldBlock,
            (None, None) => Verdict::Allow,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        lock(&self.audit.open).remove(self.slot);
        self.client.open.fetch_sub(1, Relaxed);
        if std::thread::panicking() {
            self.stopped(&FailureKind::Cut.because("fetchfence failed, which is a bug").into());
        }
        let mut facts = lock(&self.facts);
        if !facts.is_judged() {
            facts.refusal = facts.appealed.take();
        }
        let event = match facts.opened {
            Some(_) => Event::Close,
            None if facts.dismissed => return,
            None if self.started.elapsed() < limits::LONG_REQUEST => Event::Request,
            None => {
                self.audit.log.append(&self.record(Event::Open, &facts));
                Event::Close
            }
        };
        let reason = facts.objection().map(|refusal| refusal.reason);
        self.audit.metrics.count_request(facts.verdict(), reason, self.entry);
        self.audit.conclude(&self.record(event, &facts), self.client.machine());
    }
}
