//! Short fixed strings that start something: a token of a known format, or a compressed stream.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use regex_automata::Anchored;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::util::{start, syntax};

use super::classes::Classes;
use super::{Coding, TELLING};
use crate::secrets::CATALOGUE;

const MAGIC: [(&[u8], Coding); 8] = [
    (b"\x1f\x8b\x08", Coding::Gzip),
    (b"PK\x03\x04", Coding::ZipEntry),
    (b"\x28\xb5\x2f\xfd", Coding::Zstd),
    (b"\xfd7zXZ\0", Coding::Xz),
    (b"BZh", Coding::Bzip2),
    (b"PACK\0\0\0", Coding::GitPack),
    (b"00000000: ", Coding::HexDump),
    (b"00000000  ", Coding::HexDump),
];

/// Every format has a run of this many of base64's characters, and starts at most [`LEAD`] before it.
const RUN: usize = 24;
const LEAD: usize = 160;

pub(super) enum Token {
    /// With its length.
    Whole(usize),
    /// The text ends before it is decided.
    Open,
    None,
}

pub(crate) struct Signs {
    prefixes: Strings<usize>,
    magic: Strings<Coding>,
    /// For the rest of each format. Built on first use, since most are never needed.
    automata: Vec<OnceLock<dense::DFA<Vec<u32>>>>,
}

struct Strings<T> {
    searcher: AhoCorasick,
    meanings: Vec<T>,
}

pub(crate) static SIGNS: LazyLock<Signs> = LazyLock::new(|| {
    let formats = CATALOGUE.formats.iter().enumerate();
    let prefixes = formats.flat_map(|(number, format)| {
        format.prefixes.iter().map(move |prefix| (prefix.as_bytes(), number))
    });
    Signs {
        prefixes: Strings::new(prefixes),
        magic: Strings::new(MAGIC.into_iter()),
        automata: CATALOGUE.formats.iter().map(|_| OnceLock::new()).collect(),
    }
});

impl<T: Copy> Strings<T> {
    fn new<'a>(entries: impl Iterator<Item = (&'a [u8], T)>) -> Self {
        let (strings, meanings): (Vec<_>, _) = entries.unzip();
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(strings);
        Self { searcher: searcher.expect("the catalogue is valid"), meanings }
    }

    fn find<'a>(
        &'a self,
        text: &'a [u8],
        mut within: Range<usize>,
    ) -> impl Iterator<Item = (T, Range<usize>)> + 'a {
        // From the next byte each time, so that one string cannot hide another that overlaps it.
        std::iter::from_fn(move || {
            let found = self.searcher.find(aho_corasick::Input::new(text).range(within.clone()))?;
            within.start = found.start() + 1;
            Some((self.meanings[found.pattern()], found.range()))
        })
    }
}

/// The parts of a window in which a token can start. `classes` are of what follows `old`.
pub(super) fn stretches(length: usize, old: usize, classes: &Classes) -> Vec<Range<usize>> {
    let (mut stretches, mut skipped, mut at) = (Vec::new(), 0, classes.run_end(0, 0));
    let mut open = 0..length.min(old + at + RUN);
    while open.end < length {
        // A token at the end may not have come as far as its run.
        let run = classes.next_run(0, at, RUN, &mut skipped);
        at = run.map_or(length - old, |start| classes.run_end(0, start));
        let start =
            run.map_or(length.saturating_sub(RUN), |start| old + start).saturating_sub(LEAD);
        if start > open.end {
            stretches.push(std::mem::replace(&mut open, start..start));
        }
        open.end = open.end.max(old + at);
    }
    stretches.push(open);
    stretches
}

impl Signs {
    /// Each with its format.
    pub(super) fn prefixes<'a>(
        &'a self,
        text: &'a [u8],
        within: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + 'a {
        self.prefixes.find(text, within)
    }

    pub(super) fn magic<'a>(
        &'a self,
        text: &'a [u8],
    ) -> impl Iterator<Item = (Coding, Range<usize>)> + 'a {
        // The vector search is slow to start, and a short text seldom has even the first two bytes of one.
        let may_start = |at: usize| {
            MAGIC
                .iter()
                .any(|(magic, _)| text[at] == magic[0] && text.get(at + 1) == Some(&magic[1]))
        };
        let start =
            if text.len() < 64 { (0..text.len()).find(|&at| may_start(at)) } else { Some(0) };
        start.into_iter().flat_map(|start| self.magic.find(text, start..text.len()))
    }

    /// Reads the token that `text` starts with, whose prefix has this length.
    pub(super) fn token(
        &self,
        format: usize,
        text: &[u8],
        prefix: usize,
        text_is_whole: bool,
    ) -> Token {
        let (automaton, rest) = (self.automaton(format), &text[prefix..]);
        let Ok(mut state) = automaton.start_state(&start::Config::new().anchored(Anchored::Yes))
        else {
            return Token::None;
        };
        let mut longest = None;
        // The automaton shows a match one byte late.
        let ran_out = rest.iter().enumerate().all(|(length, &byte)| {
            state = automaton.next_state(state, byte);
            longest = automaton.is_match_state(state).then_some(length).or(longest);
            !automaton.is_dead_state(state)
        });
        if ran_out && !text_is_whole {
            return Token::Open;
        }
        if ran_out && automaton.is_match_state(automaton.next_eoi_state(state)) {
            longest = Some(rest.len());
        }
        // Inside a long run of such characters, a match is chance.
        let goes_on = |length: usize| {
            rest.get(length)
                .is_some_and(|&next| next.is_ascii_alphanumeric() || b"-_".contains(&next))
        };
        let stands_alone =
            |&length: &usize| CATALOGUE.formats[format].open_ended || !goes_on(length);
        match longest.filter(stands_alone) {
            Some(length) if !is_placeholder(&rest[..length]) => Token::Whole(prefix + length),
            _ => Token::None,
        }
    }

    /// Whether an open token has more than its prefix, which is no secret, and a few bytes.
    pub(super) fn is_telling(&self, open: &[u8]) -> bool {
        self.prefixes(open, 0..open.len())
            .next()
            .is_some_and(|(_, prefix)| open.len() >= prefix.end + TELLING)
    }

    fn automaton(&self, format: usize) -> &dense::DFA<Vec<u32>> {
        self.automata[format].get_or_init(|| {
            let config = dense::Config::new()
                .start_kind(StartKind::Anchored)
                .match_kind(regex_automata::MatchKind::All)
                .accelerate(false);
            let syntax = syntax::Config::new().unicode(false).utf8(false);
            dense::Builder::new()
                .configure(config)
                .syntax(syntax)
                .build(&CATALOGUE.formats[format].rest)
                .expect("the catalogue is valid")
        })
    }
}

/// As documentation writes a token.
fn is_placeholder(token: &[u8]) -> bool {
    let filler =
        |eight: &[u8]| eight.iter().all(|byte| *byte == eight[0]) && b"xX0".contains(&eight[0]);
    token.windows(8).any(filler) || token.windows(7).any(|word| word == b"EXAMPLE")
}
