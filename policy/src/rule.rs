//! A rule, with the place where it was written.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::pattern::{BadPattern, Pattern};

/// What an allow lets through, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Effect {
    Deny,
    Ask,
    Allow(Access),
}

/// Who wrote a source, which decides whether its allows and locks count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Managed,
    CommandLine,
    User,
    /// Project and local files alike: a repository can supply either.
    Project,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub scope: Scope,
    /// A file's path or a flag's name.
    pub place: Arc<str>,
    pub line: Option<usize>,
    /// It is gone from the file, but stays in force until `fetchfence trust`.
    pub removal_held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub effect: Effect,
    pub pattern: Pattern,
    /// The rule as its author spelt it.
    pub text: Box<str>,
    pub source: Source,
}

impl Rule {
    /// Parses a rule in the syntax of our flags.
    pub fn parse(effect: Effect, text: &str, source: Source) -> Result<Self, BadPattern> {
        let pattern: Pattern = text.parse()?;
        if effect == Effect::Allow(Access::Tunnel) && pattern.is_scoped() {
            return Err(BadPattern::ScopedTunnel);
        }
        Ok(Self { effect, pattern, text: text.into(), source })
    }

    pub fn access(&self) -> Option<Access> {
        match self.effect {
            Effect::Allow(access) => Some(access),
            Effect::Deny | Effect::Ask => None,
        }
    }
}

impl Access {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Tunnel => "tunnel",
        }
    }
}

impl Effect {
    pub const ALL: [Self; 5] = [
        Self::Deny,
        Self::Ask,
        Self::Allow(Access::Read),
        Self::Allow(Access::Write),
        Self::Allow(Access::Tunnel),
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Ask => "ask",
            Self::Allow(_) => "allow",
        }
    }

    /// The TOML key, and flag, that writes a rule with this effect.
    pub fn key(self) -> &'static str {
        match self {
            Self::Allow(Access::Write) => "allow-write",
            Self::Allow(Access::Tunnel) => "tunnel",
            other => other.as_str(),
        }
    }
}

impl Source {
    /// A whole file or a flag.
    pub fn new(scope: Scope, place: &str) -> Self {
        Self { scope, place: place.into(), line: None, removal_held: false }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)?;
        if self.removal_held {
            f.write_str(" (removed, but that is held)")?;
        }
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}

impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source.line {
            Some(_) => write!(f, "{} at {}", self.text, self.source),
            None => write!(f, "{} from {}", self.text, self.source),
        }
    }
}
