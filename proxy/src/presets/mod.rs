//! Presets: named sets of rules, kept as data in `presets.toml`.

mod probe;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fetchfence_policy::{Access, Document, Effect, Hop, Pattern, Rule, Scope, Source, settings};
use serde::Deserialize;

pub(crate) use self::probe::Probe;
use crate::sources::SettingsFile;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Preset {
    #[serde(default)]
    allow: Vec<String>,
    #[serde(default)]
    allow_write: Vec<String>,
    #[serde(default)]
    expected: Vec<String>,
    pub(crate) model: Option<Model>,
    pub(crate) probe: Option<Probe>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    host: String,
    posts: Vec<String>,
    reads: Vec<String>,
    gateway: Option<String>,
    #[serde(default)]
    elsewhere: Vec<String>,
    /// Other requests that carry a conversation.
    #[serde(default)]
    conversations: Vec<Pattern>,
}

static PRESETS: LazyLock<BTreeMap<String, Preset>> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).expect("the presets are valid"));

pub(crate) fn names() -> Vec<&'static str> {
    PRESETS.keys().map(String::as_str).collect()
}

pub(crate) fn get(name: &str) -> Option<&'static Preset> {
    PRESETS.get(name)
}

/// The requests that carry a conversation to a model, whether or not its preset is in force.
pub(crate) fn conversations(gateways: Vec<String>) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for model in PRESETS.values().filter_map(|preset| preset.model.as_ref()) {
        let places =
            gateways.iter().cloned().chain(model.callers_gateway()).chain([model.host.clone()]);
        let posts = places
            .flat_map(|place| model.posts.iter().map(move |path| format!("POST {place}{path}")));
        patterns.extend(
            posts.filter_map(|text| text.parse().ok()).chain(model.conversations.iter().cloned()),
        );
    }
    patterns
}

/// Where a preset's rules are said to stand.
pub(crate) fn source(name: &str, scope: Scope) -> Source {
    Source::new(scope, &format!("preset {name}"))
}

/// A document of allows. A pattern that does not parse allows nothing.
pub(crate) fn allowing(
    source: &Source,
    patterns: impl IntoIterator<Item = (Access, String)>,
) -> Document {
    let rule = |(access, text): (Access, String)| {
        Rule::parse(Effect::Allow(access), &text, source.clone()).ok()
    };
    Document {
        rules: patterns.into_iter().filter_map(rule).map(Arc::new).collect(),
        ..Document::new(source.clone())
    }
}

impl Preset {
    pub(crate) fn rules(&self, source: &Source) -> Document {
        let lists = [(Access::Read, &self.allow), (Access::Write, &self.allow_write)];
        let listed = lists
            .into_iter()
            .flat_map(|(access, list)| list.iter().map(move |text| (access, text.clone())));
        allowing(
            source,
            listed.chain(self.model.iter().flat_map(|model| model.inference(&model.host))),
        )
    }

    pub(crate) fn expected(&self) -> impl Iterator<Item = Pattern> {
        self.expected.iter().filter_map(|text| text.parse().ok())
    }
}

impl Model {
    pub(crate) fn follows_gateway(&self) -> bool {
        self.gateway.is_some()
    }

    /// The gateway that the caller's environment names.
    pub(crate) fn callers_gateway(&self) -> Option<String> {
        settings::gateway(&std::env::var(self.gateway.as_ref()?).ok()?)
    }

    /// The rules for inference at `place`, a host or a gateway.
    pub(crate) fn inference(&self, place: &str) -> Vec<(Access, String)> {
        let posts = self.posts.iter().map(|path| (Access::Write, format!("POST {place}{path}")));
        posts
            .chain(self.reads.iter().map(|path| (Access::Read, format!("{place}{path}"))))
            .collect()
    }

    /// Whether the caller's environment or the user's settings select another provider.
    pub(crate) fn is_elsewhere(&self, settings: &[Arc<SettingsFile>]) -> bool {
        let on = |value: &str| !matches!(value, "" | "0" | "false");
        self.elsewhere.iter().any(|name| {
            std::env::var(name).is_ok_and(|value| on(&value))
                || settings.iter().any(|file| file.values(&["env", name]).any(on))
        })
    }

    /// The request without which the agent is useless.
    pub(crate) fn vital_request(&self, gateway: Option<&str>) -> Option<Hop> {
        let url = format!("https://{}{}", gateway.unwrap_or(&self.host), self.posts.first()?);
        Hop::to_url(&url.parse().ok()?, http::Method::POST).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_parses_and_every_write_is_narrowed_by_method_and_path() {
        for (name, preset) in PRESETS.iter() {
            let inference =
                preset.model.as_ref().map_or(0, |model| model.posts.len() + model.reads.len());
            let rules = preset.rules(&source(name, Scope::User)).rules;
            assert_eq!(
                rules.len(),
                preset.allow.len() + preset.allow_write.len() + inference,
                "{name}"
            );
            assert_eq!(preset.expected().count(), preset.expected.len(), "{name}");
            assert!(
                preset
                    .allow_write
                    .iter()
                    .all(|text| text.contains(' ') && text.contains('/') && !text.contains("**")),
                "{name}"
            );
            assert_eq!(preset.probe.is_some(), rules.is_empty(), "{name}");
        }
    }
}
