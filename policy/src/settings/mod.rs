//! Claude Code's settings files. Comments, trailing commas and a byte order mark are accepted;
//! anything that leaves a deny in doubt is an error.

mod entry;
pub mod hooks;
mod leaves;

use std::sync::Arc;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use self::entry::Reading;
pub use self::leaves::{Leaf, leaves};
use crate::document::{Document, Item, Lock, SyntaxError, Warning};
use crate::pattern::Pattern;
use crate::redirect::Hop;
use crate::rule::{Access, Effect, Rule, Scope, Source};
use crate::text::{FileText, excerpt};
use crate::wildcard;

struct List {
    path: &'static str,
    effect: Effect,
    read: fn(&str, Effect) -> Reading,
}

const LISTS: [List; 5] = [
    List { path: "permissions.deny", effect: Effect::Deny, read: entry::permission },
    List { path: "permissions.ask", effect: Effect::Ask, read: entry::permission },
    List {
        path: "permissions.allow",
        effect: Effect::Allow(Access::Read),
        read: entry::permission,
    },
    List { path: "sandbox.network.deniedDomains", effect: Effect::Deny, read: entry::domain },
    List {
        path: "sandbox.network.allowedDomains",
        effect: Effect::Allow(Access::Write),
        read: entry::domain,
    },
];
/// As the host of a credential: every host in `sandbox.network.allowedDomains`.
pub const ALLOWED_DOMAINS: &str = "allowedDomains";
const SECTIONS: [&str; 3] = ["permissions", "sandbox", "sandbox.network"];

pub fn parse(bytes: &[u8], source: Source) -> Result<Document, SyntaxError> {
    let file = FileText::decode(bytes);
    let mut reader = Reader { file: &file, document: Document::new(source) };
    let syntax = |lenient| parse_to_ast(&file.text, &CollectOptions::default(), &options(lenient));
    let parsed = syntax(false).or_else(|strict| {
        let message = "Claude Code rejects a file with comments or trailing commas, and then \
                       applies none of its rules; fetchfence applies them";
        reader.warn(strict.range().start, message.into());
        syntax(true).map_err(|error| {
            reader.error(error.range().start, format!("not valid JSON: {}", error.kind()))
        })
    })?;
    match parsed.value {
        None => {}
        Some(Value::Object(root)) => reader.section(&root, "", false)?,
        Some(other) => {
            return Err(reader.error(other.start(), "settings must be a JSON object".into()));
        }
    }
    reader.document.warnings.sort_by_key(|warning| warning.source.line);
    Ok(reader.document)
}

/// The `host:port/prefix` of a model gateway's URL, without its credentials.
pub fn gateway(url: &str) -> Option<String> {
    let Hop { target, action } = Hop::to_url(&url.parse().ok()?, http::Method::POST).ok()?;
    let place = format!("{target}{}", action.path().trim_end_matches('/'));
    (!place.contains('*') && place.parse::<Pattern>().is_ok()).then_some(place)
}

/// Whether the glob of a `Read(…)` rule covers a file, or a folder above it. Both are relative to
/// the rule's anchor.
pub fn file_glob_matches(glob: &str, path: &str) -> bool {
    let glob: Vec<_> = glob.split('/').filter(|part| !part.is_empty()).chain(["**"]).collect();
    let path: Vec<_> = path.split('/').collect();
    wildcard::matches(
        &glob,
        &path,
        |part| *part == "**",
        |part, name| wildcard::matches_bytes(part.as_bytes(), name.as_bytes()),
    )
}

fn options(lenient: bool) -> ParseOptions {
    ParseOptions {
        allow_comments: lenient,
        allow_trailing_commas: lenient,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

struct Reader<'a> {
    file: &'a FileText<'a>,
    document: Document,
}

impl Reader<'_> {
    /// Reads the object at `prefix`. It is `replaced` if a later key of the same name hides it.
    fn section(
        &mut self,
        object: &Object,
        prefix: &str,
        replaced: bool,
    ) -> Result<(), SyntaxError> {
        let last: std::collections::HashMap<_, _> =
            object.properties.iter().map(|p| (p.name.as_str(), p.start())).collect();
        for property in &object.properties {
            let (key, value) = (property.name.as_str(), &property.value);
            let path = format!("{prefix}{}", key.replace('.', "\\."));
            let replaced = replaced || last[key] != property.start();
            let last_part =
                |path: &str| path.rsplit('.').next().is_some_and(|k| k.eq_ignore_ascii_case(key));
            if let Some(list) = LISTS.iter().find(|list| last_part(list.path)) {
                self.list(list, value, &path, replaced)?;
            } else if SECTIONS.iter().any(|section| last_part(section)) {
                match value {
                    Value::Object(inner) => self.section(inner, &format!("{path}."), replaced)?,
                    Value::NullKeyword(_) => {}
                    _ if !SECTIONS.contains(&path.as_str()) => {}
                    _ => return Err(self.error(value.start(), format!("{path} must be an object"))),
                }
            } else if !replaced && path == "sandbox.credentials" {
                self.credentials(value);
            } else if !replaced && path == "apiKeyHelper" {
                self.set(Item::KeyHelper, value);
            } else if !replaced && path == "env" {
                self.environment(value);
            } else if !replaced {
                self.lock(&path, value);
            }
        }
        Ok(())
    }

    fn list(
        &mut self,
        list: &List,
        value: &Value,
        path: &str,
        replaced: bool,
    ) -> Result<(), SyntaxError> {
        let in_place = path == list.path;
        let entries = match value {
            Value::Array(array) => &array.elements,
            Value::NullKeyword(_) => return Ok(()),
            _ if !in_place => return Ok(()),
            _ => return Err(self.error(value.start(), format!("{path} must be a list of strings"))),
        };
        let blocks = !matches!(list.effect, Effect::Allow(_));
        let before = self.document.rules.len();
        for entry in entries {
            match entry {
                Value::StringLit(text) => self.entry(list, &text.value, text.start()),
                _ if blocks && in_place && entry.as_null_keyword().is_none() => {
                    return Err(self.error(entry.start(), format!("{path} must hold only strings")));
                }
                _ => self.warn(entry.start(), format!("an entry of {path} is not a string")),
            }
        }
        if (replaced || !in_place) && self.document.rules.len() > before {
            let fault = match in_place {
                true => "is hidden by a later key of the same name; merge the two".to_owned(),
                false => format!("means nothing to Claude Code; move it to {}", list.path),
            };
            let outcome = if blocks { "fetchfence enforces it" } else { "it grants nothing" };
            self.warn(value.start(), format!("{path} {fault} ({outcome})"));
            if !blocks {
                self.document.rules.truncate(before);
            }
        }
        Ok(())
    }

    fn entry(&mut self, list: &List, text: &str, offset: usize) {
        let Reading { patterns, warning } = (list.read)(text, list.effect);
        let source = self.document.source.at(self.file.line(offset));
        let rule = |pattern| Rule {
            effect: list.effect,
            pattern,
            text: text.into(),
            source: source.clone(),
        };
        self.document.rules.extend(patterns.into_iter().map(rule).map(Arc::new));
        if let Some(warning) = warning {
            self.warn(offset, format!("\"{}\" {warning}", excerpt(text)));
        }
    }

    /// As in Claude Code, `null` unsets a lock and an invalid value engages it.
    fn lock(&mut self, path: &str, value: &Value) {
        let Some(lock) =
            Lock::ALL.into_iter().find(|lock| *lock != Lock::ManagedOnly && lock.key() == path)
        else {
            return;
        };
        let engaged_by = lock != Lock::SandboxRequired;
        let engaged = match value {
            Value::NullKeyword(_) => false,
            Value::BooleanLit(flag) => flag.value == engaged_by,
            Value::StringLit(text) => text.value.parse() != Ok(!engaged_by),
            _ => true,
        };
        self.set(Item::Lock(lock, engaged), value);
    }

    /// A project may not say where the model is: it would be sent the conversation and the key.
    fn environment(&mut self, variables: &Value) {
        let url = variables.as_object().and_then(|object| {
            object.properties.iter().rfind(|p| p.name.as_str() == "ANTHROPIC_BASE_URL")
        });
        if let Some(url) = url.filter(|_| self.document.source.scope != Scope::Project)
            && let Some(place) = url.value.as_string_lit().and_then(|text| gateway(&text.value))
        {
            self.set(Item::Gateway(place), &url.value);
        }
    }

    /// Each variable with `"mode": "mask"` is a `--credential`. As in Claude Code, a project has no say.
    fn credentials(&mut self, section: &Value) {
        let entries = section
            .as_object()
            .and_then(|section| section.get_array("envVars"))
            .filter(|_| self.document.source.scope != Scope::Project);
        for value in entries.into_iter().flat_map(|entries| &entries.elements) {
            let masked = value
                .as_object()
                .filter(|entry| entry.get_string("mode").is_some_and(|mode| mode.value == "mask"));
            let Some((entry, name)) =
                masked.and_then(|entry| Some((entry, &entry.get_string("name")?.value)))
            else {
                continue;
            };
            let listed = entry.get_array("injectHosts").map(|hosts| {
                hosts
                    .elements
                    .iter()
                    .filter_map(Value::as_string_lit)
                    .map(|host| &*host.value)
                    .collect()
            });
            // It is masked even where it goes nowhere.
            for host in listed.filter(|hosts: &Vec<_>| !hosts.is_empty()).unwrap_or(vec![if entry
                .get_array("injectHosts")
                .is_some()
            {
                "invalid"
            } else {
                ALLOWED_DOMAINS
            }]) {
                // This list alone spells IPv6 without brackets.
                let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
                match crate::HostPattern::parse(&host) {
                    Ok(_) => self.set(
                        Item::Option("credential".into(), vec![format!("{name}={host}")]),
                        value,
                    ),
                    Err(error) => self.warn(
                        value.start(),
                        format!("an entry of injectHosts has no effect: {error}"),
                    ),
                }
            }
        }
    }

    fn set(&mut self, item: Item, value: &Value) {
        self.document.set(item, self.document.source.at(self.file.line(value.start())));
    }

    fn warn(&mut self, offset: usize, message: String) {
        let source = self.document.source.at(self.file.line(offset));
        self.document.warnings.push(Warning { source, message });
    }

    fn error(&self, offset: usize, message: String) -> SyntaxError {
        SyntaxError::at(&self.document.source, self.file, offset, message)
    }
}
