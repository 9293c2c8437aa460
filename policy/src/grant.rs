//! A person's yes to what an `ask` rule, or the want of a rule, refused. It outweighs no deny and no
//! managed lock, and is never offered against one.

use std::sync::Arc;

use crate::action::Action;
use crate::clear::Cleared;
use crate::host::{Host, Target};
use crate::merge::Policy;
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::{Access, Effect, Rule, Scope, Source};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    rule: Arc<Rule>,
    waives: Option<Arc<Rule>>,
}

impl Policy {
    /// The verdict on a connection, or on a request as far as its head tells.
    pub fn judge(
        self: &Arc<Self>,
        target: &Target,
        action: Option<&Action>,
        grants: &[Grant],
    ) -> Result<Cleared, Refusal> {
        let cleared = self.clear_with(target.clone(), action, grants)?;
        action.iter().try_for_each(|action| cleared.approve(action).map(drop))?;
        Ok(cleared)
    }

    /// What a person could be asked, to lift the refusal that [`Self::judge`] gave.
    pub fn offer(
        self: &Arc<Self>,
        target: &Target,
        action: Option<&Action>,
        refusal: &Refusal,
    ) -> Option<Grant> {
        let named = Cleared::unjudged(self, target.clone(), &[]);
        let denies = |rule: &Rule| {
            rule.effect == Effect::Deny
                && action.map_or(!rule.pattern.is_scoped(), |action| rule.pattern.may_cover(action))
        };
        if self.managed_lock().is_some() || named.blocking(denies).is_some() {
            return None;
        }
        let (access, pattern, waives) = match (refusal.reason, &refusal.fix) {
            (Reason::NotAllowed | Reason::ReadOnly, Fix::Allow(access, pattern)) => {
                (*access, pattern.clone(), None)
            }
            (Reason::NeedsApproval, _) => {
                // Without the ask, the host's allows apply, and the person must know how wide they are.
                let allowed = named.rule().and_then(|rule| rule.access());
                let need = action.map_or(named.likely_need(), Action::needs);
                let access = allowed.map_or(need, |allowed| allowed.max(need));
                (access, named.pattern_for(access), refusal.rule.clone())
            }
            _ => return None,
        };
        let source = Source::new(Scope::User, "fetchfence watch");
        let rule = Rule::parse(Effect::Allow(access), &pattern, source).ok()?;
        Some(Grant { rule: rule.into(), waives })
    }
}

impl Grant {
    pub fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    pub fn access(&self) -> Access {
        self.rule.access().expect("a grant is an allow")
    }

    /// The ask rule that it sets aside. No saved allow could do that.
    pub fn waives(&self) -> Option<&Arc<Rule>> {
        self.waives.as_ref()
    }

    pub fn is_for(&self, host: &Host) -> bool {
        self.rule.pattern.host.matches(&host.text())
    }

    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.is_for(&target.host) && self.rule.pattern.port.is_none_or(|port| port == target.port)
    }

    pub(crate) fn sets_aside(&self, rule: &Rule) -> bool {
        rule.effect == Effect::Ask
            && self.waives.as_ref().is_some_and(|ask| ask.pattern == rule.pattern)
    }
}
