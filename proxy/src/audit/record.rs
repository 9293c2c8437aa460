//! One line of the audit log. docs/log.md describes the fields. None may ever hold a query, a
//! header's value or a body.

use std::borrow::Cow;
use std::net::IpAddr;

use serde::{Deserialize, Serialize, Serializer};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    #[default]
    Request,
    Open,
    Close,
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Allow,
    Block,
    WouldBlock,
}

/// RFC 3339 in UTC, to the millisecond, so that records sort as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Time(pub(crate) jiff::Timestamp);

/// Unlike a bare `Cow`, it borrows from the line that it is read from, even inside an `Option`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A rule in force, as a `policy` record lists it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ListedRule {
    pub(crate) source: String,
    /// `read`, `write`, `tunnel`, `ask` or `deny`.
    pub(crate) effect: String,
    pub(crate) rule: String,
}

/// Declares the record, leaving each optional field out of a line when it does not apply.
macro_rules! record {
    ($($field:ident: $kind:ty,)*) => {
        /// The log's writer adds `prev`.
        #[derive(Debug, Default, Serialize, Deserialize)]
        pub(crate) struct Record<'a> {
            pub(crate) v: u32,
            pub(crate) time: Time,
            pub(crate) event: Event,
            #[serde(borrow)]
            pub(crate) run: Text<'a>,
            pub(crate) mode: Text<'a>,
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub(crate) $field: Option<$kind>,
            )*
            pub(crate) policy: Text<'a>,
        }
    };
}

record! {
    id: u64,
    client: Text<'a>,
    command: Text<'a>,
    session: Text<'a>,
    tool_call: Text<'a>,
    entry: Text<'a>,
    verdict: Verdict,
    reason: Text<'a>,
    expected: bool,
    access: Text<'a>,
    method: Text<'a>,
    host: Text<'a>,
    port: u16,
    path: Text<'a>,
    address: IpAddr,
    rule: Text<'a>,
    source: Text<'a>,
    redirected_from: Text<'a>,
    secret: Text<'a>,
    status: u16,
    bytes_up: u64,
    bytes_down: u64,
    ms: u64,
    error: Text<'a>,
    detail: Text<'a>,
    fix: Text<'a>,
    rules: Vec<ListedRule>,
}

impl Record<'_> {
    /// As in `POST docs.test/upload`, or `GET docs.test/r -> other.test/x` for a redirect.
    pub(crate) fn describe(&self) -> String {
        let method = self.method.as_deref().unwrap_or("a request");
        match (self.redirected_from.as_deref(), self.destination()) {
            (Some(from), to) => {
                format!("{method} {from} -> {}", to.as_deref().unwrap_or("elsewhere"))
            }
            (None, Some(to)) => format!("{method} {to}"),
            (None, None) => method.into(),
        }
    }

    /// The host, with the port unless a request went to one of the web's two.
    pub(crate) fn place(&self) -> Option<Cow<'_, str>> {
        let host = self.host.as_deref()?;
        Some(match self.port {
            Some(80 | 443) | None => host.into(),
            Some(port) => format!("{host}:{port}").into(),
        })
    }

    /// The place and the path, as `redirected_from` would name them.
    pub(crate) fn destination(&self) -> Option<String> {
        match (self.host.as_deref(), self.port, self.path.as_deref()) {
            (Some(host), Some(port), None) => Some(format!("{host}:{port}")),
            (Some(_), _, path) => {
                let path = path.unwrap_or_default();
                let slash = if path.starts_with('[') { "/" } else { "" };
                Some(format!("{}{slash}{path}", self.place()?))
            }
            (None, _, path) => {
                path.filter(|_| self.method.as_deref() == Some("UNIX")).map(Into::into)
            }
        }
    }
}

impl<'a, T: Into<Cow<'a, str>>> From<T> for Text<'a> {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl Text<'_> {
    pub(crate) fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }
}

impl std::fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self)
    }
}

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Verdict {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
            Self::WouldBlock => "would-block",
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.3}", self.0))
    }
}
