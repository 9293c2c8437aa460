//! One request, tunnel or refusal. It is recorded when the last handle on it is dropped, so no
//! path, not even a panic or a cancelled task, can skip the record.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Action, Host, Refusal, Rule, Target};
use http::StatusCode;
use tokio::time::Instant;

use super::Audit;
use super::record::{Event, Record, Time, Verdict};
use crate::entry::{Client, Entry};
use crate::stop::{Failure, FailureKind, Stop};
use crate::{limits, lock};

/// What was asked for, as far as it could be read. A tunnel has a target and no action.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subject {
    pub(crate) target: Option<Target>,
    pub(crate) action: Option<Action>,
    pub(crate) redirected_from: Option<String>,
    pub(crate) aside: Option<Aside>,
}

/// What a confined program asked for, if it was no connection to a host.
#[derive(Clone, Debug)]
pub(crate) enum Aside {
    Lookup(Host),
    /// A Unix socket, by its path.
    Socket(String),
}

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
    policy_hash: Arc<str>,
    started: Instant,
    bytes: [AtomicU64; 2],
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    rule: Option<Arc<Rule>>,
    address: Option<IpAddr>,
    status: Option<StatusCode>,
    refusal: Option<Box<Refusal>>,
    failure: Option<Box<Failure>>,
    /// Once an `open` record is out: the byte count at the last look, and since when it has stood.
    opened: Option<(u64, Instant)>,
    dismissed: bool,
}

impl Audit {
    pub(crate) fn begin(
        self: &Arc<Self>,
        client: &Arc<Client>,
        entry: Entry,
        subject: Subject,
    ) -> Arc<Exchange> {
        let policy_hash = lock(&self.policy_hash).clone();
        let exchange = Arc::new_cyclic(|weak| Exchange {
            audit: self.clone(),
            client: client.clone(),
            entry,
            subject,
            id: self.next_id.fetch_add(1, Relaxed),
            slot: lock(&self.open).insert(weak.clone()),
            policy_hash,
            started: Instant::now(),
            bytes: Default::default(),
            facts: Mutex::default(),
        });
        self.begun.notify_one();
        exchange
    }
}

impl Subject {
    pub(crate) fn connection(target: Target) -> Self {
        Self { target: Some(target), ..Self::default() }
    }

    pub(crate) fn aside(aside: Aside) -> Self {
        Self { aside: Some(aside), ..Self::default() }
    }

    fn method(&self) -> Option<&str> {
        match (&self.aside, &self.action) {
            (Some(Aside::Lookup(_)), _) => Some("DNS"),
            (Some(Aside::Socket(_)), _) => Some("UNIX"),
            (None, Some(action)) => Some(clip(action.method().as_str())),
            (None, None) => self.target.as_ref().map(|_| "CONNECT"),
        }
    }

    fn host(&self) -> Option<&Host> {
        match &self.aside {
            Some(Aside::Lookup(host)) => Some(host),
            _ => self.target.as_ref().map(|target| &target.host),
        }
    }

    fn path(&self) -> Option<&str> {
        match &self.aside {
            Some(Aside::Socket(path)) => Some(clip(path)),
            _ => self.action.as_ref().map(|action| clip(action.path())),
        }
    }

    /// As in `POST docs.test/upload`, or `GET docs.test/r -> other.test/x` for a redirect.
    pub(crate) fn describe(&self) -> String {
        let mut text = self.method().unwrap_or("a request").to_owned();
        if let Some(from) = &self.redirected_from {
            let _ = write!(text, " {} ->", clip(from));
        }
        let _ = match (&self.target, &self.action) {
            (Some(target), Some(action)) => {
                write!(text, " {}{}", target.brief(), clip(action.path()))
            }
            (Some(target), None) => write!(text, " {target}"),
            (None, _) if self.redirected_from.is_some() => write!(text, " elsewhere"),
            (None, _) => match &self.aside {
                Some(Aside::Lookup(host)) => write!(text, " {host}"),
                Some(Aside::Socket(path)) => write!(text, " {}", clip(path)),
                None => Ok(()),
            },
        };
        text
    }
}

impl Exchange {
    pub(crate) fn subject(&self) -> &Subject {
        &self.subject
    }

    pub(crate) fn allowed_by(&self, rule: Option<&Arc<Rule>>) {
        lock(&self.facts).rule = rule.cloned();
    }

    pub(crate) fn connected(&self, address: SocketAddr) {
        lock(&self.facts).address = Some(address.ip());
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

    /// Leaves an inspected CONNECT out of the log, where the requests inside it will stand.
    pub(crate) fn dismiss(&self) {
        lock(&self.facts).dismissed = true;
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
                if since.elapsed() >= limits::IDLE {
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
        let (refusal, failure) = (facts.refusal.as_deref(), facts.failure.as_deref());
        let rule = refusal.map_or(facts.rule.as_ref(), |refusal| refusal.rule.as_ref());
        let elapsed = self.started.elapsed();
        let ended = |value: u64| (event != Event::Open).then_some(value);
        let base = self.audit.record(event, &self.policy_hash);
        Record {
            time: if event == Event::Close { base.time } else { Time(base.time.0 - elapsed) },
            id: Some(self.id),
            client: Some(self.client.name().into()),
            command: self.client.command().map(Into::into),
            entry: Some(self.entry.as_str().into()),
            verdict: Some(facts.verdict()),
            reason: refusal.map(|refusal| refusal.reason.as_str().into()),
            method: self.subject.method().map(Into::into),
            host: self.subject.host().map(Host::text),
            port: target.as_ref().map(|target| target.port),
            path: self.subject.path().map(Into::into),
            address: facts.address,
            rule: rule.map(|rule| clip(&rule.text).into()),
            source: rule.map(|rule| rule.source.to_string().into()),
            redirected_from: redirected_from.as_deref().map(|from| clip(from).into()),
            status: facts.status.map(|status| status.as_u16()),
            bytes_up: ended(self.bytes[Direction::Up as usize].load(Relaxed)),
            bytes_down: ended(self.bytes[Direction::Down as usize].load(Relaxed)),
            ms: ended(elapsed.as_millis() as u64),
            error: failure.map(|failure| failure.kind.as_str().into()),
            detail: refusal
                .map(|r| &r.detail)
                .or(failure.map(|f| &f.detail))
                .map(|detail| clip(detail).into()),
            fix: match refusal {
                Some(refusal) => Some(refusal.fix.to_string().into()),
                None => failure.and_then(|failure| failure.kind.fix()).map(Into::into),
            },
            ..base
        }
    }

    /// Tells the person at the terminal of a refusal, or of a failure that they can mend.
    fn announce(&self, facts: &Facts) {
        let what = || match self.client.command() {
            Some(command) => format!("{} by {command}", self.subject.describe()),
            None => self.subject.describe(),
        };
        if let Some(Refusal { reason, detail, fix, .. }) = facts.refusal.as_deref() {
            let line = format!("blocked {} ({reason}): {detail}. Fix: {fix}", what());
            self.audit
                .remember_refusal(self.client.ip(), fetchfence_policy::Inert(&line).to_string());
            self.audit.console.say_once(line);
        } else if let Some(Failure { kind, detail }) = facts.failure.as_deref()
            && let Some(fix) = kind.fix()
        {
            self.audit.console.say_once(format!("failed {}: {detail}. Fix: {fix}", what()));
        }
    }
}

impl Facts {
    fn verdict(&self) -> Verdict {
        if self.refusal.is_some() { Verdict::Block } else { Verdict::Allow }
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
        let reason = facts.refusal.as_ref().map(|refusal| refusal.reason);
        self.audit.metrics.count_request(facts.verdict(), reason, self.entry);
        self.audit.tally[facts.verdict() as usize].fetch_add(1, Relaxed);
        self.announce(&facts);
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::LOGGED_PATH)]
}
