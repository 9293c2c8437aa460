//! What an exchange is about, and how that is shown without showing a secret.

use std::borrow::Cow;

use fetchfence_policy::secrets::Guard;
use fetchfence_policy::{Action, Host, Target};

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

    pub(super) fn method(&self) -> Option<&str> {
        match (&self.aside, &self.action) {
            (Some(Aside::Lookup(_)), _) => Some("DNS"),
            (Some(Aside::Socket(_)), _) => Some("UNIX"),
            (None, Some(action)) => Some(action.method().as_str()),
            (None, None) => self.target.as_ref().map(|_| "CONNECT"),
        }
    }

    pub(super) fn host(&self) -> Option<&Host> {
        match &self.aside {
            Some(Aside::Lookup(host)) => Some(host),
            _ => self.target.as_ref().map(|target| &target.host),
        }
    }

    pub(super) fn path(&self) -> Option<&str> {
        match &self.aside {
            Some(Aside::Socket(path)) => Some(path),
            _ => self.action.as_ref().map(Action::path),
        }
    }

    /// As in `POST docs.test/upload`, or `GET docs.test/r -> other.test/x` for a redirect.
    pub(crate) fn describe(&self, guard: &Guard) -> String {
        let method = shown(guard, self.method().unwrap_or("a request"));
        let from = self
            .redirected_from
            .as_ref()
            .map(|from| format!(" {} ->", shown(guard, from)))
            .unwrap_or_default();
        let place = match (&self.target, &self.action) {
            (Some(target), Some(_)) => target.brief(),
            (Some(target), None) => target.to_string(),
            (None, _) if self.redirected_from.is_some() => {
                return format!("{method}{from} elsewhere");
            }
            (None, _) => self.host().map(ToString::to_string).unwrap_or_default(),
        };
        let path = self
            .path()
            .filter(|_| self.target.is_some() || self.aside.is_some())
            .unwrap_or_default();
        let path = match shown(guard, path) {
            withheld if withheld.starts_with('[') => format!("/{withheld}").into(),
            path => path,
        };
        format!("{method}{from} {}{path}", shown(guard, &place)).trim_end().to_owned()
    }
}

/// A client's text as it may stand in a record or a message: without secrets, and not too long.
pub(crate) fn shown<'a>(guard: &Guard, text: &'a str) -> Cow<'a, str> {
    let end = |text: &str| text.floor_char_boundary(limits::LOGGED_PATH);
    match guard.scrub(text) {
        Cow::Borrowed(text) => text[..end(text)].into(),
        Cow::Owned(text) => text[..end(&text)].to_owned().into(),
    }
}
