//! One request, tunnel or refusal. It is recorded when the last handle on it is dropped, so no
//! path, not even a panic or a cancelled task, can skip the record.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::secrets::Guard;
use fetchfence_policy::{Access, Inert, Passage, Reason, Refusal, Warrant};
use http::StatusCode;
use tokio::time::Instant;

use super::record::{Event, Record, Time, Verdict};
use super::{Audit, InForce, Subject, shown};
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
    started: Instant,
    bytes: [AtomicU64; 2],
    facts: Mutex<Facts>,
}

/// What an exchange that is under way was allowed as.
pub(crate) struct Grant {
    pub(crate) access: Option<Access>,
    pub(crate) passage: Option<Passage>,
    pub(crate) address: Option<IpAddr>,
}

#[derive(Default)]
struct Facts {
    warrant: Option<Warrant>,
    passage: Option<Passage>,
    address: Option<IpAddr>,
    /// Only the parent proxy could resolve the name.
    unscreened: bool,
    status: Option<StatusCode>,
    refusal: Option<Box<Refusal>>,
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
            started: Instant::now(),
            bytes: Default::default(),
            facts: Mutex::default(),
        });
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

    /// `None` until it is allowed, and once it is stopped.
    pub(crate) fn grant(&self) -> Option<Grant> {
        let facts = lock(&self.facts);
        let warrant = facts.warrant.as_ref().filter(|_| facts.refusal.is_none())?;
        Some(Grant {
            access: warrant.rule().map_or(Some(Access::Write), |rule| rule.access()),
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

    fn record<'a>(&'a self, event: Event, facts: &'a Facts) -> Record<'a> {
        let Subject { target, redirected_from, .. } = &self.subject;
        let (refusal, failure) = (facts.objection(), facts.failure.as_deref());
        let rule = refusal.map_or(facts.warrant.as_ref().and_then(Warrant::rule), |refusal| {
            refusal.rule.as_ref()
        });
        let elapsed = self.started.elapsed();
        let ended = |value: u64| (event != Event::Open).then_some(value);
        let (base, guard) = (self.audit.record(event, &self.in_force), self.guard());
        let show = |text: &'a str| shown(&guard, text);
        let show_own = |text: &str| shown(&guard, text).into_owned().into();
        Record {
            time: if event == Event::Close { base.time } else { Time(base.time.0 - elapsed) },
            id: Some(self.id),
            client: Some(self.client.name().into()),
            command: self.client.command().map(show),
            entry: Some(self.entry.as_str().into()),
            verdict: Some(facts.verdict()),
            reason: refusal.map(|refusal| refusal.reason.as_str().into()),
            expected: self.is_expected(facts).then_some(true),
            access: refusal.and_then(|refusal| refusal.need).map(|need| need.as_str().into()),
            method: self.subject.method().map(show),
            host: self.subject.host().map(|host| show_own(&host.text())),
            port: target.as_ref().map(|target| target.port),
            path: self.subject.path().map(show),
            address: facts.address,
            rule: rule
                .map(|rule| rule.text[..rule.text.floor_char_boundary(limits::LOGGED_PATH)].into()),
            source: rule.map(|rule| rule.source.to_string().into()),
            redirected_from: redirected_from.as_deref().map(show),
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

    /// Whether a preset foresees this refusal. Only the want of a rule can be foreseen.
    fn is_expected(&self, facts: &Facts) -> bool {
        let Subject { target, action, .. } = &self.subject;
        let listed = |host| {
            self.in_force.expected.iter().any(|pattern| {
                pattern.covers(host, target.as_ref().map(|target| target.port), action.as_ref())
            })
        };
        facts
            .objection()
            .is_some_and(|refusal| matches!(refusal.reason, Reason::NotAllowed | Reason::ReadOnly))
            && self.subject.host().is_some_and(listed)
    }

    /// Tells the person at the terminal of a refusal, a mask, or a failure that they can mend.
    fn announce(&self, facts: &Facts) {
        let guard = self.guard();
        let what = || match self.client.command() {
            Some(command) => {
                format!("{} by {}", self.subject.describe(&guard), shown(&guard, command))
            }
            None => self.subject.describe(&guard),
        };
        let say = |line: String| self.audit.console.say_once(guard.scrub(&line).into_owned());
        if let Some(Refusal { reason, detail, fix, .. }) = facts.refusal.as_deref() {
            let line = format!("blocked {} ({reason}): {detail}. Fix: {fix}", what());
            self.audit.remember_refusal(self.client.ip(), Inert(guard.scrub(&line)).to_string());
            say(line);
        } else if let (Some(Refusal { reason, fix, .. }), Some(target)) =
            (facts.objection(), &self.subject.target)
        {
            // Without the path, or an install would print a line for every file.
            say(format!("would block {} ({reason}). Fix: {fix}", target.brief()));
        } else if let Some(Failure { kind, detail }) = facts.failure.as_deref()
            && let Some(fix) = kind.fix()
        {
            say(format!("failed {}: {detail}. Fix: {fix}", what()));
        } else if let Some(names) = facts.masked_names() {
            say(format!("masked {names} in {}", what()));
        }
    }
}

impl Facts {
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
        let facts = lock(&self.facts);
        let event = match facts.opened {
            Some(_) => Event::Close,
            None if facts.dismissed => return,
            None if self.started.elapsed() < limits::LONG_REQUEST => Event::Request,
            None => {
                self.audit.log.append(&self.record(Event::Open, &facts));
                Event::Close
            }
        };
        self.audit.log.append(&self.record(event, &facts));
        let reason = facts.objection().map(|refusal| refusal.reason);
        self.audit.metrics.count_request(facts.verdict(), reason, self.entry);
        if self.is_expected(&facts) {
            return;
        }
        let mut tally = lock(&self.audit.tally);
        match facts.verdict() {
            Verdict::Allow => tally.allowed += 1,
            Verdict::Block => tally.blocked += 1,
            Verdict::WouldBlock => tally.would_block += 1,
        }
        drop(tally);
        self.announce(&facts);
    }
}
