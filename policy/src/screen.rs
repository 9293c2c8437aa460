//! The address screen: of the addresses that a cleared name has, those that may be dialled.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::address::AddressClass;
use crate::clear::Cleared;
use crate::host::{Host, Target};
use crate::host_pattern::HostPattern;
use crate::merge::Listed;
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::{Effect, Rule};

/// The outcome of one look-up.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    pub addresses: Vec<IpAddr>,
    /// The CNAME chain. Denies apply to it; allows need not, or CDNs would break.
    pub aliases: Vec<Host>,
}

/// What the screen has to know about the machine that the proxy runs on.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub addresses: Vec<IpAddr>,
    pub listeners: Vec<SocketAddr>,
}

/// Proof that these addresses of a target passed the screen. Only this can be dialled.
#[derive(Clone, Debug)]
pub struct Route {
    target: Target,
    addresses: Arc<[SocketAddr]>,
}

impl Cleared {
    /// Keeps the addresses that pass. If none does, the first one's refusal stands for all.
    pub fn screen(&self, resolved: &Resolved, machine: &Machine) -> Result<Route, Refusal> {
        resolved.aliases.iter().try_for_each(|alias| self.check_not_denied(alias))?;
        let (mut addresses, mut refusal) = (Vec::new(), None);
        for address in resolved.addresses.iter().map(IpAddr::to_canonical) {
            match self.screen_one(address, machine) {
                Ok(()) => addresses.push(SocketAddr::new(address, self.target().port)),
                Err(refused) => refusal = refusal.or(Some(refused)),
            }
        }
        match refusal {
            Some(refusal) if addresses.is_empty() => Err(refusal),
            _ => Ok(Route { target: self.target().clone(), addresses: addresses.into() }),
        }
    }

    fn screen_one(&self, address: IpAddr, machine: &Machine) -> Result<(), Refusal> {
        self.check_not_denied(&address.into())?;
        if machine.listens_on(address, self.target().port) {
            let detail = format!("{} is fetchfence's own listener", self.target());
            return Err(Refusal::advising(
                Reason::PrivateAddress,
                detail,
                "reach it without the proxy",
            ));
        }
        let class = AddressClass::of(address);
        let public = class == AddressClass::Global && !machine.addresses.contains(&address);
        if !public && !self.lifts(address, class) {
            let detail = match &self.target().host {
                Host::Ip(_) => format!("{address} is {}", class.describe()),
                name => format!("{name} resolves to {address}, {}", class.describe()),
            };
            let fix = self.policy().unless_locked(Fix::AllowNet(address));
            return Err(Refusal {
                reason: Reason::PrivateAddress,
                detail,
                rule: None,
                need: None,
                secret: None,
                fix,
            });
        }
        match class {
            // Lifting a NAT64 prefix must not open what lies behind the gateway.
            AddressClass::Wrapped(inner) if !self.is_named(address) => {
                self.screen_one(inner.into(), machine)
            }
            _ => Ok(()),
        }
    }

    fn lifts(&self, address: IpAddr, class: AddressClass) -> bool {
        let mut ranges =
            self.policy().networks().iter().filter_map(Listed::active).map(|n| n.range);
        let localhost = || self.widest(|rule| rule.pattern.host.names_localhost()).is_some();
        ranges.any(|range| match class {
            AddressClass::Metadata => range == address.into(),
            _ => range.contains(&address),
        }) || self.is_named(address)
            || class == AddressClass::Loopback && localhost()
    }

    fn is_named(&self, address: IpAddr) -> bool {
        let exact_allow = |rule: &Rule| {
            rule.access().is_some() && matches!(rule.pattern.host, HostPattern::Exact(_))
        };
        let host = address.into();
        self.rule_for(&host, exact_allow).is_some()
            || self.grants().iter().any(|grant| grant.added_rule().is_some() && grant.is_for(&host))
    }

    fn check_not_denied(&self, host: &Host) -> Result<(), Refusal> {
        let denies = |rule: &Rule| rule.effect == Effect::Deny && !rule.pattern.is_scoped();
        self.rule_for(host, denies).map_or(Ok(()), |rule| {
            let detail = format!("{} leads to {host}, and {rule} denies that", self.target().host);
            Err(Refusal { detail, ..Refusal::by(rule) })
        })
    }

    /// A rule in force for another host on this target's port.
    fn rule_for(&self, host: &Host, wanted: impl Fn(&Rule) -> bool) -> Option<&Arc<Rule>> {
        let matching = self.policy().matching(host, Some(self.target().port)).into_iter();
        matching.filter_map(|at| self.policy().rules()[at].active()).find(|rule| wanted(rule))
    }
}

impl Machine {
    pub fn listens_on(&self, address: IpAddr, port: u16) -> bool {
        let local = || address.is_loopback() || self.addresses.contains(&address);
        self.listeners.iter().filter(|listener| listener.port() == port).any(|listener| {
            // The kernel reads a connection to the unspecified address as one to loopback.
            listener.ip().to_canonical() == address
                || address.is_unspecified()
                || listener.ip().is_unspecified() && local()
        })
    }
}

impl Route {
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }
}

impl From<IpAddr> for Resolved {
    fn from(address: IpAddr) -> Self {
        Self { addresses: vec![address], aliases: Vec::new() }
    }
}
