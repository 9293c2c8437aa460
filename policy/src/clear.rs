//! The first stage: the verdict on a name, before any look-up. Deny, then ask, then allow;
//! anything unlisted is refused.

use std::sync::Arc;

use crate::action::Action;
use crate::address::AddressClass;
use crate::host::{Host, Target};
use crate::host_pattern::HostPattern;
use crate::merge::{Listed, Policy, Standing};
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::{Access, Effect, Rule};

/// Ports whose protocol is not HTTP, so that only a tunnel would help: ssh, mail, git, and the
/// common databases and brokers.
const OPAQUE_PORTS: [u16; 13] =
    [22, 25, 465, 587, 993, 1433, 3306, 5432, 5672, 6379, 9092, 9418, 27017];

/// Proof that the rules allow a target's name. Only this can be resolved.
#[derive(Clone, Debug)]
pub struct Cleared {
    policy: Arc<Policy>,
    target: Target,
    matching: Vec<usize>,
}

/// How a connection's bytes may travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// As HTTP requests, each one approved.
    Inspect,
    /// Unread if they are TLS; otherwise inspected.
    TunnelTls,
    Tunnel,
}

impl Policy {
    /// Judges a name. `action`, where it is known already, makes the printed fix wide enough.
    pub fn clear(
        self: &Arc<Self>,
        target: Target,
        action: Option<&Action>,
    ) -> Result<Cleared, Refusal> {
        let matching = self.matching(&target.host, Some(target.port));
        let cleared = Cleared { policy: self.clone(), target, matching };
        if let Some(rule) = cleared.blocking(|rule| !rule.pattern.is_scoped()) {
            return Err(Refusal::by(rule));
        }
        if cleared.rule().is_some() {
            return Ok(cleared);
        }
        let need = match action {
            Some(action) => action.needs(),
            None if OPAQUE_PORTS.contains(&cleared.target.port) => Access::Tunnel,
            None => Access::Read,
        };
        let class = match cleared.target.host {
            Host::Ip(address) => {
                Some(AddressClass::of(address)).filter(|c| *c != AddressClass::Global)
            }
            Host::Name(_) => None,
        };
        let class = class.map(|class| format!(", {}", class.describe())).unwrap_or_default();
        let detail = format!("no rule allows {}{class}", cleared.target.brief());
        Err(cleared.lacking(need, |_| true, Reason::NotAllowed, detail))
    }
}

impl Cleared {
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The widest allow.
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        self.widest(|_| true)
    }

    /// A rule about methods or paths can be kept only by reading the requests.
    pub fn passage(&self) -> Passage {
        let whole_host = self.widest(|rule| !rule.pattern.is_scoped());
        match whole_host.and_then(|rule| rule.access()) {
            _ if self.blocking(|_| true).is_some() => Passage::Inspect,
            Some(Access::Tunnel) => Passage::Tunnel,
            Some(_) if self.policy.posture().no_inspect => Passage::TunnelTls,
            _ => Passage::Inspect,
        }
    }

    /// Checks the server name of a TLS hello. A hello may name no server only where that cannot
    /// pick another site: the target is an address, or we make the upstream handshake ourselves.
    pub fn check_server_name(&self, server_name: Option<&str>) -> Result<(), Refusal> {
        match (server_name, &self.target.host) {
            (Some(name), host) if Host::parse(name).as_ref() == Ok(host) => Ok(()),
            (Some(name), _) => Err(Refusal::name_mismatch(&self.target, "the TLS hello", name)),
            (None, Host::Name(_)) if self.passage() != Passage::Inspect => Err(Refusal::advising(
                Reason::NameMismatch,
                format!("the TLS hello for {} names no server", self.target),
                "make the client send SNI, or connect by address under a --tunnel rule for it",
            )),
            (None, _) => Ok(()),
        }
    }

    /// The refusal of a connection whose bytes cannot be inspected.
    pub fn not_http(&self, detail: &str) -> Refusal {
        match self.blocking(|_| true) {
            Some(rule) => Refusal {
                reason: Reason::NotHttp,
                detail: format!("{detail}, and {rule} rules out a tunnel"),
                ..Refusal::by(rule)
            },
            None => self.lacking(Access::Tunnel, |_| true, Reason::NotHttp, detail.into()),
        }
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.listed().filter_map(Listed::active)
    }

    /// The deny, or else the ask, among the rules that `applies` picks.
    pub(crate) fn blocking(&self, applies: impl Fn(&Rule) -> bool) -> Option<&Arc<Rule>> {
        let blocks = self.active().filter(|rule| rule.access().is_none() && applies(rule));
        blocks.min_by_key(|rule| rule.effect)
    }

    /// The widest allow among the rules that `applies` picks; of equals, the most specific.
    pub(crate) fn widest(&self, applies: impl Fn(&Rule) -> bool) -> Option<&Arc<Rule>> {
        let allows = self.active().filter(|rule| rule.access().is_some() && applies(rule));
        allows.min_by_key(|rule| std::cmp::Reverse(rule.effect))
    }

    /// The refusal for want of `need`. It names a rule that would do but is not in force.
    pub(crate) fn lacking(
        &self,
        need: Access,
        applies: impl Fn(&Rule) -> bool,
        reason: Reason,
        detail: String,
    ) -> Refusal {
        let pattern = match need {
            Access::Tunnel => self.target.to_string(),
            Access::Read | Access::Write => self.target.brief(),
        };
        let fix = self.policy.unless_locked(Fix::Allow(need, pattern));
        let mut enough =
            self.listed().filter(|l| l.item.effect >= Effect::Allow(need) && applies(&l.item));
        let waiting = enough.find_map(|Listed { item: rule, standing }| {
            let (reason, detail, fix) = match standing {
                Standing::Active => return None,
                Standing::Untrusted => {
                    let detail = format!("{rule} would allow it, but the project is not trusted");
                    (Reason::Untrusted, detail, Fix::Trust)
                }
                Standing::Locked(lock) => {
                    (reason, format!("{rule} is voided by the lock at {lock}"), fix.clone())
                }
            };
            Some(Refusal { reason, detail, rule: Some(rule.clone()), fix })
        });
        waiting.unwrap_or_else(|| Refusal {
            reason,
            detail,
            rule: self.widest(applies).cloned(),
            fix,
        })
    }

    fn listed(&self) -> impl Iterator<Item = &Listed<Arc<Rule>>> {
        self.matching.iter().map(|&position| &self.policy.rules()[position])
    }
}

impl Policy {
    /// Judges a name whose port is not known yet: it passes if it would on some port.
    pub fn clear_name(self: &Arc<Self>, host: Host) -> Result<Cleared, Refusal> {
        let on = |port| self.clear(Target { host: host.clone(), port }, None);
        on(443).or_else(|refusal| {
            let named = self
                .matching(&host, None)
                .into_iter()
                .filter_map(|at| self.rules()[at].item.pattern.port);
            named.chain([80]).find_map(|port| on(port).ok()).ok_or(refusal)
        })
    }

    /// Whether an allow in force names exactly this host and port.
    pub fn names_port(&self, host: &Host, port: u16) -> bool {
        let matching = self.matching(host, Some(port)).into_iter();
        matching.filter_map(|at| self.rules()[at].active()).any(|rule| {
            rule.access().is_some()
                && rule.pattern.port.is_some()
                && matches!(rule.pattern.host, HostPattern::Exact(_))
        })
    }

    /// A fix that adds an allow works only where no lock voids it.
    pub(crate) fn unless_locked(&self, fix: Fix) -> Fix {
        self.managed_lock().map_or(fix, |lock| Fix::Administrator(lock.clone()))
    }
}
