//! The verdict on one request to a cleared target.

use std::sync::Arc;

use http::HeaderMap;

use crate::action::{Action, Kind};
use crate::clear::Cleared;
use crate::host::Target;
use crate::pattern::Pattern;
use crate::reads::Protocol;
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::{Access, Rule};

/// Proof that a request may go out. It has still to be screened for secrets.
#[derive(Clone, Debug)]
pub struct Approved {
    target: Target,
    warrant: Warrant,
}

/// Why something may pass.
#[derive(Clone, Debug)]
pub enum Warrant {
    Rule(Arc<Rule>),
    /// It would be refused, but the policy only observes.
    Observed(Box<Refusal>),
}

#[derive(Debug)]
pub enum Approval<'a> {
    Granted(Approved),
    IfBodyReads(Provisional<'a>),
}

/// A request that is a read only if its body says so, where a write would not be allowed.
#[derive(Debug)]
pub struct Provisional<'a> {
    cleared: &'a Cleared,
    action: &'a Action,
    /// The rule that allows the read. Only when observing can there be none.
    rule: Option<&'a Arc<Rule>>,
    protocol: Protocol,
}

impl Cleared {
    pub fn approve<'a>(&'a self, action: &'a Action) -> Result<Approval<'a>, Refusal> {
        if let Some(rule) = self.blocking(|rule| rule.pattern.may_cover(action)) {
            return Err(Refusal::by(rule));
        }
        let rule = self.widest(|rule| rule.pattern.surely_covers(action));
        let provisional = |rule, protocol| {
            Ok(Approval::IfBodyReads(Provisional { cleared: self, action, rule, protocol }))
        };
        let observing = self.policy().is_observing();
        let refusal = match (rule, action.kind()) {
            (Some(rule), Kind::Read) => return Ok(Approval::Granted(self.approved(rule))),
            (Some(rule), _) if rule.access() > Some(Access::Read) => {
                return Ok(Approval::Granted(self.approved(rule)));
            }
            (_, Kind::ReadIf(protocol)) if rule.is_some() || observing => {
                return provisional(rule, protocol);
            }
            _ if action.is_plain_post() && !action.has_query() => {
                // A GraphQL query can carry anything, so a read rule must ask for it by naming POST.
                let named = self
                    .widest(|rule| rule.pattern.names_post() && rule.pattern.surely_covers(action));
                if named.is_some() || observing && action.path().ends_with("graphql") {
                    return provisional(named, Protocol::GraphQl);
                }
                self.wanting(action, Access::Write, None)
            }
            (_, Kind::Write(what)) => self.wanting(action, Access::Write, what),
            (_, Kind::Read | Kind::ReadIf(_)) => self.wanting(action, Access::Read, None),
        };
        self.waived(refusal).map(Approval::Granted)
    }

    fn approved(&self, rule: &Arc<Rule>) -> Approved {
        Approved { target: self.target().clone(), warrant: Warrant::Rule(rule.clone()) }
    }

    fn waived(&self, refusal: Refusal) -> Result<Approved, Refusal> {
        match self.policy().is_observing() {
            true => Ok(Approved {
                target: self.target().clone(),
                warrant: Warrant::Observed(Box::new(refusal)),
            }),
            false => Err(refusal),
        }
    }

    /// The refusal of a request that needs more than it has. `what` makes it a write.
    fn wanting(&self, action: &Action, need: Access, what: Option<&str>) -> Refusal {
        let covers = |rule: &Rule| rule.pattern.surely_covers(action);
        let (reason, detail) = match (self.widest(covers), self.rule()) {
            (Some(rule), _) => {
                let what = what.map(|what| format!(", not {what}")).unwrap_or_default();
                (Reason::ReadOnly, format!("{rule} allows reading only{what}"))
            }
            (None, Some(rule)) => (
                Reason::NotAllowed,
                format!("no rule allows this method and path; {rule} covers others"),
            ),
            (None, None) => (Reason::NotAllowed, self.unlisted()),
        };
        let mut refusal = self.lacking(need, covers, reason, detail);
        // Where the user has narrowed this host by path, the fix must not undo that.
        let narrowed =
            self.widest(|rule| rule.access() >= Some(need) && rule.pattern.is_narrowed_by_path());
        if let (Fix::Allow(_, pattern), Some(_)) = (&mut refusal.fix, narrowed) {
            match (
                Pattern::exactly(self.target(), action),
                action.path().strip_suffix("/info/refs"),
            ) {
                (Some(_), Some(repository)) => *pattern += &format!("{repository}/**"),
                (Some(exact), None) => *pattern = exact.to_string(),
                (None, _) => {
                    refusal.fix = Fix::Advice(
                        "send a path that has only one reading, or allow the whole host",
                    )
                }
            }
        }
        refusal
    }
}

impl Provisional<'_> {
    /// The most bytes that a read of this kind can have. The caller stops gathering past it.
    pub fn body_limit(&self) -> usize {
        self.protocol.limit()
    }

    /// What would let the request through, were its body to pass.
    pub fn if_it_reads(&self) -> Warrant {
        let observed =
            || Warrant::Observed(Box::new(self.cleared.wanting(self.action, Access::Read, None)));
        self.rule.cloned().map_or_else(observed, Warrant::Rule)
    }

    /// Judges the whole body; `None` stands for one that passed the limit.
    pub fn confirm(self, headers: &HeaderMap, body: Option<&[u8]>) -> Result<Approved, Refusal> {
        let Self { cleared, action, protocol, .. } = self;
        match body.is_some_and(|body| protocol.only_reads(headers, body)) {
            true => Ok(Approved { target: cleared.target().clone(), warrant: self.if_it_reads() }),
            false => {
                cleared.waived(cleared.wanting(action, Access::Write, Some(protocol.otherwise())))
            }
        }
    }
}

impl Approved {
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn warrant(&self) -> &Warrant {
        &self.warrant
    }
}

impl Warrant {
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        match self {
            Self::Rule(rule) => Some(rule),
            Self::Observed(_) => None,
        }
    }
}
