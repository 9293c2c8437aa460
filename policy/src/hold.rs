//! Holding changes that widen. A source's account remembers what has been accepted of it, fact by
//! fact, so that a change made within an agent's reach waits while the user's other edits apply.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::document::{Document, Item, Lock};
use crate::pattern::Pattern;
use crate::rule::{Effect, Rule, Source};

/// The switches for which `true` only widens, and `false` only narrows.
const WIDENING_SWITCHES: [&str; 4] = ["observe", "no-inspect", "trust-project", "unconfined"];
/// The lists to which adding only widens, and from which removing only narrows.
const WIDENING_LISTS: [&str; 4] = ["allow-client", "allow-socket", "publish", "upstream-ca"];
/// The most dormant grants that are remembered.
const DORMANT: usize = 10_000;
/// Pairs of changed rules that are compared, to tell a rule made narrower from a new one.
const COMPARISONS: usize = 1_000_000;

/// One thing that a source says, as a line such as `allow-write api.test`. This text is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fact(String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    accepted: BTreeSet<Fact>,
    /// Grants that are present but not accepted, and guards that are accepted but gone.
    held: BTreeSet<Fact>,
    /// Grants that were held and have left the source. A stash or a branch may bring them back.
    #[serde(default)]
    dormant: BTreeSet<Fact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub fact: Fact,
    /// Otherwise it was removed.
    pub added: bool,
}

impl Fact {
    pub fn of_rule(rule: &Rule) -> Self {
        Self(format!("{} {}", rule.effect.key(), rule.pattern))
    }

    pub fn of_item(item: &Item) -> Self {
        Self(match item {
            Item::Network(range) => format!("allow-net {range}"),
            Item::Lock(lock, true) => format!("lock {}", lock.key()),
            Item::Lock(lock, false) => format!("unlock {}", lock.key()),
            Item::KeyHelper => "apiKeyHelper".into(),
            Item::Permit(permit) => format!("allow-secret {permit}"),
            Item::Preset(name) => format!("preset {name}"),
            Item::Gateway(place) => format!("gateway {place}"),
            Item::Option(key, values) => {
                format!("set {key} {}", serde_json::Value::from(&values[..]))
            }
            Item::Root(root) => format!("root {root}"),
            Item::TrustedProject(root) => format!("trust {root}"),
        })
    }

    pub fn all_in(documents: &[Document]) -> BTreeSet<Self> {
        let rules =
            documents.iter().flat_map(|document| &document.rules).map(|rule| Self::of_rule(rule));
        let settings = documents.iter().flat_map(|document| &document.settings);
        rules.chain(settings.map(|setting| Self::of_item(&setting.item))).collect()
    }

    /// Whether adding it can widen.
    pub fn is_grant(&self) -> bool {
        !matches!(self.split().0, "deny" | "ask" | "lock") && !self.is_switch("false")
    }

    /// Whether removing it can widen.
    fn is_guard(&self) -> bool {
        matches!(self.split().0, "deny" | "ask" | "lock" | "set")
            && !self.is_switch("true")
            && !WIDENING_LISTS.iter().any(|key| self.0.starts_with(&format!("set {key} ")))
    }

    fn is_switch(&self, value: &str) -> bool {
        self.split().0 == "set"
            && matches!(self.item(), Some(Item::Option(key, values)) if WIDENING_SWITCHES.contains(&&*key) && values == [value])
    }

    fn split(&self) -> (&str, &str) {
        self.0.split_once(' ').unwrap_or_default()
    }

    fn rule(&self) -> Option<(Effect, Pattern)> {
        let (key, pattern) = self.split();
        Some((Effect::ALL.into_iter().find(|effect| effect.key() == key)?, pattern.parse().ok()?))
    }

    /// The item of a guard.
    fn item(&self) -> Option<Item> {
        match self.split() {
            ("lock", key) => {
                Some(Item::Lock(Lock::ALL.into_iter().find(|lock| lock.key() == key)?, true))
            }
            ("set", rest) => {
                let (key, values) = rest.split_once(' ')?;
                Some(Item::Option(key.into(), serde_json::from_str(values).ok()?))
            }
            _ => None,
        }
    }
}

impl Account {
    /// Takes in what the source says now. If an agent may have made the change, what widens is
    /// held. What was held before stays held for as long as it differs. True if anything changed.
    pub fn reconcile(&mut self, present: &BTreeSet<Fact>, exposed: bool) -> bool {
        let added: Vec<_> = present.difference(&self.accepted).cloned().collect();
        let removed: Vec<_> = self.accepted.difference(present).cloned().collect();
        let comparable = exposed && added.len().saturating_mul(removed.len()) <= COMPARISONS;
        let rules = |facts: &[Fact]| {
            facts.iter().filter(|_| comparable).filter_map(Fact::rule).collect::<Vec<_>>()
        };
        let (added_rules, removed_rules) = (rules(&added), rules(&removed));
        let (before, dormant) = (std::mem::take(&mut self.held), std::mem::take(&mut self.dormant));
        let stays_held = |fact: &Fact, replacements: &[(Effect, Pattern)]| {
            let replaced = || {
                fact.rule()
                    .is_some_and(|rule| replacements.iter().any(|other| outdoes(other, &rule)))
            };
            before.contains(fact)
                || dormant.contains(fact)
                || exposed && (replacements.is_empty() || !replaced())
        };

        let mut changed = false;
        for (fact, added) in added
            .into_iter()
            .map(|fact| (fact, true))
            .chain(removed.into_iter().map(|fact| (fact, false)))
        {
            let holds = match added {
                true => fact.is_grant() && stays_held(&fact, &removed_rules),
                false => fact.is_guard() && stays_held(&fact, &added_rules),
            };
            if holds {
                self.held.insert(fact);
            } else {
                self.accept(Change { fact, added });
                changed = true;
            }
        }
        let gone = before.union(&dormant).filter(|fact| {
            !present.contains(fact) && !self.accepted.contains(fact) && fact.is_grant()
        });
        self.dormant = gone.take(DORMANT).cloned().collect();
        changed || self.held != before
    }

    /// Takes over what is known of another source that shares a file with this new one.
    pub fn inherit(&mut self, other: &Self) {
        let settled =
            other.accepted.iter().filter(|fact| !fact.is_guard() || other.held.contains(fact));
        self.accepted.extend(settled.filter(|fact| !self.held.contains(fact)).cloned());
        for Change { fact, added } in other.held() {
            if added {
                self.accepted.remove(&fact);
            }
            self.held.insert(fact);
        }
        self.dormant.extend(other.dormant.iter().cloned());
    }

    pub fn held(&self) -> impl Iterator<Item = Change> {
        self.held
            .iter()
            .map(|fact| Change { fact: fact.clone(), added: !self.accepted.contains(fact) })
    }

    pub fn holds(&self, change: &Change) -> bool {
        self.held.contains(&change.fact) && self.accepted.contains(&change.fact) != change.added
    }

    pub fn accept(&mut self, Change { fact, added }: Change) {
        self.held.remove(&fact);
        self.dormant.remove(&fact);
        let _ = if added { self.accepted.insert(fact) } else { self.accepted.remove(&fact) };
    }

    /// The reconciled source as it is to be merged: held grants are moved to documents of their
    /// own, and guards whose removal is held come back under `source`.
    pub fn apply(&self, documents: &[Document], source: &Source) -> Vec<Document> {
        if self.held.is_empty() {
            return documents.to_vec();
        }
        let mut applied = Vec::new();
        for document in documents {
            let (mut kept, mut held) = (
                document.clone(),
                Document { held: true, ..Document::new(document.source.clone()) },
            );
            held.rules = kept
                .rules
                .extract_if(.., |rule| self.held.contains(&Fact::of_rule(rule)))
                .collect();
            held.settings = kept
                .settings
                .extract_if(.., |setting| self.held.contains(&Fact::of_item(&setting.item)))
                .collect();
            applied.extend([kept, held]);
        }
        let source = Source { removal_held: true, ..source.clone() };
        let mut restored = Document::new(source.clone());
        for fact in self.held.intersection(&self.accepted) {
            if let Some((effect, pattern)) = fact.rule() {
                restored.rules.push(Arc::new(Rule {
                    effect,
                    pattern,
                    text: fact.split().1.into(),
                    source: source.clone(),
                }));
            }
            fact.item().into_iter().for_each(|item| restored.set(item, source.clone()));
        }
        applied.push(restored);
        applied
    }
}

/// Whether `wide` does all that `narrow` does, as an allow or as a block.
fn outdoes(
    (wide_effect, wide): &(Effect, Pattern),
    (narrow_effect, narrow): &(Effect, Pattern),
) -> bool {
    wide.includes(narrow)
        && match (wide_effect, narrow_effect) {
            // An allow that names an address, localhost or POST does more than cover requests.
            (Effect::Allow(wide_access), Effect::Allow(narrow_access)) => {
                wide_access >= narrow_access
                    && (!narrow.host.lifts_screen()
                        || (&wide.host, wide.port) == (&narrow.host, narrow.port))
                    && (!narrow.names_post()
                        || wide.names_post()
                        || *wide_access > crate::Access::Read)
            }
            (Effect::Deny, Effect::Deny | Effect::Ask) | (Effect::Ask, Effect::Ask) => true,
            _ => false,
        }
}

impl Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.added { '+' } else { '-' }, self.fact)
    }
}
