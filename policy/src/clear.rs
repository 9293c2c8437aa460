//! The first stage: the verdict on a name, before any look-up. Deny, then ask, then allow;
//! anything unlisted is refused.

use std::sync::Arc;

use crate::action::Action;
use crate::address::AddressClass;
use crate::approve::Warrant;
use crate::grant::Grant;
use crate::host::{Host, Target};
use crate::host_pattern::HostPattern;
use crate::merge::{Listed, Policy, Standing};
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::{Access, Effect, Rule};

/// Ports whose protocol is not HTTP, so that only a tunnel would help: ssh, mail, git, and the
/// common databases and brokers.
const OPAQUE_PORTS: [u16; 13] =
    [22, 25, 465, 587, 993, 1433, 3306, 5432, 5672, 6379, 9092, 9418, 27017];

/// Proof that a target's name may be reached. Only this can be resolved.
#[derive(Clone, Debug)]
pub struct Cleared {
    policy: Arc<Policy>,
    target: Target,
    matching: Vec<usize>,
    grants: Vec<Grant>,
    loopback_aliases: bool,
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
        self.clear_with(target, action, &[])
    }

    /// As [`Self::clear`], with what a person has granted beside the rules.
    pub fn clear_with(
        self: &Arc<Self>,
        target: Target,
        action: Option<&Action>,
        grants: &[Grant],
    ) -> Result<Cleared, Refusal> {
        let cleared = Cleared::unjudged(self, target, grants);
        if let Some(rule) = cleared.blocking(|rule| !rule.pattern.is_scoped()) {
            return Err(Refusal::by(rule));
        }
        if cleared.rule().is_some() || self.is_observing() {
            return Ok(cleared);
        }
        let need = action.map_or(cleared.likely_need(), Action::needs);
        Err(cleared.lacking(need, |_| true, Reason::NotAllowed, cleared.unlisted()))
    }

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
    pub fn unless_locked(&self, fix: Fix) -> Fix {
        self.managed_lock()
            .map_or(fix, |lock| Fix::unless_held(lock, Fix::Administrator(lock.clone())))
    }
}

impl Cleared {
    /// The rules for a target. It must not leave this crate before it has been judged.
    pub(crate) fn unjudged(policy: &Arc<Policy>, target: Target, grants: &[Grant]) -> Self {
        let counts = |grant: &&Grant| grant.covers(&target) && policy.managed_lock().is_none();
        Self {
            policy: policy.clone(),
            matching: policy.matching(&target.host, Some(target.port)),
            grants: grants.iter().filter(counts).cloned().collect(),
            target,
            loopback_aliases: false,
        }
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The widest allow. Only when observing can there be none.
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        self.widest(|_| true)
    }

    /// A rule about methods or paths can be kept only by reading the requests.
    pub fn passage(&self) -> Passage {
        let whole_host = self.whole_host().and_then(|rule| rule.access());
        let observing = self.policy.is_observing();
        match whole_host {
            _ if self.blocking(|_| true).is_some() => Passage::Inspect,
            Some(Access::Tunnel) => Passage::Tunnel,
            _ if observing && self.likely_need() == Access::Tunnel => Passage::Tunnel,
            _ if self.policy.posture().no_inspect && (whole_host.is_some() || observing) => {
                Passage::TunnelTls
            }
            _ => Passage::Inspect,
        }
    }

    /// Why the connection as a whole may be made.
    pub fn warrant(&self) -> Warrant {
        let (need, rule) = match self.passage() {
            Passage::Inspect => (Access::Read, self.rule()),
            Passage::TunnelTls => (Access::Read, self.whole_host()),
            Passage::Tunnel => (
                Access::Tunnel,
                self.whole_host().filter(|rule| rule.access() == Some(Access::Tunnel)),
            ),
        };
        let observed = || {
            Warrant::Observed(Box::new(self.lacking(
                need,
                |_| true,
                Reason::NotAllowed,
                self.unlisted(),
            )))
        };
        rule.cloned().map_or_else(observed, Warrant::Rule)
    }

    /// For a connection that was captured on loopback, where we cannot know which of its names the
    /// client used.
    pub fn under_any_loopback_name(self) -> Self {
        Self { loopback_aliases: self.target.host.is_loopback(), ..self }
    }

    /// The same target under another policy.
    pub fn again(&self, policy: &Arc<Policy>, action: &Action) -> Result<Self, Refusal> {
        Ok(Self {
            loopback_aliases: self.loopback_aliases,
            ..policy.clear_with(self.target.clone(), Some(action), &self.grants)?
        })
    }

    /// Whether a `Host` header, an `:authority` or a server name means the target.
    pub fn is_named_by(&self, authority: &str) -> bool {
        let alias = |other: Target| other.port == self.target.port && other.host.is_loopback();
        self.target.is_named_by(authority)
            || self.loopback_aliases
                && Target::parse(authority, Some(self.target.port)).is_ok_and(alias)
    }

    /// Checks the server name of a TLS hello. A hello may name no server only where that cannot
    /// pick another site: the target is an address, or we make the upstream handshake ourselves.
    pub fn check_server_name(&self, server_name: Option<&str>) -> Result<(), Refusal> {
        match (server_name, &self.target.host) {
            (Some(name), _) if self.is_named_by(name) => Ok(()),
            (Some(name), _) => Err(Refusal::name_mismatch(&self.target, "the TLS hello", name)),
            (None, Host::Name(_))
                if self.passage() != Passage::Inspect && !self.loopback_aliases =>
            {
                Err(Refusal::advising(
                    Reason::NameMismatch,
                    format!("the TLS hello for {} names no server", self.target),
                    "make the client send SNI, or connect by address under a --tunnel rule for it",
                ))
            }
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

    pub(crate) fn unlisted(&self) -> String {
        let class = match self.target.host {
            Host::Ip(address) => {
                Some(AddressClass::of(address)).filter(|class| *class != AddressClass::Global)
            }
            Host::Name(_) => None,
        };
        format!(
            "no rule allows {}{}",
            self.target.brief(),
            class.map(|class| format!(", {}", class.describe())).unwrap_or_default()
        )
    }

    /// The refusal for want of `need`. It names a rule that would do but is not in force.
    pub(crate) fn lacking(
        &self,
        mut need: Access,
        applies: impl Fn(&Rule) -> bool,
        reason: Reason,
        mut detail: String,
    ) -> Refusal {
        // Reading is of no use to an MCP client, whose every message is a POST.
        if let Some(server) =
            self.policy.posture().mcp_servers.iter().find(|server| server.target == self.target)
        {
            need = need.max(Access::Write);
            detail += &format!(
                "; it is the MCP server \"{}\" at {}",
                crate::text::excerpt(&server.name),
                server.source
            );
        }

        let fix = match self.target.host {
            // Servers print this address, but it means the proxy's machine once it is sent here.
            Host::Ip(address) if address.is_unspecified() => {
                Fix::Advice("write localhost in the URL")
            }
            _ => self.policy.unless_locked(Fix::Allow(need, self.pattern_for(need))),
        };
        let mut enough = self
            .listed()
            .filter(|listed| listed.item.effect >= Effect::Allow(need) && applies(&listed.item));
        let waiting = enough.find_map(|Listed { item: rule, standing }| {
            let (reason, why, fix) = match standing {
                Standing::Active => return None,
                Standing::Untrusted => (
                    Reason::Untrusted,
                    "the project is not trusted".into(),
                    Fix::trust(&rule.source),
                ),
                Standing::Held => (
                    Reason::Untrusted,
                    "it is a change that is held".into(),
                    Fix::trust(&rule.source),
                ),
                Standing::Locked(lock) => {
                    (reason, format!("the lock at {lock} voids it"), fix.clone())
                }
            };
            let detail = format!("{rule} would allow it, but {why}");
            Some(Refusal {
                reason,
                detail,
                rule: Some(rule.clone()),
                need: Some(need),
                secret: None,
                fix,
            })
        });
        waiting.unwrap_or_else(|| Refusal {
            reason,
            detail,
            rule: self.widest(applies).cloned(),
            need: Some(need),
            secret: None,
            fix,
        })
    }

    /// The pattern that an allow for this target would have.
    fn pattern_for(&self, access: Access) -> String {
        if access == Access::Tunnel { self.target.to_string() } else { self.target.brief() }
    }

    pub(crate) fn likely_need(&self) -> Access {
        if OPAQUE_PORTS.contains(&self.target.port) { Access::Tunnel } else { Access::Read }
    }

    fn whole_host(&self) -> Option<&Arc<Rule>> {
        self.widest(|rule| !rule.pattern.is_scoped())
    }

    fn active(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let stands = |rule: &&Arc<Rule>| !self.grants.iter().any(|grant| grant.sets_aside(rule));
        self.listed()
            .filter_map(Listed::active)
            .filter(stands)
            .chain(self.grants.iter().filter_map(Grant::added_rule))
    }

    fn listed(&self) -> impl Iterator<Item = &Listed<Arc<Rule>>> {
        self.matching.iter().map(|&position| &self.policy.rules()[position])
    }
}
