//! Our own TOML, for what Claude Code's files cannot say. It is strict: a key that we do not know
//! is an error, never a rule that silently does nothing.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::document::{Document, Item, Lock, SyntaxError};
use crate::rule::{Effect, Rule, Scope, Source};
use crate::text::{FileText, excerpt};

const VERSION: &str = "1";
const OTHER_KEYS: [&str; 5] = ["version", "allow-net", "allow-secret", "preset", "managed-only"];

/// What the program knows beside rules.
pub struct Schema<'a> {
    pub presets: &'a [&'a str],
    /// The flags' names. A key in a table is written `table.key`.
    pub options: &'a [(String, Shape)],
    /// Says what is wrong with an option's value.
    pub check: &'a dyn Fn(&str, &str) -> Result<(), String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Switch,
    Single,
    List,
}

type Value<'a> = Spanned<DeValue<'a>>;
/// An offset, and what is wrong there.
type Fault = (usize, String);

pub fn parse(bytes: &[u8], source: Source, schema: &Schema) -> Result<Document, SyntaxError> {
    let file = FileText::decode(bytes);
    let mut reader = Reader { file: &file, schema, document: Document::new(source) };
    let table = DeTable::parse(&file.text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().to_owned()));
    if let Err((offset, message)) = table.and_then(|table| reader.table(table.get_ref(), "")) {
        let error = SyntaxError::at(&reader.document.source, &file, offset, message);
        let line = file
            .text
            .lines()
            .nth(error.line - 1)
            .map(|line| excerpt(&line.replace('\t', " ")).into());
        return Err(SyntaxError { excerpt: line, ..error });
    }
    reader.document.rules.sort_by_key(|rule| rule.source.line);
    Ok(reader.document)
}

/// Parses a range, or one address.
pub fn range(text: &str) -> Result<IpNet, &'static str> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range
        .map(|range| range.trunc())
        .map_err(|_| "expected an address, or a range such as 10.1.0.0/16")
}

/// Words the error for a name that is not among `known`.
pub fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let distance = |other: &&str| strsim::damerau_levenshtein(&excerpt(name).to_lowercase(), other);
    let ending =
        |other: &&str| other.ends_with(name) || name.ends_with(other) || name.starts_with(other);
    match known
        .clone()
        .min_by_key(distance)
        .filter(|best| distance(best) <= 1 + name.len() / 4)
        .or(known.clone().find(ending))
    {
        Some(best) => format!("unknown {kind} `{}`; did you mean `{best}`?", excerpt(name)),
        None => format!(
            "unknown {kind} `{}`; there are {}",
            excerpt(name),
            known.collect::<Vec<_>>().join(", ")
        ),
    }
}

/// The text of a valid file with `value` added to the list at `key`. The rest stays as it was.
pub fn with_entry(bytes: &[u8], key: &str, value: &str) -> Result<String, toml_edit::TomlError> {
    let text = FileText::decode(bytes).text;
    let mut document: toml_edit::DocumentMut = match text.trim() {
        "" => format!("version = {VERSION}\n").parse()?,
        _ => text.parse()?,
    };
    let entry = document.entry(key).or_insert_with(|| {
        let mut list = toml_edit::Array::new();
        list.set_trailing("\n");
        toml_edit::value(list)
    });
    if let Some(single) = entry.as_value().filter(|value| !value.is_array()) {
        let mut list = toml_edit::Value::from_iter([single.clone().decorated("", "")]);
        *list.decor_mut() = single.decor().clone();
        *entry = toml_edit::value(list);
    }
    if let Some(list) =
        entry.as_array_mut().filter(|list| !list.iter().any(|old| old.as_str() == Some(value)))
    {
        // What follows the last entry, such as its comment, stays with it.
        let suffix = list.iter_mut().last().map(|last| {
            let suffix =
                last.decor().suffix().and_then(|raw| raw.as_str()).unwrap_or_default().to_owned();
            last.decor_mut().set_suffix("");
            suffix
        });
        let between = suffix.unwrap_or_default() + list.trailing().as_str().unwrap_or_default();
        if between.contains('\n') {
            list.push_formatted(
                toml_edit::Value::from(value).decorated(format!("{}\n  ", between.trim_end()), ""),
            );
            list.set_trailing("\n");
            list.set_trailing_comma(true);
        } else {
            list.push(value);
        }
    }
    Ok(document.to_string())
}

struct Reader<'a> {
    file: &'a FileText<'a>,
    schema: &'a Schema<'a>,
    document: Document,
}

impl Reader<'_> {
    fn table(&mut self, table: &DeTable, prefix: &str) -> Result<(), Fault> {
        // A later format's keys should be reported as that, not as misspelt.
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| (key.get_ref() != "version", key.span().start));
        entries.into_iter().try_for_each(|(key, value)| {
            self.entry(&format!("{prefix}{}", key.get_ref()), key.span().start, value)
        })
    }

    fn entry(&mut self, key: &str, at: usize, value: &Value) -> Result<(), Fault> {
        let scope = self.document.source.scope;
        let options = self.schema.options;
        if let Some(effect) = Effect::ALL.into_iter().find(|effect| effect.key() == key) {
            return each_text(key, value, |text, at| {
                let rule =
                    Rule::parse(effect, text, self.place(at)).map_err(|error| error.to_string())?;
                self.document.rules.push(Arc::new(rule));
                Ok(())
            });
        }
        match (key, options.iter().find(|(name, _)| name == key), value.get_ref()) {
            ("version", _, DeValue::Integer(version)) if version.as_str() == VERSION => Ok(()),
            ("version", _, DeValue::String(version)) if version == VERSION => Ok(()),
            ("version", ..) => Err((at, format!("this fetchfence reads only version = {VERSION}"))),
            ("allow-net", ..) => each_text(key, value, |text, at| {
                self.document.set(Item::Network(range(text)?), self.place(at));
                Ok(())
            }),
            ("allow-secret", ..) => each_text(key, value, |text, at| {
                self.document.set(Item::Permit(text.parse()?), self.place(at));
                Ok(())
            }),
            ("preset", ..) => each_text(key, value, |name, at| {
                if !self.schema.presets.contains(&name) {
                    return Err(unknown("preset", name, self.schema.presets.iter().copied()));
                }
                self.document.set(Item::Preset(name.into()), self.place(at));
                Ok(())
            }),
            ("managed-only", ..) if scope != Scope::Managed => {
                Err((at, "only the managed config may hold `managed-only`".into()))
            }
            ("managed-only", ..) => {
                self.document
                    .set(Item::Lock(Lock::ManagedOnly, switch(key, value)?), self.place(at));
                Ok(())
            }
            (_, Some(_), _) if scope == Scope::Project => Err((
                at,
                format!("a project's file holds rules only; move `{key}` to your own config"),
            )),
            (_, Some((_, shape)), _) => self.option(key, *shape, at, value),
            (_, None, DeValue::Table(table))
                if options.iter().any(|(name, _)| name.starts_with(&format!("{key}."))) =>
            {
                self.table(table, &format!("{key}."))
            }
            _ => {
                let known = Effect::ALL.map(Effect::key).into_iter().chain(OTHER_KEYS);
                Err((
                    at,
                    unknown("key", key, known.chain(options.iter().map(|(name, _)| name.as_str()))),
                ))
            }
        }
    }

    fn option(&mut self, key: &str, shape: Shape, at: usize, value: &Value) -> Result<(), Fault> {
        let mut values = Vec::new();
        match shape {
            Shape::Switch => values.push(switch(key, value)?.to_string()),
            Shape::Single if value.get_ref().is_array() => {
                return Err((value.span().start, format!("`{key}` takes one value")));
            }
            Shape::Single | Shape::List => each_text(key, value, |text, _| {
                values.push(text.to_owned());
                (self.schema.check)(key, text)
            })?,
        }
        // Each entry of a list is held or accepted by itself.
        let empty = values.is_empty().then(Vec::new);
        for values in values.into_iter().map(|value| vec![value]).chain(empty) {
            self.document.set(Item::Option(key.into(), values), self.place(at));
        }
        Ok(())
    }

    fn place(&self, offset: usize) -> Source {
        self.document.source.at(self.file.line(offset))
    }
}

fn switch(key: &str, value: &Value) -> Result<bool, Fault> {
    value
        .get_ref()
        .as_bool()
        .ok_or_else(|| (value.span().start, format!("`{key}` must be true or false")))
}

/// Visits one value, or each in a list, with its offset.
fn each_text(
    key: &str,
    value: &Value,
    mut visit: impl FnMut(&str, usize) -> Result<(), String>,
) -> Result<(), Fault> {
    let values = value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..]);
    values.iter().try_for_each(|value| {
        let at = value.span().start;
        let outcome = match value.get_ref() {
            DeValue::String(text) => visit(text, at),
            // A bare number is also a way to spell an IPv4 address, which nobody means by it.
            DeValue::Integer(number) if Effect::ALL.iter().all(|effect| effect.key() != key) => {
                visit(&number.to_string(), at)
            }
            other => Err(format!("expected a string, found {}", other.type_str())),
        };
        outcome.map_err(|message| (at, format!("in `{key}`: {message}")))
    })
}
