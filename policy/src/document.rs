//! What one source of rules says, before it is weighed against the others.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Serialize;

use crate::pattern::{BadPattern, Pattern};
use crate::rule::{Rule, Source};
use crate::text::FileText;

#[derive(Clone, Debug)]
pub struct Document {
    pub source: Source,
    pub rules: Vec<Arc<Rule>>,
    pub settings: Vec<Setting>,
    pub warnings: Vec<Warning>,
    /// Everything in it waits for `fetchfence trust`.
    pub held: bool,
}

/// Anything but a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub item: Item,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// A range for which the address screen is lifted.
    Network(IpNet),
    /// A lock, and whether it is engaged.
    Lock(Lock, bool),
    Permit(Permit),
    /// Claude Code's `apiKeyHelper` is set.
    KeyHelper,
    Preset(String),
    /// Where Claude Code is told to find its model, as `host:port/prefix`.
    Gateway(String),
    /// A flag's name and values.
    Option(String, Vec<String>),
    /// The root of a project that the user has trusted in Claude Code.
    TrustedProject(String),
    /// The root of the project that a folder belongs to, and whose trust it shares.
    Root(String),
}

/// Leave for a secret to go anywhere in the requests that a pattern covers, written `NAME=PATTERN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// `*` stands for every secret, and turns the scan off.
    pub name: String,
    pub pattern: Pattern,
}

impl FromStr for Permit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, pattern) = text
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .ok_or("expected NAME=host")?;
        Ok(Self {
            name: name.into(),
            pattern: pattern.parse().map_err(|error: BadPattern| error.to_string())?,
        })
    }
}

impl Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.pattern)
    }
}

/// The switches that void the allows of other sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    ManagedDomainsOnly,
    ManagedRulesOnly,
    /// Ours, in the managed TOML.
    ManagedOnly,
    StrictAllowlist,
    /// The opposite of `allowUnsandboxedCommands`.
    SandboxRequired,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub source: Source,
    pub message: String,
}

/// A file that cannot be understood. None of it is used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}:{line}:{column}: {message}")]
pub struct SyntaxError {
    pub place: Arc<str>,
    pub line: usize,
    pub column: usize,
    pub message: String,
    /// The line's text. Claude Code's files hold secrets, so theirs is never given.
    pub excerpt: Option<String>,
}

impl Document {
    pub fn new(source: Source) -> Self {
        Self { source, rules: Vec::new(), settings: Vec::new(), warnings: Vec::new(), held: false }
    }

    pub fn set(&mut self, item: Item, source: Source) {
        self.settings.push(Setting { item, source });
    }
}

impl Lock {
    pub(crate) const ALL: [Self; 5] = [
        Self::ManagedDomainsOnly,
        Self::ManagedRulesOnly,
        Self::ManagedOnly,
        Self::StrictAllowlist,
        Self::SandboxRequired,
    ];

    /// The key that holds it.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::ManagedDomainsOnly => "sandbox.network.allowManagedDomainsOnly",
            Self::ManagedRulesOnly => "allowManagedPermissionRulesOnly",
            Self::ManagedOnly => "managed-only",
            Self::StrictAllowlist => "sandbox.network.strictAllowlist",
            Self::SandboxRequired => "sandbox.allowUnsandboxedCommands",
        }
    }
}

impl SyntaxError {
    pub(crate) fn at(source: &Source, file: &FileText, offset: usize, message: String) -> Self {
        let (line, column) = (file.line(offset), file.column(offset));
        Self { place: source.place.clone(), line, column, message, excerpt: None }
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source, self.message)
    }
}
