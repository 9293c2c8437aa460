//! From the policy flags to a keeper, and the lines that tell the user what the policy holds.

use std::sync::Arc;

use anyhow::Context;
use fetchfence_policy::{
    Access, Document, Effect, Fix, Item, Policy, Rule, Scope, Source, Standing,
};

use super::args::RuleFlags;
use super::{counted, say};
use crate::guard::{Credential, Secrets};
use crate::keeper::{Held, Keeper, Loaded, Request};
use crate::limits;
use crate::options::Given;

/// Held changes that are listed one by one outside `trust` and `rules`.
const LISTED: usize = 3;

impl RuleFlags {
    /// `agent` is a preset to add to those of the flags.
    pub(super) fn keeper(&self, options: Given, agent: Option<&str>) -> anyhow::Result<Keeper> {
        let source = |flag: &str| Source::new(Scope::CommandLine, &format!("--{flag}"));
        let mut flags = Document::new(Source::new(Scope::CommandLine, "flags"));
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
                flags.rules.push(Arc::new(rule));
            }
        }
        self.allow_net
            .iter()
            .for_each(|&range| flags.set(Item::Network(range), source("allow-net")));
        self.allow_secret
            .iter()
            .for_each(|permit| flags.set(Item::Permit(permit.clone()), source("allow-secret")));
        self.preset
            .iter()
            .map(String::as_str)
            .chain(agent)
            .for_each(|name| flags.set(Item::Preset(name.into()), source("preset")));
        Keeper::new(Request { flags, configs: self.config.clone(), options })
    }
}

/// The secrets for a proxy that is about to start.
pub(super) fn guard(keeper: &Keeper, loaded: &Loaded) -> anyhow::Result<Arc<Secrets>> {
    loaded.options.proxy.credential.iter().try_for_each(Credential::check_is_set)?;
    let secrets = Secrets::find(loaded, &keeper.places, &limits::AT_START);
    secrets.unreadable().iter().for_each(|place| {
        say(format!("warning: {place} cannot be read, so its secrets are not guarded"))
    });
    Ok(secrets.follow()?)
}

pub(super) fn say_warnings(policy: &Policy) {
    policy.warnings().iter().for_each(|warning| say(format!("warning: {warning}")));
}

pub(super) fn say_held(held: &[Held]) {
    held.iter().take(LISTED).for_each(|held| say(format!("held: {held}. Fix: {}", Fix::Trust)));
    if held.len() > LISTED {
        say(format!("held: {} more", held.len() - LISTED));
    }
}

/// The lines at a proxy's start-up. `how` ends the one that counts the rules.
pub(super) fn introduction(loaded: &Loaded, how: &str) -> impl FnOnce() + use<> {
    let Loaded { policy, presets, held, .. } = loaded;
    let mut groups: Vec<(&Standing, &str, usize)> = Vec::new();
    for listed in policy.rules() {
        let place = &*listed.item.source.place;
        let place = if place.starts_with("--") { "flags" } else { place };
        match groups.iter_mut().find(|group| (group.0, group.1) == (&listed.standing, place)) {
            Some(group) => group.2 += 1,
            None => groups.push((&listed.standing, place, 1)),
        }
    }
    let mut lines: Vec<_> =
        policy.warnings().iter().map(|warning| format!("warning: {warning}")).collect();
    let mut active = Vec::new();
    for (standing, place, count) in groups {
        let rules = format!("{} from {place}", counted(count, "rule"));
        match standing {
            Standing::Active if !place.starts_with("preset ") => active.push(rules),
            Standing::Active | Standing::Held => {}
            other => lines.push(format!("not in force: {rules}: {}", explain(other))),
        }
    }
    active.extend(presets.iter().map(|name| format!("preset {name}")));
    let none = if policy.is_observing() { "no rules" } else { "no rules, so nothing is allowed" };
    lines.push(format!(
        "{}; {how}",
        if active.is_empty() { none.into() } else { active.join(", ") }
    ));
    if policy.is_observing() {
        lines.push(
            "--observe: unlisted hosts and uploads PASS, and are logged as would-block".into(),
        );
    }
    if policy.posture().no_inspect {
        lines.push("--no-inspect: TLS is tunnelled and only names and addresses are judged. Inside it, uploads \
             to read-only hosts, secrets, redirects and a Host header for another site all pass unseen".into());
    }
    let held = held.clone();
    move || {
        say_held(&held);
        lines.into_iter().for_each(say);
    }
}

pub(super) fn explain(standing: &Standing) -> String {
    match standing {
        Standing::Active => "in force".into(),
        Standing::Untrusted => format!("the project is not trusted; run {}", Fix::Trust),
        Standing::Held => format!("it was added while a proxy ran; run {}", Fix::Trust),
        Standing::Locked(lock) => format!("voided by the lock at {lock}"),
    }
}

/// What a command that only looks should say about how far its answer can be relied on.
pub(super) fn caveats(keeper: &Keeper, loaded: &Loaded) -> Vec<String> {
    let unlearned = |name| {
        format!("preset {name} has no hosts yet; the first `run` or `serve` with it learns them")
    };
    let inside = crate::confine::is_inside()
        .then(|| "inside `fetchfence run`, its flags and what it holds cannot be seen".to_owned());
    keeper.unlearned(loaded).into_iter().map(unlearned).chain(inside).collect()
}
