//! Verdicts, through the crate's public stages.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod addresses;
mod grants;
mod hold;
mod matching;
mod paths;
mod properties;
mod reads;
mod settings;

use std::sync::Arc;

use fetchfence_policy::{
    Access, Document, Effect, Hop, Item, Policy, Posture, Rule, Scope, Source,
};

fn source() -> Source {
    Source::new(Scope::User, "settings.json")
}

fn document(settings: &str) -> Document {
    fetchfence_policy::settings::parse(settings.as_bytes(), source()).unwrap()
}

fn merged(documents: &[Document]) -> Arc<Policy> {
    Arc::new(Policy::merge(documents, Posture::default()))
}

/// A policy from lines such as `deny docs.test` or `net 10.0.0.0/8`.
fn policy(lines: &[&str]) -> Arc<Policy> {
    let mut document = Document::new(source());
    for (kind, text) in lines.iter().map(|line| line.split_once(' ').unwrap()) {
        let effect = match kind {
            "deny" => Effect::Deny,
            "ask" => Effect::Ask,
            "read" => Effect::Allow(Access::Read),
            "write" => Effect::Allow(Access::Write),
            _ => {
                document.set(Item::Network(text.parse().unwrap()), source());
                continue;
            }
        };
        document.rules.push(Rule::parse(effect, text, source()).unwrap().into());
    }
    merged(&[document])
}

/// `allow`, or the reason for refusing a GET, before addresses are screened.
fn verdict(policy: &Arc<Policy>, url: &str) -> &'static str {
    let hop = Hop::to_url(&url.parse().unwrap(), http::Method::GET);
    hop.map_or_else(|refusal| refusal.reason.as_str(), |hop| judge(policy, hop))
}

fn judge(policy: &Arc<Policy>, Hop { target, action }: Hop) -> &'static str {
    let outcome =
        policy.clear(target, Some(&action)).and_then(|cleared| cleared.approve(&action).map(drop));
    outcome.map_or_else(|refusal| refusal.reason.as_str(), |()| "allow")
}
