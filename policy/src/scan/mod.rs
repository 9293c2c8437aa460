//! Finds secrets in a stream, through up to three layers of encoding. However the stream is cut
//! into pieces, the result is the same, and memory stays bounded.
//!
//! Each [`Layer`] searches its own bytes, and hands what it can decode of them to layers below.

mod classes;
mod decompress;
mod drain;
mod escapes;
mod git_pack;
mod hex_dump;
mod needles;
mod radix;
mod signs;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::classes::Classes;
pub(crate) use self::decompress::{Coding, Decoder, Progress};
use self::escapes::{Escapes, Style};
pub(crate) use self::needles::{Needles, SHORTEST};
use self::radix::{ALPHABETS, Radix};
use self::signs::{SIGNS, Token};

const DEPTH: u8 = 3;
/// The most that is searched at once, so that every pass finds it in the CPU's cache.
const SLICE: usize = 32 << 10;
/// The bytes kept from one piece for the next: the longest secret, encoded once.
const CONTEXT: usize = 320;
/// A shorter start of a secret is not held back. Nearly every byte is the first of some secret,
/// so holding for it would stall any interactive stream.
pub const TELLING: usize = 4;
/// The most that is ever held back: a zstd block, and its frame's header. A bzip2 block can be
/// larger, but cannot be read without its end.
const MOST_HELD: usize = 132 << 10;
/// Compressed streams that are followed at once in one layer. All but one are chance matches.
const STREAMS: usize = 4;
/// Decompression may yield this much, and [`EXPANSION`] bytes for each byte of input. Logs and
/// source code reach a tenth of that ratio; only padding goes beyond it.
const FREE_EXPANSION: u64 = 32 << 20;
const EXPANSION: u64 = 250;
/// What starting a decompressor counts as, so that a flood of magic bytes is a bomb too.
const START_COST: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    /// By its place among the guard's secrets.
    Known(usize),
    /// By its place among the formats.
    Format(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alarm {
    Secret(Found),
    Unscannable(&'static str),
}

/// What every layer of one scan shares.
pub(crate) struct Search<'a> {
    pub(crate) needles: &'a Needles,
    /// Says whether a find may pass.
    pub(crate) permits: &'a mut dyn FnMut(Found) -> bool,
    allowance: u64,
    /// Each layer gets all its text at once, so it need keep nothing for a next piece.
    is_whole: bool,
}

pub(crate) struct Stream {
    top: Layer,
    allowance: u64,
}

#[derive(Default)]
struct Layer {
    /// How many more times its bytes may be decoded.
    depth: u8,
    /// The last bytes seen, with room for the next slice after them.
    window: Vec<u8>,
    /// How many of them are a token that may yet match.
    open_token: usize,
    radix: [Radix; ALPHABETS.len()],
    escapes: [Escapes; 2],
    streams: Vec<Compressed>,
    /// A declared stream starts at the first byte, so magic there is not followed a second time.
    declared_start: bool,
}

struct Compressed {
    decoder: Decoder,
    below: Layer,
    /// A header declared it, so it must decode. One found by its magic may be chance.
    declared: bool,
}

impl Stream {
    /// `declared` are the content codings, in the order that they were applied.
    pub(crate) fn new(declared: &[Coding]) -> Self {
        let wrap = |below, &coding| {
            let stream = Compressed { decoder: Decoder::new(coding), below, declared: true };
            Layer { streams: vec![stream], declared_start: true, ..Layer::new(DEPTH) }
        };
        Self { top: declared.iter().fold(Layer::new(DEPTH), wrap), allowance: FREE_EXPANSION }
    }

    pub(crate) fn feed(
        &mut self,
        bytes: &[u8],
        needles: &Needles,
        permits: &mut dyn FnMut(Found) -> bool,
    ) -> Result<(), Alarm> {
        self.allowance += EXPANSION * bytes.len() as u64;
        self.search(needles, permits, |top, search| top.feed(bytes, search))
    }

    pub(crate) fn finish(
        &mut self,
        needles: &Needles,
        permits: &mut dyn FnMut(Found) -> bool,
    ) -> Result<(), Alarm> {
        self.search(needles, permits, Layer::finish)
    }

    /// How many of the last bytes fed may still be the start of a secret.
    pub(crate) fn held(&self, needles: &Needles) -> usize {
        self.top.held(needles).min(MOST_HELD)
    }

    /// Scans a whole text.
    pub(crate) fn once(
        bytes: &[u8],
        needles: &Needles,
        permits: &mut dyn FnMut(Found) -> bool,
    ) -> Result<(), Alarm> {
        let allowance = FREE_EXPANSION + EXPANSION * bytes.len() as u64;
        let mut search = Search { needles, permits, allowance, is_whole: bytes.len() <= SLICE / 2 };
        let mut top = Layer::new(DEPTH);
        top.feed(bytes, &mut search).and_then(|()| top.finish(&mut search))
    }

    fn search(
        &mut self,
        needles: &Needles,
        permits: &mut dyn FnMut(Found) -> bool,
        step: impl FnOnce(&mut Layer, &mut Search) -> Result<(), Alarm>,
    ) -> Result<(), Alarm> {
        let mut search = Search { needles, permits, allowance: self.allowance, is_whole: false };
        let outcome = step(&mut self.top, &mut search);
        self.allowance = search.allowance;
        outcome
    }
}

impl Search<'_> {
    fn report(&mut self, found: Found) -> Result<(), Alarm> {
        if (self.permits)(found) { Ok(()) } else { Err(Alarm::Secret(found)) }
    }

    /// For what a decompressor gives, which comes in pieces even from a whole text.
    fn in_pieces<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let was_whole = std::mem::take(&mut self.is_whole);
        let outcome = step(self);
        self.is_whole = was_whole;
        outcome
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Alarm> {
        let left = self.allowance.checked_sub(bytes as u64);
        self.allowance =
            left.ok_or(Alarm::Unscannable("it decompresses to over 250 times its size"))?;
        Ok(())
    }
}

impl Layer {
    fn new(depth: u8) -> Self {
        Self { depth, ..Self::default() }
    }

    fn feed(&mut self, bytes: &[u8], search: &mut Search) -> Result<(), Alarm> {
        // Most heads and names are done with here, as is most of what is decoded from them.
        if search.is_whole && Classes::are_plain(bytes) && SIGNS.magic(bytes).next().is_none() {
            return search.needles.find(bytes, |secret, _| search.report(Found::Known(secret)));
        }
        bytes.chunks(SLICE).try_for_each(|slice| {
            let mut window = std::mem::take(&mut self.window);
            let old = window.len();
            window.extend_from_slice(slice);
            // It ends every run and token now, so that the layers below are not fed a second time.
            window.extend(search.is_whole.then_some(0));
            let outcome = self.search(&window, old, search);
            window.drain(..window.len().saturating_sub(CONTEXT.max(self.open_token)));
            self.window = window;
            outcome
        })
    }

    /// Searches a window of which the first `old` bytes have been searched before.
    fn search(&mut self, window: &[u8], old: usize, search: &mut Search) -> Result<(), Alarm> {
        let (needles, new) = (search.needles, &window[old..]);
        needles.find(window, |secret, range| {
            if range.end > old { search.report(Found::Known(secret)) } else { Ok(()) }
        })?;

        for mut stream in std::mem::take(&mut self.streams) {
            self.streams.extend(stream.feed(new, search)?.then_some(stream));
        }

        let before = old.checked_sub(1).map_or(0, |last| window[last]);
        let classes = Classes::of(new, before);
        let undecided = old - std::mem::take(&mut self.open_token);
        let prefixes = signs::stretches(window.len(), old, &classes)
            .into_iter()
            .flat_map(|stretch| SIGNS.prefixes(window, stretch));
        for (format, range) in
            prefixes.filter(|(_, range)| range.end > old || range.start >= undecided)
        {
            match SIGNS.token(format, &window[range.start..], range.len(), false) {
                Token::Whole(length) => {
                    report_token(format, &window[range.start..][..length], search)?
                }
                Token::Open => self.open_token = self.open_token.max(window.len() - range.start),
                Token::None => {}
            }
        }

        let Some(depth) = self.depth.checked_sub(1) else { return Ok(()) };
        for (coding, range) in SIGNS.magic(window).filter(|(_, range)| range.end > old) {
            let large = self.streams.iter().filter(|stream| stream.decoder.is_large()).count();
            if large < STREAMS && !(self.declared_start && range.start == 0) {
                search.spend(if coding == Coding::HexDump { 0 } else { START_COST })?;
                let mut stream = Compressed {
                    decoder: Decoder::new(coding),
                    below: Self::new(depth),
                    declared: false,
                };
                self.streams.extend(stream.feed(&window[range.start..], search)?.then_some(stream));
            }
        }
        self.declared_start &= window.len() < CONTEXT;
        for (kind, radix) in self.radix.iter_mut().enumerate() {
            radix.feed(kind, new, before, &classes, depth, search)?;
        }
        let mut escapes = self.escapes.iter_mut().zip([Style::Percent, Style::Json]);
        escapes.try_for_each(|(escapes, style)| {
            escapes.feed(style, window, old, &classes, depth, search)
        })
    }

    fn finish(&mut self, search: &mut Search) -> Result<(), Alarm> {
        if self.window.is_empty() && self.streams.is_empty() {
            return Ok(());
        }
        let open = &self.window[self.window.len() - std::mem::take(&mut self.open_token)..];
        tokens(open).try_for_each(|(format, range)| report_token(format, &open[range], search))?;
        for stream in &mut self.streams {
            search.in_pieces(|search| stream.below.finish(search))?;
            if stream.declared && !self.window.is_empty() {
                return Err(Alarm::Unscannable("it ends in the middle of its declared encoding"));
            }
        }
        let Some(depth) = self.depth.checked_sub(1) else { return Ok(()) };
        self.radix
            .iter_mut()
            .enumerate()
            .try_for_each(|(kind, radix)| radix.finish(kind, depth, search))?;
        self.escapes.iter_mut().try_for_each(|escapes| escapes.finish(search))
    }

    /// In this layer's bytes. Through a decoding it is an estimate that errs towards more.
    fn held(&self, needles: &Needles) -> usize {
        let token = Some(self.open_token)
            .filter(|&length| SIGNS.is_telling(&self.window[self.window.len() - length..]));
        let radix = self.radix.iter().enumerate().map(|(kind, radix)| radix.held(kind, needles));
        let escapes = self.escapes.iter().map(|escapes| escapes.held(needles));
        let waiting =
            |stream: &Compressed| stream.decoder.is_mid_block() || stream.below.held(needles) > 0;
        let compressed = self.streams.iter().any(waiting).then_some(MOST_HELD);
        radix
            .chain(escapes)
            .chain(token)
            .chain(compressed)
            .fold(needles.live_prefix(&self.window), usize::max)
    }
}

impl Compressed {
    /// Whether the stream goes on.
    fn feed(&mut self, bytes: &[u8], search: &mut Search) -> Result<bool, Alarm> {
        let Self { decoder, below, declared } = self;
        let outcome = search.in_pieces(|search| {
            decoder.decode(bytes, &mut |plain| {
                search.spend(plain.len()).and_then(|()| below.feed(plain, search))
            })
        })?;
        match outcome {
            Progress::Wanting => Ok(true),
            Progress::Corrupt if *declared => {
                Err(Alarm::Unscannable("it is not in its declared encoding"))
            }
            Progress::Corrupt | Progress::Ended => {
                search.in_pieces(|search| below.finish(search)).map(|()| false)
            }
        }
    }
}

/// A token that we were told of is judged as that secret, which may have a home of its own.
fn report_token(format: usize, token: &[u8], search: &mut Search) -> Result<(), Alarm> {
    let known = search.needles.find(token, |_, _| Err(())).is_err();
    if known { Ok(()) } else { search.report(Found::Format(format)) }
}

/// The tokens of known formats that stand plainly in a whole text.
pub(crate) fn tokens(text: &[u8]) -> impl Iterator<Item = (usize, Range<usize>)> {
    SIGNS.prefixes(text, 0..text.len()).filter_map(|(format, range)| {
        let Token::Whole(length) = SIGNS.token(format, &text[range.start..], range.len(), true)
        else {
            return None;
        };
        Some((format, range.start..range.start + length))
    })
}
