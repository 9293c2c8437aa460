//! What a rule covers, written `[METHOD,… ]host[:port][/path-glob]`.

use std::fmt::{self, Display};
use std::str::FromStr;

use http::Method;

use crate::action::Action;
use crate::host::{self, BadHost, Host, Target};
use crate::host_pattern::HostPattern;
use crate::path::PathGlob;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    pub host: HostPattern,
    pub port: Option<u16>,
    /// Empty for every method.
    methods: Vec<Method>,
    path: Option<Box<PathGlob>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPattern {
    #[error(transparent)]
    Host(#[from] BadHost),
    #[error("leave out the scheme: the form is [METHOD,… ]host[:port][/path-glob]")]
    Scheme,
    #[error("before the host may stand only methods in capitals, as in 'GET,HEAD host'")]
    Method,
    #[error("{0}")]
    Path(&'static str),
    #[error("a tunnel is opaque, so its rule cannot name a method or a path")]
    ScopedTunnel,
}

impl Pattern {
    /// Parses `host[:port]`, which is all that Claude Code's files can say.
    pub(crate) fn parse_authority(text: &str) -> Result<Self, BadHost> {
        let (host, port) = host::split_port(text)?;
        Ok(Self { host: HostPattern::parse(host)?, port, methods: Vec::new(), path: None })
    }

    /// Whether the pattern covers only some of the requests to its hosts.
    pub fn is_scoped(&self) -> bool {
        !self.methods.is_empty() || self.path.is_some()
    }

    /// Whether it keeps to a part of the host, such as one account's paths.
    pub fn is_narrowed_by_path(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.has_literal())
    }

    pub(crate) fn can_read(&self) -> bool {
        let reads = |method: &Method| {
            matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS | Method::POST)
        };
        self.methods.is_empty() || self.methods.iter().any(reads)
    }

    /// The pattern for exactly this request, if its path has one reading and no star.
    pub fn exactly(target: &Target, action: &Action) -> Option<Self> {
        let text = format!("{} {target}{}", action.method(), action.path());
        let starless = !text.contains('*') && !text.to_ascii_lowercase().contains("%2a");
        text.parse().ok().filter(|pattern: &Self| starless && pattern.surely_covers(action))
    }

    pub(crate) fn names_post(&self) -> bool {
        self.methods.contains(&Method::POST)
    }

    /// Whether this covers all that `other` does. It may err towards no.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.host.includes(&other.host)
            && (self.port.is_none() || self.port == other.port)
            && (self.methods.is_empty()
                || !other.methods.is_empty()
                    && other.methods.iter().all(|method| self.methods.contains(method)))
            && self
                .path
                .as_ref()
                .is_none_or(|path| other.path.as_ref().is_some_and(|other| path.includes(other)))
    }

    /// Whether the pattern covers a request, or a connection if no request is known.
    pub fn covers(&self, host: &Host, port: Option<u16>, action: Option<&Action>) -> bool {
        // The method first, which rules most patterns out at the least cost.
        action
            .is_none_or(|action| self.methods.is_empty() || self.methods.contains(action.method()))
            && (self.port.is_none() || self.port == port)
            && self.host.matches(&host.text())
            && action.map_or(!self.is_scoped(), |action| self.surely_covers(action))
    }

    /// For allows: however the origin reads the request, the pattern covers it.
    pub(crate) fn surely_covers(&self, action: &Action) -> bool {
        (self.methods.is_empty()
            || !action.is_overridden() && self.methods.contains(action.method()))
            && self.path.as_ref().is_none_or(|glob| glob.surely_matches(action.path()))
    }

    /// For denies: some origin could read the request as one that the pattern covers.
    pub(crate) fn may_cover(&self, action: &Action) -> bool {
        let same = |method: &Method| method.as_str().eq_ignore_ascii_case(action.method().as_str());
        (self.methods.is_empty() || action.is_overridden() || self.methods.iter().any(same))
            && self.path.as_ref().is_none_or(|glob| glob.may_match(action.path()))
    }
}

impl FromStr for Pattern {
    type Err = BadPattern;

    fn from_str(text: &str) -> Result<Self, BadPattern> {
        let text = text.trim();
        let (place, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        if place.ends_with(':') && path.starts_with("//") {
            return Err(BadPattern::Scheme);
        }
        let (methods, authority) = match place.rsplit_once(' ') {
            Some((methods, authority)) => (parse_methods(methods)?, authority),
            None => (Vec::new(), place),
        };
        let path = (!path.is_empty()).then(|| PathGlob::parse(path).map(Box::new));
        let path = path.transpose().map_err(BadPattern::Path)?;
        Ok(Self { methods, path, ..Self::parse_authority(authority)? })
    }
}

impl TryFrom<String> for Pattern {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        text.parse()
    }
}

fn parse_methods(list: &str) -> Result<Vec<Method>, BadPattern> {
    let parse = |word: &str| {
        let capitals = word.bytes().all(|b| b.is_ascii_uppercase() || b == b'-');
        word.parse().ok().filter(|_| capitals).ok_or(BadPattern::Method)
    };
    list.split(',').map(str::trim).map(parse).collect()
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(
                f,
                "{} ",
                self.methods.iter().map(Method::as_str).collect::<Vec<_>>().join(",")
            )?;
        }
        self.host.fmt(f)?;
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        self.path.iter().try_for_each(|path| path.fmt(f))
    }
}
