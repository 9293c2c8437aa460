//! One string in a settings list. A misspelt allow grants nothing; a misspelt deny or ask that
//! plainly names a host is enforced. Both draw a warning with the right spelling.

use std::net::Ipv6Addr;

use crate::pattern::Pattern;
use crate::rule::Effect;
use crate::wildcard;

#[derive(Default)]
pub(super) struct Reading {
    pub(super) patterns: Vec<Pattern>,
    /// Continues a sentence that starts with the entry.
    pub(super) warning: Option<String>,
}

/// Reads an entry of `permissions.allow`, `ask` or `deny`.
pub(super) fn permission(text: &str, effect: Effect) -> Reading {
    let domain = text.strip_prefix("WebFetch(domain:").and_then(|rest| rest.strip_suffix(')'));
    if let Some(pattern) = domain.and_then(|domain| Pattern::parse_authority(domain).ok()) {
        return Reading { patterns: vec![pattern], warning: None };
    }
    let text = text.trim();
    let (tool, specifier) = text.split_at(text.find(['(', ':', ' ']).unwrap_or(text.len()));
    let tool = tool.to_ascii_lowercase().replace(['_', '-'], "");
    if tool != "fetch" && !wildcard::matches_bytes(tool.as_bytes(), b"webfetch") {
        return Reading::default();
    }
    let specifier = specifier.trim_matches(['(', ')', ':', ' ']);
    if matches!(specifier, "" | "*") {
        let warning = "names no host, so it neither opens nor closes the network; \
                       write WebFetch(domain:HOST)";
        let allows = matches!(effect, Effect::Allow(_)) && tool == "webfetch";
        return Reading { patterns: Vec::new(), warning: allows.then(|| warning.into()) };
    }
    // A deny may match on the tool's other input, which has nothing to do with hosts.
    if specifier.starts_with("prompt:") {
        return Reading::default();
    }
    misspelt(specifier, effect, |pattern| format!("\"WebFetch(domain:{pattern})\""))
}

/// Reads an entry of `sandbox.network.allowedDomains` or `deniedDomains`.
pub(super) fn domain(text: &str, effect: Effect) -> Reading {
    match Pattern::parse_authority(text) {
        Ok(pattern) => Reading { patterns: vec![pattern], warning: None },
        Err(_) if text.starts_with("//") || text.starts_with('#') => Reading::default(),
        Err(_) => {
            let inner = text.trim().trim_start_matches("WebFetch(").trim_end_matches(')');
            misspelt(inner, effect, |pattern| format!("\"{pattern}\""))
        }
    }
}

fn misspelt(specifier: &str, effect: Effect, spell: fn(&Pattern) -> String) -> Reading {
    let mut patterns: Vec<_> = specifier.split([',', '|', ' ', '\t']).flat_map(meant).collect();
    let spelling = patterns.iter().map(spell).collect::<Vec<_>>().join(", ");
    let warning = match effect {
        _ if patterns.is_empty() => "names no valid host and has no effect".to_owned(),
        Effect::Allow(_) => {
            patterns.clear();
            format!("is misspelt and grants nothing; write {spelling}")
        }
        Effect::Deny | Effect::Ask => {
            format!(
                "is misspelt, so Claude Code ignores it; fetchfence enforces it. Write {spelling}"
            )
        }
    };
    Reading { patterns, warning: Some(warning) }
}

/// The hosts that a word plainly names, once labels, a scheme, a path and the like are taken off.
fn meant(word: &str) -> Vec<Pattern> {
    const LABELS: [&str; 6] = ["domain", "domains", "url", "host", "hostname", "site"];
    let is_label = |text: &str| LABELS.iter().any(|label| label.eq_ignore_ascii_case(text));
    let quotes = ['"', '\'', '`', '(', ')', '“', '”', '‘', '’'];
    let word = word.trim().trim_matches(quotes);
    let word = match word.split_once([':', '=']) {
        Some((label, rest)) if is_label(label) => rest.trim_matches(quotes),
        _ if is_label(word) => return Vec::new(),
        _ => word,
    };
    let word = word.split_once("://").map_or(word, |(_, rest)| rest);
    let word = word.split(['/', '?', '#']).next().unwrap_or(word);
    let word = word.rsplit('@').next().unwrap_or(word);
    let word = word.strip_suffix(":*").or(word.strip_suffix(':')).unwrap_or(word);

    let mut spellings = vec![word.to_owned()];
    if let Some(parent) = word.strip_prefix('.') {
        spellings = vec![parent.to_owned(), format!("*.{parent}")];
    }
    // IPv6 without brackets may or may not end in a port.
    if word.parse::<Ipv6Addr>().is_ok() {
        spellings.push(format!("[{word}]"));
    }
    if let Some((address, port)) = word.rsplit_once(':') {
        spellings.push(format!("[{address}]:{port}"));
    }
    spellings.iter().filter_map(|spelling| Pattern::parse_authority(spelling).ok()).collect()
}
