//! A refusal: the reason by its public name, the cause in words, and the way to allow it.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::host::{BadHost, Target};
use crate::rule::{Access, Effect, Rule, Scope, Source};
use crate::text::{ShellWord, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    NotAllowed,
    Denied,
    NeedsApproval,
    Untrusted,
    PrivateAddress,
    BadHost,
    NameMismatch,
    NotHttp,
    ReadOnly,
    Redirect,
    Secret,
    ForeignCredential,
    Unscannable,
    Budget,
    Limit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
    /// The rule that refused, or that would have had to be wider.
    pub rule: Option<Arc<Rule>>,
    /// The access that would have been enough, if the want of it is the cause.
    pub need: Option<Access>,
    /// The name of the secret that is the cause.
    pub secret: Option<Box<str>>,
    pub fix: Fix,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    Allow(Access, String),
    AllowNet(IpAddr),
    AllowSocket(String),
    /// With `NAME=host`.
    AllowSecret(String),
    Trust,
    /// In the folder of the project that holds this file.
    TrustAt(Arc<str>),
    /// No allow can outweigh this rule.
    Remove(Arc<Rule>),
    /// Only managed settings can allow, because of the lock at this place.
    Administrator(Source),
    /// No rule would help; the client has to change.
    Advice(&'static str),
}

impl Reason {
    pub const ALL: [Self; 15] = [
        Self::NotAllowed,
        Self::Denied,
        Self::NeedsApproval,
        Self::Untrusted,
        Self::PrivateAddress,
        Self::BadHost,
        Self::NameMismatch,
        Self::NotHttp,
        Self::ReadOnly,
        Self::Redirect,
        Self::Secret,
        Self::ForeignCredential,
        Self::Unscannable,
        Self::Budget,
        Self::Limit,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotAllowed => "not-allowed",
            Self::Denied => "denied",
            Self::NeedsApproval => "needs-approval",
            Self::Untrusted => "untrusted",
            Self::PrivateAddress => "private-address",
            Self::BadHost => "bad-host",
            Self::NameMismatch => "name-mismatch",
            Self::NotHttp => "not-http",
            Self::ReadOnly => "read-only",
            Self::Redirect => "redirect",
            Self::Secret => "secret",
            Self::ForeignCredential => "foreign-credential",
            Self::Unscannable => "unscannable",
            Self::Budget => "budget",
            Self::Limit => "limit",
        }
    }
}

impl Refusal {
    /// A refusal that no rule caused and none can lift.
    pub fn advising(reason: Reason, detail: impl Into<String>, advice: &'static str) -> Self {
        Self {
            reason,
            detail: detail.into(),
            rule: None,
            need: None,
            secret: None,
            fix: Fix::Advice(advice),
        }
    }

    /// `what`, a part of the request, names `other` on a connection to `target`.
    pub fn name_mismatch(target: &Target, what: &str, other: &str) -> Self {
        // Anything but a valid name could be the client's data, which is never repeated.
        let other = match Target::parse(other, Some(target.port)) {
            Ok(_) => excerpt(other),
            Err(_) => "something else".into(),
        };
        let detail = format!("the connection is to {target} but {what} names {other}");
        Self::advising(Reason::NameMismatch, detail, "use one name in the URL, TLS and Host header")
    }

    /// The refusal by a deny or ask rule.
    pub(crate) fn by(rule: &Arc<Rule>) -> Self {
        let (reason, detail) = match rule.effect {
            Effect::Ask => {
                (Reason::NeedsApproval, format!("{rule} asks, and nobody is there to ask"))
            }
            _ => (Reason::Denied, format!("{rule} denies it")),
        };
        Self {
            reason,
            detail,
            rule: Some(rule.clone()),
            need: None,
            secret: None,
            fix: Fix::unless_held(&rule.source, Fix::Remove(rule.clone())),
        }
    }
}

impl From<BadHost> for Refusal {
    fn from(error: BadHost) -> Self {
        Self::advising(Reason::BadHost, error.to_string(), "correct the host in the URL")
    }
}

impl Fix {
    pub(crate) fn trust(source: &Source) -> Self {
        match source.scope == Scope::Project && source.line.is_some() {
            true => Self::TrustAt(source.place.clone()),
            false => Self::Trust,
        }
    }

    /// What stands only because its removal is held goes with `fetchfence trust`.
    pub(crate) fn unless_held(source: &Source, fix: Self) -> Self {
        if source.removal_held { Self::Trust } else { fix }
    }
}

impl Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(Access::Read, pattern) => {
                write!(f, "fetchfence allow {}", ShellWord(pattern))
            }
            Self::Allow(access, pattern) => {
                write!(f, "fetchfence allow --{} {}", access.as_str(), ShellWord(pattern))
            }
            Self::AllowNet(address) => {
                write!(f, "fetchfence allow --net {}", ipnet::IpNet::from(*address))
            }
            Self::AllowSocket(path) => {
                write!(f, "start fetchfence run with --allow-socket {}", ShellWord(path))
            }
            Self::AllowSecret(permit) => {
                write!(
                    f,
                    "if it is meant to go there, add allow-secret = [{permit:?}] to your config, as this does: fetchfence allow --secret {}",
                    ShellWord(permit)
                )
            }
            Self::Trust => f.write_str("fetchfence trust"),
            Self::TrustAt(file) => {
                let folder = file
                    .rsplit_once('/')
                    .map_or(".", |(folder, _)| folder.trim_end_matches("/.claude"));
                write!(f, "cd {}/ && fetchfence trust", ShellWord(folder))
            }
            Self::Remove(rule) if rule.source.line.is_none() => {
                write!(f, "start fetchfence without {rule}")
            }
            Self::Remove(rule) => write!(f, "remove {rule}, then run fetchfence trust"),
            Self::Administrator(lock) => {
                write!(f, "ask your administrator: {lock} lets only managed settings allow")
            }
            Self::Advice(advice) => f.write_str(advice),
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
