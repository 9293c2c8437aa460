//! What one source of rules says, before it is weighed against the others.

use std::fmt::{self, Display};
use std::sync::Arc;

use ipnet::IpNet;
use serde::Serialize;

use crate::rule::{Rule, Source};
use crate::text::FileText;

#[derive(Clone, Debug)]
pub struct Document {
    pub source: Source,
    pub rules: Vec<Arc<Rule>>,
    pub networks: Vec<Network>,
    pub locks: Locks,
    pub warnings: Vec<Warning>,
}

/// A range for which the address screen is lifted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub range: IpNet,
    pub source: Source,
}

/// Claude Code's switches that void the allows of other sources: each value, and where it stands.
#[derive(Clone, Debug, Default)]
pub struct Locks {
    /// `sandbox.network.allowManagedDomainsOnly`
    pub managed_domains_only: Option<(bool, Source)>,
    /// `allowManagedPermissionRulesOnly`
    pub managed_rules_only: Option<(bool, Source)>,
    /// `sandbox.network.strictAllowlist`
    pub strict_allowlist: Option<(bool, Source)>,
    /// The opposite of `sandbox.allowUnsandboxedCommands`.
    pub sandbox_required: Option<(bool, Source)>,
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
}

impl Document {
    pub fn new(source: Source) -> Self {
        let (rules, networks, locks, warnings) = Default::default();
        Self { source, rules, networks, locks, warnings }
    }
}

impl SyntaxError {
    pub(crate) fn at(source: &Source, file: &FileText, offset: usize, message: String) -> Self {
        let (line, column) = (file.line(offset), file.column(offset));
        Self { place: source.place.clone(), line, column, message }
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source, self.message)
    }
}
