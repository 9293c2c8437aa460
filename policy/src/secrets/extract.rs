//! Takes the secret values out of variables and files. It leaves paths, plain words and anything
//! under twelve characters: guarding `postgres` would block ordinary work.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use percent_encoding::percent_decode_str;

use super::Secret;
use crate::host::Host;
use crate::host_pattern::HostPattern;
use crate::scan::{self, SHORTEST};
use crate::settings;
use crate::text::FileText;

/// A name that holds one of these, or has one of the words, is that of a secret.
const SECRET_PARTS: [&str; 8] =
    ["token", "secret", "password", "passwd", "passphrase", "credential", "apikey", "privatekey"];
const SECRET_WORDS: [&str; 10] =
    ["key", "pass", "pwd", "auth", "pat", "dsn", "cookie", "salt", "pw", "creds"];
/// Unless it has one of these words.
const PUBLIC_WORDS: [&str; 8] =
    ["public", "publishable", "pub", "anon", "gpg", "cache", "site", "integrity"];
/// Or ends in one of these.
const OTHER_THINGS: [&str; 34] = [
    "id", "ids", "file", "path", "dir", "name", "sock", "url", "uri", "endpoint", "host", "domain",
    "user", "username", "email", "arn", "region", "bucket", "sha", "commit", "hash", "digest",
    "version", "type", "method", "header", "prefix", "address", "date", "time", "at", "expiry",
    "expires", "scopes",
];

/// A phrase with one of these words is a stand-in, which the project's own files have too.
const STAND_INS: &str = "change changeme your example placeholder dummy todo replace here insert insecure dev development local default";
/// The extensions of source code and prose.
const CODE: &str =
    "js mjs cjs jsx ts mts cts tsx map py pyi rb php go rs java kt c cc cpp h cs swift md html css";

/// How a file is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Keys and values in JSON, YAML, INI or the like, under secret-looking names only.
    Named,
    /// As `Named`, and a value that looks generated counts under any name.
    Dotenv,
    /// As `Named`. Its secrets are for the hosts that its keys or `server` lines name.
    ByHost,
    Netrc,
    /// The file is one secret.
    Whole,
}

/// The secrets in one variable.
pub fn from_variable(name: &str, place: &str, value: &str) -> Vec<Secret> {
    from_pair(name, place, value, false)
}

/// The secrets in a file. `place` ends in its name.
pub fn from_file(bytes: &[u8], place: &str, layout: Layout) -> Vec<Secret> {
    let text = FileText::decode(bytes).text;
    let file = place.rsplit('/').next().unwrap_or(place);
    let mut secrets: Vec<_> = key_lines(&text)
        .map(|line| Secret::new(file, place, &line).owned(Some("private-key")))
        .collect();
    match layout {
        Layout::Whole => secrets
            .extend(is_secret_value(text.trim()).then(|| Secret::new(file, place, text.trim()))),
        Layout::Netrc => secrets.extend(from_netrc(&text, place)),
        Layout::Named
            if file
                .rsplit_once('.')
                .is_some_and(|(_, extension)| CODE.split(' ').any(|code| code == extension)) =>
        {
            // Here `key = …` is mostly an expression.
            let is_literal = |pair: &Pair| {
                looks_generated(&pair.value) && !pair.value.contains(['(', '[', '{', ';'])
            };
            secrets.extend(
                pairs(bytes, &text)
                    .into_iter()
                    .filter(is_literal)
                    .flat_map(|pair| from_pair(&pair.name, place, &pair.value, false)),
            );
        }
        Layout::Named | Layout::Dotenv | Layout::ByHost => {
            // In a file that holds one word, the file's name is that word's.
            let word = Some(text.trim())
                .filter(|word| !word.trim_end_matches('=').contains([' ', '\n', '=', ':']));
            secrets.extend(word.into_iter().flat_map(|word| from_pair(file, place, word, false)));
            let mut pairs = pairs(bytes, &text);
            if layout == Layout::Dotenv {
                // A key that is commented out often still works.
                let comments: Vec<_> = text
                    .lines()
                    .filter_map(|line| line.trim_start().strip_prefix('#'))
                    .filter(|line| line.contains('='))
                    .collect();
                let is_key = |pair: &Pair| {
                    !pair.name.contains(char::is_lowercase) && looks_generated(&pair.value)
                };
                pairs.extend(self::pairs(&[], &comments.join("\n")).into_iter().filter(is_key));
            }
            let servers: Vec<_> = pairs
                .iter()
                .filter(|pair| pair.name == "server")
                .filter_map(|pair| host_of(&pair.value))
                .collect();
            for Pair { section, name, value } in &pairs {
                let name = if name.is_empty() { file } else { name };
                let homes = host_of(section)
                    .into_iter()
                    .chain(servers.iter().cloned())
                    .filter(|_| layout == Layout::ByHost);
                let found = from_pair(name, place, value, layout == Layout::Dotenv);
                secrets.extend(found.into_iter().map(|secret| secret.at_home(homes.clone())));
            }
        }
    }
    secrets
}

/// The variables that an `.npmrc` or the like refers to for a host's credential.
pub fn variable_homes(bytes: &[u8]) -> Vec<(String, HostPattern)> {
    let home = |pair: Pair| {
        Some((
            pair.value.strip_prefix("${")?.strip_suffix('}')?.to_owned(),
            host_of(&pair.section)?,
        ))
    };
    pairs(bytes, &FileText::decode(bytes).text).into_iter().filter_map(home).collect()
}

/// The host of a URL, or of `host[:port][/path]`.
pub(super) fn host_of(text: &str) -> Option<HostPattern> {
    let rest = text.split_once("//").map_or(text, |(_, rest)| rest);
    let authority = rest.split('/').next()?.rsplit('@').next()?;
    Host::parse(crate::host::split_port(authority).ok()?.0).ok().map(HostPattern::Exact)
}

fn from_pair(name: &str, place: &str, value: &str, under_any_name: bool) -> Vec<Secret> {
    if let Some(secrets) = from_url(name, place, value) {
        return secrets;
    }
    if value.contains("PRIVATE KEY") {
        return key_lines(value)
            .map(|line| Secret::new(name, place, &line).owned(Some("private-key")))
            .collect();
    }
    // A connection string, such as `Server=db;Password=…`.
    let fields =
        value.split(';').filter_map(|field| field.split_once('=')).filter(|_| value.contains(';'));
    let passwords: Vec<_> = fields
        .flat_map(|(key, inner)| from_pair(key, place, inner, false))
        .map(|secret| Secret { name: name.into(), ..secret })
        .collect();
    if !passwords.is_empty() {
        return passwords;
    }
    let words = words(name);
    let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let excused = has(&PUBLIC_WORDS)
        || words.last().is_some_and(|last| OTHER_THINGS.contains(&last.as_str()));
    let named = !excused
        && name != "PWD"
        && (has(&SECRET_WORDS) || SECRET_PARTS.iter().any(|part| words.concat().contains(part)));
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    let is_token = scan::tokens(value.as_bytes()).any(|(_, range)| range.len() == value.len());
    let names_password = named
        && (words.last().is_some_and(|last| SECRET_PARTS.contains(&last.as_str()))
            || words.ends_with(&["secret".into(), "key".into()])
            || words.ends_with(&["api".into(), "key".into()]));
    let is_marked = named || under_any_name && !excused && looks_generated(value);
    if !(is_token || is_marked && is_secret_value(value) || names_password && is_passphrase(value))
    {
        return Vec::new();
    }
    // Docker and npm keep `user:password` in base64.
    let decoded =
        STANDARD_PAD_INDIFFERENT.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let inner = decoded.filter(|_| matches!(name, "auth" | "_auth" | "_password"));
    let inner =
        inner.as_deref().map(|pair| pair.split_once(':').map_or(pair, |(_, password)| password));
    inner
        .into_iter()
        .filter(|password| is_secret_value(password))
        .chain([value])
        .map(|value| Secret::new(name, place, value))
        .collect()
}

/// For a URL, its password, or a token that stands in place of the user. `None` for anything else.
fn from_url(name: &str, place: &str, value: &str) -> Option<Vec<Secret>> {
    let (_, rest) = value.split_once("://").filter(|(scheme, _)| {
        scheme.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-.:".contains(&b))
    })?;
    // A password may hold a slash that nobody escaped, so the last @ counts if a colon precedes it.
    let in_authority = rest
        .split('/')
        .next()
        .and_then(|authority| authority.rsplit_once('@'))
        .map(|(user, _)| user);
    let with_slash = rest.rsplit_once('@').map(|(user, _)| user).filter(|user| {
        user.split_once(':').is_some_and(|(name, rest)| {
            !name.contains('/') && !rest.starts_with(|c: char| c.is_ascii_digit())
        })
    });
    let Some(user) = in_authority.or(with_slash) else { return Some(Vec::new()) };
    let written = user
        .split_once(':')
        .map(|(_, password)| password)
        .filter(|password| password.len() >= SHORTEST)
        .unwrap_or(user.split(':').next()?);
    let is_password = user.ends_with(&format!(":{written}"));
    let spellings = [percent_decode_str(written).decode_utf8_lossy(), written.into()];
    let secrets = spellings.iter().filter(|value| {
        is_secret_value(value)
            && (is_password || looks_generated(value) && !name.to_lowercase().contains("sentry"))
    });
    Some(
        secrets
            .map(|value| Secret::new(name, place, value).at_home(host_of(&rest[user.len() + 1..])))
            .collect(),
    )
}

fn from_netrc(text: &str, place: &str) -> Vec<Secret> {
    let mut words = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(str::split_whitespace);
    let (mut machine, mut secrets) = ("default", Vec::new());
    while let Some(word) = words.next() {
        match word {
            "default" => machine = word,
            "machine" => machine = words.next().unwrap_or_default(),
            "password" | "login" => {
                let value = words.next().unwrap_or_default().trim_matches('"');
                if is_secret_value(value) && (word == "password" || looks_generated(value)) {
                    secrets.push(
                        Secret::new(&format!("netrc:{machine}"), place, value)
                            .at_home(host_of(machine)),
                    );
                }
            }
            _ => {}
        }
    }
    secrets
}

/// The lines of each private key that are secret. A key's start is the same for all of its kind,
/// and the first half of an RSA key is its public part.
fn key_lines(text: &str) -> impl Iterator<Item = String> {
    let bodies = text
        .split("-----BEGIN ")
        .skip(1)
        .filter_map(|key| key.split_once("-----"))
        .filter(|(label, _)| label.contains("PRIVATE KEY"));
    bodies.flat_map(|(label, rest)| {
        let body = rest.split("-----").next().unwrap_or_default().replace("\\n", "\n");
        let lines: Vec<_> = body
            .split_whitespace()
            .filter(|line| line.len() >= 40 && !line.contains([':', ',']))
            .map(String::from)
            .collect();
        let public =
            if lines.len() > 8 { lines.len() / 2 } else { usize::from(label.contains("OPENSSH")) };
        lines.into_iter().skip(public)
    })
}

struct Pair {
    /// The key above it, or what stands before its own name: in some files, a host.
    section: String,
    name: String,
    value: String,
}

fn pairs(bytes: &[u8], text: &str) -> Vec<Pair> {
    let leaves = if text.trim_start().starts_with('{') {
        settings::leaves(bytes, |_| true)
    } else {
        Vec::new()
    };
    if !leaves.is_empty() {
        let pair = |mut leaf: settings::Leaf| {
            Some(Pair {
                name: leaf.keys.pop()?,
                section: leaf.keys.pop().unwrap_or_default(),
                value: leaf.text,
            })
        };
        return leaves.into_iter().filter_map(pair).collect();
    }
    let (mut section, mut pairs) = ("", Vec::new());
    for whole in text.split(['\n', '\r']) {
        let line = whole.trim().trim_start_matches("- ").trim_start_matches("export ").trim_start();
        let is_url = line
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme.bytes().all(|b| b.is_ascii_alphabetic()));
        let split = if line.starts_with("//") { line.find('=') } else { line.find(['=', ':']) };
        let (name, value) = match split {
            _ if line.starts_with(['#', ';']) => continue,
            _ if is_url => ("", line),
            Some(at) => {
                (line[..at].trim().trim_matches(['"', '\'']), unquote(line[at + 1..].trim()))
            }
            None => continue,
        };
        if value.is_empty() && !whole.starts_with([' ', '\t']) {
            section = name;
        }
        // npm writes `//host/path/:_authToken`.
        let (section, name) = name.rsplit_once(':').unwrap_or((section, name));
        // After any `const` or the like. What is no name is prose or code.
        let name = name.rsplit([' ', '\t']).next().unwrap_or(name);
        if name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.$".contains(&b)) {
            pairs.push(Pair { section: section.into(), name: name.into(), value: value.into() });
        }
    }
    pairs
}

fn unquote(value: &str) -> &str {
    let quote = value.chars().next().filter(|quote| "\"'`".contains(*quote));
    let closes = |rest: &str| {
        rest.trim_start_matches([' ', '\t', ',', ';']).is_empty()
            || rest.trim_start().starts_with('#')
    };
    match quote {
        Some(quote) => {
            let inner = &value[1..];
            inner
                .match_indices(quote)
                .map(|(end, _)| end)
                .find(|&end| closes(&inner[end + 1..]))
                .map_or(inner, |end| &inner[..end])
        }
        None => value
            .split(" #")
            .next()
            .unwrap_or(value)
            .split("\t#")
            .next()
            .unwrap_or(value)
            .trim_end(),
    }
}

/// `AWS_SECRET_KEY` and `refreshToken` as lower-case words.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        spaced.extend((after_lower && c.is_uppercase()).then_some(' '));
        spaced.push(c.to_ascii_lowercase());
        after_lower = c.is_lowercase();
    }
    spaced
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

fn is_passphrase(value: &str) -> bool {
    let words = words(value);
    (20..200).contains(&value.len())
        && words.len() >= 3
        && value.bytes().all(|b| b.is_ascii_alphabetic() || b"-_ ".contains(&b))
        && value.contains(char::is_lowercase)
        && !words.iter().any(|word| STAND_INS.split(' ').any(|stand_in| stand_in == word))
}

fn is_secret_value(value: &str) -> bool {
    // Base64 can start with a slash too, but has none of the punctuation of a file's name.
    let is_path = value.starts_with(['~', '.']) && value.contains('/')
        || value.starts_with('/')
            && (value.contains(['.', '-', '_']) || !looks_generated(&value.replace('/', "")));
    let is_reference = value.starts_with(['$', '<', '%']) && value.ends_with(['}', ')', '>', '%'])
        || value.starts_with('$') && !value.contains(char::is_lowercase);
    let is_word = |word: &str| {
        word.len() <= 20
            && word
                .split(|c: char| "aeiouyAEIOUY".contains(c))
                .all(|consonants| consonants.len() <= 6)
            && (word.chars().skip(1).all(|c| c.is_ascii_lowercase())
                || word.chars().all(|c| c.is_ascii_uppercase()))
            && !word.contains(|c: char| c.is_ascii_digit())
    };
    let is_words = value.split(['-', '_', '.', ' ', '/', '@', ',', ':']).all(is_word);
    let is_number = value.len() < 16 && value.bytes().all(|b| b.is_ascii_digit());
    let distinct = value.bytes().collect::<std::collections::BTreeSet<_>>().len();
    value.chars().count() >= SHORTEST
        && value.len() <= 16 << 10
        && distinct >= 5
        && !(is_path || is_reference || is_words || is_number || value.contains("EXAMPLE"))
}

/// Whether it has a long stretch in which letters and digits alternate, as no name's do.
fn looks_generated(value: &str) -> bool {
    let alternates = |part: &str| {
        part.as_bytes()
            .windows(2)
            .filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
            .count()
            >= 3
    };
    !value.contains([' ', '@'])
        && value
            .split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c))
            .any(|part| part.len() >= 16 && alternates(part))
}
