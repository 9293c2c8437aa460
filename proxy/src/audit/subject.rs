//! What an exchange is about, and how that is shown without showing a secret.

use std::borrow::Cow;

use fetchfence_policy::secrets::Guard;
use fetchfence_policy::{Action, Host, HostPattern, Pattern, Reason, Refusal, Rule, Target};

use super::record::{Record, Text};
use crate::limits;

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
            (None, Some(action)) => Some(action.method().as_str()),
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
            Some(Aside::Socket(path)) => Some(path),
            _ => self.action.as_ref().map(Action::path),
        }
    }

    /// Whether a preset foresees this refusal. Only the want of a rule can be foreseen.
    pub(crate) fn is_expected(&self, refusal: &Refusal, expected: &[Pattern]) -> bool {
        let port = self.target.as_ref().map(|target| target.port);
        let listed =
            |host| expected.iter().any(|pattern| pattern.covers(host, port, self.action.as_ref()));
        matches!(refusal.reason, Reason::NotAllowed | Reason::ReadOnly)
            && self.host().is_some_and(listed)
    }

    pub(crate) fn describe(&self, guard: &Guard) -> String {
        self.record(guard, None).describe()
    }

    /// A record with only the fields that say what was asked for.
    pub(super) fn record(&self, guard: &Guard, rule: Option<&Rule>) -> Record<'_> {
        let show = |text| shown(guard, text);
        // The rule is in the record anyway.
        let is_spelled_out = |host| {
            rule.is_some_and(
                |rule| matches!(&rule.pattern.host, HostPattern::Exact(exact) if exact == host),
            )
        };
        Record {
            method: self.method().map(show),
            host: self.host().map(|host| match host.text() {
                Cow::Borrowed(name) if !is_spelled_out(host) => shown(guard, name),
                text => text.into(),
            }),
            port: self.target.as_ref().map(|target| target.port),
            path: self.path().map(show),
            redirected_from: self.redirected_from.as_deref().map(show),
            ..Record::default()
        }
    }
}

/// A client's text as it may stand in a record or a message: without secrets, and not too long.
pub(crate) fn shown<'a>(guard: &Guard, text: &'a str) -> Text<'a> {
    let end = |text: &str| text.floor_char_boundary(limits::LOGGED_PATH);
    match guard.scrub(text) {
        Cow::Borrowed(text) => text[..end(text)].into(),
        Cow::Owned(text) => text[..end(&text)].to_owned().into(),
    }
}
