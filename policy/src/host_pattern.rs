//! Host patterns, matched as Claude Code matches `WebFetch(domain:…)`.

use std::fmt::{self, Display};

use crate::host::{self, BadHost, Host};
use crate::wildcard;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    /// A lone `*`.
    Any,
    Exact(Host),
    /// Dotted labels with at least one star. A leading `*.` stands for one or more labels; any
    /// other star stays inside its label and may be empty.
    Wild(Box<str>),
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, BadHost> {
        if !text.contains('*') {
            return Host::parse(text).map(Self::Exact);
        }
        // `xn--*` is a fair pattern but not valid punycode, so ASCII skips the mapping.
        let ascii = match text.is_ascii() {
            true => text.to_ascii_lowercase().into(),
            false => host::to_ascii(text)?,
        };
        let ascii = ascii.strip_suffix('.').unwrap_or(&ascii);
        host::check_labels(&ascii.replace('*', "x"))?;
        Ok(if ascii == "*" { Self::Any } else { Self::Wild(ascii.into()) })
    }

    /// Whether the pattern matches a host, given as [`Host::text`].
    pub fn matches(&self, host: &str) -> bool {
        let pattern = match self {
            Self::Any => return true,
            Self::Exact(exact) => return exact.text() == host,
            Self::Wild(_) if host.starts_with('[') => return false,
            Self::Wild(pattern) => pattern,
        };
        let under = pattern.strip_prefix("*.");
        let mut labels = host.rsplit('.');
        let mut wanted = under.unwrap_or(pattern).rsplit('.');
        wanted.all(|wanted| labels.next().is_some_and(|label| label_matches(wanted, label)))
            && labels.next().is_some() == under.is_some()
    }

    /// The starless labels that end every host which a wildcard matches; empty if there are none.
    pub fn fixed_tail(&self) -> &str {
        match self {
            Self::Wild(pattern) => {
                let after_star = pattern.rsplit('*').next().unwrap_or_default();
                after_star.split_once('.').map_or("", |(_, tail)| tail)
            }
            Self::Any | Self::Exact(_) => "",
        }
    }

    /// Whether every host that `other` matches is matched by this. It may err towards no.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let spans_labels =
            |pattern: &Self| matches!(pattern, Self::Wild(text) if text.starts_with("*."));
        match (self, other) {
            (Self::Any, _) => true,
            (_, Self::Any) => false,
            // Read as a host, a pattern is matched only by one with a star in the same place.
            _ => self.matches(&other.to_string()) && (spans_labels(self) || !spans_labels(other)),
        }
    }

    /// Whether an allow with this pattern also opens a guarded address.
    pub(crate) fn lifts_screen(&self) -> bool {
        matches!(self, Self::Exact(Host::Ip(_))) || self.names_localhost()
    }

    pub(crate) fn names_localhost(&self) -> bool {
        match self {
            Self::Exact(host) => host.is_localhost(),
            Self::Any | Self::Wild(_) => host::is_under_localhost(self.fixed_tail()),
        }
    }
}

/// Punycode scrambles a label, so a star beside non-ASCII text is matched on the Unicode form.
fn label_matches(wanted: &str, label: &str) -> bool {
    if wanted.starts_with("xn--") && wanted.contains('*') {
        let unicode = |label: &str| idna::punycode::decode_to_string(label.strip_prefix("xn--")?);
        if let (Some(wanted), Some(label)) = (unicode(wanted), unicode(label)) {
            return wildcard::matches_bytes(wanted.as_bytes(), label.as_bytes());
        }
    }
    wildcard::matches_bytes(wanted.as_bytes(), label.as_bytes())
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(host) => host.fmt(f),
            Self::Wild(pattern) => f.write_str(pattern),
        }
    }
}
