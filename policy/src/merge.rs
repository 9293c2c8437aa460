//! The merged policy. Denies count from every source; an allow counts only if no lock and no
//! missing trust stands against it.

use std::sync::Arc;

use serde::Serialize;

use crate::document::{Document, Locks, Network, Warning};
use crate::host::Host;
use crate::index::Index;
use crate::rule::{Effect, Rule, Scope, Source};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Enforce,
}

/// The choices beside the rules that bear on verdicts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Posture {
    pub mode: Mode,
    pub no_inspect: bool,
    pub project_trusted: bool,
}

/// Whether a rule is in force, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Active,
    Untrusted,
    /// Voided by the lock that stands at this place.
    Locked(Source),
}

#[derive(Clone, Debug)]
pub struct Listed<T> {
    pub item: T,
    pub standing: Standing,
}

#[derive(Debug)]
pub struct Policy {
    rules: Vec<Listed<Arc<Rule>>>,
    networks: Vec<Listed<Network>>,
    index: Index,
    posture: Posture,
    managed_lock: Option<Source>,
    warnings: Vec<Warning>,
}

impl Policy {
    /// Merges documents. Among managed ones, a later value of a lock replaces an earlier one.
    pub fn merge(documents: &[Document], posture: Posture) -> Self {
        let managed_lock = engaged(last_managed(documents, |locks| &locks.managed_domains_only))
            .or(engaged(last_managed(documents, |locks| &locks.managed_rules_only)));
        let project_lock = project_lock(documents);
        let (mut rules, mut networks, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for document in documents {
            let allows = match (document.source.scope, managed_lock, project_lock) {
                (Scope::Managed, ..) => Standing::Active,
                (_, Some(lock), _) | (Scope::Project, _, Some(lock)) => {
                    Standing::Locked(lock.clone())
                }
                (Scope::Project, ..) if !posture.project_trusted => Standing::Untrusted,
                _ => Standing::Active,
            };
            rules.extend(document.rules.iter().map(|rule| Listed {
                item: rule.clone(),
                standing: rule.access().map_or(Standing::Active, |_| allows.clone()),
            }));
            let listed =
                |network: &Network| Listed { item: network.clone(), standing: allows.clone() };
            networks.extend(document.networks.iter().map(listed));
            warnings.extend_from_slice(&document.warnings);
        }
        let index = Index::new(rules.iter().map(|rule| &rule.item.pattern.host));
        let managed_lock = managed_lock.cloned();
        let mut policy = Self { rules, networks, index, posture, managed_lock, warnings };
        policy.warnings.extend(policy.shadowed());
        policy
    }

    pub fn rules(&self) -> &[Listed<Arc<Rule>>] {
        &self.rules
    }

    pub fn networks(&self) -> &[Listed<Network>] {
        &self.networks
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    pub fn posture(&self) -> Posture {
        self.posture
    }

    /// The lock, if any, that leaves only managed sources able to allow.
    pub fn managed_lock(&self) -> Option<&Source> {
        self.managed_lock.as_ref()
    }

    /// The positions in [`Self::rules`] of those that match a host and, if given, a port.
    pub(crate) fn matching(&self, host: &Host, port: Option<u16>) -> Vec<usize> {
        let text = host.text();
        let matches = |&position: &usize| {
            let pattern = &self.rules[position].item.pattern;
            (pattern.port.is_none() || port.is_none() || pattern.port == port)
                && pattern.host.matches(&text)
        };
        self.index.candidates(&text).filter(matches).collect()
    }

    /// Warns of each allow that a deny or ask cancels whole.
    fn shadowed(&self) -> Vec<Warning> {
        let rules = || self.rules.iter().map(|rule| &rule.item);
        let blocks: Vec<_> =
            rules().filter(|r| r.access().is_none() && !r.pattern.is_scoped()).collect();
        let index = Index::new(blocks.iter().map(|rule| &rule.pattern.host));
        let shadow = |allow: &Arc<Rule>| {
            // Read as a host, a pattern is matched only by a pattern with a star in the same place.
            let host = allow.pattern.host.to_string();
            let deep = host.starts_with("*.") || host == "*";
            let block = index.candidates(&host).map(|at| blocks[at]).find(|block| {
                let text = block.pattern.host.to_string();
                block.pattern.port.is_none_or(|port| allow.pattern.port == Some(port))
                    && block.pattern.host.matches(&host)
                    && (!deep || text.starts_with("*.") || text == "*")
            })?;
            let kind = if block.effect == Effect::Deny { "deny" } else { "ask" };
            let message = format!("{} has no effect: the {kind} rule {block} wins", allow.text);
            Some(Warning { source: allow.source.clone(), message })
        };
        rules().filter(|rule| rule.access().is_some()).filter_map(shadow).collect()
    }
}

impl<T> Listed<T> {
    pub fn active(&self) -> Option<&T> {
        (self.standing == Standing::Active).then_some(&self.item)
    }
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
        }
    }
}

type Lock = Option<(bool, Source)>;

/// The lock, if any, that voids a repository's allows.
fn project_lock(documents: &[Document]) -> Option<&Source> {
    let any_in = |scope, pick: fn(&Locks) -> &Lock| {
        let mut documents = documents.iter().filter(|document| document.source.scope == scope);
        documents.find_map(|document| engaged(pick(&document.locks).as_ref()))
    };
    let strict: fn(&Locks) -> &Lock = |locks| &locks.strict_allowlist;
    let sandbox_required = match last_managed(documents, |locks| &locks.sandbox_required) {
        None => any_in(Scope::CommandLine, |locks| &locks.sandbox_required),
        managed => engaged(managed),
    };
    sandbox_required
        .or(engaged(last_managed(documents, strict)))
        .or(any_in(Scope::CommandLine, strict))
        .or(any_in(Scope::User, strict))
}

fn last_managed(documents: &[Document], pick: fn(&Locks) -> &Lock) -> Option<&(bool, Source)> {
    let managed = documents.iter().filter(|document| document.source.scope == Scope::Managed);
    managed.rev().find_map(|document| pick(&document.locks).as_ref())
}

fn engaged(lock: Option<&(bool, Source)>) -> Option<&Source> {
    lock.and_then(|(on, source)| on.then_some(source))
}
