//! The verdict on one request to a cleared target.

use std::sync::Arc;

use http::HeaderMap;

use crate::action::{Action, Kind};
use crate::clear::Cleared;
use crate::host::Target;
use crate::reads::Protocol;
use crate::refusal::{Reason, Refusal};
use crate::rule::{Access, Rule};

/// Proof that the rules allow a request. Only this can be sent.
#[derive(Debug)]
pub struct Approved {
    target: Target,
    rule: Option<Arc<Rule>>,
}

#[derive(Debug)]
pub enum Approval<'a> {
    Granted(Approved),
    IfBodyReads(Provisional<'a>),
}

/// A request to a read-only host that is a read only if its body says so.
#[derive(Debug)]
pub struct Provisional<'a> {
    cleared: &'a Cleared,
    action: &'a Action,
    rule: &'a Arc<Rule>,
    protocol: Protocol,
}

impl Cleared {
    pub fn approve<'a>(&'a self, action: &'a Action) -> Result<Approval<'a>, Refusal> {
        if let Some(rule) = self.blocking(|rule| rule.pattern.may_cover(action)) {
            return Err(Refusal::by(rule));
        }
        let covers = |rule: &Rule| rule.pattern.surely_covers(action);
        let Some(rule) = self.widest(covers) else {
            let others =
                self.rule().map(|rule| format!("; {rule} covers others")).unwrap_or_default();
            let detail = format!("no rule allows this method and path{others}");
            return Err(self.lacking(action.needs(), covers, Reason::NotAllowed, detail));
        };
        match (rule.access(), action.kind()) {
            (Some(Access::Write | Access::Tunnel), _) | (_, Kind::Read) => {
                Ok(Approval::Granted(self.approved(rule)))
            }
            (_, Kind::ReadIf(protocol)) => {
                Ok(Approval::IfBodyReads(Provisional { cleared: self, action, rule, protocol }))
            }
            (_, Kind::Write(what)) => Err(self.read_only(action, rule, what)),
        }
    }

    fn approved(&self, rule: &Arc<Rule>) -> Approved {
        Approved { target: self.target().clone(), rule: Some(rule.clone()) }
    }

    fn read_only(&self, action: &Action, rule: &Rule, what: Option<&str>) -> Refusal {
        let what = what.map(|what| format!(", not {what}")).unwrap_or_default();
        let detail = format!("{rule} allows reading only{what}");
        let covers = |rule: &Rule| rule.pattern.surely_covers(action);
        self.lacking(Access::Write, covers, Reason::ReadOnly, detail)
    }
}

impl Approval<'_> {
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        match self {
            Self::Granted(approved) => approved.rule(),
            Self::IfBodyReads(provisional) => Some(provisional.rule),
        }
    }
}

impl Provisional<'_> {
    /// The most bytes that a read of this kind can have. The caller stops gathering past it.
    pub fn body_limit(&self) -> usize {
        self.protocol.limit()
    }

    /// Judges the whole body; `None` stands for one that passed the limit.
    pub fn confirm(self, headers: &HeaderMap, body: Option<&[u8]>) -> Result<Approved, Refusal> {
        match body.is_some_and(|body| self.protocol.only_reads(headers, body)) {
            true => Ok(self.cleared.approved(self.rule)),
            false => {
                Err(self.cleared.read_only(self.action, self.rule, Some(self.protocol.otherwise())))
            }
        }
    }
}

impl Approved {
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn rule(&self) -> Option<&Arc<Rule>> {
        self.rule.as_ref()
    }
}
