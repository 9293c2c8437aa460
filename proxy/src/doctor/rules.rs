//! Rules that allow more than their author is likely to mean, or that do nothing.

use fetchfence_policy::{Access, Fix, HostPattern, Listed, Rule, Standing};
use psl::Psl;

use super::{Finding, LISTS, Level};
use crate::keeper::Loaded;
use crate::sources::Places;

pub(super) fn examine(Loaded { policy, held, .. }: &Loaded, places: &Places) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Listed { item: rule, standing } in policy.rules() {
        let finding = match standing {
            Standing::Active => too_wide(rule),
            Standing::Held => None,
            Standing::Untrusted => Some(Finding::new(
                Level::Note,
                "dead-rule",
                format!("{} waits for trust", rule.text),
                Fix::Trust.to_string(),
            )),
            Standing::Locked(lock) => Some(Finding::new(
                Level::Problem,
                "dead-rule",
                format!("{} is voided by the lock at {lock}", rule.text),
                "remove it, or ask whoever set the lock",
            )),
        };
        findings.extend(finding.map(|finding| finding.placed(&rule.source, places)));
    }
    for warning in policy.warnings() {
        findings.push(
            Finding::new(
                Level::Problem,
                "dead-rule",
                &*warning.message,
                "correct or remove the entry",
            )
            .placed(&warning.source, places),
        );
    }
    let waits = |held: &crate::keeper::Held| {
        Finding::new(
            Level::Problem,
            "held-change",
            format!("{} in {} is held", held.what, held.place),
            format!("undo it, or {}", Fix::Trust),
        )
    };
    findings.extend(held.iter().map(waits));
    for (on, name) in
        [(policy.is_observing(), "observe"), (policy.posture().no_inspect, "no-inspect")]
    {
        findings.extend(on.then(|| {
            Finding::new(
                Level::Problem,
                "mode",
                format!("the config turns on `{name}`, so uploads pass"),
                "remove the key",
            )
        }));
    }
    findings
}

fn too_wide(rule: &Rule) -> Option<Finding> {
    let (access, host) = (rule.access()?, &rule.pattern.host);
    let tail = host.fixed_tail();
    let is_public_suffix = || {
        psl::List
            .suffix(format!("x.{tail}").as_bytes())
            .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= tail.len())
    };
    if !matches!(host, HostPattern::Exact(_)) && (tail.is_empty() || is_public_suffix()) {
        let message = format!(
            "{} covers names that anyone can register, and a look-up alone carries data to them",
            rule.text
        );
        return Some(Finding::new(
            Level::Problem,
            "public-suffix",
            message,
            "name the hosts that you need",
        ));
    }
    let name = host.to_string();
    let is_open = |open: &String| {
        name == *open
            || name.ends_with(&format!(".{open}"))
            || !tail.is_empty() && open.ends_with(&format!(".{tail}"))
    };
    (access > Access::Read
        && !rule.pattern.is_narrowed_by_path()
        && LISTS.open_hosts.iter().any(is_open))
    .then(|| {
        let message =
            format!("{} allows uploads to a host where anyone can receive them", rule.text);
        Finding::new(
            Level::Problem,
            "open-host",
            message,
            format!("narrow it by path in your config: allow-write = [\"{host}/YOURS/**\"]"),
        )
    })
}
