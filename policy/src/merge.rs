//! The merged policy. Denies count from every source; an allow counts only if no lock and no
//! missing trust stands against it.

use std::sync::Arc;

use serde::Serialize;

use crate::document::{Document, Item, Lock, Permit, Warning};
use crate::host::{Host, Target};
use crate::index::Index;
use crate::pattern::Pattern;
use crate::rule::{Access, Rule, Scope, Source};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Enforce,
    /// What no rule allows passes, and is recorded. Denies and the address screen still hold.
    Observe,
}

/// What bears on verdicts and their wording, beside the rules.
#[derive(Clone, Debug, Default)]
pub struct Posture {
    pub mode: Mode,
    pub no_inspect: bool,
    pub project_trusted: bool,
    /// Refusals that a preset foresees, such as telemetry. They are recorded, and nothing more.
    pub expected: Vec<Pattern>,
    pub mcp_servers: Vec<McpServer>,
    /// The requests that carry a conversation to a model.
    pub conversations: Vec<Pattern>,
    /// The agent gets its key from a program, so we cannot know which keys are the user's.
    pub keys_vary: bool,
}

/// A remote MCP server that the agent is configured to use. It is allowed nothing for that.
#[derive(Clone, Debug)]
pub struct McpServer {
    pub name: String,
    pub target: Target,
    pub source: Source,
}

/// A range for which the address screen is lifted.
#[derive(Clone, Debug)]
pub struct Network {
    pub range: ipnet::IpNet,
    pub source: Source,
}

/// Whether a rule is in force, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Active,
    Untrusted,
    Held,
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
    permits: Vec<Listed<(Permit, Source)>>,
    index: Index,
    posture: Posture,
    managed_lock: Option<Source>,
    warnings: Vec<Warning>,
}

impl Policy {
    /// Merges documents. Among managed ones, a later value of a lock replaces an earlier one.
    pub fn merge(documents: &[Document], posture: Posture) -> Self {
        let managed_lock = managed_lock(documents);
        let project_lock = project_lock(documents);
        let (mut rules, mut networks, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut permits = Vec::new();
        for document in documents {
            let allows = match (document.source.scope, managed_lock, project_lock) {
                (Scope::Managed, ..) if document.held => Standing::Held,
                (Scope::Managed, ..) => Standing::Active,
                (_, Some(lock), _) | (Scope::Project, _, Some(lock)) => {
                    Standing::Locked(lock.clone())
                }
                (Scope::Project, ..) if !posture.project_trusted => Standing::Untrusted,
                _ if document.held => Standing::Held,
                _ => Standing::Active,
            };
            rules.extend(document.rules.iter().map(|rule| Listed {
                item: rule.clone(),
                standing: rule.access().map_or(Standing::Active, |_| allows.clone()),
            }));
            for setting in &document.settings {
                if let Item::Permit(permit) = &setting.item {
                    permits.push(Listed {
                        item: (permit.clone(), setting.source.clone()),
                        standing: allows.clone(),
                    });
                }
                if let Item::Network(range) = setting.item {
                    networks.push(Listed {
                        item: Network { range, source: setting.source.clone() },
                        standing: allows.clone(),
                    });
                }
            }
            warnings.extend_from_slice(&document.warnings);
        }
        let index = Index::new(rules.iter().map(|rule| &rule.item.pattern.host));
        let managed_lock = managed_lock.cloned();
        let mut policy = Self { rules, networks, permits, index, posture, managed_lock, warnings };
        policy
            .warnings
            .extend(policy.shadowed().into_iter().chain(policy.unreadable()).collect::<Vec<_>>());
        policy
    }

    pub fn rules(&self) -> &[Listed<Arc<Rule>>] {
        &self.rules
    }

    pub fn networks(&self) -> &[Listed<Network>] {
        &self.networks
    }

    pub fn permits(&self) -> &[Listed<(Permit, Source)>] {
        &self.permits
    }

    pub fn active_permits(&self) -> impl Iterator<Item = &Permit> {
        self.permits.iter().filter_map(Listed::active).map(|(permit, _)| permit)
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    pub fn posture(&self) -> &Posture {
        &self.posture
    }

    pub fn is_observing(&self) -> bool {
        self.posture.mode == Mode::Observe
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

    /// Warns of each read rule whose methods are never reads.
    fn unreadable(&self) -> impl Iterator<Item = Warning> {
        let rules = self.rules.iter().map(|rule| &rule.item);
        rules.filter(|rule| rule.access() == Some(Access::Read) && !rule.pattern.can_read()).map(
            |rule| Warning {
                source: rule.source.clone(),
                message: format!("{} has no effect: its methods need write access", rule.text),
            },
        )
    }

    /// Warns of each allow that a deny or ask cancels whole.
    fn shadowed(&self) -> Vec<Warning> {
        let rules = || self.rules.iter().map(|rule| &rule.item);
        let blocks: Vec<_> = rules().filter(|r| r.access().is_none()).collect();
        let index = Index::new(blocks.iter().map(|rule| &rule.pattern.host));
        if blocks.is_empty() {
            return Vec::new();
        }
        let shadow = |allow: &Arc<Rule>| {
            let host = allow.pattern.host.to_string();
            let block = index
                .candidates(&host)
                .map(|at| blocks[at])
                .find(|block| block.pattern.includes(&allow.pattern))?;
            let kind = block.effect.as_str();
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
            Self::Observe => "observe",
        }
    }
}

/// The lock, if any, that leaves only managed sources able to allow.
pub fn managed_lock(documents: &[Document]) -> Option<&Source> {
    let locks = [Lock::ManagedDomainsOnly, Lock::ManagedRulesOnly, Lock::ManagedOnly];
    locks.into_iter().find_map(|lock| engaged(values(documents, Scope::Managed, lock).last()))
}

/// The lock, if any, that voids a repository's allows.
fn project_lock(documents: &[Document]) -> Option<&Source> {
    let any_in = |scope, lock| engaged(values(documents, scope, lock).find(|(on, _)| *on));
    let sandbox_required = match values(documents, Scope::Managed, Lock::SandboxRequired).last() {
        None => any_in(Scope::CommandLine, Lock::SandboxRequired),
        managed => engaged(managed),
    };
    sandbox_required
        .or(engaged(values(documents, Scope::Managed, Lock::StrictAllowlist).last()))
        .or(any_in(Scope::CommandLine, Lock::StrictAllowlist))
        .or(any_in(Scope::User, Lock::StrictAllowlist))
}

/// Each value that a scope gives a lock, in order.
fn values(
    documents: &[Document],
    scope: Scope,
    wanted: Lock,
) -> impl Iterator<Item = (bool, &Source)> {
    let documents =
        documents.iter().filter(move |document| document.source.scope == scope && !document.held);
    documents.flat_map(|document| &document.settings).filter_map(move |setting| {
        match setting.item {
            Item::Lock(lock, on) if lock == wanted => Some((on, &setting.source)),
            _ => None,
        }
    })
}

fn engaged(value: Option<(bool, &Source)>) -> Option<&Source> {
    value.and_then(|(on, source)| on.then_some(source))
}
