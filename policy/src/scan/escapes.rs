//! Percent and JSON escapes. Only the text around an escape that could hide a secret is decoded:
//! the escapes that JSON cannot do without are in the needles already.

use super::classes::Classes;
use super::{Alarm, CONTEXT, Layer, Needles, Search};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Percent,
    Json,
}

#[derive(Default)]
pub(super) struct Escapes {
    /// How many bytes at the end of the last window had not been decoded.
    behind: usize,
    /// How many more are to be decoded because of an escape that has been seen.
    owed: usize,
    below: Option<Box<Layer>>,
}

/// The length of `\uXXXX`, the longest escape.
const LONGEST: usize = 6;

impl Escapes {
    /// The first `old` bytes of the window have been fed before.
    pub(super) fn feed(
        &mut self,
        style: Style,
        window: &[u8],
        old: usize,
        classes: &Classes,
        depth: u8,
        search: &mut Search,
    ) -> Result<(), Alarm> {
        let mut decoded = Vec::new();
        let (mut at, mut until) =
            (old - self.behind.min(old), if self.owed > 0 { old + self.owed } else { 0 });
        let marks =
            (old.saturating_sub(LONGEST)..old).chain(classes.marks.iter().map(|mark| old + mark));
        let hiding = marks
            .filter(|&mark| window[mark] == style.mark())
            .filter_map(|mark| Some((mark, style.hiding(&window[mark..])?)));
        for (mark, length) in hiding.filter(|(mark, length)| mark + length > old) {
            // One byte less than the context, so that an escape cut in two finds all of it there.
            let start = mark.saturating_sub(CONTEXT - LONGEST);
            if start > until.max(at) {
                style.decode(window, &mut at, until, &mut decoded);
                decoded.push(0);
                at = at.max(start);
            }
            until = mark + length + CONTEXT;
        }
        style.decode(window, &mut at, until, &mut decoded);
        (self.behind, self.owed) = (window.len() - at, until.saturating_sub(window.len()));
        // The stretch is over, and what it ends in is the start of nothing.
        if self.owed == 0 && until > 0 {
            decoded.push(0);
        }
        if decoded.is_empty() {
            Ok(())
        } else {
            self.below.get_or_insert_with(|| Box::new(Layer::new(depth))).feed(&decoded, search)
        }
    }

    pub(super) fn finish(&mut self, search: &mut Search) -> Result<(), Alarm> {
        self.below.as_mut().map_or(Ok(()), |below| below.finish(search))
    }

    pub(super) fn held(&self, needles: &Needles) -> usize {
        let decoded =
            self.below.as_ref().filter(|_| self.owed > 0).map_or(0, |below| below.held(needles));
        if decoded > 0 { (decoded + 1) * LONGEST } else { 0 }
    }
}

enum Escape {
    /// The byte that it stands for, and its own length.
    Whole(u8, usize),
    Cut,
    None,
}

impl Style {
    fn mark(self) -> u8 {
        if self == Self::Percent { b'%' } else { b'\\' }
    }

    /// The length of the escape that `text` starts with, if nothing forced its author to use it.
    fn hiding(self, text: &[u8]) -> Option<usize> {
        match (self, text.get(1)?) {
            (Self::Json, b'u' | b'/') | (Self::Percent, _) => match self.escape(text) {
                Escape::Whole(_, length) => Some(length),
                Escape::Cut | Escape::None => None,
            },
            (Self::Json, _) => None,
        }
    }

    fn escape(self, text: &[u8]) -> Escape {
        let hex = |start: usize| {
            let digit = |at: usize| text.get(at).map(|&byte| char::from(byte).to_digit(16));
            match (digit(start), digit(start + 1)) {
                (Some(Some(high)), Some(Some(low))) => {
                    Escape::Whole((high << 4 | low) as u8, start + 2)
                }
                (None, _) | (Some(Some(_)), None) => Escape::Cut,
                _ => Escape::None,
            }
        };
        match (self, text) {
            (Self::Percent, _) => hex(1),
            (Self::Json, [_] | [_, b'u'] | [_, b'u', b'0']) => Escape::Cut,
            (Self::Json, [_, b'u', b'0', b'0', ..]) => hex(4),
            (Self::Json, [_, byte @ (b'/' | b'\\' | b'"'), ..]) => Escape::Whole(*byte, 2),
            (Self::Json, [_, b'n', ..]) => Escape::Whole(b'\n', 2),
            (Self::Json, [_, b't', ..]) => Escape::Whole(b'\t', 2),
            (Self::Json, _) => Escape::None,
        }
    }

    /// Decodes from `at` up to `until`, or up to an escape that the window ends in.
    fn decode(self, window: &[u8], at: &mut usize, until: usize, decoded: &mut Vec<u8>) {
        let until = until.min(window.len());
        while *at < until {
            let plain = memchr::memchr(self.mark(), &window[*at..until]).unwrap_or(until - *at);
            let (byte, length) = match plain {
                0 => match self.escape(&window[*at..]) {
                    Escape::Whole(byte, length) => (Some(byte), length),
                    Escape::None => (None, 1),
                    Escape::Cut => return,
                },
                _ => (None, plain),
            };
            decoded.extend_from_slice(
                byte.as_ref().map_or(&window[*at..][..length], std::slice::from_ref),
            );
            *at += length;
        }
    }
}
