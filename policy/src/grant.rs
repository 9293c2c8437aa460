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
    /// False if the user's own allows will do once the ask is set aside, so that their limits stay.
    adds_rule: bool,
    access: Access,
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
        let allow = |access, pattern: &str| {
            let source = Source::new(Scope::User, "fetchfence watch");
            let rule = Rule::parse(Effect::Allow(access), pattern, source).ok()?.into();
            Some(Grant { rule, waives: None, adds_rule: true, access })
        };
        match (refusal.reason, &refusal.fix) {
            (Reason::NotAllowed | Reason::ReadOnly, Fix::Allow(access, pattern)) => {
                allow(*access, pattern)
            }
            (Reason::NeedsApproval, _) => {
                let need = action.map_or(named.likely_need(), Action::needs);
                let suffices = |rule: &Rule| {
                    rule.access() >= Some(need)
                        && action.is_none_or(|action| rule.pattern.surely_covers(action))
                };
                Some(Grant {
                    waives: refusal.rule.clone(),
                    adds_rule: named.widest(suffices).is_none(),
                    // Without the ask, the allows on this port apply, and the person must know how wide they are.
                    access: named
                        .rule()
                        .and_then(|rule| rule.access())
                        .map_or(need, |allowed| allowed.max(need)),
                    ..allow(need, &target.to_string())?
                })
            }
            _ => None,
        }
    }
}

impl Grant {
    pub fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    /// The most that it lets through.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The ask rule that it sets aside. No saved allow could do that.
    pub fn waives(&self) -> Option<&Arc<Rule>> {
        self.waives.as_ref()
    }

    pub fn is_for(&self, host: &Host) -> bool {
        self.rule.pattern.host.matches(&host.text())
    }

    pub(crate) fn added_rule(&self) -> Option<&Arc<Rule>> {
        self.adds_rule.then_some(&self.rule)
    }

    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.is_for(&target.host) && self.rule.pattern.port.is_none_or(|port| port == target.port)
    }

    pub(crate) fn sets_aside(&self, rule: &Rule) -> bool {
        rule.effect == Effect::Ask
            && self.waives.as_ref().is_some_and(|ask| ask.pattern == rule.pattern)
    }
}
