//! Credentials that the proxy holds. A client has a placeholder, and the value takes its place only
//! in a credential header, on verified TLS to a host that it is for.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fetchfence_policy::secrets::{Placeholders, Secret, basic_pair, is_credential_header};
use fetchfence_policy::{Listed, Pattern, Scope, Target, settings};
use http::{HeaderMap, HeaderValue};

use super::Echo;
use crate::keeper::Loaded;
use crate::sources::SettingsFile;

const PREFIX: &str = "fetchfence-placeholder-";

/// `NAME=host[:port]`, as it is given.
#[derive(Clone, Debug)]
pub(crate) struct Credential {
    name: String,
    /// `None` stands for the hosts of Claude Code's `allowedDomains`.
    host: Option<Pattern>,
}

#[derive(Default)]
pub(crate) struct Credentials(Vec<Held>);

struct Held {
    name: String,
    value: String,
    placeholder: String,
    hosts: Vec<Pattern>,
    /// The hosts were named for it, so no other account may be used there.
    exclusive: bool,
}

/// The credentials for one host.
#[derive(Default)]
pub(crate) struct ForHost<'a>(Vec<&'a Held>);

pub(crate) fn placeholder(name: &str) -> String {
    format!("{PREFIX}{name}-held")
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

impl FromStr for Credential {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, host) = text
            .split_once('=')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or("expected NAME=host, where NAME is a variable")?;
        let host = (host != settings::ALLOWED_DOMAINS)
            .then(|| host.parse::<Pattern>())
            .transpose()
            .map_err(|error| error.to_string())?;
        match host.as_ref().is_some_and(Pattern::is_scoped) {
            true => Err("a credential is for a host, with no method or path".into()),
            false => Ok(Self { name: name.into(), host }),
        }
    }
}

impl Credential {
    pub(crate) fn check_is_set(&self) -> anyhow::Result<()> {
        let (name, value) = (&self.name, env::var(&self.name).unwrap_or_default());
        ensure!(!value.is_empty(), "--credential {name}: that variable is not set");
        ensure!(
            !value.starts_with(PREFIX),
            "--credential {name}: that variable holds a placeholder from `fetchfence env`, and not the value"
        );
        ensure!(
            HeaderValue::from_str(&value).is_ok(),
            "--credential {name}: its value has a line break or a control character, so no header can carry it"
        );
        Ok(())
    }
}

impl Credentials {
    /// A variable that is not set is left out.
    pub(super) fn new(loaded: &Loaded, settings: &[Arc<SettingsFile>]) -> Self {
        let allowed_domains = || {
            let listed: BTreeSet<_> = settings
                .iter()
                .flat_map(|file| file.values(&["sandbox", "network", "allowedDomains"]))
                .collect();
            let rules = loaded.policy.rules().iter().filter_map(Listed::active);
            let rules = rules.filter(|rule| {
                rule.access().is_some()
                    && rule.source.scope != Scope::Project
                    && listed.contains(&*rule.text)
            });
            rules.map(|rule| rule.pattern.clone()).collect()
        };
        let held = |Credential { name, host }: &Credential| {
            let value = env::var(name).ok().filter(|value| !value.is_empty())?;
            let hosts = host.clone().map_or_else(allowed_domains, |host| vec![host]);
            Some(Held {
                name: name.clone(),
                value,
                placeholder: placeholder(name),
                hosts,
                exclusive: host.is_some(),
            })
        };
        Self(
            loaded.options.proxy.credential.iter().chain(&loaded.masked).filter_map(held).collect(),
        )
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.0.iter().map(|held| {
            let homes = held.hosts.iter().map(|pattern| pattern.host.clone());
            Secret::new(&held.name, "held by the proxy", &held.value).at_home(homes).owned(None)
        })
    }

    pub(crate) fn names(&self) -> BTreeSet<&str> {
        self.0.iter().map(|held| held.name.as_str()).collect()
    }

    /// Each variable of ours that holds one of the values, with the placeholder in its place.
    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        let variables =
            env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let replaced = |(name, value): (String, std::ffi::OsString)| {
            let held = self
                .0
                .iter()
                .find(|held| held.name == name)
                .or(self.0.iter().find(|held| value == *held.value))?;
            Some((name, held.placeholder.clone()))
        };
        variables.filter_map(replaced).collect()
    }

    pub(crate) fn for_host(&self, target: &Target) -> ForHost<'_> {
        let is_for = |held: &&Held| {
            held.hosts.iter().any(|host| host.covers(&target.host, Some(target.port), None))
        };
        ForHost(self.0.iter().filter(is_for).collect())
    }
}

impl ForHost<'_> {
    pub(crate) fn placeholders(&self) -> Placeholders<'_> {
        Placeholders {
            texts: self.0.iter().map(|held| held.placeholder.as_str()).collect(),
            exclusive: self.0.iter().any(|held| held.exclusive),
        }
    }

    /// Puts the values in. Returns what must be masked in the response, if it could hold one.
    pub(crate) fn attach(&self, headers: &mut HeaderMap) -> Option<Echo> {
        if self.0.is_empty() {
            return None;
        }
        let fill = |text: &str| {
            let filled = self
                .0
                .iter()
                .fold(text.to_owned(), |text, held| text.replace(&held.placeholder, &held.value));
            (filled != text).then_some(filled)
        };
        let mut values: Vec<_> = self.0.iter().map(|held| held.value.clone()).collect();
        let mut attached = false;
        for (_, value) in headers.iter_mut().filter(|(name, _)| is_credential_header(name)) {
            let text = value.to_str().unwrap_or_default();
            let in_basic = || {
                let (scheme, pair) = text.split_once(' ')?;
                let pair = STANDARD.encode(fill(&basic_pair(scheme, pair)?)?);
                values.push(pair.clone());
                Some(format!("{scheme} {pair}"))
            };
            if let Some(Ok(filled)) = fill(text).or_else(in_basic).map(HeaderValue::try_from) {
                (*value, attached) = (filled, true);
                value.set_sensitive(true);
            }
        }
        (attached || self.0.iter().any(|held| held.exclusive)).then(|| Echo::new(&values))
    }
}
