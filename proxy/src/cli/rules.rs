//! `fetchfence rules`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use fetchfence_policy::{Access, Inert, Listed, Policy, Scope, Source, Standing, Warning};
use serde::Serialize;

use super::args::RulesArgs;
use super::{policy, print, print_json, say};
use crate::guard::Secrets;
use crate::keeper::{Held, Loaded};
use crate::limits;
use crate::options::Given;
use crate::sources::Places;

#[derive(Serialize)]
struct Listing<'a> {
    v: u32,
    rules: Vec<Row<'a>>,
    held: &'a [Held],
    warnings: &'a [Warning],
    secrets: BTreeSet<Guarded<'a>>,
    /// What is not guarded because of a cap.
    unguarded: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Guarded<'a> {
    source: &'a str,
    name: &'a str,
}

#[derive(Serialize)]
struct Row<'a> {
    /// `allow`, `ask`, `deny`, `allow-net` or `allow-secret`.
    effect: &'static str,
    access: Option<&'static str>,
    pattern: String,
    rule: String,
    source: &'a Source,
    scope: Scope,
    file: Option<PathBuf>,
    line: Option<usize>,
    status: &'static str,
    why: Option<String>,
}

pub(super) fn run(args: &RulesArgs, given: Given) -> anyhow::Result<ExitCode> {
    let mut keeper = args.policy.rules.keeper(given, None)?;
    let loaded = keeper.view()?;
    policy::caveats(&keeper, &loaded).into_iter().for_each(say);
    let Loaded { policy, held, .. } = &loaded;
    let rules = rows(policy, &keeper.places);
    let found = Secrets::find(&loaded, &keeper.places, &limits::THOROUGH);
    let guard = found.guard();
    let secrets = guard
        .secrets()
        .iter()
        .map(|secret| Guarded { source: &secret.place, name: &secret.name })
        .collect();
    let listing = Listing {
        v: 1,
        rules,
        held,
        warnings: policy.warnings(),
        secrets,
        unguarded: found.left_out(),
    };
    match args.json {
        true => print_json(&listing)?,
        false => print(table(&listing))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// In the order of judging: deny, ask, allow.
fn rows<'a>(policy: &'a Policy, places: &Places) -> Vec<Row<'a>> {
    let row = |effect, access, pattern, rule, source: &'a Source, standing: &Standing| Row {
        effect,
        access,
        pattern,
        rule,
        source,
        scope: source.scope,
        file: source.line.map(|_| places.expand(&source.place)),
        line: source.line,
        status: match standing {
            Standing::Active => "active",
            Standing::Untrusted => "untrusted",
            Standing::Held => "held",
            Standing::Locked(_) => "locked",
        },
        why: (*standing != Standing::Active).then(|| policy::explain(standing)),
    };
    let mut rules: Vec<_> = policy.rules().iter().collect();
    rules.sort_by_key(|listed| listed.item.effect);
    let rules = rules.into_iter().map(|listed| {
        let rule = &listed.item;
        let access = rule.access().map(Access::as_str);
        row(
            rule.effect.as_str(),
            access,
            rule.pattern.to_string(),
            rule.text.to_string(),
            &rule.source,
            &listed.standing,
        )
    });
    let networks = policy.networks().iter().map(|listed| {
        let range = listed.item.range.to_string();
        row("allow-net", None, range.clone(), range, &listed.item.source, &listed.standing)
    });
    let permits = policy.permits().iter().map(|Listed { item, standing }| {
        row("allow-secret", None, item.0.pattern.to_string(), item.0.to_string(), &item.1, standing)
    });
    rules.chain(networks).chain(permits).collect()
}

fn table(Listing { rules: rows, held, warnings, secrets, unguarded, .. }: &Listing) -> String {
    let width = rows.iter().map(|row| row.rule.chars().count()).max().unwrap_or(0).min(56);
    let line = |row: &Row| {
        let why = row.why.as_ref().map(|why| format!("  ({why})")).unwrap_or_default();
        let line = format!(
            "{:9}  {:width$}  {}{why}",
            row.access.unwrap_or(row.effect),
            row.rule,
            row.source
        );
        format!("{}\n", Inert(line))
    };
    let (active, idle): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.why.is_none());
    let mut text: String = active.iter().copied().map(line).collect();
    if !active.iter().any(|row| row.access.is_some()) {
        text += "No rule allows anything. Add \"WebFetch(domain:HOST)\" to permissions.allow in \
 ~/.claude/settings.json, or run `fetchfence allow HOST`.\n";
    }
    if !idle.is_empty() {
        text += "\nNot in force:\n";
        text.extend(idle.into_iter().map(line));
    }
    if !held.is_empty() {
        text += "\nHeld until `fetchfence trust`:\n";
        text.extend(
            held.iter()
                .map(|held| format!("{}\n", Inert(format!("{}  in {}", held.what, held.place)))),
        );
    }
    if !secrets.is_empty() {
        text += "\nGuarded secrets:\n";
        for group in Vec::from_iter(secrets).chunk_by(|one, other| one.source == other.source) {
            let names: Vec<_> = group.iter().map(|secret| secret.name).collect();
            text += &format!("{}\n", Inert(format!("{}: {}", group[0].source, names.join(", "))));
        }
    }
    if !unguarded.is_empty() {
        text += "\nNot searched for secrets:\n";
        text.extend(unguarded.iter().map(|why| format!("{}\n", Inert(why))));
    }
    if !warnings.is_empty() {
        text += "\nWarnings:\n";
        text.extend(warnings.iter().map(|warning| format!("{}\n", Inert(warning))));
    }
    text
}
