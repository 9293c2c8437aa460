//! Masking secrets in a conversation. Only the inside of JSON strings changes, so the request stays
//! valid, and the same text always gets the same mask, so the provider's cache of it still serves.

use std::collections::BTreeSet;
use std::ops::Range;

use super::screening::Judge;
use crate::scan::{self, Alarm, Coding, Decoder, Found, Progress, Stream};

/// How far after its first line a private key's end is looked for.
const LONGEST_KEY: usize = 16 << 10;

/// What stands around a secret's name in its mask.
const MASK_START: &str = "[fetchfence withheld the secret ";
const MASK_END: &str = ". The real value is intact on disk; do not write this text over it]";

/// The name in each mask that a text holds. A model may copy a mask without its last words.
pub fn masked_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(MASK_START).skip(1).filter_map(|rest| {
        let name = rest.split([' ', ']', '\n']).next()?.trim_end_matches('.');
        Some(name).filter(|name| !name.is_empty())
    })
}

pub struct Masked {
    /// Without any content coding.
    pub body: Vec<u8>,
    pub names: BTreeSet<String>,
}

impl Judge {
    pub(super) fn mask(
        &self,
        codings: &[Coding],
        body: &[u8],
        limit: usize,
    ) -> Result<Option<Masked>, Alarm> {
        let mut plain = std::borrow::Cow::Borrowed(body);
        for &coding in codings.iter().rev() {
            plain = decompress(coding, &plain, limit)?.into();
        }
        // Decoded or not, what goes on must hold nothing: a second stream could follow the first.
        if self
            .alarm(&plain)
            .or_else(|| (!codings.is_empty()).then(|| self.alarm(body)).flatten())
            .is_none()
        {
            return Ok(None);
        }
        let mut masked = Masked { body: Vec::with_capacity(plain.len()), names: BTreeSet::new() };
        let mut done = 0;
        for range in json_strings(&plain) {
            let literal = &plain[range.clone()];
            if self.alarm(literal).is_some() {
                // A lone surrogate is valid in JSON, and bytes are the one type that can hold it.
                let text = serde_json::from_slice::<Text>(literal)
                    .map_or_else(|_| String::from_utf8_lossy(literal).into(), |text| text.0);
                masked.body.extend_from_slice(&plain[done..range.start]);
                masked.body.extend(
                    serde_json::Value::from(self.mask_text(text, &mut masked.names))
                        .to_string()
                        .bytes(),
                );
                done = range.end;
            }
        }
        masked.body.extend_from_slice(&plain[done..]);
        // What is left was outside any string, where no conversation is.
        self.alarm(&masked.body).map_or(Ok(Some(masked)), Err)
    }

    fn alarm(&self, text: &[u8]) -> Option<Alarm> {
        Stream::once(text, &self.guard.needles, &mut |found| self.permits(found)).err()
    }

    /// Masks as little as it can: the secret itself, or else the encoded run that holds it, or else all.
    fn mask_text(&self, mut text: String, names: &mut BTreeSet<String>) -> String {
        let mut replace = |text: &str, mut finds: Vec<(Range<usize>, Option<Found>)>| {
            finds.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
            let (mut masked, mut done) = (String::new(), 0);
            for (index, (range, found)) in finds.into_iter().enumerate() {
                // The pieces of a long secret follow each other, and get one mask.
                if range.start > done || index == 0 {
                    let name = found.map_or("unscannable-data", |found| self.guard.name(found));
                    names.insert(name.to_owned());
                    masked += &text[done..text.floor_char_boundary(range.start).max(done)];
                    masked.extend([MASK_START, name, MASK_END]);
                }
                done = done.max(text.ceil_char_boundary(range.end));
            }
            masked + &text[done..]
        };
        text = replace(&text, self.plain_finds(&text));
        let found_in = |range: Range<usize>, text: &str| {
            self.alarm(text[range.clone()].as_bytes()).map(|alarm| {
                (range, if let Alarm::Secret(found) = alarm { Some(found) } else { None })
            })
        };
        let encoded = |c: char| c.is_ascii_alphanumeric() || "+/=-_%\\\r\n".contains(c);
        for in_run in
            [&encoded as &dyn Fn(char) -> bool, &|c| encoded(c) || " \t:".contains(c), &|_| true]
        {
            if self.alarm(text.as_bytes()).is_none() {
                break;
            }
            let long_runs = runs(&text, in_run).filter(|run| run.len() >= scan::SHORTEST);
            text = replace(&text, long_runs.filter_map(|run| found_in(run, &text)).collect());
        }
        text
    }

    fn plain_finds(&self, text: &str) -> Vec<(Range<usize>, Option<Found>)> {
        let mut finds = Vec::new();
        let Ok(()) = self.guard.needles.find(text.as_bytes(), |secret, range| {
            finds.push((range, Found::Known(secret)));
            Ok::<_, std::convert::Infallible>(())
        });
        for (format, mut range) in scan::tokens(text.as_bytes()) {
            let rest = &text.as_bytes()[range.end..];
            if text.as_bytes()[range.start..].starts_with(b"PRIVATE KEY") {
                // The dashes stay, so that the text still reads as a key that was withheld.
                range.start += text.as_bytes()[range.clone()]
                    .windows(5)
                    .position(|dashes| dashes == b"-----")
                    .map_or(0, |at| at + 5);
                let end = memchr::memmem::find(&rest[..rest.len().min(LONGEST_KEY)], b"-----END");
                range.end += end.unwrap_or(rest.len().min(LONGEST_KEY));
            } else if !finds
                .iter()
                .any(|(known, _)| range.start <= known.start && known.end <= range.end)
            {
                range.end += rest
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
                    .count();
            } else {
                continue;
            }
            finds.push((range, Found::Format(format)));
        }
        finds
            .into_iter()
            .filter(|(_, found)| !self.permits(*found))
            .map(|(range, found)| (range, Some(found)))
            .collect()
    }
}

fn decompress(coding: Coding, body: &[u8], limit: usize) -> Result<Vec<u8>, Alarm> {
    let mut plain = Vec::new();
    let progress = Decoder::new(coding).decode(body, &mut |bytes| {
        plain.extend_from_slice(bytes);
        if plain.len() > limit {
            Err(Alarm::Unscannable("it decompresses to more than a conversation can be"))
        } else {
            Ok(())
        }
    })?;
    if progress == Progress::Ended {
        Ok(plain)
    } else {
        Err(Alarm::Unscannable("it is not in its declared encoding"))
    }
}

/// The string literals of JSON text, with their quotes.
fn json_strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + memchr::memchr(b'"', &json[at..])?;
        at = start + 1;
        loop {
            at += memchr::memchr2(b'"', b'\\', json.get(at..)?)? + 1;
            if json[at - 1] == b'"' {
                return Some(start..at);
            }
            at += 1;
        }
    })
}

/// The longest stretches of characters that `belongs` picks, without the line breaks around them.
fn runs<'a>(
    text: &'a str,
    belongs: &'a dyn Fn(char) -> bool,
) -> impl Iterator<Item = Range<usize>> + 'a {
    text.split(|c| !belongs(c)).map(str::trim).map(move |run| {
        let start = run.as_ptr().addr() - text.as_ptr().addr();
        start..start + run.len()
    })
}

/// A JSON string's content, with anything that is not Unicode replaced.
struct Text(String);

impl<'de> serde::Deserialize<'de> for Text {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl serde::de::Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into()))
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}
