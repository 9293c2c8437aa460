//! From the policy flags to a policy, and the lines that tell the user what it holds.

use std::sync::Arc;

use anyhow::{Context, bail};
use fetchfence_policy::{
    Access, Document, Effect, Network, Policy, Posture, Rule, Scope, Source, Standing,
};

use super::args::PolicyArgs;
use super::{counted, say};
use crate::sources::{Places, Project, Sources};

impl PolicyArgs {
    pub(super) fn sources(&self) -> anyhow::Result<Sources> {
        let places = Places::from_environment();
        let start = std::env::current_dir().context("cannot tell the current folder")?;
        Ok(Sources {
            project: Project::find(start, &places),
            places,
            managed_dir: self.managed_dir.clone().unwrap_or(Places::MANAGED.into()),
            settings: self.settings.clone(),
            flags: self.flags()?,
        })
    }

    pub(super) fn load(&self, sources: &Sources, no_inspect: bool) -> anyhow::Result<Policy> {
        let documents = sources.load()?;
        let in_project = documents.iter().any(|document| document.source.scope == Scope::Project);
        let project_trusted = self.trust_project
            || in_project && sources.project.is_trusted_by_claude(&sources.places);
        let policy = Policy::merge(
            &documents,
            Posture { no_inspect, project_trusted, ..Posture::default() },
        );
        if let (true, Some(lock)) = (no_inspect, policy.managed_lock()) {
            bail!("--no-inspect would widen what managed settings allow, and {lock} forbids that");
        }
        Ok(policy)
    }

    fn flags(&self) -> anyhow::Result<Document> {
        let source = |flag: &str| Source::new(Scope::CommandLine, &format!("--{flag}"));
        let mut document = Document::new(Source::new(Scope::CommandLine, "flags"));
        for (effect, patterns) in [
            (Effect::Deny, &self.deny),
            (Effect::Allow(Access::Read), &self.allow),
            (Effect::Allow(Access::Write), &self.allow_write),
            (Effect::Allow(Access::Tunnel), &self.tunnel),
        ] {
            let source = source(effect.key());
            for text in patterns {
                let rule = Rule::parse(effect, text, source.clone())
                    .with_context(|| format!("{source} '{text}'"))?;
                document.rules.push(Arc::new(rule));
            }
        }
        document.networks.extend(
            self.allow_net.iter().map(|&range| Network { range, source: source("allow-net") }),
        );
        Ok(document)
    }
}

pub(super) fn say_warnings(policy: &Policy) {
    policy.warnings().iter().for_each(|warning| say(format!("warning: {warning}")));
}

/// Says which allows are not in force, and returns a phrase for those that are.
pub(super) fn introduce(policy: &Policy) -> String {
    say_warnings(policy);
    let mut groups: Vec<(&Standing, &str, usize)> = Vec::new();
    for listed in policy.rules() {
        let source = &listed.item.source;
        let place = if source.line.is_some() { &*source.place } else { "flags" };
        match groups.iter_mut().find(|group| (group.0, group.1) == (&listed.standing, place)) {
            Some(group) => group.2 += 1,
            None => groups.push((&listed.standing, place, 1)),
        }
    }
    let mut active = Vec::new();
    for (standing, place, count) in groups {
        let rules = format!("{} from {place}", counted(count, "rule"));
        match standing {
            Standing::Active => active.push(rules),
            other => say(format!("not in force: {rules}: {}", explain(other))),
        }
    }
    if active.is_empty() { "no rules, so nothing is allowed".into() } else { active.join(", ") }
}

pub(super) fn explain(standing: &Standing) -> String {
    match standing {
        Standing::Active => "in force".into(),
        Standing::Untrusted => {
            format!("the project is not trusted; {}", fetchfence_policy::Fix::Trust)
        }
        Standing::Locked(lock) => format!("voided by the lock at {lock}"),
    }
}
