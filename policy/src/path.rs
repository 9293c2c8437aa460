//! Path globs. A path is judged normalised and sent byte for byte, so where origins could read it
//! in more than one way, a deny takes the widest reading and an allow takes none.

use std::borrow::Cow;
use std::fmt::{self, Display};

use percent_encoding::percent_decode;

use crate::wildcard;

type Segment<'a> = Cow<'a, [u8]>;

/// `*` stays inside a segment; a `**` segment stands for any number of segments, even none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathGlob {
    text: Box<str>,
    segments: Vec<Segment<'static>>,
}

impl PathGlob {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(['?', '#']) {
            return Err("a rule cannot match a query or a fragment");
        }
        if text.chars().any(|c| c.is_control() || c.is_whitespace()) {
            return Err("write a space in a path as %20");
        }
        let segments: Vec<_> = segments(text).map(|s| Cow::Owned(s.into_owned())).collect();
        if is_ambiguous(&segments) {
            return Err("a rule's path cannot hold `..`, `//`, `;` or an encoded slash");
        }
        if segments.iter().any(|s| s.len() > 2 && s.windows(2).any(|pair| pair == b"**")) {
            return Err("`**` must be a whole segment, as in /a/**");
        }
        Ok(Self { text: text.into(), segments })
    }

    pub(crate) fn has_literal(&self) -> bool {
        self.segments.iter().any(|segment| !segment.contains(&b'*'))
    }

    /// Whether this matches all that `other` does. It may err towards no.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        match self.segments.split_last() {
            Some((last, start)) if **last == *b"**" => other.segments.starts_with(start),
            _ => self.segments == other.segments,
        }
    }

    /// For allows: the path has one reading, and that reading matches.
    pub(crate) fn surely_matches(&self, path: &str) -> bool {
        let path: Vec<_> = segments(path).collect();
        !is_ambiguous(&path) && matches(&self.segments, &path)
    }

    /// For denies: some origin could read the path as a match. Case and a final slash are ignored.
    pub(crate) fn may_match(&self, path: &str) -> bool {
        let plain: Vec<_> = segments(path).collect();
        let flat = flatten(&plain);
        let pattern = flatten(&self.segments);
        let lower = |s: &Segment| Cow::Owned(s.to_ascii_lowercase());
        // Where dot segments lead depends on which of the other quirks an origin has, and a third
        // layer of escapes can hide anything.
        flat.iter().any(|s| is_dots(s) || has_escape(s))
            || matches(&pattern, &flat)
            || matches(&pattern, &plain.iter().map(lower).collect::<Vec<_>>())
    }
}

impl Display for PathGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn matches(pattern: &[Segment], path: &[Segment]) -> bool {
    wildcard::matches(pattern, path, |p| **p == *b"**", |p, s| wildcard::matches_bytes(p, s))
}

fn segments(path: &str) -> impl Iterator<Item = Segment<'_>> {
    let path = path.strip_prefix('/').unwrap_or(path);
    path.split('/').map(|segment| percent_decode(segment.as_bytes()).into())
}

fn is_ambiguous(path: &[Segment]) -> bool {
    let odd = |b: &u8| b"/\\;".contains(b) || b.is_ascii_control();
    path.iter().rev().skip(1).any(|segment| segment.is_empty())
        || path.iter().any(|s| {
            is_dots(s) || has_escape(s) || s.iter().any(odd) || std::str::from_utf8(s).is_err()
        })
}

/// The path as the most forgiving origin reads it: decoded again, split at either slash, without
/// parameters, empty segments or case.
fn flatten(path: &[Segment]) -> Vec<Segment<'static>> {
    let mut flat = Vec::new();
    for segment in path {
        let decoded: Segment = percent_decode(segment).into();
        for part in decoded.split(|b| b"/\\".contains(b)) {
            let bare = part.split(|b| b";\0".contains(b)).next().unwrap_or(part).trim_ascii();
            if !bare.is_empty() {
                flat.push(bare.to_ascii_lowercase().into());
            }
        }
    }
    flat
}

fn is_dots(segment: &[u8]) -> bool {
    matches!(segment.trim_ascii(), b"." | b"..")
}

fn has_escape(segment: &[u8]) -> bool {
    matches!(Segment::from(percent_decode(segment)), Cow::Owned(_))
}
